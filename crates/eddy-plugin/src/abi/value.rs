//! The one type of all inputs, outputs and fields.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::frame::Frame;

/// An input, an output or the value of a field. Plugins match the variant exactly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Value {
    Bool(bool),
    I32(i32),
    I64(i64),
    U32(u32),
    U64(u64),
    F32(f32),
    F64(f64),
    /// A size. It has 64 bits here, but a plugin keeps only 32.
    Usize(u64),
    Bytes(Bytes),
    Duration(Duration),
    Instant(Timestamp),
    SocketAddr(SocketAddr),
    Quic(Quic),
}

/// The values that belong to QUIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Quic {
    Header(Header),
    Frame(Frame),
    /// The addresses of a received packet.
    Received {
        from: SocketAddr,
        to: SocketAddr,
    },
    Space(Space),
    PacketType(PacketType),
}

/// The right to read or write one of the host's buffers, during one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes {
    /// Names the buffer.
    pub tag: u64,
    /// How much could be read as the call began.
    pub readable: u64,
    /// How much could be written as the call began.
    pub writable: u64,
}

impl Bytes {
    /// Names no buffer.
    pub const NONE: Self = Self { tag: u64::MAX, readable: 0, writable: 0 };
}

/// A moment, as the time since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub Duration);

impl Timestamp {
    /// The time by the system's clock.
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}

/// A packet number space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Space {
    Initial,
    Handshake,
    Application,
}

/// The type of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum PacketType {
    Initial,
    Retry,
    Handshake,
    ZeroRtt,
    VersionNegotiation,
    Short,
}

impl PacketType {
    /// The space of its numbers. The types without numbers count as Initial.
    pub fn space(self) -> Space {
        match self {
            Self::Initial | Self::Retry | Self::VersionNegotiation => Space::Initial,
            Self::Handshake => Space::Handshake,
            Self::ZeroRtt | Self::Short => Space::Application,
        }
    }
}

/// A packet's header. Names follow RFC 8999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Header {
    pub first: u8,
    pub version: Option<u32>,
    pub destination: Bytes,
    pub source: Option<Bytes>,
    pub supported_versions: Option<Bytes>,
    pub extras: Option<HeaderExtras>,
}

/// The parts of a header that depend on the version. Names follow RFC 9000 §17.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct HeaderExtras {
    pub packet_number: Option<u64>,
    pub packet_number_len: Option<u8>,
    pub token: Option<Bytes>,
    pub key_phase: Option<bool>,
}

macro_rules! into_value {
    ($($from:ty => $convert:expr,)*) => {
        $(impl From<$from> for Value {
            #[inline]
            fn from(value: $from) -> Self {
                $convert(value)
            }
        })*
    };
}

into_value! {
    bool => Value::Bool,
    i32 => Value::I32,
    u32 => Value::U32,
    u64 => Value::U64,
    usize => |size| Value::Usize(size as u64),
    Bytes => Value::Bytes,
    Duration => Value::Duration,
    Timestamp => Value::Instant,
    SocketAddr => Value::SocketAddr,
    Header => |header| Value::Quic(Quic::Header(header)),
    Frame => |frame| Value::Quic(Quic::Frame(frame)),
    Space => |space| Value::Quic(Quic::Space(space)),
    PacketType => |ty| Value::Quic(Quic::PacketType(ty)),
}
