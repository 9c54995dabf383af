//! Assembles and seals one packet in the caller's buffer.
//!
//! Frames are added in the order in which the peer reads them: from the left in version 1, from
//! the right in VReverso. Either way the last is a STREAM frame without a length, whose data is
//! encrypted straight out of the application's memory.

use super::numbering::{self, Fields, Place};
use super::record::SentFrame;
use crate::buffer::send::SendBuffer;
use crate::crypto::keys::{PacketId, TAG_LEN, WriteKeys};
use crate::observe::Packet;
use crate::types::{PacketKind, PathId, StreamId};
use crate::wire::cursor::{Append, Encode, Prepend};
use crate::wire::frame::{Frame, StreamFields, StreamSpan};
use crate::wire::header::HeaderTemplate;

/// The most that is worth setting aside so that stream data need not be copied next to it.
const MAX_TRAILER: usize = 128;

/// The STREAM frame that ends a packet.
#[derive(Clone, Copy)]
pub(crate) struct FinalStreamFrame<'a> {
    pub(crate) span: StreamSpan,
    pub(crate) source: &'a SendBuffer,
}

pub(crate) struct PacketBuilder<'a> {
    /// As long as the packet may become.
    buf: &'a mut [u8],
    records: &'a mut Vec<SentFrame>,
    id: PacketId,
    kind: PacketKind,
    reversed: bool,
    extended: bool,
    number_offset: usize,
    number_len: usize,
    /// The size of the frames so far.
    used: usize,
    ack_eliciting: bool,
}

impl<'a> PacketBuilder<'a> {
    /// Enough for the longest header without a token, a small frame and the tag.
    pub(crate) const MIN_BUFFER: usize = 128;

    /// The most that padding for the header protection sample can add.
    pub(crate) const MAX_SAMPLE_PADDING: usize = 9;

    /// `buf` must exceed the token by [`MIN_BUFFER`](Self::MIN_BUFFER), or, for a short header,
    /// the connection ID by 32 bytes. What is to be remembered of the frames goes to `records`.
    #[inline(always)]
    pub(crate) fn new(
        buf: &'a mut [u8],
        template: &HeaderTemplate<'_>,
        id: PacketId,
        number_len: usize,
        records: &'a mut Vec<SentFrame>,
    ) -> Self {
        let capacity = buf.len();
        let mut writer = Append(buf);
        template.write(&mut writer);
        let number_offset = capacity - writer.0.len();
        buf[0] |= number_len as u8 - 1;
        records.clear();
        Self {
            buf,
            records,
            id,
            kind: template.kind,
            reversed: template.version.is_reversed(),
            extended: template.version.extends_header(template.kind),
            number_offset,
            number_len,
            used: 0,
            ack_eliciting: false,
        }
    }

    pub(crate) fn kind(&self) -> PacketKind {
        self.kind
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(crate) fn is_ack_eliciting(&self) -> bool {
        self.ack_eliciting
    }

    #[inline]
    fn header_len(&self, place: Place) -> usize {
        self.number_offset + self.number_len + if self.extended { place.encoded_len() } else { 0 }
    }

    /// The size that the packet may reach.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.buf.len()
    }

    /// How many more bytes of frames fit.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.buf.len() - self.header_len(Place::NONE) - self.used - TAG_LEN
    }

    /// Like [`room`](Self::room), in a packet that ends with `tail`.
    pub(crate) fn room_before(&self, tail: Option<StreamSpan>) -> usize {
        self.buf.len() - self.len_with(tail)
    }

    /// How much data fits in a [`FinalStreamFrame`] that starts at `offset` of `id`.
    #[inline]
    pub(crate) fn tail_room(&self, id: StreamId, offset: u64) -> Option<usize> {
        let empty = StreamSpan { id, offset, len: 0, fin: false };
        self.buf.len().checked_sub(self.len_with(Some(empty)))
    }

    /// The size that the packet would have if it were sealed now.
    #[inline]
    pub(crate) fn len_with(&self, tail: Option<StreamSpan>) -> usize {
        let tail_len = |span: StreamSpan| tail_fields(span).encoded_len() + span.len as usize;
        self.header_len(place_of(tail)) + self.used + tail.map_or(0, tail_len) + TAG_LEN
    }

    /// Where the frames so far lie in the buffer.
    #[inline]
    fn frames_range(&self) -> std::ops::Range<usize> {
        let start = match self.reversed {
            true => self.buf.len() - TAG_LEN - self.used,
            false => self.number_offset + self.number_len,
        };
        start..start + self.used
    }

    fn frames(&self) -> &[u8] {
        &self.buf[self.frames_range()]
    }

    pub(crate) fn is_reversed(&self) -> bool {
        self.reversed
    }

    pub(crate) fn frames_len(&self) -> usize {
        self.used
    }

    /// The frames that were added since there were `len` bytes of them.
    pub(crate) fn frames_after(&self, len: usize) -> &[u8] {
        if self.reversed { &self.frames()[..self.used - len] } else { &self.frames()[len..] }
    }

    /// Something that was added as passive asks for an acknowledgement after all.
    pub(crate) fn elicit(&mut self) {
        self.ack_eliciting = true;
    }

    /// The packet as an observer sees it.
    pub(crate) fn observed(&self, path: PathId, tail: Option<StreamSpan>) -> Packet<'_> {
        let Self { kind, reversed, id: PacketId { number, .. }, .. } = *self;
        Packet {
            path,
            kind,
            number,
            size: self.len_with(tail),
            reversed,
            frames: self.frames(),
            tail,
            extension_lens: &[],
        }
    }

    /// The next `len` bytes in the direction of writing.
    #[inline]
    fn claim(&mut self, len: usize) -> &mut [u8] {
        self.used += len;
        let frames = self.frames_range();
        let start = if self.reversed { frames.start } else { frames.end - len };
        &mut self.buf[start..start + len]
    }

    #[inline(always)]
    fn write(&mut self, fields: &impl Encode) {
        let reversed = self.reversed;
        let place = self.claim(fields.encoded_len());
        match reversed {
            true => fields.encode(&mut Prepend(place)),
            false => fields.encode(&mut Append(place)),
        }
    }

    /// Adds something that asks for no acknowledgement, if it fits.
    pub(crate) fn push_passive(&mut self, frame: &impl Encode) -> bool {
        let fits = frame.encoded_len() <= self.room();
        if fits {
            self.write(frame);
        }
        fits
    }

    /// Adds a frame that is never sent again, if it fits.
    pub(crate) fn push(&mut self, frame: Frame<'_>) -> bool {
        let fits = self.push_passive(&frame);
        self.ack_eliciting |= fits && frame.is_ack_eliciting();
        fits
    }

    /// Adds a frame whose acknowledgement or loss must be reported, if it fits.
    pub(crate) fn push_tracked(&mut self, frame: Frame<'_>, record: SentFrame) -> bool {
        let fits = self.push(frame);
        if fits {
            self.records.push(record);
        }
        fits
    }

    /// Adds `fields` and a copy of the `len` bytes at `offset` of `source`. They must fit.
    pub(crate) fn push_data(
        &mut self,
        fields: &impl Encode,
        source: &SendBuffer,
        offset: u64,
        len: usize,
    ) {
        self.write(fields);
        source.copy_to(offset, self.claim(len));
        self.ack_eliciting = true;
    }

    #[inline]
    pub(crate) fn record(&mut self, record: SentFrame) {
        self.records.push(record);
    }

    /// Pads so that the packet, ending with `tail`, has `len` bytes and can be sampled.
    #[inline]
    pub(crate) fn pad_to(&mut self, len: usize, tail: Option<StreamSpan>) {
        let sampled = self.number_offset + numbering::sample_offset(self.extended) + TAG_LEN;
        let missing = len.max(sampled).saturating_sub(self.len_with(tail));
        if missing > 0 {
            self.claim(missing).fill(0);
        }
    }

    /// Encrypts the packet, which has been [padded](Self::pad_to), and returns its size.
    #[inline]
    pub(crate) fn seal(self, keys: &WriteKeys, tail: Option<FinalStreamFrame<'_>>) -> usize {
        let place = place_of(tail.map(|tail| tail.span));
        self.seal_naming(place, keys, tail)
    }

    /// Like [`seal`](Self::seal), with `place` in an extended header whatever the frames say.
    #[inline]
    pub(crate) fn seal_naming(
        mut self,
        place: Place,
        keys: &WriteKeys,
        tail: Option<FinalStreamFrame<'_>>,
    ) -> usize {
        if let Some(tail) = tail {
            self.write(&tail_fields(tail.span));
        }
        let fields = match self.extended {
            true => Fields::extended(self.id.number, self.number_len, place),
            false => Fields::plain(self.id.number, self.number_len),
        };
        let header_len = self.number_offset + fields.len;
        let len = header_len + self.used + tail.map_or(0, |tail| tail.span.len as usize) + TAG_LEN;
        fields.write(&mut self.buf[self.number_offset..]);
        if self.kind != PacketKind::OneRtt {
            let length = 0x4000 | (len - self.number_offset) as u16;
            self.buf[self.number_offset - HeaderTemplate::LENGTH_FIELD..self.number_offset]
                .copy_from_slice(&length.to_be_bytes());
        }
        self.encrypt(keys, header_len, len, tail);
        let packet = &mut self.buf[..len];
        numbering::mask(&keys.header, packet, self.number_offset, fields.len, self.extended);
        len
    }

    #[inline]
    fn encrypt(
        &mut self,
        keys: &WriteKeys,
        header_len: usize,
        len: usize,
        tail: Option<FinalStreamFrame<'_>>,
    ) {
        let data =
            tail.and_then(|tail| tail.source.slice(tail.span.offset, tail.span.len as usize));
        match data {
            Some(data) if !self.reversed => {
                let (header, out) = self.buf[..len].split_at_mut(header_len);
                keys.packet.seal(self.id, header, data, out);
            }
            Some(data) if self.used <= MAX_TRAILER => {
                let trailer = &mut [0; MAX_TRAILER][..self.used];
                trailer.copy_from_slice(self.frames());
                let (header, out) = self.buf[..len].split_at_mut(header_len);
                keys.packet.seal_from(self.id, header, [data, trailer], out);
            }
            _ => {
                self.join(header_len, tail);
                let (header, out) = self.buf[..len].split_at_mut(header_len);
                keys.packet.seal(self.id, header, &[], out);
            }
        }
    }

    /// Brings the frames and the tail's data together after the header.
    fn join(&mut self, header_len: usize, tail: Option<FinalStreamFrame<'_>>) {
        let data_len = tail.map_or(0, |tail| tail.span.len as usize);
        let frames = self.frames_range();
        let data_start = if self.reversed { header_len } else { frames.end };
        if self.reversed {
            self.buf.copy_within(frames, header_len + data_len);
        }
        if let Some(tail) = tail {
            tail.source.copy_to(tail.span.offset, &mut self.buf[data_start..data_start + data_len]);
        }
    }
}

#[inline]
fn tail_fields(span: StreamSpan) -> StreamFields {
    StreamFields { span, with_len: false }
}

#[inline]
fn place_of(tail: Option<StreamSpan>) -> Place {
    tail.map_or(Place::NONE, |span| Place::new(span.id, span.offset))
}
