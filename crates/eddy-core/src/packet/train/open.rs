//! Decrypts a train into one stretch of its stream's memory.

use super::datagrams::{Datagrams, HEADER_ROOM, HeaderFormat};
use super::guess::Guess;
use crate::buffer::recv::{LEAD, Vacancy};
use crate::crypto::keys::{PacketId, PacketKey, TAG_LEN};
use crate::packet::numbering::Unmasked;
use crate::packet::open::{Plaintext, Sorted};
use crate::wire::frame::StreamSpan;
use crate::wire::header::KEY_PHASE;

/// What tells where a packet's data belongs.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// VReverso's header. The plaintext starts with the data.
    Named,
    /// The data comes after frame fields, which are decrypted over the bytes before its place.
    Guessed(Guess),
}

/// An authentic packet that holds more than the train's next piece, or something else.
pub(crate) struct Opened<'d> {
    pub(crate) header: Unmasked,
    pub(crate) size: usize,
    pub(crate) plaintext: Plaintext<'d>,
}

pub(crate) struct TrainOpener<'a> {
    pub(crate) format: HeaderFormat<'a>,
    pub(crate) key: &'a PacketKey,
    pub(crate) phase_bit: bool,
    pub(crate) placement: Placement,
    pub(crate) vacancy: Vacancy<'a>,
    /// The packet that would continue the train.
    pub(crate) next: PacketId,
    /// All the data that has been placed.
    pub(crate) placed: StreamSpan,
}

impl TrainOpener<'_> {
    /// Opens datagrams for as long as they continue the train. Each is reported with its number
    /// and size.
    ///
    /// An odd packet that has been opened ends the train, and is returned. One that has not been
    /// opened is untouched, whether it does not fit or is forged.
    #[inline]
    pub(crate) fn run<'d>(
        &mut self,
        datagrams: &mut Datagrams<'d>,
        mut on_packet: impl FnMut(u64, usize, StreamSpan),
    ) -> Option<Opened<'d>> {
        let mut clear = [0; HEADER_ROOM];
        while !self.placed.fin {
            let header = datagrams.copy_header(self.format, &mut clear);
            let (header, size) = (header.filter(|it| self.continues(it))?, datagrams.front().len());
            match self.open(&clear[..header.header_len], datagrams)? {
                Plaintext { placed: Some(span), frames: [] } => {
                    on_packet(self.next.number, size, span);
                    self.next.number += 1;
                }
                plaintext => return Some(Opened { header, size, plaintext }),
            }
        }
        None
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
            && header.number.is_of(self.next.number)
            && (header.first & KEY_PHASE != 0) == self.phase_bit
            && !header.has_reserved_bits()
    }

    /// Takes the next datagram if it fits and is authentic.
    #[inline(always)]
    fn open<'d>(&mut self, header: &[u8], from: &mut Datagrams<'d>) -> Option<Plaintext<'d>> {
        let (offset, sealed) = (self.placed.end(), &from.front()[header.len()..]);
        let (len, wanted) = (sealed.len() - TAG_LEN, (self.placed.id, offset));
        let Vacancy { memory, copied, lead, .. } = &mut self.vacancy;
        let at = *lead + self.placed.len as usize;
        let plaintext = match self.placement {
            Placement::Named => {
                let out = memory.get_mut(at..at + len)?;
                self.key.open_into(self.next, header, sealed, out).ok()?;
                Sorted::reversed(out, wanted).keep_in(from.next()?, copied)
            }
            Placement::Guessed(guess) => {
                let fields_len = guess.fields_len(offset);
                let start = LEAD.checked_sub(fields_len)?;
                let around = memory.get_mut(at - LEAD..at - fields_len + len)?;
                let saved: [u8; LEAD] = *around.first_chunk()?;
                let out = &mut around[start..];
                let opened = self.key.open_into(self.next, header, sealed, out);
                let plaintext = opened.ok().and_then(|()| {
                    Some(Sorted::forward(out, wanted, fields_len).keep_in(from.next()?, copied))
                });
                around[..LEAD].copy_from_slice(&saved);
                **copied += LEAD as u64;
                plaintext?
            }
        };
        if let Some(span) = plaintext.placed {
            (self.placed.len, self.placed.fin) = (self.placed.len + span.len, span.fin);
        }
        Some(plaintext)
    }
}
