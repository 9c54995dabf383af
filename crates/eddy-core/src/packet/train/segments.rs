//! The datagrams of a batch, and a look at the next one's header that leaves it as it is.

use std::ops::Range;

use super::MASKS_AT_ONCE;
use crate::crypto::keys::{HeaderKey, Mask};
use crate::packet::numbering::{self, Unmasked};
use crate::wire::header;

/// A smaller datagram is rarely the middle of a stream, and cheap to copy if it is.
pub(super) const MIN_TRAIN_DATAGRAM: usize = 256;

/// The first byte, the longest connection ID, and the 16 bytes that are unmasked as one.
pub(super) const HEADER_ROOM: usize = 40;

/// How the short headers that a connection receives are protected.
#[derive(Clone, Copy)]
pub(crate) struct HeaderFormat<'k> {
    pub(crate) key: &'k HeaderKey,
    pub(crate) number_offset: usize,
    pub(crate) extended: bool,
}

/// The bytes of a short header without its protection, which the cipher authenticates.
pub(super) type ClearHeader = [u8; HEADER_ROOM];

pub(crate) struct Segments<'d> {
    rest: &'d mut [u8],
    segment_size: usize,
    masks: [Mask; MASKS_AT_ONCE],
    /// The masks that belong to the next datagrams.
    ready: Range<usize>,
}

impl<'d> Segments<'d> {
    #[inline]
    pub(crate) fn new(data: &'d mut [u8], segment_size: usize) -> Self {
        let masks = Default::default();
        Self { rest: data, segment_size: segment_size.max(1), masks, ready: 0..0 }
    }

    #[inline]
    pub(super) fn front(&self) -> &[u8] {
        &self.rest[..self.segment_size.min(self.rest.len())]
    }

    /// Whether the next datagram could be part of a train.
    #[inline]
    pub(crate) fn is_promising(&self) -> bool {
        self.front().len() >= MIN_TRAIN_DATAGRAM && !header::is_long(self.rest)
    }

    /// The header of the next datagram, if that is [promising](Self::is_promising).
    #[inline(always)]
    pub(crate) fn header(&mut self, format: HeaderFormat<'_>) -> Option<Unmasked> {
        self.copy_header(format, &mut [0; HEADER_ROOM])
    }

    /// Like [`header`](Self::header), and writes its bytes to `clear`.
    #[inline(always)]
    pub(super) fn copy_header(
        &mut self,
        format: HeaderFormat<'_>,
        clear: &mut ClearHeader,
    ) -> Option<Unmasked> {
        *clear = *self.rest.first_chunk().filter(|_| self.is_promising())?;
        if self.ready.is_empty() {
            self.make_masks(format);
        }
        let (mask, at) = (self.masks[self.ready.start], format.number_offset);
        let (header, fields) = numbering::read(mask, self.rest, at, format.extended)?;
        clear[0] = header.first;
        clear[at..at + fields.len()].copy_from_slice(&fields);
        Some(header)
    }

    fn make_masks(&mut self, HeaderFormat { key, number_offset, extended }: HeaderFormat<'_>) {
        self.ready = 0..0;
        for (mask, datagram) in self.masks.iter_mut().zip(self.rest.chunks(self.segment_size)) {
            *mask = numbering::sample(datagram, number_offset, extended).unwrap_or_default();
            self.ready.end += 1;
        }
        key.make_masks(&mut self.masks[self.ready.clone()]);
    }
}

impl<'d> Iterator for Segments<'d> {
    type Item = &'d mut [u8];

    #[inline]
    fn next(&mut self) -> Option<&'d mut [u8]> {
        self.ready.next();
        let len = self.front().len();
        self.rest.split_off_mut(..len).filter(|_| len > 0)
    }
}
