//! The one protocol that every stack speaks here: a request and a reply on each stream.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;

/// The QUIC version that a connection ended up with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    Reverso,
}

/// The server's side of an exchange.
pub struct Service {
    /// Called once the server can be reached.
    pub listening: Box<dyn FnOnce(SocketAddr) + Send>,
    pub reply: Reply,
}

/// Turns a whole request into the chunks of its reply.
pub type Reply = Arc<dyn Fn(Vec<u8>) -> VecDeque<Bytes> + Send + Sync>;

/// The client's result.
pub struct Fetched<S> {
    /// `None` over TCP.
    pub version: Option<Version>,
    /// One for each request, in the same order.
    pub replies: Vec<S>,
}
