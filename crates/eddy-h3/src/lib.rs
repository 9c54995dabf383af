//! HTTP/3 (RFC 9114) and QPACK (RFC 9204) without I/O.
//!
//! With the feature `session`, `session::Session` is all of HTTP/3 on a connection of `eddy-core`.
//! The rest of this crate is what it is made of, and suits any QUIC implementation.
//!
//! A [`Connection`] holds what the streams share. Each stream has a small state machine of its
//! own, which the caller keeps beside the QUIC stream:
//!
//! | QUIC stream | State machine |
//! |---|---|
//! | the three that this end opens | [`Connection::poll_transmit`] |
//! | a unidirectional one from the peer | [`UniReader`] |
//! | a request stream | [`MessageReader`] and [`MessageWriter`] |
//!
//! Whatever fails gives an [`Error`], which has the code for the peer and says whether the
//! connection or only the stream must end.
//!
//! ```
//! use eddy_h3::{Config, Connection, MessageReader, MessageWriter, Part, Role};
//!
//! let mut client = Connection::new(Role::Client, &Config::default());
//! let mut server = Connection::new(Role::Server, &Config::default());
//!
//! let (head, ()) = http::Request::get("https://example.com/").body(())?.into_parts();
//! let mut wire = MessageWriter::new(0).request(&head, &mut client)?;
//!
//! let mut reader = MessageReader::request(0);
//! let Some(Part::Request(request)) = reader.read(&mut wire, &mut server)? else { panic!() };
//! assert_eq!(request.uri, "https://example.com/");
//! reader.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "session"), allow(dead_code))]

mod capsule;
pub mod connect_udp;
mod connection;
mod control;
mod error;
mod frame;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod message;
mod priority;
pub mod qpack;
mod reader;
#[cfg(feature = "session")]
pub mod session;
mod settings;
mod uni;
mod varint;
pub mod webtransport;
mod writer;

pub use connection::{Connection, CriticalStream, Event};
pub use control::Role;
pub use error::{Code, Error};
pub use message::{ConnectProtocol, allows_content};
pub use priority::Priority;
pub use reader::{MessageReader, Part};
pub use settings::Config;
pub use uni::UniReader;
pub use writer::MessageWriter;
