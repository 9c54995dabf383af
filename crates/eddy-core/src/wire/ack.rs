//! The ACK frame (RFC 9000 §19.3).

use std::ops::Range;

use super::cursor::{Backward, Encode, Forward, Malformed, Reader, Writer};
use crate::types::{Ecn, PathId};

pub(super) const ACK: u64 = 0x02;
pub(super) const ACK_ECN: u64 = 0x03;
pub(super) const PATH_ACK: u64 = 0x3e;
pub(super) const PATH_ACK_ECN: u64 = 0x3f;

/// How many packets arrived with each ECN mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EcnCounts {
    /// Packets marked ECT(0).
    pub ect0: u64,
    /// Packets marked ECT(1).
    pub ect1: u64,
    /// Packets marked CE.
    pub ce: u64,
}

impl EcnCounts {
    pub(crate) fn count(&mut self, mark: Ecn, packets: u64) {
        match mark {
            Ecn::Ect0 => self.ect0 += packets,
            Ecn::Ect1 => self.ect1 += packets,
            Ecn::Ce => self.ce += packets,
        }
    }
}

/// A received ACK frame. Its ranges stay encoded, so that decoding it allocates nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ack<'a> {
    /// The highest packet number acknowledged.
    pub largest: u64,
    /// How long the sender held the acknowledgement, in its own unit.
    pub delay: u64,
    /// The ECN marks that the sender has seen.
    pub ecn: Option<EcnCounts>,
    /// The first range's length, then a gap and a length for each further one.
    ranges: &'a [u8],
    reversed: bool,
}

impl<'a> Ack<'a> {
    pub(super) fn decode<R: Reader<'a>>(r: &mut R, with_ecn: bool) -> Result<Self, Malformed> {
        let (largest, delay, further_ranges) = (r.varint()?, r.varint()?, r.varint()?);
        let mut start = R::new(r.rest());
        let mut smallest = largest.checked_sub(r.varint()?).ok_or(Malformed)?;
        for _ in 0..further_ranges {
            smallest = smallest.checked_sub(r.varint()? + 2 + r.varint()?).ok_or(Malformed)?;
        }
        let ranges = start.bytes(start.rest().len() - r.rest().len())?;
        let ecn = match with_ecn {
            true => Some(EcnCounts { ect0: r.varint()?, ect1: r.varint()?, ce: r.varint()? }),
            false => None,
        };
        Ok(Self { largest, delay, ecn, ranges, reversed: R::REVERSED })
    }

    /// The frame's size without its type and path ID, if every field is as short as it can be.
    pub fn fields_len(&self) -> usize {
        OutgoingAck { path: None, ranges: self.ranges(), delay: self.delay, ecn: self.ecn }
            .encoded_len()
            - 1
    }

    /// The acknowledged packet numbers, highest range first.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + Clone + use<'a> {
        let (mut fields, reversed, mut end) = (self.ranges, self.reversed, self.largest + 1);
        let mut next_field = move || match reversed {
            true => take_varint::<Backward<'_>>(&mut fields),
            false => take_varint::<Forward<'_>>(&mut fields),
        };
        // `decode` has checked that no subtraction goes below zero.
        std::iter::from_fn(move || {
            let range = end - next_field()? - 1..end;
            if let Some(gap) = next_field() {
                end = range.start - gap - 1;
            }
            Some(range)
        })
    }
}

fn take_varint<'a, R: Reader<'a>>(fields: &mut &'a [u8]) -> Option<u64> {
    let mut reader = R::new(fields);
    let value = reader.varint().ok()?;
    *fields = reader.rest();
    Some(value)
}

/// An ACK frame to send.
pub(crate) struct OutgoingAck<I> {
    /// With a path it is a PATH_ACK.
    pub(crate) path: Option<PathId>,
    /// Highest first. Without any, nothing is written.
    pub(crate) ranges: I,
    pub(crate) delay: u64,
    pub(crate) ecn: Option<EcnCounts>,
}

impl<I: Iterator<Item = Range<u64>> + Clone> Encode for OutgoingAck<I> {
    fn encode<W: Writer>(&self, w: &mut W) {
        let mut ranges = self.ranges.clone();
        let Some(mut above) = ranges.next() else { return };
        let with_ecn = u64::from(self.ecn.is_some());
        match self.path {
            Some(path) => w.varints([PATH_ACK + with_ecn, path.0]),
            None => w.varint(ACK + with_ecn),
        }
        let further_ranges = ranges.clone().count() as u64;
        w.varints([above.end - 1, self.delay, further_ranges, above.end - above.start - 1]);
        for range in ranges {
            w.varints([above.start - range.end - 1, range.end - range.start - 1]);
            above = range;
        }
        if let Some(ecn) = self.ecn {
            w.varints([ecn.ect0, ecn.ect1, ecn.ce]);
        }
    }
}
