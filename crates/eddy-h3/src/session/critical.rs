//! Opens and writes this end's control and QPACK streams (RFC 9114 §6.2).

use bytes::Bytes;
use eddy_core::{Connection as Quic, Dir, StreamId};

use super::Session;
use crate::{Connection, CriticalStream};

#[derive(Debug, Default)]
pub(super) struct CriticalStreams {
    /// Both are indexed by [`CriticalStream`].
    ids: [Option<StreamId>; 3],
    unwritten: [Bytes; 3],
    /// How many batches of bytes the encoder has given for its stream.
    encoder_batches: u64,
}

impl CriticalStreams {
    pub(super) fn contains(&self, id: StreamId) -> bool {
        self.ids.contains(&Some(id))
    }

    /// The number of the batch that has the encoder's latest instructions. The first has only the
    /// stream's type, which nothing needs to wait for.
    pub(super) fn latest_encoder_batch(&self, h3: &Connection) -> u64 {
        let latest = self.encoder_batches + u64::from(h3.wants_transmit(CriticalStream::Encoder));
        if h3.uses_table() { latest } else { 0 }
    }

    pub(super) fn has_written_encoder_batch(&self, batch: u64) -> bool {
        let is_writing = !self.unwritten[CriticalStream::Encoder as usize].is_empty();
        batch + u64::from(is_writing) <= self.encoder_batches
    }

    /// Takes more from `h3` only when the rest is written, so that the limits of `h3` hold.
    fn write(&mut self, quic: &mut Quic, h3: &mut Connection, kind: CriticalStream) -> Option<()> {
        let (id, unwritten) = (&mut self.ids[kind as usize], &mut self.unwritten[kind as usize]);
        if id.is_none() {
            // An acknowledgement or a GOAWAY must not queue behind content.
            let opened = quic.open(Dir::Uni)?;
            quic.send_stream(*id.insert(opened)).set_priority(i32::MAX);
        }
        loop {
            if unwritten.is_empty() {
                *unwritten = h3.poll_transmit(kind)?;
                self.encoder_batches += u64::from(kind == CriticalStream::Encoder);
            }
            quic.send_stream((*id)?).write_chunks(std::slice::from_mut(unwritten)).ok()?;
        }
    }
}

impl Session {
    pub(super) fn flush_critical(&mut self, quic: &mut Quic) {
        for kind in CriticalStream::ALL {
            if self.h3.wants_transmit(kind) || !self.critical.unwritten[kind as usize].is_empty() {
                self.critical.write(quic, &mut self.h3, kind);
            }
        }
        for id in std::mem::take(&mut self.awaiting_encoder) {
            self.continue_sending(quic, id);
        }
    }
}
