//! Frames that are mostly well-formed, with any values in their fields.

use super::input::Input;
use crate::packet::builder::PacketBuilder;
use crate::wire::cursor::{Encode, Writer};

/// What a VReverso header that names a stream may need beyond the builder's reckoning.
const HEADER_RESERVE: usize = 8;

/// Each type of frame and its fields: a `n`umber, a `s`tream, a `p`ath, a `d`elay, counted
/// `b`ytes, `8` bytes, or a connection `i`D and its token. ACK and STREAM have their own code.
const LAYOUTS: [(u64, &str); 36] = [
    (0x00, ""),
    (0x01, ""),
    (0x02, "nnnnnn"),
    (0x04, "snn"),
    (0x05, "sn"),
    (0x06, "nb"),
    (0x07, "b"),
    (0x0f, "snb"),
    (0x10, "n"),
    (0x11, "sn"),
    (0x12, "n"),
    (0x13, "n"),
    (0x14, "n"),
    (0x15, "sn"),
    (0x16, "n"),
    (0x17, "n"),
    (0x18, "nni"),
    (0x19, "n"),
    (0x1a, "8"),
    (0x1b, "8"),
    (0x1c, "nnb"),
    (0x1d, "nb"),
    (0x1e, ""),
    (0x1f, ""),
    (0x24, "snnn"),
    (0x31, "b"),
    (0x3e, "pnnnnnn"),
    (0xaf, "nndn"),
    (0x3e75, "pn"),
    (0x3e76, "pn"),
    (0x3e77, "pn"),
    (0x3e78, "pnni"),
    (0x3e79, "pn"),
    (0x3e7a, "n"),
    (0x3e7b, "n"),
    (0x3e7c, "pn"),
];

pub(super) enum Field {
    Number(u64),
    Bytes(Vec<u8>),
}

/// A frame written field by field, in either direction.
pub(super) struct Fields(pub(super) Vec<Field>);

impl Fields {
    pub(super) fn of(numbers: impl IntoIterator<Item = u64>) -> Self {
        Self(numbers.into_iter().map(Field::Number).collect())
    }

    pub(super) fn arbitrary(input: &mut Input<'_>) -> Self {
        if input.rarely() {
            return Self(vec![Field::Bytes(input.bytes(64).into())]);
        }
        let (ty, layout) = input.pick(&LAYOUTS);
        let mut fields = Self::of([ty]);
        layout.chars().for_each(|kind| fields.add(kind, input));
        fields
    }

    fn add(&mut self, kind: char, input: &mut Input<'_>) {
        use Field::*;
        match kind {
            'n' => self.0.push(Number(input.number())),
            's' => self.0.push(Number((input.number() + 4) % (1 << 62))),
            'p' => self.0.push(Number(input.number() / 2)),
            'd' => self.0.push(Number(input.number().max(1000))),
            '8' => self.0.push(Bytes(vec![input.byte(); 8])),
            'b' => {
                let bytes = input.bytes(40);
                self.0.extend([Number(bytes.len() as u64), Bytes(bytes.into())]);
            }
            _ => {
                let (len, byte) = (input.below(22), input.byte());
                self.0.extend([vec![len as u8], vec![byte; len], vec![byte; 16]].map(Bytes));
            }
        }
    }

    /// An ACK for packets that lie mostly just below `next`, or a PATH_ACK.
    pub(super) fn ack(path: Option<u64>, next: u64, input: &mut Input<'_>) -> Self {
        let (with_ecn, largest) = (input.flag(), next.saturating_sub(1 + input.number()));
        let (delay, first) = (input.number(), input.number().min(largest));
        let (mut smallest, mut ranges) = (largest - first, Vec::new());
        for _ in 0..input.below(5) {
            let (gap, len) = (input.number(), input.number());
            if let Some(lower) = smallest.checked_sub(gap + 2 + len) {
                ranges.extend([gap, len]);
                smallest = lower;
            }
        }
        let ty = if path.is_some() { 0x3e } else { 0x02 } + u64::from(with_ecn);
        let head = [ty].into_iter().chain(path).chain([largest, delay, ranges.len() as u64 / 2]);
        let counts = (0..3).filter(|_| with_ecn).map(|_| input.number());
        Self::of(head.chain([first]).chain(ranges).chain(counts))
    }

    /// Adds it to a packet, if it fits.
    pub(super) fn push_to(&self, packet: &mut PacketBuilder<'_>) {
        if self.encoded_len() + HEADER_RESERVE <= packet.room() {
            packet.push_passive(self);
        }
    }
}

impl Encode for Fields {
    fn encode<W: Writer>(&self, w: &mut W) {
        for field in &self.0 {
            match field {
                Field::Number(number) => w.varint(*number),
                Field::Bytes(bytes) => w.bytes(bytes),
            }
        }
    }
}
