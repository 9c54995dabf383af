//! Sends stream data as [trains](crate::packet::train) while nothing else is waiting.

use super::{Packer, short_flags};
use crate::connection::state::State;
use crate::multipath::Repeat;
use crate::observe::{Observation, Packet};
use crate::packet::train::TrainSealer;
use crate::recovery::log::SentPacket;
use crate::space::ReturnPaths;
use crate::types::{Epoch, PacketKind};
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
        let State { sources, paths, scheduler, extension, .. } = &*self.state;
        let path = &paths[self.path];
        let returns = ReturnPaths { this: path.id, live: paths.live() };
        self.shares
            && sources.streams.has_data()
            && (self.acks_written || !sources.spaces.owes_acks(returns))
            && !sources.has_control(PacketKind::OneRtt)
            && !sources.streams.needs_quiceh_compat()
            && !path.ping
            && path.pinned_data.is_empty()
            && path.recovery.probes(Epoch::Data) == 0
            && scheduler.as_ref().is_none_or(|scheduler| scheduler.repeats != Repeat::Always)
            && extension.as_ref().is_none_or(|extension| !extension.takes_sending())
    }

    fn seal_train(&mut self, buf: &mut [u8], datagram_size: usize) -> Option<SealedTrain> {
        let State { keyring, sources, fixed_bits, .. } = &mut *self.state;
        let (keys, pending_data) =
            (keyring.one_rtt.as_ref()?, sources.streams.send_streams.pending_data()?);
        let numbers = sources.spaces[self.space].upcoming_run(buf.len() / datagram_size);
        let sealer = TrainSealer {
            keys: keys.writer(),
            destination: &self.destination,
            reversed: sources.handshake.version().is_reversed(),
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
        let State { keyring, sources, paths, registration, hook, .. } = &mut *self.state;
        let (space, path) = (&mut sources.spaces[self.space], &mut paths[self.path]);
        space.advance(count as u64, || u64::from_le_bytes(registration.registry.random()));
        if let Some(keys) = &mut keyring.one_rtt {
            keys.on_sealed(first_number, count as u64, &mut space.phase);
        }
        let len = first_piece.len * count as u32;
        sources.streams.on_pending_data_sent(StreamSpan { len, ..first_piece });
        let first = SentPacket {
            number: first_number,
            time: self.now,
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
            hook.emit(self.now, || Observation::PacketSent(packet));
        }
    }
}
