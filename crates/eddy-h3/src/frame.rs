//! The frame layout (RFC 9114 §7.1), read from input that is split anywhere.

use bytes::{Buf, BufMut, Bytes};

use crate::{Code, Error, varint};

pub(crate) const DATA: u64 = 0x00;
pub(crate) const HEADERS: u64 = 0x01;
pub(crate) const CANCEL_PUSH: u64 = 0x03;
pub(crate) const SETTINGS: u64 = 0x04;
pub(crate) const PUSH_PROMISE: u64 = 0x05;
pub(crate) const GOAWAY: u64 = 0x07;
pub(crate) const MAX_PUSH_ID: u64 = 0x0d;
/// RFC 9218 §7.2.
pub(crate) const PRIORITY_UPDATE: u64 = 0xf0700;
pub(crate) const PUSH_PRIORITY_UPDATE: u64 = 0xf0701;
/// No frame, but what a bidirectional stream of WebTransport begins with.
pub(crate) const WT_STREAM: u64 = 0x41;

pub(crate) const MISPLACED_WT_STREAM: Error =
    Error::connection(Code::H3_FRAME_ERROR, "WT_STREAM is not at the start of a stream");

/// The most bytes that a type which we send and a length take.
pub(crate) const MAX_HEADER: usize = 9;

/// Whether the type is one of ours, or reserved because HTTP/2 used it (RFC 9114 §7.2.8). Such a
/// frame is an error where it does not belong, while any other is skipped (§9).
pub(crate) fn is_known(kind: u64) -> bool {
    matches!(kind, 0x00..=0x09 | MAX_PUSH_ID | PRIORITY_UPDATE | PUSH_PRIORITY_UPDATE)
}

pub(crate) fn put_header(out: &mut impl BufMut, kind: u64, length: u64) {
    varint::put(out, kind);
    varint::put(out, length);
}

/// A frame's header, and how many of those bytes it takes.
pub(crate) fn header(kind: u64, length: u64) -> ([u8; MAX_HEADER], usize) {
    let mut bytes = [0; MAX_HEADER];
    let mut rest = &mut bytes[..];
    put_header(&mut rest, kind, length);
    let used = MAX_HEADER - rest.len();
    (bytes, used)
}

pub(crate) fn put(out: &mut impl BufMut, kind: u64, payload: &[u8]) {
    put_header(out, kind, payload.len() as u64);
    out.put_slice(payload);
}

/// Splits a stream into frames. After each header the caller slices, collects or skips the payload.
#[derive(Debug, Default)]
pub(crate) struct FrameReader {
    integer: varint::Reader,
    kind: Option<u64>,
    remaining: u64,
    collected: Vec<u8>,
}

impl FrameReader {
    /// Skips what is left of the current frame, and returns the type and length of the next.
    pub(crate) fn next_header(&mut self, input: &mut Bytes) -> Option<(u64, u64)> {
        let skipped = self.claim(input);
        input.advance(skipped);
        if self.kind.is_none() {
            self.kind = Some(self.integer.read(input)?);
        }
        self.remaining = self.integer.read(input)?;
        Some((self.kind.take()?, self.remaining))
    }

    /// Takes as much of the payload as `input` has, without a copy.
    pub(crate) fn slice(&mut self, input: &mut Bytes) -> Bytes {
        input.split_to(self.claim(input))
    }

    /// Returns the payload once all of it has come. The caller has checked its length.
    pub(crate) fn collect(&mut self, input: &mut Bytes) -> Option<Bytes> {
        let piece = self.slice(input);
        if self.remaining == 0 && self.collected.is_empty() {
            return Some(piece);
        }
        self.collected.extend_from_slice(&piece);
        (self.remaining == 0).then(|| std::mem::take(&mut self.collected).into())
    }

    pub(crate) fn collected_len(&self) -> usize {
        self.collected.len()
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.remaining
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.remaining == 0 && self.kind.is_none() && self.integer.is_idle()
    }

    /// Counts as much of `input` as belongs to the payload as read, and returns how much that is.
    pub(crate) fn claim(&mut self, input: &Bytes) -> usize {
        let length = self.remaining.min(input.len() as u64);
        self.remaining -= length;
        length as usize
    }
}
