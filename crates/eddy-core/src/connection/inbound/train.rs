//! Takes the [trains](crate::packet::train) out of a batch.

use std::ops::Range;

use super::Inbound;
use super::opened::{FORGED, Opened, PacketDropReason};
use crate::buffer::recv::Headroom;
use crate::connection::state::State;
use crate::crypto::keyring::Generation;
use crate::error::TransportError;
use crate::handshake::Stage;
use crate::observe::{Observation, Packet};
use crate::packet::train::{
    Ending, HeaderFormat, Placement, Segments, TrainOpener, TrainTerminator,
};
use crate::types::PacketKind;
use crate::wire::frame::StreamSpan;

/// A train that has been decrypted, and that the other parts do not know of yet.
struct OpenedTrain<'d> {
    numbers: Range<u64>,
    /// The data of all packets, the odd one included.
    placed: Option<StreamSpan>,
    headroom: Headroom,
    ending: Ending<'d>,
}

impl Inbound<'_> {
    /// Processes the train at the front of `datagrams`. Returns whether there was one.
    #[inline]
    pub(super) fn train(&mut self, datagrams: &mut Segments<'_>) -> bool {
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
    fn try_train(&mut self, datagrams: &mut Segments<'_>) -> bool {
        let Some(train) = self.open_train(datagrams) else { return false };
        let any_authentic = train.placed.is_some() || matches!(train.ending, Ending::Odd(_));
        let accepted = if any_authentic { self.accept_train(&train) } else { Ok(()) };
        match (accepted, train.ending) {
            (Err(error), _) => self.state.fail(error, self.now),
            (_, Ending::Clean) => {}
            (_, Ending::Odd(odd)) => self.odd_packet(odd, train.numbers.end),
            (_, Ending::Forged(datagram)) => self.forged_packet(datagram),
        }
        true
    }

    /// `None` if not even one packet has been taken.
    #[inline]
    fn open_train<'d>(&mut self, datagrams: &mut Segments<'d>) -> Option<OpenedTrain<'d>> {
        let State { keyring, handshake, spaces, streams, paths, hook, .. } = &mut *self.state;
        let (keys, path) = (keyring.one_rtt.as_ref()?, &paths[self.path]);
        let (reversed, space) = (handshake.version().is_reversed(), &spaces[self.space]);
        let guessed = if reversed { None } else { Some(path.guess.target()?) };
        let number_offset = 1 + handshake.ids.local.len();
        let format = HeaderFormat { key: keys.header_reader(), number_offset, extended: reversed };
        let header = datagrams.header(format)?;
        let expected = space.received.expected();
        let first = header.number.expand(expected);
        let (stream, free_region, placement) = match (header.hint, guessed) {
            (Some((id, offset)), _) if first >= expected => {
                (id, streams.recv_streams.named_region(id, offset)?, Placement::Named)
            }
            // After a gap in the numbers the guess would be wrong.
            (_, Some((id, offset))) if first == expected => (
                id,
                streams.recv_streams.predicted_region(id, offset)?,
                Placement::Guessed(path.guess),
            ),
            _ => return None,
        };
        let (key, phase_bit, headroom) =
            (keys.current_reader(), keys.phase_bit(), free_region.headroom);
        let next = space.packet_id(first);
        let placed = StreamSpan { id: stream, offset: free_region.offset, len: 0, fin: false };
        let mut opener =
            TrainOpener { format, key, phase_bit, placement, free_region, next, placed };
        let ending = opener.run(datagrams, |number, size, span| {
            let packet = || Packet::of_train(path.id, number, size, span);
            hook.emit(self.now, || Observation::PacketReceived(packet()));
        });
        let numbers = first..opener.next.number;
        let any_placed = match &ending {
            Ending::Clean if numbers.is_empty() => return None,
            Ending::Odd(odd) if odd.plaintext.placed.is_some() => true,
            _ => !numbers.is_empty(),
        };
        Some(OpenedTrain { numbers, placed: any_placed.then_some(opener.placed), headroom, ending })
    }

    #[inline]
    fn accept_train(&mut self, train: &OpenedTrain<'_>) -> Result<(), TransportError> {
        let State { keyring, handshake, spaces, streams, paths, .. } = &mut *self.state;
        let (space, numbers) = (&mut spaces[self.space], train.numbers.clone());
        if let Some(keys) = &mut keyring.one_rtt {
            keys.on_opened(Generation::Current, numbers.start, &mut space.phase);
        }
        if !std::mem::replace(&mut self.any_authentic, true) {
            keyring.set_zero_rtt(None);
        }
        if let Some(span) = train.placed {
            if !handshake.version().is_reversed() {
                paths[self.path].guess.on_hit(span);
            }
            streams.on_train(span, train.headroom)?;
        }
        if !numbers.is_empty() {
            self.received_end = self.received_end.max(numbers.end);
            space.received.insert(numbers, true, self.ecn, self.now);
        }
        Ok(())
    }

    #[cold]
    fn forged_packet(&mut self, datagram: &[u8]) {
        let counted = self.state.keyring.one_rtt.as_mut().map_or(Ok(()), |keys| keys.on_forgery());
        let refusal = counted.map_or_else(PacketDropReason::Fault, |()| FORGED);
        self.refuse(refusal, datagram, datagram.last_chunk().copied());
    }

    /// The packet that ended a train. If it has data in place, the stream has that already.
    fn odd_packet(&mut self, odd: TrainTerminator<'_>, number: u64) {
        let TrainTerminator { header, size, plaintext } = odd;
        if plaintext.placed.is_none() {
            self.state.paths[self.path].guess.on_miss();
        }
        self.datagram_size = size;
        let (kind, version) = (PacketKind::OneRtt, self.state.handshake.version());
        let opened = Opened { kind, version, header, number, size, plaintext, is_committed: true };
        if let Err(PacketDropReason::Fault(error)) = self.process(self.space, opened) {
            self.state.fail(error, self.now);
        }
    }
}
