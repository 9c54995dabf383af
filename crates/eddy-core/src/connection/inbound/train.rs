//! Takes the [trains](crate::packet::train) out of a batch.

use std::ops::Range;

use super::{Inbound, Opened, Refusal};
use crate::connection::state::State;
use crate::crypto::keyring::Generation;
use crate::error::TransportError;
use crate::handshake::Stage;
use crate::observe::{Observation, Packet};
use crate::packet::train::{self, Datagrams, HeaderFormat, Placement, TrainOpener};
use crate::types::PacketKind;
use crate::wire::frame::StreamSpan;

/// A train that has been decrypted, and of which nothing else has heard yet.
struct Arrival<'d> {
    numbers: Range<u64>,
    /// The data of all packets, the odd one included.
    placed: Option<StreamSpan>,
    /// Whether the data lies behind a lead that its stream has yet to skip.
    skips_lead: bool,
    odd: Option<train::Opened<'d>>,
}

impl Inbound<'_> {
    /// Processes the train at the front of `datagrams`. Returns whether there was one.
    #[inline]
    pub(super) fn train(&mut self, datagrams: &mut Datagrams<'_>) -> bool {
        datagrams.is_promising() && self.takes_trains() && self.try_train(datagrams)
    }

    /// Anything out of the ordinary is left to the code for single packets.
    #[inline]
    fn takes_trains(&self) -> bool {
        let state = &*self.state;
        self.on_path
            && state.stage() > Stage::Running
            && state.lifecycle.is_open()
            && state.extension.as_ref().is_none_or(|link| !link.takes_receiving())
    }

    #[inline(never)]
    fn try_train(&mut self, datagrams: &mut Datagrams<'_>) -> bool {
        let Some(arrival) = self.open_train(datagrams) else { return false };
        if let Err(error) = self.accept_train(&arrival) {
            self.state.fail(error, self.now);
        } else if let Some(odd) = arrival.odd {
            self.odd_packet(odd, arrival.numbers.end);
        }
        true
    }

    /// `None` if not even one packet has been opened.
    #[inline]
    fn open_train<'d>(&mut self, datagrams: &mut Datagrams<'d>) -> Option<Arrival<'d>> {
        let State { keyring, sources, paths, hook, .. } = &mut *self.state;
        let (keys, path) = (keyring.one_rtt.as_ref()?, &paths[self.path]);
        let (reversed, space) =
            (sources.handshake.version().is_reversed(), &sources.spaces[self.space]);
        let guessed = if reversed { None } else { Some(path.guess.target()?) };
        let number_offset = 1 + sources.handshake.ids.local.len();
        let format = HeaderFormat { key: keys.header_reader(), number_offset, extended: reversed };
        let header = datagrams.header(format)?;
        let expected = space.received.expected();
        let first = header.number.expand(expected);
        let (stream, vacancy, placement) = match (header.hint, guessed) {
            (Some((id, offset)), _) if first >= expected => {
                (id, sources.streams.named_vacancy(id, offset)?, Placement::Named)
            }
            // After a gap in the numbers the guess would be wrong.
            (_, Some((id, offset))) if first == expected => {
                (id, sources.streams.guessed_vacancy(id, offset)?, Placement::Guessed(path.guess))
            }
            _ => return None,
        };
        let (key, phase_bit, skips_lead) =
            (keys.current_reader(), keys.phase_bit(), vacancy.skips_lead);
        let next = space.packet_id(first);
        let placed = StreamSpan { id: stream, offset: vacancy.offset, len: 0, fin: false };
        let mut opener = TrainOpener { format, key, phase_bit, placement, vacancy, next, placed };
        let odd = opener.run(datagrams, |number, size, span| {
            let packet = || Packet::of_train(path.id, number, size, span);
            hook.emit(self.now, || Observation::PacketReceived(packet()));
        });
        let numbers = first..opener.next.number;
        let any_placed = !numbers.is_empty() || odd.as_ref()?.plaintext.placed.is_some();
        let placed = any_placed.then_some(opener.placed);
        Some(Arrival { numbers, placed, skips_lead, odd })
    }

    #[inline]
    fn accept_train(&mut self, arrival: &Arrival<'_>) -> Result<(), TransportError> {
        let State { keyring, sources, paths, .. } = &mut *self.state;
        let (space, numbers) = (&mut sources.spaces[self.space], arrival.numbers.clone());
        if let Some(keys) = &mut keyring.one_rtt {
            keys.on_opened(Generation::Current, numbers.start, &mut space.phase);
        }
        if !std::mem::replace(&mut self.any_authentic, true) {
            keyring.set_zero_rtt(None);
        }
        if let Some(span) = arrival.placed {
            if !sources.handshake.version().is_reversed() {
                paths[self.path].guess.on_hit(span);
            }
            sources.streams.on_train(span, arrival.skips_lead)?;
        }
        if !numbers.is_empty() {
            self.received_end = self.received_end.max(numbers.end);
            space.received.insert(numbers, true, self.ecn, self.now);
        }
        Ok(())
    }

    /// The packet that ended a train. If it has data in place, the stream has that already.
    fn odd_packet(&mut self, odd: train::Opened<'_>, number: u64) {
        let train::Opened { header, size, plaintext } = odd;
        if plaintext.placed.is_none() {
            self.state.paths[self.path].guess.on_miss();
        }
        self.datagram_size = size;
        let (kind, version) = (PacketKind::OneRtt, self.state.sources.handshake.version());
        let opened = Opened { kind, version, header, number, size, plaintext, is_committed: true };
        if let Err(Refusal::Fault(error)) = self.process(self.space, opened) {
            self.state.fail(error, self.now);
        }
    }
}
