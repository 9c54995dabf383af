//! Async QUIC, on tokio or on [another runtime](runtime).
//!
//! An [`Endpoint`] owns sockets and makes [`Connection`]s, which carry [`SendStream`]s and
//! [`RecvStream`]s. Two Eddy ends agree on VReverso by themselves, and then decrypt straight into
//! the memory that [`RecvStream`] hands out. With any other peer they speak standard QUIC.
//!
//! Most names are quinn's. [`tls`] makes the rustls configurations.
//!
//! ```
#![doc = include_str!("../examples/echo.rs")]
//! ```

#![forbid(unsafe_code)]

mod builder;
mod connecting;
mod connection;
mod doctest;
mod driver;
mod endpoint;
#[cfg(feature = "futures-io")]
mod futures_io;
mod incoming;
#[cfg_attr(not(feature = "metrics"), path = "meter/absent.rs")]
mod meter;
mod paths;
#[cfg(feature = "plugins")]
mod plugins;
mod protocol;
mod recv_stream;
pub mod runtime;
mod send_stream;
mod shard_state;
mod shared;
mod socket;
mod steering;
mod stop_watches;
mod stream_context;
mod suspend;
pub mod tls;
mod workers;

pub use builder::EndpointBuilder;
pub use bytes::{Bytes, BytesMut};
pub use connecting::Connecting;
pub use connection::{Connection, SendDatagramError};
pub use eddy_core as proto;
pub use eddy_core::{
    AckPolicy, AddressCounts, Arm, Batch, Chunk, ClientConfig, ConnectError, ConnectionError,
    ConnectionId, Dir, Ecn, EndpointConfig, EndpointStats, ErrorCode, Experiment,
    ExportKeyingMaterialError, Horizon, InvalidQuicLb, MemoryBudget, MemoryKind, MemoryUsage,
    MigrateError, PacketCounts, PacketKind, PathStats, QuicLb, RangeOrder, ReceivedDatagram, Route,
    Secrets, ServerConfig, Side, Stats, StreamId, TransportConfig, TransportError, UnknownVersion,
    Unreachable, VarInt, VarIntTooLarge, Version, Window, ZeroRtt, congestion, extension,
    multipath, observe,
};
#[cfg(feature = "plugins")]
pub use eddy_plugin_bridge as plugin;
pub use endpoint::{Endpoint, Shard};
pub use incoming::{Incoming, RetryError};
pub use protocol::{Attached, Protocol};
pub use recv_stream::{ReadError, RecvStream};
pub use rustls;
pub use send_stream::{SendStream, WriteError};
pub use socket::{AsyncUdpSocket, Burst};
pub use stream_context::{ErrorCodes, StreamContext};
pub use workers::Workers;
