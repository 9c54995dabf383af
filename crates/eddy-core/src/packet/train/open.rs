//! Decrypts a train into one stretch of its stream's memory.

use std::ops::Range;

use super::guess::PlacementPredictor;
use super::segments::{HEADER_ROOM, HeaderFormat, Segments};
use crate::buffer::recv::{FreeRegion, HEADROOM};
use crate::crypto::keys::{PacketId, PacketKey, TAG_LEN};
use crate::packet::numbering::Unmasked;
use crate::packet::open::{Plaintext, SplitPlaintext};
use crate::wire::frame::StreamSpan;
use crate::wire::header::KEY_PHASE;

/// What tells where a packet's data belongs.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// VReverso's header. The plaintext starts with the data.
    Named,
    /// The data comes after frame fields, which are decrypted over the bytes before its place.
    Guessed(PlacementPredictor),
}

/// An authentic packet that holds more than the train's next piece, or something else.
pub(crate) struct TrainTerminator<'d> {
    pub(crate) header: Unmasked,
    pub(crate) size: usize,
    pub(crate) plaintext: Plaintext<'d>,
}

/// What has ended a train.
pub(crate) enum Ending<'d> {
    /// The end of the batch, or a datagram that has been left as it is.
    Clean,
    Odd(TrainTerminator<'d>),
    /// A datagram with a bad tag. Trying it again would show, by the time taken, that its
    /// protected header fitted the train (RFC 9001 §9.5).
    Forged(&'d [u8]),
}

pub(crate) struct TrainOpener<'a> {
    pub(crate) format: HeaderFormat<'a>,
    pub(crate) key: &'a PacketKey,
    pub(crate) phase_bit: bool,
    pub(crate) placement: Placement,
    pub(crate) free_region: FreeRegion<'a>,
    /// The packet that would continue the train.
    pub(crate) next: PacketId,
    /// All the data that has been placed.
    pub(crate) placed: StreamSpan,
}

impl TrainOpener<'_> {
    /// Opens datagrams for as long as they continue the train. Each is reported with its number
    /// and size.
    #[inline]
    pub(crate) fn run<'d>(
        &mut self,
        datagrams: &mut Segments<'d>,
        mut on_packet: impl FnMut(u64, usize, StreamSpan),
    ) -> Ending<'d> {
        let mut clear = [0; HEADER_ROOM];
        while let Some(header) = datagrams.copy_header(self.format, &mut clear) {
            let size = datagrams.front().len();
            let place = self.place_for(size - header.header_len - TAG_LEN);
            let Some(place) = place.filter(|_| self.continues(&header)) else { break };
            let Some(datagram) = datagrams.next() else { break };
            let plaintext = match self.open(&clear[..header.header_len], datagram, place) {
                Ok(plaintext) => plaintext,
                Err(forged) => return Ending::Forged(forged),
            };
            let Some(span) = plaintext.placed else {
                return Ending::Odd(TrainTerminator { header, size, plaintext });
            };
            (self.placed.len, self.placed.fin) = (self.placed.len + span.len, span.fin);
            if !plaintext.frames.is_empty() {
                return Ending::Odd(TrainTerminator { header, size, plaintext });
            }
            on_packet(self.next.number, size, span);
            self.next.number += 1;
        }
        Ending::Clean
    }

    #[inline(always)]
    fn continues(&self, header: &Unmasked) -> bool {
        let is_placed_here = match (self.placement, header.hint) {
            (Placement::Named, Some((id, at))) => {
                id == self.placed.id && at.is_of(self.placed.end())
            }
            (Placement::Named, None) => false,
            (Placement::Guessed(_), _) => true,
        };
        is_placed_here
            && !self.placed.fin
            && header.number.is_of(self.next.number)
            && (header.first & KEY_PHASE != 0) == self.phase_bit
            && !header.has_reserved_bits()
    }

    /// Where the next piece of data belongs in the free region.
    #[inline(always)]
    fn data_start(&self) -> usize {
        self.free_region.headroom.len() + self.placed.len as usize
    }

    /// Where the next plaintext would go in the free region, if `len` bytes fit.
    #[inline(always)]
    fn place_for(&self, len: usize) -> Option<Range<usize>> {
        let before_data = match self.placement {
            Placement::Named => 0,
            Placement::Guessed(guess) => guess.fields_len(self.placed.end()),
        };
        let start = self.data_start().wrapping_sub(before_data);
        let fits = before_data <= self.free_region.headroom.len()
            && start + len <= self.free_region.memory.len();
        fits.then(|| start..start + len)
    }

    /// Decrypts `datagram` to its `place`, or gives it back if it is forged.
    #[inline(always)]
    fn open<'d>(
        &mut self,
        header: &[u8],
        datagram: &'d mut [u8],
        place: Range<usize>,
    ) -> Result<Plaintext<'d>, &'d [u8]> {
        let (at, wanted) = (self.data_start(), (self.placed.id, self.placed.end()));
        let FreeRegion { memory, copied, .. } = &mut self.free_region;
        let open_into = |datagram: &[u8], out: &mut [u8]| {
            self.key.open_into(self.next, header, &datagram[header.len()..], out).is_ok()
        };
        if let Placement::Named = self.placement {
            return match open_into(datagram, &mut memory[place.clone()]) {
                true => {
                    Ok(SplitPlaintext::reversed(&memory[place], wanted).keep_in(datagram, copied))
                }
                false => Err(datagram),
            };
        }
        let (headroom, fields_len, mut saved) =
            (at - HEADROOM..at, at - place.start, [0; HEADROOM]);
        saved.copy_from_slice(&memory[headroom.clone()]);
        let result = match open_into(datagram, &mut memory[place.clone()]) {
            true => Ok(SplitPlaintext::forward(&memory[place], wanted, fields_len)
                .keep_in(datagram, copied)),
            false => Err(&*datagram),
        };
        memory[headroom].copy_from_slice(&saved);
        result.inspect(|_| **copied += HEADROOM as u64)
    }
}
