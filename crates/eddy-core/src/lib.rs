//! QUIC v1, v2 and VReverso without I/O: no socket, no clock and no runtime.
//!
//! An [`Endpoint`] finds the [`Connection`] for each datagram. A connection takes datagrams and
//! the time, and gives datagrams, a deadline and [`Event`]s. A [`Shard`] runs an endpoint with all its
//! connections in the same way. Most programs want `eddy-quic`, which drives shards on a runtime.
//!
//! Datagrams go in and out in batches, as GRO and GSO have them, so that look-ups, timers and
//! acknowledgements are paid for once per batch.
//!
//! Here a client sends a stream to a server in the same process. A real driver also sets a timer,
//! as `examples/without_tokio.rs` of `eddy-quic` does.
//!
//! ```
//! use std::time::Instant;
//!
//! use eddy_core::{Batch, ClientConfig, Connection, Dir, Dispatch, Endpoint, EndpointConfig};
//! use eddy_core::{Route, ServerConfig, rustls};
//!
//! /// Carries all that `sender` has to send to an endpoint, and on to its one connection.
//! fn carry(sender: &mut Connection, endpoint: &mut Endpoint, receiver: &mut Option<Connection>) {
//!     let (now, mut buf) = (Instant::now(), vec![0; 1 << 16]);
//!     while let Some(sent) = sender.poll_transmit(now, 64, &mut buf) {
//!         let route = Route { local: sent.route.remote, remote: sent.route.local };
//!         let mut batch = Batch::new(route, sent.ecn, &mut buf[..sent.len], sent.segment_size);
//!         while let Some(dispatch) = endpoint.dispatch(now, &mut batch) {
//!             match (dispatch, receiver.as_mut()) {
//!                 (Dispatch::Accept(new), _) => *receiver = Some(new),
//!                 (Dispatch::Deliver(_, batch), Some(known)) => known.handle_batch(now, batch),
//!                 _ => {}
//!             }
//!         }
//!     }
//! }
//!
//! let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
//! let mut roots = rustls::RootCertStore::empty();
//! roots.add(identity.cert.der().clone())?;
//! let client_tls =
//!     rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
//! let server_tls = rustls::ServerConfig::builder()
//!     .with_no_client_auth()
//!     .with_single_cert(vec![identity.cert.into()], identity.signing_key.into())?;
//!
//! let config = EndpointConfig::default();
//! let mut near = Endpoint::new(&config, None);
//! let mut far = Endpoint::new(&config, Some(ServerConfig::new(server_tls)));
//! let route = Route { local: "192.0.2.1:1000".parse()?, remote: "192.0.2.2:443".parse()? };
//! let client = near.connect(Instant::now(), ClientConfig::new(client_tls), route, "localhost")?;
//!
//! // The handshake takes one round trip.
//! let (mut client, mut server) = (Some(client), None);
//! carry(client.as_mut().unwrap(), &mut far, &mut server);
//! carry(server.as_mut().unwrap(), &mut near, &mut client);
//!
//! let mut client = client.unwrap();
//! let id = client.open(Dir::Uni).unwrap();
//! client.send_stream(id).write(b"hello")?;
//! client.send_stream(id).finish()?;
//! carry(&mut client, &mut far, &mut server);
//!
//! let mut server = server.unwrap();
//! let id = server.accept(Dir::Uni).unwrap();
//! assert_eq!(server.recv_stream(id).read(usize::MAX)?.unwrap(), "hello");
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! Four traits change what a connection does: a [congestion controller](congestion::Controller), a
//! [path scheduler](multipath::Scheduler), an [observer](observe::Observer) and an
//! [extension](extension::Extension). [`TransportConfig`] takes a factory for each.

mod ack_policy;
mod balancer;
mod batch_queue;
mod buffer;
mod cid;
mod cid_generator;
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
mod io;
mod known_servers;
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
mod shard;
mod space;
mod spare;
mod stats;
mod stream;
mod token;
mod types;
mod version;
mod wire;
mod work_queue;

pub use ack_policy::{AckPolicy, Horizon, RangeOrder};
pub use balancer::{InvalidQuicLb, QuicLb};
pub use config::{
    Arm, ClientConfig, EndpointConfig, Experiment, ServerConfig, TransportConfig, Window,
};
pub use connection::{Connection, MigrateError};
pub use crypto::exporter::ExportKeyingMaterialError;
pub use datagram::{ReceivedDatagram, SendDatagramError};
pub use endpoint::{Dispatch, Endpoint, Incoming};
pub use error::{ConnectError, ConnectionError, ErrorCode, TransportError, Unreachable};
pub use event::Event;
pub use io::{Batch, DeliveryError, IcmpError, Transmit};
pub use load::{AddressCounts, EndpointStats, MemoryBudget, MemoryKind, MemoryUsage};
pub use rustls;
pub use secrets::Secrets;
pub use shard::{ConnectionOwner, Shard};
pub use stats::{PacketCounts, PathStats, Stats, ZeroRtt};
pub use stream::handles::{Chunk, RecvStream, SendStream};
pub use stream::{ReadError, WriteError};
pub use types::{
    ConnectionHandle, ConnectionId, Dir, Ecn, PacketKind, Route, Side, StreamId, VarInt,
    VarIntTooLarge,
};
pub use version::{UnknownVersion, Version};
