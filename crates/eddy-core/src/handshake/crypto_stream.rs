//! The TLS bytes of each epoch (RFC 9000 §19.6).

use std::sync::Arc;

use bytes::Bytes;

use crate::buffer::pool::{Allocator, Pool};
use crate::buffer::recv::RecvBuffer;
use crate::buffer::send::SendBuffer;
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::types::{Epoch, MIN_DATAGRAM, PerEpoch};
use crate::wire::cursor::Encode;
use crate::wire::frame::CryptoFields;

/// How far beyond a gap data is kept (RFC 9000 §7.5). No TLS message that rustls takes is longer.
const MAX_AHEAD: u64 = 64 << 10;

#[derive(Default)]
struct CryptoStream {
    incoming: RecvBuffer,
    outgoing: SendBuffer,
}

pub(crate) struct CryptoStreams {
    /// `None` once the epoch is discarded.
    streams: PerEpoch<Option<Box<CryptoStream>>>,
    allocator: Allocator,
}

impl CryptoStreams {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let streams = PerEpoch::new(|| Some(Box::default()));
        Self { streams, allocator: Allocator::new(pool, MIN_DATAGRAM, 0) }
    }

    /// Starts the Initial stream afresh, with a ClientHello.
    pub(super) fn begin(&mut self, hello: Vec<u8>) {
        self.streams[Epoch::Initial].insert(Box::default()).outgoing.push(hello.into());
    }

    /// Whether bytes that end at `end` include any that TLS has not had.
    pub(super) fn is_new(&self, epoch: Epoch, end: u64) -> bool {
        self.streams[epoch].as_ref().is_some_and(|stream| end > stream.incoming.prefix())
    }

    /// Returns whether any of the bytes are [new](Self::is_new).
    pub(super) fn insert(
        &mut self,
        epoch: Epoch,
        offset: u64,
        data: &[u8],
    ) -> Result<bool, TransportError> {
        let is_new = self.is_new(epoch, offset + data.len() as u64);
        let Some(stream) = self.streams[epoch].as_mut().filter(|_| is_new) else {
            return Ok(false);
        };
        if offset > stream.incoming.prefix() + MAX_AHEAD || stream.incoming.is_too_fragmented() {
            return Err(
                ErrorCode::CRYPTO_BUFFER_EXCEEDED.because("too much handshake data out of order")
            );
        }
        stream.incoming.insert(offset, data, &mut self.allocator);
        Ok(true)
    }

    pub(super) fn read(&mut self, epoch: Epoch) -> Option<Bytes> {
        let incoming = &mut self.streams[epoch].as_mut()?.incoming;
        let data = incoming.read(usize::MAX, &mut self.allocator);
        incoming.shrink(&mut self.allocator);
        Some(data).filter(|data| !data.is_empty())
    }

    /// Queues what TLS has written.
    pub(super) fn push(&mut self, epoch: Epoch, data: Vec<u8>) {
        if let Some(stream) = &mut self.streams[epoch] {
            stream.outgoing.push(data.into());
        }
    }

    #[inline]
    pub(super) fn has_frames(&self, epoch: Epoch) -> bool {
        self.streams[epoch].as_ref().is_some_and(|stream| stream.outgoing.has_pending())
    }

    pub(super) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>) {
        let Some(stream) = &mut self.streams[packet.kind().epoch()] else { return };
        loop {
            let pending = stream.outgoing.pending();
            let (offset, wanted) = (pending.start, (pending.end - pending.start) as usize);
            let overhead = CryptoFields { offset, len: wanted }.encoded_len();
            let len = wanted.min(packet.room().saturating_sub(overhead));
            if len == 0 {
                return;
            }
            packet.push_data(&CryptoFields { offset, len }, &stream.outgoing, offset, len);
            packet.record(SentFrame::Crypto { offset, len: len as u32 });
            stream.outgoing.on_sent(offset..offset + len as u64);
        }
    }

    pub(crate) fn on_acked(&mut self, epoch: Epoch, offset: u64, len: u32) {
        if let Some(stream) = &mut self.streams[epoch] {
            stream.outgoing.on_acked(offset..offset + u64::from(len));
        }
    }

    pub(super) fn on_lost(&mut self, epoch: Epoch, offset: u64, len: u32) {
        if let Some(stream) = &mut self.streams[epoch] {
            stream.outgoing.on_lost(offset..offset + u64::from(len), true);
        }
    }

    pub(crate) fn discard(&mut self, epoch: Epoch) {
        self.streams[epoch] = None;
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        if let Some(stream) = &mut self.streams[Epoch::Data] {
            stream.outgoing.shrink_to_fit();
        }
    }
}
