//! One trait over both crates.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;

use crate::setup::Setup;
use crate::stacks::exchange::Version;

/// A shorter datagram holds no bulk data, so others should not be cut to its size.
const MIN_SEGMENT: usize = 1200;

/// A connection. Under HTTP/3, "stream" means request, and its data is the body.
pub trait Connection: Sized {
    fn connect(setup: &Setup, first: Version, local: SocketAddr, peer: SocketAddr) -> Result<Self>;
    fn accept(setup: &Setup, first: Version, local: SocketAddr, peer: SocketAddr) -> Result<Self>;
    /// The Version Negotiation packet that answers `datagram`, if its version is unknown.
    fn refuse_version(datagram: &mut [u8]) -> Result<Option<Vec<u8>>>;

    fn recv(&mut self, datagram: &mut [u8]) -> Result<()>;
    /// The UDP payload of a full datagram.
    fn max_datagram(&self) -> usize;
    /// Writes one datagram and returns its length, or 0 if there is nothing to send.
    fn send(&mut self, out: &mut [u8]) -> Result<usize>;
    /// Writes at most `limit` datagrams back to back. Returns their total size, and the size of
    /// each but the last, which may be shorter.
    fn send_burst(&mut self, out: &mut [u8], limit: usize) -> Result<(usize, usize)> {
        let (mut total, mut segment) = (0, self.max_datagram());
        for index in 0..limit {
            let len = self.send(&mut out[total..][..segment])?;
            total += len;
            if index == 0 && len >= MIN_SEGMENT {
                segment = len;
            } else if len < segment {
                break;
            }
        }
        Ok((total, segment))
    }
    fn timeout(&self) -> Option<Duration>;
    fn on_timeout(&mut self);

    fn version(&self) -> Version;
    /// Whether the handshake is complete. Starts HTTP/3 if that is the protocol.
    fn ready(&mut self) -> Result<bool>;
    /// Whether the connection is over. Fails if either end has reported an error.
    fn ended(&self) -> Result<bool>;
    fn close(&mut self) -> Result<()>;

    /// Opens a stream, if the peer allows another, and takes from `request` what goes in headers.
    fn open(&mut self, request: &mut Bytes) -> Result<Option<u64>>;
    /// Starts a reply, if there is room. Raw streams need no start.
    fn respond(&mut self, stream: u64, fields: &[(&str, String)]) -> Result<bool>;
    /// Takes from `data` what fits, and says whether that was all of it.
    fn write(&mut self, stream: u64, data: &mut Bytes, fin: bool) -> Result<bool>;
    /// Hands over all that has arrived, as stream, bytes, and whether the stream has ended.
    fn read(&mut self, deliver: impl FnMut(u64, &[u8], bool)) -> Result<()>;
}
