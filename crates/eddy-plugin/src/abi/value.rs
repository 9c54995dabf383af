//! The one type of all inputs, outputs and fields.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::bytes::Bytes;
use super::frame::Frame;
use super::packet::{Header, PacketType, Space};

/// An input, an output or the value of a field. Plugins match the variant exactly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// A flag.
    Bool(bool),
    /// A signed number of 32 bits.
    I32(i32),
    /// A signed number of 64 bits.
    I64(i64),
    /// An unsigned number of 32 bits.
    U32(u32),
    /// An unsigned number of 64 bits.
    U64(u64),
    /// A float of 32 bits.
    F32(f32),
    /// A float of 64 bits.
    F64(f64),
    /// A size. It has 64 bits here, but a plugin keeps only 32.
    Usize(u64),
    /// One of the host's buffers.
    Bytes(Bytes),
    /// A span of time.
    Duration(Duration),
    /// A moment.
    Instant(Timestamp),
    /// An IP address and a port.
    SocketAddr(SocketAddr),
    /// A header, a frame or the like.
    Quic(Quic),
}

/// The values that belong to QUIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quic {
    /// A packet's header.
    Header(Header),
    /// A frame.
    Frame(Frame),
    /// The addresses of a received packet.
    Received {
        /// Its source.
        from: SocketAddr,
        /// Its destination.
        to: SocketAddr,
    },
    /// A packet number space.
    Space(Space),
    /// The type of a packet.
    PacketType(PacketType),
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
