//! Packets in any order, against readers of every kind.

use super::*;
use crate::buffer::pool::Pool;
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
        let decrypt_target = self.buffer.decrypt_target(hint, bytes.len() + trailer);
        let landed = decrypt_target.is_some_and(|decrypt_target| {
            self.allocator.copied += decrypt_target.saved_len() as u64;
            decrypt_target.memory.fill(0xee);
            if authentic {
                decrypt_target.memory[..bytes.len()].copy_from_slice(&bytes);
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
        Step::Gather(len) => buffer.gather(len, allocator).unwrap(),
        Step::Adopt(len) => buffer.adopt(BytesMut::zeroed(len), len, allocator),
        Step::Shrink => buffer.shrink(allocator),
        Step::Rewind => {
            *pieces = vec![pieces.concat().into()];
            buffer.rewind(allocator);
        }
    }
    if (reader.buffer.position() + 1..=reader.buffer.prefix()).contains(&reader.buffer.awaited()) {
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
    let pool = Arc::<Pool>::default();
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
    reader.buffer.gather(10_000, &mut reader.allocator).unwrap();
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

#[test]
fn a_slow_unordered_reader_keeps_no_record_of_gaps_that_have_been_filled() {
    let Reader { mut buffer, mut allocator, .. } = Reader::new();
    assert_eq!(buffer.read_unordered(1, &mut allocator), None);
    for start in (0..2000).step_by(20) {
        for data in [start + 10..start + 20, start..start + 10] {
            buffer.insert(data.start, &content(data), &mut allocator);
        }
        assert!(buffer.read_unordered(1, &mut allocator).is_some());
        assert!(!buffer.has_unordered_data());
    }
}
