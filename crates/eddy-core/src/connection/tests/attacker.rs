//! A client that has the keys and no manners, and what it costs the server.

use std::time::{Duration, Instant};

use super::pair::*;
use crate::multipath::PathId;
use crate::observe::{Frame, StreamSpan};
use crate::range_set::RangeSet;
use crate::wire::ack::OutgoingAck;
use crate::wire::cursor::Encode;
use crate::*;

pub(super) struct Attacker {
    pub(super) pair: Pair,
    /// The server's packets that have not been acknowledged.
    pub(super) unacked: RangeSet,
    buf: Vec<u8>,
    /// How long the server took for each of our packets, with its answers.
    costs: Vec<Duration>,
}

pub(super) fn data(id: u64, offset: u64, bytes: &[u8]) -> Frame<'_> {
    let span = StreamSpan { id: StreamId(id), offset, len: bytes.len() as u32, fin: false };
    Frame::Stream(span, bytes)
}

impl Attacker {
    /// Returns the most heap that the `attack` has added at any time, in KiB. It is nearly all the
    /// server's, since the client only lends its keys.
    pub(super) fn measure(name: &str, configs: Configs, attack: impl FnOnce(&mut Self)) -> u64 {
        let (buf, costs) = (vec![0; 1 << 16], Vec::with_capacity(1 << 18));
        let mut this = Self { pair: configs.connect(), unacked: RangeSet::default(), buf, costs };
        let peak = allocation_counter::measure(|| attack(&mut this)).bytes_max >> 10;

        let (count, slowest) = (this.costs.len(), *this.costs.iter().max().unwrap());
        let median = |quarter: &mut [Duration]| *quarter.select_nth_unstable(quarter.len() / 2).1;
        let medians: Vec<_> = this.costs.chunks_mut(count.div_ceil(4)).map(median).collect();
        println!("{name}: {peak} KiB, {count} packets, medians {medians:.0?}, worst {slowest:.0?}");
        peak
    }

    pub(super) fn server(&mut self) -> &mut Connection {
        self.pair.server()
    }

    /// As if a long download had opened the congestion window.
    pub(super) fn earn_a_large_window(&mut self) {
        assert!(self.server().state.paths[0].recovery.send_gate.controller().set_window(1 << 30));
    }

    /// Sends `frames` in as few packets as hold them.
    pub(super) fn send(&mut self, frames: impl IntoIterator<Item = impl Encode>) {
        let mut frames = frames.into_iter().peekable();
        while frames.peek().is_some() {
            let datagram = self.pair.try_forge(Side::Client, Forgery::default(), |packet| {
                while frames.next_if(|frame| packet.push_passive(frame)).is_some() {}
                packet.pad_to(0, None);
            });
            self.deliver(datagram.unwrap());
        }
    }

    pub(super) fn deliver(&mut self, datagram: Datagram) {
        self.pair.now += Duration::from_micros(100);
        let start = Instant::now();
        self.pair.deliver(datagram);
        self.listen();
        self.costs.push(start.elapsed());
    }

    /// Runs the server until it has no more to send. Only the numbers of its packets are kept.
    pub(super) fn listen(&mut self) {
        let now = self.pair.now;
        self.server().handle_timeout(now);
        while let Some(number) = self.pair.next_number(Side::Server, PathId::FIRST)
            && self.pair.server().poll_transmit(now, 1, &mut self.buf).is_some()
        {
            self.unacked.insert(number..number + 1);
        }
        while self.server().poll_event().is_some() {}
    }

    /// Acknowledges all that the server has sent.
    pub(super) fn acknowledge(&mut self) {
        self.listen();
        let numbers = std::mem::take(&mut self.unacked);
        self.send([OutgoingAck { path: None, ranges: numbers.iter().rev(), delay: 0, ecn: None }]);
    }

    /// Acknowledges only the last packet, so that all before it are lost at once.
    pub(super) fn disown(&mut self) {
        let end = std::mem::take(&mut self.unacked).end().unwrap();
        let ranges = std::iter::once(end - 1..end);
        self.send([OutgoingAck { path: None, ranges, delay: 0, ecn: None }]);
    }

    /// The server's application takes the streams that have come.
    pub(super) fn accepted(&mut self) -> Vec<StreamId> {
        let server = self.server();
        std::iter::from_fn(|| server.accept(Dir::Bi).or_else(|| server.accept(Dir::Uni))).collect()
    }

    #[track_caller]
    pub(super) fn expect(&mut self, fault: Option<ErrorCode>) {
        assert_eq!(self.pair.fault(Side::Server), fault);
    }
}
