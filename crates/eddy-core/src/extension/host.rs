//! What a connection provides for a [`View`](super::View).
//!
//! A connection holds its extension, and the extension sees the connection. This trait keeps that
//! from making each depend on the other.

use std::time::{Duration, Instant};

use crate::congestion::Controller;
use crate::error::ConnectionError;
use crate::rtt::Rtt;
use crate::stats::ZeroRtt;
use crate::types::{ConnectionHandle, ConnectionId, PacketKind, PathId, Route, Side};
use crate::version::Version;

/// A `path` is an index among the connection's paths. Each method is documented by its user in
/// [`View`](super::View).
pub(crate) trait Host: Send {
    // These two are asked for each frame, and so are not among the facts.
    fn side(&self) -> Side;
    fn version(&self) -> Version;
    fn facts(&self) -> ConnectionSnapshot<'_>;
    fn add_parameter(&mut self, encoded: &[u8]) -> bool;
    fn want_packet(&mut self);
    fn set_send_limit(&mut self, limit: u64);
    fn has_blocked_streams(&self) -> bool;

    fn path_id(&self, path: usize) -> PathId;
    /// `None` if the path is closed.
    fn route(&self, path: usize) -> Option<Route>;
    fn connection_ids(&self, path: usize, side: Side) -> Vec<(u64, ConnectionId)>;
    fn amplification_budget(&self, path: usize) -> Option<usize>;
    fn space(&self, path: usize, kind: PacketKind) -> Option<SpaceState>;
    fn recovery(&self, path: usize, kind: PacketKind) -> RecoveryState;
    fn controller(&mut self, path: usize) -> &mut dyn Controller;
    fn rtt(&mut self, path: usize) -> &mut Rtt;
}

/// What a connection can tell without looking anything up.
pub(crate) struct ConnectionSnapshot<'a> {
    pub(crate) handle: ConnectionHandle,
    pub(crate) is_connected: bool,
    pub(crate) zero_rtt: ZeroRtt,
    pub(crate) handshake_level: PacketKind,
    pub(crate) token: &'a [u8],
    pub(crate) error: Option<&'a ConnectionError>,
    pub(crate) our_ack_delay_exponent: u64,
    pub(crate) peer_ack_delay_exponent: u64,
    pub(crate) max_udp_payload: usize,
    pub(crate) path_count: usize,
    pub(crate) send_limit: u64,
    pub(crate) send_credit: u64,
    pub(crate) has_stream_data: bool,
    pub(crate) stream_bytes_received: u64,
}

/// A packet number space of the view's path.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SpaceState {
    /// The number of the next packet to be sent.
    pub next_number: u64,
    /// The largest number that the peer has acknowledged.
    pub largest_acked: Option<u64>,
    /// The largest number that has arrived.
    pub largest_received: Option<u64>,
    /// Whether some ack-eliciting packet has not been acknowledged.
    pub owes_ack: bool,
    /// Whether that is worth a packet of its own.
    pub is_ack_due: bool,
    /// Whether there are keys to send with.
    pub has_keys: bool,
    /// Whether frames wait to be sent.
    pub has_frames: bool,
}

/// The variables of RFC 9002 §A.3 and §B.2, for one path and one packet number space.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RecoveryState {
    /// The round-trip time.
    pub rtt: Rtt,
    /// When it was first measured.
    pub first_rtt_sample: Option<Instant>,
    /// How long the peer may hold an acknowledgement.
    pub max_ack_delay: Duration,
    /// When a packet will be declared lost or, failing that, a probe is due.
    pub loss_detection_timer: Option<Instant>,
    /// The probe timeouts since the last acknowledgement.
    pub pto_count: u32,
    /// When the space's last ack-eliciting packet was sent.
    pub last_ack_eliciting_packet: Option<Instant>,
    /// When the space's next packet will be declared lost.
    pub loss_time: Option<Instant>,
    /// The largest UDP payload in use.
    pub max_datagram_size: usize,
    /// The space's packets that the peer saw marked CE.
    pub ecn_ce_count: u64,
    /// Bytes sent and neither acknowledged nor lost.
    pub bytes_in_flight: u64,
    /// The congestion window, in bytes.
    pub congestion_window: u64,
    /// When the last round of congestion began.
    pub congestion_recovery_start: Option<Instant>,
    /// The slow-start threshold, if the controller has one.
    pub ssthresh: Option<u64>,
}
