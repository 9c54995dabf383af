//! The handshake: TLS over CRYPTO frames, transport parameters and the version (RFC 9001 §4).

mod client_hello;
mod crypto_stream;
pub(crate) mod negotiation;
pub(crate) mod parameters;
mod resumption;
mod role;
mod session;
mod state;
mod tickets;
mod tls;

pub(crate) use role::{Client, Role};
pub(crate) use state::{Handshake, Stage};
