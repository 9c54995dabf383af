//! Sends stream data as [trains](crate::packet::train) while nothing else is waiting.

use super::{Packer, short_flags};
use crate::connection::frame_sources::{FrameScope, FrameSource};
use crate::connection::state::State;
use crate::observe::{Observation, Packet};
use crate::packet::train::TrainSealer;
use crate::recovery::log::SentPacket;
use crate::types::PacketKind;
use crate::wire::frame::StreamSpan;

/// A train that has been sealed.
#[derive(Clone, Copy)]
struct SealedTrain {
    first_number: u64,
    first_piece: StreamSpan,
    count: usize,
    datagram_size: usize,
}

impl Packer<'_> {
    /// Writes a train to the start of `buf` if one can go, and returns its size.
    #[inline]
    pub(in crate::connection) fn train(&mut self, buf: &mut [u8], datagram_size: usize) -> usize {
        if !self.has_only_stream_data() {
            return 0;
        }
        let Some(train) = self.seal_train(buf, datagram_size) else { return 0 };
        self.record_train(train);
        train.count * datagram_size
    }

    #[inline]
    fn has_only_stream_data(&self) -> bool {
        let state = &*self.state;
        let is_other = |source| match source {
            FrameSource::Acks => !self.acks_written,
            _ => source != FrameSource::StreamData,
        };
        self.context.scope == FrameScope::Connection
            && state.streams.has_data()
            && !state.any_pending(&state.paths[self.context.path], PacketKind::OneRtt, is_other)
            && !self.needs_single_packets()
    }

    /// Whether something must see or shape each packet.
    #[inline]
    fn needs_single_packets(&self) -> bool {
        self.state.streams.needs_quiceh_compat()
            || self.repeats_always()
            || self.state.extension.as_ref().is_some_and(|extension| extension.takes_sending())
    }

    fn seal_train(&mut self, buf: &mut [u8], datagram_size: usize) -> Option<SealedTrain> {
        let State { keyring, handshake, spaces, streams, fixed_bits, .. } = &mut *self.state;
        let (keys, pending_data) =
            (keyring.one_rtt.as_ref()?, streams.send_streams.pending_data()?);
        let numbers = spaces[self.space].upcoming_run(buf.len() / datagram_size);
        let sealer = TrainSealer {
            keys: keys.writer(),
            destination: &self.destination,
            reversed: handshake.version().is_reversed(),
            number_len: numbers.number_len,
            datagram_size,
            stream: pending_data.id,
            first: (numbers.first, pending_data.offset),
        };
        let piece_len = sealer.piece_len();
        let count = pending_data.pieces(piece_len).min(numbers.count).min(sealer.max_packets());
        if count == 0 {
            return None;
        }
        let flags = || short_flags(fixed_bits, keys.phase_bit());
        sealer.seal(
            &pending_data.data[..count * piece_len],
            &mut buf[..count * datagram_size],
            flags,
        );
        let first_piece = StreamSpan {
            id: pending_data.id,
            offset: pending_data.offset,
            len: piece_len as u32,
            fin: false,
        };
        Some(SealedTrain { first_number: numbers.first.number, first_piece, count, datagram_size })
    }

    fn record_train(&mut self, train: SealedTrain) {
        let SealedTrain { first_number, first_piece, count, datagram_size } = train;
        let State { keyring, spaces, streams, paths, registration, hook, .. } = &mut *self.state;
        let (space, path) = (&mut spaces[self.space], &mut paths[self.context.path]);
        space.advance(count as u64, || u64::from_le_bytes(registration.registry.random()));
        if let Some(keys) = &mut keyring.one_rtt {
            keys.on_sealed(first_number, count as u64, &mut space.phase);
        }
        let len = first_piece.len * count as u32;
        streams.on_pending_data_sent(StreamSpan { len, ..first_piece });
        let first = SentPacket {
            number: first_number,
            time: self.context.now,
            size: datagram_size as u16,
            ack_eliciting: true,
            ecn_marked: self.ecn_marked,
            mtu_probe: false,
        };
        path.recovery.on_train_sent(first, first_piece, count);
        let observed = if hook.is_set() { count as u64 } else { 0 };
        for index in 0..observed {
            let (number, span) = (first_number + index, first_piece.repeated(index));
            let packet = Packet::of_train(path.id, number, datagram_size, span);
            hook.emit(self.context.now, || Observation::PacketSent(packet));
        }
    }
}
