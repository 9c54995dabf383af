//! Reassembles a stream in the memory that the application will read.
//!
//! The unread part of a stream is tiled by blocks. Each has some slack past the offsets that it
//! owns, so that a packet can be decrypted whole to the place of its data. The last block ends
//! wherever a packet happens to end, so data that arrives in order never straddles two blocks.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

use super::pool::{self, Allocator, SizeClass};
use crate::range_set::RangeSet;
use crate::spare::release_spare;

/// The most received bytes that are set aside so that a packet can be decrypted over them.
const MAX_SAVED: usize = 64;

/// What lands in one vacancy is counted in 32 bits.
const MAX_VACANCY: u64 = 1 << 30;

/// How many bytes before its data's place a packet of version 1 may be decrypted over.
pub(crate) const LEAD: usize = 16;

#[derive(Debug)]
struct Block {
    /// The offsets that live here. `memory[0]` is the first.
    owns: Range<u64>,
    memory: BytesMut,
    /// `None` if the memory is not the pool's.
    class: Option<SizeClass>,
}

impl Block {
    fn index(&self, offset: u64) -> usize {
        (offset - self.owns.start) as usize
    }

    /// Splits off the offsets below `end`.
    fn split_to(&mut self, end: u64) -> BytesMut {
        let part = self.memory.split_to(self.index(end));
        self.owns.start = end;
        part
    }

    fn release(self, allocator: &mut Allocator) {
        if let Some(class) = self.class {
            allocator.put(class, self.memory);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct RecvBuffer {
    /// Taken out of the blocks to be looked at, but not consumed. It ends at `taken`.
    peeked: Bytes,
    /// Where the first block starts.
    taken: u64,
    blocks: VecDeque<Block>,
    /// The end of the bytes received without a gap.
    prefix: u64,
    /// What has been received beyond a gap.
    ahead: RangeSet,
    /// The application waits for the bytes up to here, in one piece.
    awaited: u64,
    /// How much has arrived since the stream was last idle.
    recent: u64,
    /// What the allocator counts for a stream that [came whole](Self::insert_whole).
    charged: usize,
}

/// A place to decrypt to. Dropping it puts back the received bytes that it covered.
pub(crate) struct Landing<'a> {
    pub(crate) memory: &'a mut [u8],
    saved: Option<(Range<usize>, [u8; MAX_SAVED])>,
}

impl Landing<'_> {
    /// How many received bytes have been set aside.
    #[inline]
    pub(crate) fn saved_len(&self) -> usize {
        self.saved.as_ref().map_or(0, |(place, _)| place.len())
    }
}

impl Drop for Landing<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((place, bytes)) = &self.saved {
            self.memory[place.clone()].copy_from_slice(&bytes[..place.len()]);
        }
    }
}

/// What comes before the room for data in a [`Vacancy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lead {
    None,
    /// The stream's last [`LEAD`] bytes. Whoever writes there puts them back.
    Borrowed,
    /// The start of an unused block, to be [skipped](RecvBuffer::skip_lead) if any data arrives.
    Spare,
}

impl Lead {
    #[inline]
    pub(crate) fn len(self) -> usize {
        if self == Self::None { 0 } else { LEAD }
    }
}

/// Memory where nothing has been received, for the data from `offset` on.
pub(crate) struct Vacancy<'a> {
    pub(crate) offset: u64,
    pub(crate) memory: &'a mut [u8],
    pub(crate) lead: Lead,
    /// The count of copied bytes.
    pub(crate) copied: &'a mut u64,
}

impl RecvBuffer {
    /// How much the application has consumed.
    pub(crate) fn position(&self) -> u64 {
        self.taken - self.peeked.len() as u64
    }

    pub(crate) fn prefix(&self) -> u64 {
        self.prefix
    }

    pub(crate) fn awaited(&self) -> u64 {
        self.awaited
    }

    fn highest(&self) -> u64 {
        self.ahead.end().unwrap_or(self.prefix)
    }

    /// Where the last block ends.
    fn reach(&self) -> u64 {
        self.blocks.back().map_or(self.taken, |block| block.owns.end)
    }

    /// Whether there are more gaps than loss explains: 1024, and one for each kilobyte.
    #[inline]
    pub(crate) fn is_too_fragmented(&self) -> bool {
        self.ahead.len() as u64 > 1024 + (self.highest() - self.prefix) / 1024
    }

    /// The index of the block that owns `offset`, or one past the last.
    #[inline]
    fn block_of(&self, offset: u64) -> usize {
        match self.blocks.back() {
            Some(last) if last.owns.contains(&offset) => self.blocks.len() - 1,
            _ => self.blocks.partition_point(|block| block.owns.end <= offset),
        }
    }

    /// Room for a plaintext of `len` bytes that may start with the data at `offset`.
    ///
    /// The offset is not authenticated yet, so this allocates nothing and changes no state.
    #[inline(always)]
    pub(crate) fn landing(&mut self, offset: u64, len: usize) -> Option<Landing<'_>> {
        if offset < self.prefix {
            return None;
        }
        let index = self.block_of(offset);
        let block = self.blocks.get_mut(index)?;
        let (start, end) = (block.index(offset), block.owns.end.min(offset + len as u64));
        let memory = block.memory.get_mut(start..start + len)?;
        let Some(received) = self.ahead.first_reaching(offset).filter(|r| r.start < end) else {
            return Some(Landing { memory, saved: None });
        };
        let place = received.start.saturating_sub(offset) as usize..(end - offset) as usize;
        // Putting back a gap as well would undo the data that this packet brings for it.
        if place.len() > MAX_SAVED || received.end < end {
            return None;
        }
        let mut bytes = [0; MAX_SAVED];
        bytes[..place.len()].copy_from_slice(&memory[place.clone()]);
        Some(Landing { memory, saved: Some((place, bytes)) })
    }

    /// The first offset from this one on that has not been received.
    #[inline]
    pub(crate) fn first_missing(&self, offset: u64) -> u64 {
        let offset = offset.max(self.prefix);
        let run = self.ahead.first_reaching(offset).filter(|run| run.start <= offset);
        run.map_or(offset, |run| run.end)
    }

    /// The free memory from `offset` on, with or without a lead.
    ///
    /// Like [`landing`](Self::landing), this allocates nothing and changes no state.
    #[inline]
    pub(crate) fn vacancy<'a>(
        &'a mut self,
        offset: u64,
        with_lead: bool,
        allocator: &'a mut Allocator,
    ) -> Option<Vacancy<'a>> {
        let next_received = self.ahead.first_reaching(offset).map_or(u64::MAX, |run| run.start);
        if offset < self.prefix || next_received <= offset {
            return None;
        }
        let index = self.block_of(offset);
        let is_unused = index + 1 == self.blocks.len() && next_received == u64::MAX;
        let block = self.blocks.get_mut(index)?;
        let can_skip = || {
            let leaves_room = self.awaited.max(offset) + (LEAD as u64) < block.owns.end;
            is_unused && offset == block.owns.start && block.class.is_some() && leaves_room
        };
        let (lead, start) = match block.index(offset) {
            index if !with_lead => (Lead::None, index),
            index @ LEAD.. => (Lead::Borrowed, index - LEAD),
            // What lay before the block has been lent out, so the data moves up instead.
            _ => (can_skip().then_some(Lead::Spare)?, 0),
        };
        let len = (next_received - offset).min(MAX_VACANCY) as usize + lead.len();
        let end = block.memory.len().min(start + len);
        let (memory, copied) = (&mut block.memory[start..end], &mut allocator.copied);
        Some(Vacancy { offset, memory, lead, copied })
    }

    /// Gives up the first [`LEAD`] bytes of the last block, as its [`Vacancy`] has asked.
    pub(crate) fn skip_lead(&mut self) {
        if let Some(block) = self.blocks.back_mut() {
            block.memory.advance(LEAD);
            block.owns.end -= LEAD as u64;
        }
    }

    /// Accepts authenticated data that was decrypted to its place.
    #[inline]
    pub(crate) fn commit(&mut self, data: Range<u64>, allocator: &mut Allocator) {
        let index = self.block_of(data.start);
        let block = &mut self.blocks[index];
        if data.end > block.owns.end {
            let (offset, spilled) =
                (block.owns.end, block.index(block.owns.end)..block.index(data.end));
            let memory = std::mem::take(&mut block.memory);
            self.copy_in(offset, &memory[spilled], allocator);
            self.blocks[index].memory = memory;
        }
        self.mark(data);
    }

    /// Accepts authenticated data that lies elsewhere. The caller bounds `offset`.
    pub(crate) fn insert(&mut self, offset: u64, data: &[u8], allocator: &mut Allocator) {
        let new = offset.max(self.prefix)..offset + data.len() as u64;
        if new.is_empty() || self.ahead.covers(new.clone()) {
            return;
        }
        self.copy_in(new.start, &data[(new.start - offset) as usize..], allocator);
        self.mark(new);
    }

    /// Accepts a stream that is whole in one frame, such as most requests. Nothing more can land, so
    /// it gets no block unless it has one already.
    pub(crate) fn insert_whole(&mut self, data: &[u8], allocator: &mut Allocator) {
        if self.prefix > 0 || !self.blocks.is_empty() {
            return self.insert(0, data, allocator);
        }
        allocator.copied += data.len() as u64;
        allocator.charge(data.len());
        (self.peeked, self.charged) = (Bytes::copy_from_slice(data), data.len());
        (self.taken, self.prefix) = (data.len() as u64, data.len() as u64);
    }

    fn copy_in(&mut self, mut offset: u64, mut data: &[u8], allocator: &mut Allocator) {
        allocator.copied += data.len() as u64;
        while self.reach() < offset + data.len() as u64 {
            self.add_block(offset.saturating_sub(self.reach()), allocator);
        }
        let first = self.block_of(offset);
        for block in self.blocks.range_mut(first..) {
            let (start, end) = (block.index(offset), block.index(block.owns.end));
            let (here, later) = data.split_at(data.len().min(end - start));
            block.memory[start..start + here.len()].copy_from_slice(here);
            if later.is_empty() {
                break;
            }
            (offset, data) = (block.owns.end, later);
        }
    }

    #[inline]
    fn mark(&mut self, received: Range<u64>) {
        self.recent += received.end - received.start;
        match received.start <= self.prefix {
            true => self.prefix = self.ahead.extend_run(self.prefix.max(received.end)),
            false => self.ahead.insert(received),
        }
    }

    /// Makes sure that the packet after the highest one has a place to land.
    #[inline]
    pub(crate) fn prepare_for_more(&mut self, allocator: &mut Allocator) {
        if self.reach() < self.highest() + allocator.slack as u64 {
            self.add_block(0, allocator);
        }
    }

    /// The block is sized by the `gap` that it has to bridge, or by what has really arrived.
    fn add_block(&mut self, gap: u64, allocator: &mut Allocator) {
        let with_slack = self.reach().saturating_sub(allocator.slack as u64);
        let mut start = with_slack.max(self.highest()).max(self.awaited).min(self.reach());
        if let Some(last) = self.blocks.back_mut() {
            start = start.max(last.owns.start);
            last.owns.end = start;
            if last.owns.is_empty() {
                self.blocks.pop_back().into_iter().for_each(|block| block.release(allocator));
            }
        }
        let (class, memory) = allocator.take(gap.max(8 * self.recent));
        let owns = start..start + memory.len() as u64;
        self.blocks.push_back(Block { owns, memory, class: Some(class) });
    }

    /// Has the next data arrive at the start of the block, if the application has let go of all
    /// that it has read. A reader that keeps up then goes over the same few cache lines.
    ///
    /// Among many busy streams it keeps only a small block, so that all take turns in one large one.
    pub(crate) fn rewind(&mut self, allocator: &mut Allocator) {
        if self.blocks.len() == 1
            && self.highest().max(self.awaited) <= self.taken
            && let Some(Block { owns, memory, class: Some(class) }) = self.blocks.front_mut()
        {
            pool::rewind(memory, *class);
            if allocator.should_share(*class, memory) {
                let (small_class, small) = allocator.take(0);
                allocator
                    .put(std::mem::replace(class, small_class), std::mem::replace(memory, small));
            }
            owns.end = owns.start + memory.len() as u64;
        }
    }

    /// Takes up to `max` of the received bytes at the start of the first block.
    fn take(&mut self, max: usize, allocator: &mut Allocator) -> BytesMut {
        let Some(block) = self.blocks.front_mut() else { return BytesMut::new() };
        self.taken = self.prefix.min(block.owns.end).min(self.taken.saturating_add(max as u64));
        let part = block.split_to(self.taken);
        if block.owns.is_empty() {
            self.blocks.pop_front().into_iter().for_each(|block| block.release(allocator));
            release_spare(&mut self.blocks);
        }
        part
    }

    /// The next unconsumed bytes. Empty if there are none yet.
    pub(crate) fn peek(&mut self, allocator: &mut Allocator) -> &Bytes {
        if self.peeked.is_empty() {
            self.peeked = self.take(usize::MAX, allocator).freeze();
        }
        &self.peeked
    }

    /// Consumes up to `len` bytes, and drops them.
    pub(crate) fn consume(&mut self, len: usize, allocator: &mut Allocator) {
        let end = self.position().saturating_add(len as u64).min(self.prefix);
        while self.position() < end {
            self.read((end - self.position()) as usize, allocator);
        }
    }

    /// Consumes up to `max` bytes. Empty if there are none yet.
    pub(crate) fn read(&mut self, max: usize, allocator: &mut Allocator) -> Bytes {
        match self.peeked.len() {
            0 => self.take(max, allocator).freeze(),
            len if len <= max => {
                allocator.refund(std::mem::take(&mut self.charged));
                std::mem::take(&mut self.peeked)
            }
            _ => self.peeked.split_to(max),
        }
    }

    /// Like [`read`](Self::read), but gives up the memory for good if it was the application's.
    pub(crate) fn read_mut(&mut self, max: usize, allocator: &mut Allocator) -> BytesMut {
        if self.peeked.is_empty() && self.blocks.front().is_some_and(|b| b.class.is_none()) {
            return self.take(max, allocator);
        }
        let bytes = self.read(max, allocator);
        allocator.copied += bytes.len() as u64;
        BytesMut::from(&bytes[..])
    }

    /// Arranges that the next `len` bytes will be read in one piece.
    pub(crate) fn gather(&mut self, len: usize, allocator: &mut Allocator) {
        let end = self.position() + len as u64;
        let in_one_piece = match self.peeked.is_empty() {
            true => len == 0 || self.blocks.front().is_some_and(|block| end <= block.owns.end),
            false => end <= self.taken,
        };
        match in_one_piece {
            true => self.awaited = end,
            false => self.adopt(BytesMut::zeroed(len + allocator.slack), len, allocator),
        }
    }

    /// Makes `memory` the home of the next `len` bytes, and moves there those already received.
    pub(crate) fn adopt(&mut self, memory: BytesMut, len: usize, allocator: &mut Allocator) {
        let start = self.position();
        let mut home = Block { owns: start..start + len as u64, memory, class: None };
        let peeked = std::mem::take(&mut self.peeked);
        let (moved, beyond) = peeked.split_at(len.min(peeked.len()));
        home.memory[..moved.len()].copy_from_slice(moved);
        allocator.copied += peeked.len() as u64;
        if !beyond.is_empty() {
            let owns = home.owns.end..self.taken;
            self.blocks.push_front(Block { owns, memory: beyond.into(), class: None });
        }
        while let Some(block) = self.blocks.front_mut().filter(|b| b.owns.start < home.owns.end) {
            let from = block.owns.start;
            let old = block.split_to(block.owns.end.min(home.owns.end));
            let ahead = self.ahead.touching(from..block.owns.start);
            for received in std::iter::once(0..self.prefix).chain(ahead) {
                let (low, high) = (received.start.max(from), received.end.min(block.owns.start));
                if low < high {
                    let bytes = &old[(low - from) as usize..(high - from) as usize];
                    home.memory[(low - start) as usize..][..bytes.len()].copy_from_slice(bytes);
                    allocator.copied += bytes.len() as u64;
                }
            }
            if block.owns.is_empty() {
                self.blocks.pop_front().into_iter().for_each(|block| block.release(allocator));
            }
        }
        release_spare(&mut self.blocks);
        if self.blocks.is_empty() {
            home.owns.end = start + home.memory.len() as u64;
        }
        (self.taken, self.awaited) = (start, start + len as u64);
        if !home.owns.is_empty() {
            self.blocks.push_front(home);
        }
    }

    /// Stops waiting for a piece of a certain length.
    pub(crate) fn await_any(&mut self) {
        self.awaited = 0;
    }

    /// Gives the blocks back if nothing in them is unread or awaited.
    pub(crate) fn shrink(&mut self, allocator: &mut Allocator) {
        if self.highest().max(self.awaited) <= self.taken {
            self.release_blocks(allocator);
            self.recent = 0;
        }
    }

    /// Drops all data for good.
    pub(crate) fn discard(&mut self, allocator: &mut Allocator) {
        self.release_blocks(allocator);
        allocator.refund(self.charged);
        *self = Self { taken: self.prefix, prefix: self.prefix, ..Self::default() };
    }

    fn release_blocks(&mut self, allocator: &mut Allocator) {
        std::mem::take(&mut self.blocks).into_iter().for_each(|block| block.release(allocator));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::sync::Arc;

    const SLACK: usize = 1500;

    fn content(range: Range<u64>) -> Vec<u8> {
        range.map(|offset| (offset.wrapping_mul(0x9e37_79b9) >> 13) as u8).collect()
    }

    /// A buffer, and a check of everything that is read from it.
    struct Reader {
        buffer: RecvBuffer,
        allocator: Allocator,
        /// Every piece read, kept to show that later packets do not touch it.
        pieces: Vec<Bytes>,
    }

    impl Reader {
        fn new() -> Self {
            let allocator = Allocator::new(Arc::default(), SLACK, 1 << 20);
            Self { buffer: RecvBuffer::default(), allocator, pieces: Vec::new() }
        }

        /// What the packet path does with a packet whose header names `hint`.
        fn packet(&mut self, hint: u64, data: Range<u64>, trailer: usize, authentic: bool) {
            let bytes = content(data.clone());
            let landing = self.buffer.landing(hint, bytes.len() + trailer);
            let landed = landing.is_some_and(|landing| {
                self.allocator.copied += landing.saved_len() as u64;
                landing.memory.fill(0xee);
                if authentic {
                    landing.memory[..bytes.len()].copy_from_slice(&bytes);
                }
                hint == data.start
            });
            match (authentic, landed) {
                (false, _) => return,
                (true, true) => self.buffer.commit(data, &mut self.allocator),
                (true, false) => self.buffer.insert(data.start, &bytes, &mut self.allocator),
            }
            self.buffer.prepare_for_more(&mut self.allocator);
        }

        fn read(&mut self, max: usize) -> usize {
            let (start, awaited) = (self.buffer.position(), self.buffer.awaited());
            let piece = self.buffer.read(max, &mut self.allocator);
            let end = start + piece.len() as u64;
            assert_eq!(piece, content(start..end));
            if max == usize::MAX && self.buffer.prefix() >= awaited {
                assert!(end >= awaited, "an awaited piece came in parts");
            }
            self.pieces.push(piece);
            (end - start) as usize
        }
    }

    #[derive(Clone, Debug)]
    enum Step {
        /// Offsets count from 2000 bytes before the prefix.
        Packet {
            at: u64,
            len: u64,
            trailer: usize,
            hint_error: u64,
            authentic: bool,
        },
        /// Fills the first gap, give or take a few bytes.
        Fill {
            excess: u64,
            trailer: usize,
            authentic: bool,
        },
        Read(usize),
        Peek(usize),
        Gather(usize),
        Adopt(usize),
        Shrink,
        /// Lets go of all that has been read.
        Rewind,
    }

    fn step() -> impl Strategy<Value = Step> {
        let at = prop_oneof![3 => Just(2000), 4 => 0..9000u64, 1 => 0..90_000u64];
        let len = prop_oneof![Just(1300), 0..1400u64, 0..40u64];
        let hint_error = prop_oneof![6 => Just(0), 1 => 0..3000u64];
        let authentic = || prop::bool::weighted(0.8);
        prop_oneof![
            12 => (at, len, 3..90usize, hint_error, authentic()).prop_map(
                |(at, len, trailer, hint_error, authentic)| {
                    Step::Packet { at, len, trailer, hint_error, authentic }
                }
            ),
            6 => (0..40u64, 3..70usize, authentic())
                .prop_map(|(excess, trailer, authentic)| Step::Fill { excess, trailer, authentic }),
            2 => prop_oneof![0..3000usize, Just(usize::MAX)].prop_map(Step::Read),
            1 => (0..3000usize).prop_map(Step::Peek),
            1 => prop_oneof![(0..20_000usize).prop_map(Step::Gather), (0..9000usize).prop_map(Step::Adopt)],
            1 => Just(Step::Shrink),
            1 => Just(Step::Rewind),
        ]
    }

    fn apply(reader: &mut Reader, step: Step) {
        let Reader { buffer, allocator, pieces } = reader;
        match step {
            Step::Packet { at, len, trailer, hint_error, authentic } => {
                let start = (buffer.prefix() + at).saturating_sub(2000);
                reader.packet(start + hint_error, start..start + len, trailer, authentic);
            }
            Step::Fill { excess, trailer, authentic } => {
                let start = buffer.prefix();
                let gap_end = buffer.ahead.first_reaching(start).map_or(u64::MAX, |r| r.start);
                let end = (gap_end.min(start + 1300) + excess).saturating_sub(20).max(start);
                reader.packet(start, start..end, trailer, authentic);
            }
            Step::Read(max) => {
                buffer.await_any();
                reader.read(max);
            }
            Step::Peek(len) => {
                buffer.await_any();
                let shown = buffer.peek(allocator).clone();
                pieces.push(shown.slice(..len.min(shown.len())));
                buffer.consume(len.min(shown.len()), allocator);
            }
            Step::Gather(len) => buffer.gather(len, allocator),
            Step::Adopt(len) => buffer.adopt(BytesMut::zeroed(len), len, allocator),
            Step::Shrink => buffer.shrink(allocator),
            Step::Rewind => {
                *pieces = vec![pieces.concat().into()];
                buffer.rewind(allocator);
            }
        }
        if (reader.buffer.position() + 1..=reader.buffer.prefix())
            .contains(&reader.buffer.awaited())
        {
            reader.read(usize::MAX);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn no_order_of_events_delivers_a_wrong_byte(steps in prop::collection::vec(step(), 0..200)) {
            let mut reader = Reader::new();
            steps.into_iter().for_each(|step| apply(&mut reader, step));
            // Only the gaps are filled, so that damage to data received earlier shows.
            while let Some(gap_end) = reader.buffer.ahead.first_reaching(0).map(|range| range.start) {
                let start = reader.buffer.prefix();
                reader.packet(start, start..gap_end.min(start + 1300), 9, true);
            }
            while reader.read(usize::MAX) > 0 {}
            prop_assert_eq!(reader.pieces.concat(), content(0..reader.buffer.prefix()));
            reader.buffer.discard(&mut reader.allocator);
            prop_assert_eq!(reader.allocator.held(), 0);
        }
    }

    #[test]
    fn a_stream_that_came_whole_counts_as_memory_until_it_is_read_or_dropped() {
        let endings: [fn(&mut Reader); 3] = [
            |reader| assert_eq!(reader.read(usize::MAX), 900),
            |reader| reader.buffer.discard(&mut reader.allocator),
            |reader| {
                reader.buffer.adopt(BytesMut::zeroed(500), 500, &mut reader.allocator);
                assert_eq!([usize::MAX; 2].map(|max| reader.read(max)), [500, 400]);
                reader.buffer.discard(&mut reader.allocator);
            },
        ];
        for end in endings {
            let mut reader = Reader::new();
            for _sent_twice in 0..2 {
                reader.buffer.insert_whole(&content(0..1000), &mut reader.allocator);
            }
            reader.read(100);
            reader.buffer.shrink(&mut reader.allocator);
            assert_eq!(reader.allocator.held(), 1000);
            end(&mut reader);
            assert_eq!(reader.allocator.held(), 0);
            reader.buffer.discard(&mut reader.allocator);
            assert_eq!(reader.allocator.held(), 0);
        }
    }

    #[test]
    fn in_order_only_the_first_packet_is_copied() {
        let mut reader = Reader::new();
        for start in (0..2_000_000).step_by(1300) {
            reader.packet(start, start..start + 1300, 8, true);
            reader.read(usize::MAX);
        }
        assert_eq!(reader.allocator.copied, 1300);
    }

    #[test]
    fn memory_is_used_again_as_soon_as_the_application_lets_go() {
        let mut reader = Reader::new();
        let mut address_of_next = |lets_go: bool| {
            reader.pieces.retain(|_| !lets_go);
            reader.buffer.rewind(&mut reader.allocator);
            let start = reader.buffer.prefix();
            reader.packet(start, start..start + 500, 8, true);
            reader.read(usize::MAX);
            reader.pieces.last().unwrap().as_ptr() as usize
        };
        let first = address_of_next(false);
        assert_eq!([false, true].map(&mut address_of_next), [first + 500, first]);
    }

    #[test]
    fn many_streams_that_keep_up_share_a_few_large_blocks() {
        let pool = Arc::<pool::Pool>::default();
        let allocator = || Allocator::new(pool.clone(), SLACK, 1 << 20);
        let mut readers = [(); 20].map(|()| Reader { allocator: allocator(), ..Reader::new() });
        for round in 0..3 {
            for reader in &mut readers {
                for start in (0..50).map(|packet| 1300 * (50 * round + packet)) {
                    reader.packet(start, start..start + 1300, 8, true);
                }
                while reader.read(usize::MAX) > 0 {}
                reader.pieces.clear();
                reader.buffer.rewind(&mut reader.allocator);
            }
        }
        let held: usize = readers.iter().map(|reader| reader.allocator.held()).sum();
        assert!(held < (1 << 20) + 20 * 4096, "{held}");
        assert!(readers.iter().all(|reader| reader.allocator.copied == 1300));
    }

    #[test]
    fn a_late_packet_costs_only_the_bytes_under_its_trailer() {
        let mut reader = Reader::new();
        reader.buffer.gather(10_000, &mut reader.allocator);
        for start in [0, 2600, 3900, 1300] {
            reader.packet(start, start..start + 1300, 8, true);
        }
        assert_eq!((reader.read(usize::MAX), reader.allocator.copied), (5200, 8));
    }

    #[test]
    fn an_adopted_buffer_comes_back_with_the_data() {
        let (mut reader, memory) = (Reader::new(), BytesMut::zeroed(13_000));
        let address = memory.as_ptr();
        reader.buffer.adopt(memory, 13_000, &mut reader.allocator);
        for start in (0..13_000).step_by(1300) {
            reader.packet(start, start..start + 1300, 8, true);
        }
        let filled = reader.buffer.read_mut(13_000, &mut reader.allocator);
        assert_eq!((filled.as_ptr(), &filled[..]), (address, &content(0..13_000)[..]));
        assert_eq!(reader.allocator.copied, 1300, "the last packet's trailer does not fit");
    }

    #[test]
    fn a_byte_at_every_other_offset_is_too_fragmented() {
        let mut reader = Reader::new();
        let sent = (1..).step_by(2).take_while(|&offset| {
            reader.packet(0, offset..offset + 1, 3, true);
            !reader.buffer.is_too_fragmented()
        });
        assert_eq!(sent.count(), 1026);
    }
}
