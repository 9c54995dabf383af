//! How an extension's frames get into a packet.
//!
//! An extension always writes forwards. Under VReverso the frames that Eddy knows are encoded
//! again, and any other goes as its body, the body's length and its type.

use std::fmt;

use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::types::PacketKind;
use crate::wire::cursor::{Encode, Forward, Malformed, Reader, Writer, varint_len};
use crate::wire::frame::{Frame, StreamSpan};

/// What an extension tried to send, but cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(pub(super) &'static str);

/// A packet that is being filled.
pub struct Outgoing<'a, 'b> {
    pub(crate) builder: &'a mut PacketBuilder<'b>,
    pub(crate) tail: Option<StreamSpan>,
    pub(crate) closing: bool,
    pub(crate) may_elicit: bool,
    /// For an observer, the length of the body of each frame added whose type Eddy does not know.
    pub(crate) observed_lens: Option<Vec<usize>>,
}

impl Outgoing<'_, '_> {
    /// The packet's kind.
    pub fn kind(&self) -> PacketKind {
        self.builder.kind()
    }

    /// Whether it closes the connection.
    pub fn is_closing(&self) -> bool {
        self.closing
    }

    /// Whether the congestion window has room for it to be ack-eliciting.
    pub fn may_elicit(&self) -> bool {
        self.may_elicit
    }

    /// How long a frame of type `ty` may be.
    pub fn room(&self, ty: u64) -> usize {
        let room = self.builder.room_before(self.tail);
        let is_wrapped = self.builder.is_reversed()
            && Frame::decode_fields(ty, &mut Forward::new(&[])) == Ok(None);
        room.saturating_sub(if is_wrapped { varint_len(room as u64) } else { 0 })
    }

    /// Adds the frames in `encoded`, of which only the last may be of a type that Eddy does not
    /// know. Returns false if they cannot go in this packet.
    ///
    /// `ack_eliciting` is for that last frame. With a `token`, the extension is told whether they are acknowledged or lost.
    ///
    /// # Errors
    ///
    /// If a frame of a known type is malformed.
    pub fn push(
        &mut self,
        encoded: &[u8],
        ack_eliciting: bool,
        token: Option<u64>,
    ) -> Result<bool, Rejected> {
        let (mut len, mut elicits) = (0, false);
        for piece in pieces(encoded, self.builder.is_reversed()) {
            let piece = piece.map_err(|Malformed| Rejected("a malformed frame"))?;
            elicits |= match piece {
                Piece::Known(frame) if !frame.is_allowed_in(self.kind()) => return Ok(false),
                Piece::Known(frame) => frame.is_ack_eliciting(),
                Piece::Plain { .. } | Piece::Wrapped { .. } => ack_eliciting,
            };
            len += piece.encoded_len();
        }
        if len > self.builder.room_before(self.tail) || (elicits && !self.may_elicit) {
            return Ok(false);
        }
        for piece in pieces(encoded, self.builder.is_reversed()).flatten() {
            self.builder.push_passive(&piece);
            if let (Piece::Plain { body, .. }, Some(lens)) = (piece, &mut self.observed_lens) {
                lens.push(body.len());
            }
        }
        if elicits {
            self.builder.elicit();
        }
        token.into_iter().for_each(|token| self.builder.record(SentFrame::Extension(token)));
        Ok(true)
    }
}

#[derive(Clone, Copy)]
enum Piece<'a> {
    Known(Frame<'a>),
    Plain { whole: &'a [u8], body: &'a [u8] },
    Wrapped { ty: u64, body: &'a [u8] },
}

fn pieces(encoded: &[u8], reversed: bool) -> impl Iterator<Item = Result<Piece<'_>, Malformed>> {
    let mut reader = Forward::new(encoded);
    let mut next = move || {
        let whole = reader.rest();
        if whole.is_empty() {
            return Ok(None);
        }
        let ty = reader.varint()?;
        if let Some(frame) = Frame::decode_fields(ty, &mut reader)? {
            return Ok(Some(Piece::Known(frame)));
        }
        let body = reader.take_rest()?;
        Ok(Some(if reversed { Piece::Wrapped { ty, body } } else { Piece::Plain { whole, body } }))
    };
    std::iter::from_fn(move || next().transpose())
}

impl Encode for Piece<'_> {
    fn encode<W: Writer>(&self, w: &mut W) {
        const ZEROS: [u8; 256] = [0; 256];
        match *self {
            Self::Known(Frame::Padding(len)) => (0..len)
                .step_by(ZEROS.len())
                .for_each(|done| w.bytes(&ZEROS[..ZEROS.len().min(len - done)])),
            Self::Known(frame) => frame.encode(w),
            Self::Plain { whole, .. } => w.bytes(whole),
            Self::Wrapped { ty, body } => {
                w.varint(ty);
                w.counted(body);
            }
        }
    }
}

impl fmt::Debug for Outgoing<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outgoing").field(&self.kind()).finish()
    }
}
