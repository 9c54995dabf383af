//! Makes authentic packets with one end's keys, and a network's mishaps on their way.

use std::collections::{BTreeMap, BTreeSet};

use super::application::stream_content;
use super::frames::{Field, Fields};
use super::input::Input;
use crate::connection::pair::{Datagram, Forgery, Pair};
use crate::multipath::PathId;
use crate::packet::numbering::Place;
use crate::wire::cursor::{Backward, Forward, Reader};
use crate::wire::frame::Frame;
use crate::*;

pub(super) struct Forger {
    side: Side,
    /// Where the last data of each stream ended.
    ends: BTreeMap<StreamId, u64>,
    /// The streams on which anything but their proper content has been sent.
    pub(super) spoilt: BTreeSet<StreamId>,
    /// What is on its way.
    queue: Vec<Datagram>,
}

impl Forger {
    pub(super) fn new(side: Side) -> Self {
        Self { side, ends: BTreeMap::new(), spoilt: BTreeSet::new(), queue: Vec::new() }
    }

    fn forge(&mut self, pair: &mut Pair, forgery: Forgery, frames: &[Fields]) {
        let datagram = pair.try_forge(self.side, forgery, |packet| {
            frames.iter().for_each(|frame| frame.push_to(packet));
            packet.pad_to(0, None);
            self.spoilt.extend(match packet.is_reversed() {
                true => spoilt_by::<Backward<'_>>(packet.frames_after(0)),
                false => spoilt_by::<Forward<'_>>(packet.frames_after(0)),
            });
        });
        self.queue.extend(datagram);
    }

    fn any_frame(&self, pair: &mut Pair, input: &mut Input<'_>) -> Fields {
        if input.below(3) > 0 {
            return Fields::arbitrary(input);
        }
        let path = input.below(5).checked_sub(1).map(|path| path as u64);
        let next = pair.next_number(!self.side, PathId(path.unwrap_or(0)));
        Fields::ack(path, next.unwrap_or(0), input)
    }

    /// Queues a packet of any frames.
    pub(super) fn packet(&mut self, pair: &mut Pair, input: &mut Input<'_>) {
        let mut forgery = Forgery { path: Some(input.below(4)), ..Forgery::default() };
        if input.rarely() {
            forgery.flags ^= input.byte() & 0x7c;
            forgery.place = Place::new(StreamId(input.number()), input.number());
        }
        let frames: Vec<_> = (0..=input.below(3)).map(|_| self.any_frame(pair, input)).collect();
        self.forge(pair, forgery, &frames);
    }

    /// Queues packets of one size that continue a stream, or nearly so. One of them may be odd.
    pub(super) fn train(&mut self, pair: &mut Pair, id: StreamId, input: &mut Input<'_>) {
        let end = self.ends.get(&id).copied().unwrap_or(0);
        let mut offset = match input.below(8) {
            0 => end + input.below(20_000) as u64,
            1 => end.saturating_sub(input.below(20_000) as u64),
            _ => end,
        };
        let len = if input.rarely() { input.below(1400) } else { input.pick(&[1400, 1170, 300]) };
        let (count, odd, path) = (1 + input.below(24), input.below(48), Some(input.below(4)));
        let (ty, fin) = (input.pick(&[0x0c, 0x0e]), input.rarely());
        for index in 0..count {
            let mut place = Place::new(id, offset);
            let mut frames =
                vec![stream(ty + u64::from(fin && index + 1 == count), id, offset, len)];
            match (index == odd).then(|| input.below(4)) {
                Some(0) => frames.insert(0, self.any_frame(pair, input)),
                Some(1) => frames.push(self.any_frame(pair, input)),
                Some(2) => place = Place::new(id, offset ^ input.number()),
                Some(_) => place = Place::new(StreamId(input.number()), input.number()),
                None => {}
            }
            self.forge(pair, Forgery { path, place, ..Forgery::default() }, &frames);
            offset += len as u64;
        }
        self.ends.insert(id, offset);
    }

    /// Queues what the honest connection behind the keys has to send.
    pub(super) fn collect(&mut self, pair: &mut Pair) {
        self.queue.extend(pair.collect(self.side));
    }

    pub(super) fn mishap(&mut self, input: &mut Input<'_>) {
        let queue = &mut self.queue;
        let (one, other) = (input.below(queue.len()), input.below(queue.len()));
        let Some(mut copy) = queue.get(one).cloned() else { return };
        match input.below(7) {
            0 => _ = queue.remove(one),
            1 => queue.insert(other, copy),
            2 => queue.swap(one, other),
            3 => queue.rotate_left(one),
            4 => queue[one..].iter_mut().for_each(|it| it.ecn = Some(Ecn::Ce)),
            5 => queue[one..].iter_mut().for_each(|it| it.from.set_port(1001 + other as u16 % 2)),
            _ => {
                let at = input.below(copy.data.len());
                copy.data[at] ^= input.byte();
                queue.insert(one, copy);
            }
        }
    }

    /// Delivers the first `count` datagrams, in the batches that GRO would make of them.
    pub(super) fn deliver(&mut self, pair: &mut Pair, count: usize) {
        pair.deliver_all(self.queue.drain(..count.min(self.queue.len())));
    }
}

fn stream(ty: u64, id: StreamId, offset: u64, len: usize) -> Fields {
    let length = (ty & 0x02 != 0).then_some(len as u64);
    let mut frame = Fields::of([ty, id.0, offset].into_iter().chain(length));
    frame.0.push(Field::Bytes(stream_content(id, offset, len).into()));
    frame
}

fn spoilt_by<'a, R: Reader<'a>>(plaintext: &'a [u8]) -> Vec<StreamId> {
    let mut reader = R::new(plaintext);
    let spoils = |frame| match frame {
        Frame::Stream(span, data) if stream_content(span.id, span.offset, data.len()) != data => {
            Some(span.id)
        }
        _ => None,
    };
    std::iter::from_fn(|| Frame::decode(&mut reader).ok()).filter_map(spoils).collect()
}
