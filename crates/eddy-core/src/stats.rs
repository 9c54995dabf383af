//! Counters for a connection and its paths.

use std::net::SocketAddr;
use std::time::Duration;

use crate::multipath::PathState;
use crate::types::{PathId, PathStatus};

/// What became of early data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZeroRtt {
    /// None was sent or, on a server, none was accepted.
    #[default]
    Unused,
    /// The client can send it, and the server has not answered yet.
    Pending,
    /// The server accepted it.
    Accepted,
    /// The server refused it, and the client sent the data again after the handshake.
    Rejected,
}

/// A snapshot of a connection's counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes in the STREAM frames received, duplicates included.
    pub stream_bytes_received: u64,
    /// Received stream bytes that were moved in memory after decryption, counted for each move.
    pub stream_bytes_copied: u64,
    /// Bytes in the STREAM frames sent, retransmissions included.
    pub stream_bytes_sent: u64,
    /// Stream bytes sent more than once.
    pub stream_bytes_resent: u64,
    /// Bytes in the unreliable datagrams received.
    pub datagram_bytes_received: u64,
    /// Bytes in the unreliable datagrams sent.
    pub datagram_bytes_sent: u64,
    /// The memory that streams hold for receiving.
    pub receive_memory: usize,
    /// What the connection counts towards its endpoint's memory limit, `receive_memory` included.
    pub buffer_memory: usize,
    /// Key updates so far, by either end.
    pub key_updates: u64,
    /// Whether the TLS session was resumed.
    pub resumed: bool,
    /// Whether the server asked the client to prove its address with a Retry.
    pub retried: bool,
    /// What became of early data.
    pub zero_rtt: ZeroRtt,
    /// One entry for each path in the order of their IDs, the last 16 closed ones included.
    pub paths: Vec<PathStats>,
}

/// A snapshot of a path's counters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathStats {
    /// Its ID.
    pub id: PathId,
    /// Where it is in its life.
    pub state: PathState,
    /// How this end wants it to be used.
    pub status: PathStatus,
    /// How the peer wants it to be used.
    pub peer_status: PathStatus,
    /// This end's address.
    pub local: SocketAddr,
    /// The peer's address.
    pub remote: SocketAddr,
    /// UDP payload bytes received.
    pub bytes_received: u64,
    /// UDP payload bytes sent.
    pub bytes_sent: u64,
    /// How often the path has moved to other addresses.
    pub migrations: u64,
    /// The smoothed round-trip time.
    pub rtt: Duration,
    /// The lowest round-trip time seen.
    pub min_rtt: Duration,
    /// The congestion window, in bytes.
    pub window: u64,
    /// What its controller [calls the state](crate::congestion::Controller::state) that it is in.
    pub congestion_state: &'static str,
    /// Bytes sent and neither acknowledged nor lost.
    pub in_flight: u64,
    /// The largest UDP payload in use.
    pub mtu: u16,
    /// Whether ECN has been shown to work.
    pub ecn: bool,
    /// Packets sent and lost.
    pub packets: PacketCounts,
}

/// What has become of a path's packets.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PacketCounts {
    /// Packets sent.
    pub sent: u64,
    /// Packets declared lost.
    pub lost: u64,
    /// Of those, the ones that were acknowledged after all.
    pub spuriously_lost: u64,
    /// Packets that the peer saw marked CE.
    pub ce_marked: u64,
}
