//! The TLS bytes of one epoch (RFC 9000 §19.6).

use bytes::Bytes;

use crate::buffer::pool::Allocator;
use crate::buffer::recv::RecvBuffer;
use crate::buffer::send::SendBuffer;
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::wire::cursor::Encode;
use crate::wire::frame::CryptoFields;

/// How far beyond a gap data is kept (RFC 9000 §7.5). No TLS message that rustls takes is longer.
const MAX_AHEAD: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct CryptoStream {
    incoming: RecvBuffer,
    pub(super) outgoing: SendBuffer,
}

impl CryptoStream {
    /// Whether bytes that end at `end` include any that TLS has not had.
    pub(super) fn is_new(&self, end: u64) -> bool {
        end > self.incoming.prefix()
    }

    pub(super) fn insert(
        &mut self,
        offset: u64,
        data: &[u8],
        allocator: &mut Allocator,
    ) -> Result<(), TransportError> {
        if offset > self.incoming.prefix() + MAX_AHEAD || self.incoming.is_too_fragmented() {
            return Err(
                ErrorCode::CRYPTO_BUFFER_EXCEEDED.because("too much handshake data out of order")
            );
        }
        self.incoming.insert(offset, data, allocator);
        Ok(())
    }

    pub(super) fn read(&mut self, allocator: &mut Allocator) -> Option<Bytes> {
        let data = self.incoming.read(usize::MAX, allocator);
        self.incoming.shrink(allocator);
        Some(data).filter(|data| !data.is_empty())
    }

    pub(super) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>) {
        loop {
            let pending = self.outgoing.pending();
            let (offset, wanted) = (pending.start, (pending.end - pending.start) as usize);
            let overhead = CryptoFields { offset, len: wanted }.encoded_len();
            let len = wanted.min(packet.room().saturating_sub(overhead));
            if len == 0 {
                return;
            }
            packet.push_data(&CryptoFields { offset, len }, &self.outgoing, offset, len);
            packet.record(SentFrame::Crypto { offset, len: len as u32 });
            self.outgoing.on_sent(offset..offset + len as u64);
        }
    }
}
