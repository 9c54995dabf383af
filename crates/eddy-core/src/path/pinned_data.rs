//! Stream data that one particular path is to send.

use std::collections::VecDeque;

use crate::packet::builder::PacketBuilder;
use crate::stream::SendStreams;
use crate::wire::frame::StreamSpan;

/// A path that falls further behind than this skips the oldest copies.
const MAX_COPIES: usize = 256;

#[derive(Default)]
pub(crate) struct PinnedData {
    /// A stretch of a stream that no other path carries. Long ones keep the receiver's gaps few.
    pub(crate) run: Option<StreamSpan>,
    /// What other paths have sent already. Losing these loses nothing.
    copies: VecDeque<StreamSpan>,
}

impl PinnedData {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.run.is_none() && self.copies.is_empty()
    }

    pub(crate) fn add_copy(&mut self, span: StreamSpan) {
        if !self.copies.back_mut().is_some_and(|last| last.absorb(span)) {
            self.copies.push_back(span);
        }
        if self.copies.len() > MAX_COPIES {
            self.copies.pop_front();
        }
    }

    /// Gives the run back to its stream, for other paths to send.
    pub(crate) fn release(&mut self, send_streams: &mut SendStreams) {
        self.copies.clear();
        self.run.take().into_iter().for_each(|run| send_streams.on_lost(run));
    }

    /// Makes it ready for a packet. Returns whether that would repeat another path's data.
    #[inline(always)]
    pub(crate) fn prepare(&mut self, send_streams: &SendStreams) -> bool {
        if self.is_empty() {
            return false;
        }
        self.prune(send_streams);
        self.is_copying()
    }

    /// Drops what has been acknowledged or reset meanwhile.
    fn prune(&mut self, send_streams: &SendStreams) {
        self.run.take_if(|run| !send_streams.trim(run));
        while self.copies.front_mut().is_some_and(|copy| !send_streams.trim(copy)) {
            self.copies.pop_front();
        }
    }

    /// Whether the next packet would repeat another path's data.
    fn is_copying(&self) -> bool {
        self.run.is_none() && !self.copies.is_empty()
    }

    /// The STREAM frame that is to end the packet. This has been [prepared](Self::prepare).
    pub(crate) fn write(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        send_streams: &mut SendStreams,
    ) -> Option<StreamSpan> {
        let is_copy = self.is_copying();
        let span = self.run.as_mut().or(self.copies.front_mut())?;
        let tail = send_streams.write_span(packet, span, is_copy)?;
        if span.len == 0 && self.run.take().is_none() {
            self.copies.pop_front();
        }
        Some(tail)
    }
}
