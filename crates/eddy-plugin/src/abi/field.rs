//! The 43 fields of a connection that plugins can name.

use serde::{Deserialize, Serialize};

use super::packet::Space;

/// A field of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// What `get_connection` and `set_connection` name.
    Connection(ConnectionField),
    /// What `get_recovery` and `set_recovery` name.
    Recovery(RecoveryField),
}

/// A field of the connection, with the type of its [`Value`](super::Value).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConnectionField {
    /// `Bool`.
    IsServer,
    /// `U64`: tells this connection from the stack's others.
    InternalId,
    /// `U32`: the QUIC version.
    Version,
    /// `U64`: the peer's flow-control limit for the connection.
    MaxTxData,
    /// `Bytes`: a connection ID.
    ConnectionId(Direction, Item),
    /// A field of a packet number space.
    Space(Space, SpaceField),
    /// `U64`: a transport parameter.
    TransportParameter(End, TransportParameterField),
    /// `Bytes`: the token in a client's Initial packets.
    Token,
    /// `U64`: the error code with which the connection was closed.
    ConnectionError,
    /// `Space`: where TLS writes next.
    HandshakeWriteLevel,
    /// `Bool`: the handshake is complete.
    IsEstablished,
    /// `Bool`: 0-RTT is in use.
    IsInEarlyData,
    /// `Bool`: the peer's limit for the connection is used up.
    IsBlocked,
    /// `Bool`: stream data waits to be sent.
    HasFlushableStreams,
    /// `Bool`: the peer's limit for some stream is used up.
    HasBlockedStreams,
    /// `Usize`: the largest UDP payload that may ever be sent.
    MaxSendUdpPayloadLength,
    /// `Usize`: what the amplification limit still allows.
    MaxSendBytes,
    /// `SocketAddr`: an address of one end.
    Address(End, Item),
    /// `U64`: the stream bytes received, as flow control counts them.
    RxData,
}

/// A field of a packet number space, with the type of its [`Value`](super::Value).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SpaceField {
    /// `Bool`: some received packets have not been acknowledged.
    ReceivedPacketNeedAck,
    /// `Bool`: an ACK frame is due.
    AckElicited,
    /// `U64`.
    NextPacketNumber,
    /// `Bool`.
    HasSendKeys,
    /// `Bool`: frames wait to be sent.
    ShouldSend,
    /// `U64`.
    LargestRxPacketNumber,
}

/// A variable of RFC 9002 §A.3 or §B.2, with the type of its [`Value`](super::Value).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecoveryField {
    /// `Duration`.
    LatestRtt,
    /// `Duration`.
    SmoothedRtt,
    /// `Duration`.
    RttVar,
    /// `Duration`.
    MinRtt,
    /// `Instant`.
    FirstRttSample,
    /// `Duration`.
    MaxAckDelay,
    /// `Instant`.
    LossDetectionTimer,
    /// `Usize`.
    PtoCount(Space),
    /// `Instant`.
    TimeOfLastAckElicitingPacket(Space),
    /// `U64`.
    LargestAckedPacket(Space),
    /// `Instant`.
    LossTime(Space),
    /// The record of one packet, which no value can hold.
    SentPackets(Space, u64),
    /// `Usize`.
    MaxDatagramSize,
    /// `U64`.
    EcnCeCounters(Space),
    /// `Usize`.
    BytesInFlight,
    /// `Usize`.
    CongestionWindow,
    /// `Instant`.
    CongestionRecoveryStartTime,
    /// `Usize`.
    Ssthresh,
}

/// One end of the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// The one that runs the plugin.
    Local,
    /// Its peer.
    Remote,
}

/// A connection ID's place in the packets that this end sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// This end's ID.
    Source,
    /// The peer's ID.
    Destination,
}

/// The transport parameters that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransportParameterField {
    /// `ack_delay_exponent` (RFC 9000 §18.2).
    AckDelayExponent,
}

/// A question about a numbered list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    /// `Usize`: how many entries it has.
    Length,
    /// `U64`: the lowest number.
    MinId,
    /// `U64`: the highest number.
    MaxId,
    /// The entry with this number.
    Element(u64),
    /// The whole list, which no value can hold.
    All,
}
