//! Datagrams on their way from and to the socket, in the batches that GRO and GSO use.

use crate::error::Unreachable;
use crate::types::{Ecn, Route};

/// Datagrams that arrived together over one route.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch<'a> {
    /// Where they came from and arrived.
    pub route: Route,
    /// Their ECN mark.
    pub ecn: Option<Ecn>,
    /// The datagrams, end to end. They are decrypted in place, so their contents are lost.
    pub data: &'a mut [u8],
    /// The size of each but the last, which may be shorter.
    pub segment_size: usize,
}

impl<'a> Batch<'a> {
    /// A batch of datagrams of `segment_size` bytes each.
    pub fn new(route: Route, ecn: Option<Ecn>, data: &'a mut [u8], segment_size: usize) -> Self {
        Self { route, ecn, data, segment_size }
    }

    pub(crate) fn datagrams(&self) -> std::slice::Chunks<'_, u8> {
        self.data.chunks(self.segment_size.max(1))
    }

    /// Removes the first `count` datagrams and returns them.
    pub(crate) fn split_to(&mut self, count: usize) -> Self {
        let len = self.data.len().min(count * self.segment_size.max(1));
        let (data, rest) = std::mem::take(&mut self.data).split_at_mut(len);
        self.data = rest;
        Self { data, ..*self }
    }
}

/// Describes the datagrams that have been written to the caller's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transmit {
    /// Where they go from and to.
    pub route: Route,
    /// Their ECN mark.
    pub ecn: Option<Ecn>,
    /// Their total size, from the start of the buffer.
    pub len: usize,
    /// The size of each but the last, which may be shorter.
    pub segment_size: usize,
}

/// Why a datagram does not arrive, according to the operating system or to ICMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeliveryError {
    /// It exceeds an MTU. This is the largest UDP payload that fits, if that is known.
    TooBig(Option<usize>),
    /// No datagram would arrive.
    Unreachable(Unreachable),
}

/// An ICMP message about a datagram that was sent. It may be forged.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct IcmpError<'a> {
    /// The addresses of the quoted datagram. The local IP may be left unspecified.
    pub route: Route,
    /// What the message says.
    pub error: DeliveryError,
    /// The start of the quoted datagram's UDP payload. 47 bytes hold any connection IDs.
    pub quoted: &'a [u8],
}

impl<'a> IcmpError<'a> {
    /// An `error` for the datagram that went over `route` and began with `quoted`.
    pub fn new(route: Route, error: DeliveryError, quoted: &'a [u8]) -> Self {
        Self { route, error, quoted }
    }
}
