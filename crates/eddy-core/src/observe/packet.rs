//! A packet and its frames, as an observer sees them.

use crate::types::{PacketKind, PathId};
use crate::wire::cursor::{Backward, Forward, Reader};
use crate::wire::frame::{Frame, StreamSpan};

/// A packet, in the clear.
#[derive(Debug)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The path that carries it.
    pub path: PathId,
    /// Its kind.
    pub kind: PacketKind,
    /// Its packet number.
    pub number: u64,
    /// Its size on the wire.
    pub size: usize,
    pub(crate) reversed: bool,
    pub(crate) frames: &'a [u8],
    /// A STREAM frame that follows `frames` and whose data lies elsewhere.
    pub(crate) tail: Option<StreamSpan>,
    /// The length of the body of each extension's frame. A reversed packet has them on the wire.
    pub(crate) extension_lens: &'a [usize],
}

/// A frame of a type that Eddy knows, or of an [extension's](crate::extension) own.
#[derive(Clone, Copy, Debug)]
pub enum AnyFrame<'a> {
    /// One of Eddy's.
    Known(Frame<'a>),
    /// An extension's.
    Extension {
        /// Its type.
        ty: u64,
        /// What follows the type.
        body: &'a [u8],
    },
}

impl<'a> Packet<'a> {
    /// A 1-RTT packet with nothing but one STREAM frame.
    pub(crate) fn of_train(path: PathId, number: u64, size: usize, span: StreamSpan) -> Self {
        let (kind, tail) = (PacketKind::OneRtt, Some(span));
        Self { path, kind, number, size, reversed: false, frames: &[], tail, extension_lens: &[] }
    }

    /// Its frames of the types that Eddy knows, up to the first that is malformed.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        self.all_frames().filter_map(AnyFrame::known)
    }

    /// Its frames, with an extension's, up to the first that is malformed.
    pub fn all_frames(&self) -> impl Iterator<Item = AnyFrame<'a>> + use<'a> {
        decode_all(self.frames, self.reversed, self.tail, self.extension_lens)
    }

    /// Whether it has a frame whose end only an extension can find.
    pub(crate) fn needs_extension(&self) -> bool {
        let mut rest = self.frames;
        while !self.reversed && next_frame::<Forward<'a>>(&mut rest, &mut &[][..]).is_some() {}
        !self.reversed && !rest.is_empty()
    }
}

impl<'a> AnyFrame<'a> {
    fn known(self) -> Option<Frame<'a>> {
        if let Self::Known(frame) = self { Some(frame) } else { None }
    }
}

fn next_frame<'a, R: Reader<'a>>(rest: &mut &'a [u8], lens: &mut &[usize]) -> Option<AnyFrame<'a>> {
    let mut reader = R::new(rest);
    let ty = reader.varint().ok()?;
    let frame = match Frame::decode_fields(ty, &mut reader).ok()? {
        Some(frame) => AnyFrame::Known(frame),
        None if R::REVERSED => AnyFrame::Extension { ty, body: reader.counted().ok()? },
        None => AnyFrame::Extension { ty, body: reader.bytes(*lens.split_off_first()?).ok()? },
    };
    *rest = reader.rest();
    Some(frame)
}

fn decode_all<'a>(
    mut rest: &'a [u8],
    reversed: bool,
    tail: Option<StreamSpan>,
    mut extension_lens: &'a [usize],
) -> impl Iterator<Item = AnyFrame<'a>> {
    let next = if reversed { next_frame::<Backward<'a>> } else { next_frame::<Forward<'a>> };
    let tail = tail.map(|span| AnyFrame::Known(Frame::Stream(span, &[])));
    std::iter::from_fn(move || next(&mut rest, &mut extension_lens)).chain(tail)
}

pub(crate) fn decode_frames(
    frames: &[u8],
    reversed: bool,
    tail: Option<StreamSpan>,
) -> impl Iterator<Item = Frame<'_>> {
    decode_all(frames, reversed, tail, &[]).filter_map(AnyFrame::known)
}
