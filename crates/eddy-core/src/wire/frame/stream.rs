//! The STREAM frame (RFC 9000 §19.8), whose data is mostly handled apart from its fields.

use crate::types::{StreamId, VarInt};
use crate::wire::cursor::{Encode, Malformed, Reader, Writer, at_most};

pub(super) const STREAM: u64 = 0x08;
const STREAM_FIN: u64 = 0x01;
const STREAM_LEN: u64 = 0x02;
const STREAM_OFF: u64 = 0x04;
pub(super) const STREAM_LAST: u64 = 0x0f;

/// Which bytes of which stream a STREAM frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamSpan {
    /// The stream.
    pub id: StreamId,
    /// The offset of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u32,
    /// Whether the stream ends with these bytes.
    pub fin: bool,
}

impl StreamSpan {
    pub(crate) fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    /// The span of this length that lies `count` such spans further on.
    #[inline]
    pub(crate) fn repeated(self, count: u64) -> Self {
        Self { offset: self.offset + count * u64::from(self.len), ..self }
    }

    /// Extends this by `next`, if that continues it.
    #[inline]
    pub(crate) fn absorb(&mut self, next: Self) -> bool {
        let continues = (next.id, next.offset) == (self.id, self.end());
        let Some(len) = self.len.checked_add(next.len).filter(|_| continues) else { return false };
        (self.len, self.fin) = (len, self.fin || next.fin);
        true
    }

    #[inline(always)]
    pub(super) fn decode<'a, R: Reader<'a>>(
        ty: u64,
        r: &mut R,
    ) -> Result<(Self, &'a [u8]), Malformed> {
        let id = StreamId(r.varint()?);
        let offset = if ty & STREAM_OFF != 0 { r.varint()? } else { 0 };
        let data = if ty & STREAM_LEN != 0 { r.counted()? } else { r.take_rest()? };
        at_most(offset + data.len() as u64, VarInt::MAX.0)?;
        Ok((Self { id, offset, len: data.len() as u32, fin: ty & STREAM_FIN != 0 }, data))
    }

    /// Decodes a STREAM frame, if that is what comes next and it is well-formed.
    #[inline(always)]
    pub(crate) fn try_decode<'a, R: Reader<'a>>(r: &mut R) -> Option<Self> {
        let ty = r.varint().ok().filter(|ty| (STREAM..=STREAM_LAST).contains(ty))?;
        Some(Self::decode(ty, r).ok()?.0)
    }
}

/// The fields of a STREAM frame that precede its data.
pub(crate) struct StreamFields {
    pub(crate) span: StreamSpan,
    /// Without a length the data takes the rest of the packet.
    pub(crate) with_len: bool,
}

impl Encode for StreamFields {
    #[inline]
    fn encode<W: Writer>(&self, w: &mut W) {
        let StreamSpan { id, offset, len, fin } = self.span;
        let flag = |set: bool, bit: u64| if set { bit } else { 0 };
        let flags = flag(offset != 0, STREAM_OFF) | flag(self.with_len, STREAM_LEN);
        w.varints([STREAM | flags | flag(fin, STREAM_FIN), id.0]);
        if offset != 0 {
            w.varint(offset);
        }
        if self.with_len {
            w.varint(len.into());
        }
    }
}
