//! Foresees where the next packet's data belongs, when its header does not say.
//!
//! Only authentic packets teach it anything, and a guess is checked after authentication.

use super::segments::MIN_TRAIN_DATAGRAM;
use crate::types::StreamId;
use crate::wire::cursor::{Forward, Reader, varint_len};
use crate::wire::frame::StreamSpan;

/// After a hit, this many misses in a row end the guessing.
const CONFIDENT: u8 = 2;

/// That a path's next packet continues the stream of its last one, with a like frame header.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PlacementPredictor {
    /// The stream, and the end of its data in the last packet.
    last: Option<(StreamId, u64)>,
    /// The size of the STREAM frame's fields, without the offset.
    overhead: u8,
    confidence: u8,
}

impl PlacementPredictor {
    /// The stream and offset, unless guesses have been failing.
    #[inline]
    pub(crate) fn target(&self) -> Option<(StreamId, u64)> {
        self.last.filter(|_| self.confidence > 0)
    }

    /// How many bytes come before the data, if that is at `offset`.
    #[inline]
    pub(super) fn fields_len(&self, offset: u64) -> usize {
        usize::from(self.overhead) + offset_len(offset)
    }

    pub(crate) fn on_hit(&mut self, span: StreamSpan) {
        (self.last, self.confidence) = (Some((span.id, span.end())), CONFIDENT);
    }

    pub(crate) fn on_miss(&mut self) {
        self.confidence = self.confidence.saturating_sub(1);
    }

    /// Takes the `frames` of a packet that was not guessed. If it could have been, guessing resumes.
    #[inline]
    pub(crate) fn learn(&mut self, frames: &[u8]) {
        let mut reader = Forward::new(frames);
        let is_large = frames.len() >= MIN_TRAIN_DATAGRAM / 2;
        let Some(span) = is_large.then(|| StreamSpan::try_decode(&mut reader)).flatten() else {
            return;
        };
        let fields_len = frames.len() - reader.rest().len() - span.len as usize;
        if self.last == Some((span.id, span.offset)) && fields_len == self.fields_len(span.offset) {
            self.confidence = self.confidence.max(1);
        }
        self.last = Some((span.id, span.end()));
        self.overhead = (fields_len - offset_len(span.offset)) as u8;
    }
}

/// Senders leave out an offset of zero.
#[inline]
fn offset_len(offset: u64) -> usize {
    if offset == 0 { 0 } else { varint_len(offset) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::cursor::Encode;
    use crate::wire::frame::StreamFields;

    fn packet(stream: u64, offset: u64) -> Vec<u8> {
        let (span, mut frames) =
            (StreamSpan { id: StreamId(stream), offset, len: 1000, fin: false }, Vec::new());
        StreamFields { span, with_len: true }.encode(&mut frames);
        frames.resize(frames.len() + 1000, 7);
        frames
    }

    #[test]
    fn guessing_starts_when_it_would_have_paid_and_stops_after_misses() {
        let mut guess = PlacementPredictor::default();
        [(0, 0), (4, 0), (0, 1000), (4, 1000)].iter().for_each(|p| guess.learn(&packet(p.0, p.1)));
        assert_eq!(guess.target(), None, "streams that alternate");
        guess.learn(&packet(4, 2000));
        assert_eq!(guess.target(), Some((StreamId(4), 3000)));
        assert_eq!([3000, 20_000].map(|offset| guess.fields_len(offset)), [6, 8]);
        guess.on_miss();
        assert_eq!(guess.target(), None);
    }
}
