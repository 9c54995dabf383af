//! QUIC v1, v2 and VReverso without I/O: no socket, no clock and no runtime.
//!
//! An [`Endpoint`] finds the [`Connection`] for each datagram. A connection takes datagrams and
//! the time, and gives datagrams, a deadline and [`Event`]s. Most programs want `eddy-quic`, which
//! drives these on tokio.
//!
//! Datagrams go in and out in batches, as GRO and GSO have them, so that look-ups, timers and
//! acknowledgements are paid for once per batch.

mod ack_policy;
mod balancer;
mod buffer;
mod config;
pub mod congestion;
mod connection;
mod crypto;
mod datagram;
mod endpoint;
mod error;
mod event;
pub mod extension;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod ids;
mod io;
mod issuer;
mod load;
pub mod multipath;
pub mod observe;
mod packet;
mod path;
mod range_set;
mod recovery;
mod registry;
mod rtt;
mod secrets;
mod server_memory;
mod space;
mod spare;
mod stats;
mod stream;
mod token;
mod types;
mod version;
mod wire;

pub use ack_policy::{AckPolicy, Horizon, RangeOrder};
pub use balancer::{InvalidQuicLb, QuicLb};
pub use config::{
    Arm, ClientConfig, EndpointConfig, Experiment, ServerConfig, TransportConfig, Window,
};
pub use connection::{Connection, MigrateError};
pub use datagram::SendDatagramError;
pub use endpoint::{Dispatch, Endpoint};
pub use error::{ConnectError, ConnectionError, ErrorCode, TransportError};
pub use event::Event;
pub use io::{Batch, Transmit};
pub use load::EndpointStats;
pub use rustls;
pub use secrets::Secrets;
pub use stats::{PacketCounts, PathStats, Stats, ZeroRtt};
pub use stream::handles::{RecvStream, SendStream};
pub use stream::{ReadError, WriteError};
pub use types::{
    ConnectionHandle, ConnectionId, Dir, Ecn, PacketKind, Route, Side, StreamId, VarInt,
    VarIntTooLarge,
};
pub use version::{UnknownVersion, Version};
