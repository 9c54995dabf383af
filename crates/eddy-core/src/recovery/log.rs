//! The packets that one path has sent in one number space and that are still outstanding.
//!
//! Loss is judged by a packet's position in this log, not by its number. Skipped numbers, and
//! numbers used on other paths, therefore do not count towards the reordering threshold.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use crate::packet::record::SentFrame;
use crate::wire::frame::StreamSpan;

/// A peer need not acknowledge packets that only acknowledge, so their number is bounded here.
const MAX_PASSIVE: usize = 128;
/// How many lost packets and frames are remembered in case they arrive after all, or one for each
/// packet in the log if that is more.
const MAX_LOST: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SentPacket {
    pub(crate) number: u64,
    pub(crate) time: Instant,
    /// What it adds to the bytes in flight: zero unless it is ack-eliciting.
    pub(crate) size: u16,
    pub(crate) ack_eliciting: bool,
    pub(crate) ecn_marked: bool,
    pub(crate) mtu_probe: bool,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    packet: SentPacket,
    /// The end of its frames, counted over all frames ever logged.
    frames_end: u64,
    acked: bool,
}

/// A packet that was declared lost, or one of its frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lost {
    pub(super) number: u64,
    pub(super) sent: Instant,
    pub(super) declared: Instant,
    /// How far it was behind the newest packet acknowledged.
    pub(super) position: u64,
    pub(super) frame: Option<SentFrame>,
}

/// How many packets of each kind are neither acknowledged nor lost.
#[derive(Clone, Copy, Debug)]
struct Open {
    eliciting: usize,
    passive: usize,
    mtu_probes: usize,
}

impl Open {
    #[inline]
    fn remove(&mut self, packet: &SentPacket) {
        self.eliciting -= usize::from(packet.ack_eliciting);
        self.passive -= usize::from(!packet.ack_eliciting);
        self.mtu_probes -= usize::from(packet.mtu_probe);
    }
}

#[derive(Debug)]
pub(super) struct SentPackets {
    entries: VecDeque<Entry>,
    frames: VecDeque<SentFrame>,
    /// The positions of the first entry and of the first frame.
    first_entry: u64,
    first_frame: u64,
    /// One more than the position of the newest packet acknowledged.
    acked_end: u64,
    /// The data of the packets before this position is not to be repeated on another path.
    repeated_end: u64,
    open: Open,
    /// When the wait for the next acknowledgement began.
    pub(super) progress: Option<Instant>,
    pub(super) last_eliciting: Option<Instant>,
    lost: VecDeque<Lost>,
}

/// The oldest packet of a log.
pub(super) struct Oldest {
    pub(super) packet: SentPacket,
    pub(super) acked: bool,
    /// How many packets after it the newest acknowledged one was sent.
    pub(super) overtaken_by: u64,
}

impl Default for SentPackets {
    fn default() -> Self {
        Self::new()
    }
}

impl SentPackets {
    pub(super) const fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            frames: VecDeque::new(),
            first_entry: 0,
            first_frame: 0,
            acked_end: 0,
            repeated_end: 0,
            open: Open { eliciting: 0, passive: 0, mtu_probes: 0 },
            progress: None,
            last_eliciting: None,
            lost: VecDeque::new(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, packet: SentPacket, frames: &[SentFrame]) {
        if packet.ack_eliciting {
            if !self.awaits_delivery() {
                self.progress = Some(packet.time);
            }
            self.open.eliciting += 1;
            self.open.mtu_probes += usize::from(packet.mtu_probe);
            self.last_eliciting = Some(packet.time);
        } else if self.make_room_for_passive() {
            self.open.passive += 1;
        } else {
            return;
        }
        frames.iter().for_each(|&frame| self.frames.push_back(frame));
        let frames_end = self.first_frame + self.frames.len() as u64;
        self.entries.push_back(Entry { packet, frames_end, acked: false });
    }

    pub(super) fn push_train(&mut self, first: SentPacket, piece: StreamSpan, count: usize) {
        if !self.awaits_delivery() {
            self.progress = Some(first.time);
        }
        self.open.eliciting += count;
        self.last_eliciting = Some(first.time);
        let frames_start = self.first_frame + self.frames.len() as u64;
        let indices = (0..count).map(|index| index as u64);
        self.frames.extend(indices.clone().map(|index| SentFrame::Stream(piece.repeated(index))));
        self.entries.extend(indices.map(|index| Entry {
            packet: SentPacket { number: first.number + index, ..first },
            frames_end: frames_start + index + 1,
            acked: false,
        }));
    }

    fn make_room_for_passive(&mut self) -> bool {
        if self.open.passive == MAX_PASSIVE
            && self.entries.front().is_some_and(|e| !e.packet.ack_eliciting)
        {
            self.pop(drop);
        }
        self.open.passive < MAX_PASSIVE
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
        self.frames.shrink_to_fit();
        self.lost.shrink_to_fit();
    }

    /// How many packets and frames it holds.
    #[inline]
    pub(super) fn records(&self) -> usize {
        self.entries.len() + self.frames.len()
    }

    /// Whether an ack-eliciting packet is in flight.
    pub(super) fn awaits_ack(&self) -> bool {
        self.open.eliciting > 0
    }

    /// The same without MTU probes, which a healthy path may drop.
    #[inline]
    pub(super) fn awaits_delivery(&self) -> bool {
        self.open.eliciting > self.open.mtu_probes
    }

    /// The index of the first entry with at least this number.
    fn index_of(&self, number: u64) -> usize {
        match self.entries.front() {
            Some(first) if first.packet.number < number => {
                self.entries.partition_point(|entry| entry.packet.number < number)
            }
            _ => 0,
        }
    }

    /// Where the frames of the entry at `index` start, counted over all frames ever logged.
    fn frames_start(&self, index: usize) -> u64 {
        index.checked_sub(1).map_or(self.first_frame, |before| self.entries[before].frames_end)
    }

    fn frames_of(&self, index: usize) -> Range<usize> {
        let start_of = |index| (self.frames_start(index) - self.first_frame) as usize;
        start_of(index)..start_of(index + 1)
    }

    /// Reports the packets in `numbers` that were not acknowledged before, and their frames.
    #[inline]
    pub(super) fn acknowledge(
        &mut self,
        numbers: Range<u64>,
        mut on_packet: impl FnMut(&SentPacket),
        mut on_frame: impl FnMut(&SentFrame),
    ) {
        let first = self.index_of(numbers.start);
        let mut frames_start = self.frames_start(first);
        let mut frames = self.frames.range((frames_start - self.first_frame) as usize..);
        let (mut open, mut acked_end) = (self.open, self.acked_end);
        let positions = self.first_entry + first as u64..;
        for (position, entry) in positions.zip(self.entries.range_mut(first..)) {
            if entry.packet.number >= numbers.end {
                break;
            }
            let is_news = !std::mem::replace(&mut entry.acked, true);
            if is_news {
                open.remove(&entry.packet);
                acked_end = acked_end.max(position + 1);
                on_packet(&entry.packet);
            }
            let count = entry.frames_end - std::mem::replace(&mut frames_start, entry.frames_end);
            match (is_news, (count as usize).checked_sub(1)) {
                (true, _) => (0..count).filter_map(|_| frames.next()).for_each(&mut on_frame),
                // In one step, since a peer can repeat an ACK hundreds of times in a packet.
                (false, Some(last)) => _ = frames.nth(last),
                (false, None) => {}
            }
        }
        (self.open, self.acked_end) = (open, acked_end);
    }

    /// Removes what is remembered of lost packets in `numbers`. Each comes with the number of
    /// packets that had overtaken it.
    pub(super) fn recover(
        &mut self,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = (Lost, u64)> + '_ {
        let index = |number| self.lost.partition_point(|lost| lost.number < number);
        let (found, acked_end) = (index(numbers.start)..index(numbers.end), self.acked_end);
        self.lost.drain(found).map(move |lost| (lost, acked_end.saturating_sub(lost.position + 1)))
    }

    pub(super) fn remembers_losses(&self) -> bool {
        !self.lost.is_empty()
    }

    pub(super) fn forget_losses(&mut self, is_old: impl Fn(Instant) -> bool) {
        let most = MAX_LOST.max(self.entries.len());
        while self.lost.front().is_some_and(|lost| is_old(lost.declared) || self.lost.len() > most)
        {
            self.lost.pop_front();
        }
    }

    /// Removes the acknowledged packets at the front. Returns whether there were any.
    pub(super) fn pop_acked(&mut self) -> bool {
        let count = self.entries.iter().take_while(|entry| entry.acked).count();
        let Some(last) = count.checked_sub(1) else { return false };
        let frames = self.frames_of(last).end;
        self.entries.drain(..count);
        self.frames.drain(..frames);
        self.first_entry += count as u64;
        self.first_frame += frames as u64;
        true
    }

    pub(super) fn oldest(&self) -> Option<Oldest> {
        let overtaken_by = self.acked_end.saturating_sub(self.first_entry + 1);
        self.entries.front().map(|entry| Oldest {
            packet: entry.packet,
            acked: entry.acked,
            overtaken_by,
        })
    }

    /// Removes the oldest packet, and reports its frames unless it was acknowledged.
    pub(super) fn pop(&mut self, mut on_frame: impl FnMut(SentFrame)) {
        let Some(entry) = self.entries.pop_front() else { return };
        if !entry.acked {
            self.open.remove(&entry.packet);
        }
        let frames = self.frames.drain(..(entry.frames_end - self.first_frame) as usize);
        frames.filter(|_| !entry.acked).for_each(&mut on_frame);
        (self.first_entry, self.first_frame) = (self.first_entry + 1, entry.frames_end);
    }

    /// Like [`pop`](Self::pop), but remembers the packet and its stream data.
    pub(super) fn pop_lost(&mut self, now: Instant, mut on_frame: impl FnMut(SentFrame)) {
        let Some(Entry { packet, .. }) = self.entries.front() else { return };
        let (number, sent, position) = (packet.number, packet.time, self.first_entry);
        let packet = Lost { number, sent, declared: now, position, frame: None };
        let mut lost = std::mem::take(&mut self.lost);
        lost.push_back(packet);
        self.pop(|frame| {
            if matches!(frame, SentFrame::Stream(_)) {
                lost.push_back(Lost { frame: Some(frame), ..packet });
            }
            on_frame(frame);
        });
        self.lost = lost;
        self.forget_losses(|_| false);
    }

    pub(super) fn take_data_after(
        &mut self,
        time: Instant,
        budget: &mut u64,
        mut on_span: impl FnMut(StreamSpan),
    ) {
        let first = self.entries.partition_point(|entry| entry.packet.time <= time);
        let first = first.max(self.repeated_end.saturating_sub(self.first_entry) as usize);
        for index in first..self.entries.len() {
            if *budget == 0 {
                return;
            }
            self.repeated_end = self.first_entry + index as u64 + 1;
            for frame in self.frames.range(self.frames_of(index)) {
                if let (&SentFrame::Stream(span), false) = (frame, self.entries[index].acked) {
                    *budget = budget.saturating_sub(span.len.into());
                    on_span(span);
                }
            }
        }
    }

    /// The frames of the `count` oldest ack-eliciting packets in flight.
    pub(super) fn oldest_frames(&self, count: usize) -> impl Iterator<Item = SentFrame> + '_ {
        let open =
            |&index: &usize| self.entries[index].packet.ack_eliciting && !self.entries[index].acked;
        let packets = (0..self.entries.len()).filter(open).take(count);
        packets.flat_map(|index| self.frames.range(self.frames_of(index)).copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(numbers: impl Iterator<Item = u64>, ack_eliciting: bool) -> SentPackets {
        let (mut log, time) = (SentPackets::default(), Instant::now());
        for number in numbers {
            let packet = SentPacket {
                number,
                time,
                size: 0,
                ack_eliciting,
                ecn_marked: false,
                mtu_probe: false,
            };
            log.push(packet, &[SentFrame::Crypto { offset: number, len: 1 }]);
        }
        log
    }

    #[test]
    fn numbers_that_this_path_did_not_use_overtake_nothing() {
        let mut log = log_of([0, 7, 20].into_iter(), true);
        log.acknowledge(20..21, |_| {}, |_| {});
        assert_eq!(log.oldest().map(|oldest| oldest.overtaken_by), Some(2));
    }

    #[test]
    fn packets_that_are_never_acknowledged_do_not_pile_up() {
        let log = log_of(0..10_000, false);
        assert_eq!((log.entries.len(), log.frames.len()), (MAX_PASSIVE, MAX_PASSIVE));
    }
}
