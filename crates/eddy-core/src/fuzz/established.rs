//! An established connection whose peer mixes honest packets with authentic but arbitrary ones.

use std::collections::BTreeSet;
use std::time::Duration;

use super::application::{self, Application};
use super::forger::Forger;
use super::input::Input;
use super::setup;
use crate::connection::pair::{ONE_WAY, Pair, address};
use crate::multipath::PathStatus;
use crate::*;

const SIDES: [Side; 2] = [Side::Client, Side::Server];

/// Nothing may panic or spin, and no application may read a byte that was not sent.
pub fn connection(data: &[u8]) {
    let input = &mut Input(data);
    let mut run = Run::new(input);
    while !input.is_empty() && run.pair.connection(run.victim).error().is_none() {
        run.step(input);
    }
    run.finish();
}

struct Run {
    pair: Pair,
    victim: Side,
    forger: Forger,
    applications: [Application; 2],
    streams: Vec<StreamId>,
}

impl Run {
    fn new(input: &mut Input<'_>) -> Self {
        let (victim, mut pair) = (input.pick(&SIDES), setup::start(setup::configs(input)));
        pair.run(6 * ONE_WAY);
        // The peer is soon upset by answers to what it never said, and must not end the run.
        pair.hides_close = Some(!victim);
        if input.flag() {
            let (now, route) = (pair.now, pair.client().route());
            let route = Route { local: address("192.0.2.9:1000"), ..route };
            pair.client().open_path(now, route, PathStatus::Available).unwrap();
            pair.run(4 * ONE_WAY);
        }
        let kinds = [Dir::Bi, Dir::Uni, Dir::Bi].map(|dir| SIDES.map(|side| (side, dir)));
        let open = |&(side, dir)| pair.connection(side).open(dir).unwrap();
        let streams = kinds.as_flattened().iter().map(open).collect();
        let (forger, applications) = (Forger::new(!victim), Default::default());
        Self { pair, victim, forger, applications, streams }
    }

    /// A stream on which `sender` may send.
    fn stream_of(&self, sender: Side, input: &mut Input<'_>) -> StreamId {
        let suits = |id: &&StreamId| id.dir() == Dir::Bi || id.initiator() == sender;
        input.pick(&self.streams.iter().filter(suits).copied().collect::<Vec<_>>())
    }

    fn step(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0 | 1 => self.forger.packet(&mut self.pair, input),
            2..5 => {
                let id = self.stream_of(!self.victim, input);
                self.forger.train(&mut self.pair, id, input);
            }
            5 => self.forger.collect(&mut self.pair),
            6 | 7 => self.forger.mishap(input),
            8 | 9 => self.forger.deliver(&mut self.pair, input.below(64)),
            10..13 => self.act(self.victim, input),
            13 => self.act(!self.victim, input),
            _ => self.wait(input),
        }
    }

    fn act(&mut self, side: Side, input: &mut Input<'_>) {
        let action = input.below(8);
        let id = self.stream_of(if action < 4 { !side } else { side }, input);
        let (now, application) = (self.pair.now, &mut self.applications[side as usize]);
        let connection = self.pair.connection(side);
        match action {
            0..4 => application.receive(connection, id, input),
            4 | 5 => application.send(connection, id, input),
            6 => application::manage(connection, now, input),
            _ => {
                let dir = input.pick(&[Dir::Bi, Dir::Uni]);
                self.streams.extend(connection.accept(dir).into_iter().chain(connection.open(dir)));
            }
        }
    }

    /// Lets time pass, while the two real connections talk over a lossy network.
    fn wait(&mut self, input: &mut Input<'_>) {
        let mut losses = if input.flag() { input.byte() } else { 0 };
        self.pair.filter = Box::new(move |_| {
            losses = losses.rotate_right(1);
            losses & 1 == 0
        });
        self.pair.run(Duration::from_millis(input.pick(&[20, 20, 1, 5, 50, 200, 1500, 9000])));
    }

    fn finish(mut self) {
        self.forger.deliver(&mut self.pair, usize::MAX);
        setup::assert_ends_in_silence(&mut self.pair);
        for (side, application) in SIDES.into_iter().zip(&mut self.applications) {
            for &id in &self.streams {
                while application.read(self.pair.connection(side), id, usize::MAX) {}
            }
            let none = BTreeSet::new();
            application.check(if side == self.victim { &self.forger.spoilt } else { &none });
        }
    }
}
