//! BBR on a bare bottleneck, after the draft's example cases (§10).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::model::UNBOUNDED;
use super::phase::Phase::{self, *};
use super::{Bbr, Machine};
use crate::congestion::controller::{Acked, Cause, Congestion, Controller};
use crate::rtt::Rtt;

const SIZE: u64 = 1000;
const TICK: Duration = Duration::from_micros(100);
const DELAY: Duration = Duration::from_millis(40);
const RATE: u64 = 2_500_000;
const PIPE: u64 = 100_000;

struct Packet {
    sent: Instant,
    /// When the sender learns whether it arrived.
    settled: Instant,
    dropped: bool,
}

struct Flow {
    bbr: Bbr,
    now: Instant,
    rtt: Rtt,
    rate: u64,
    queue_limit: Duration,
    /// The time between the application's writes.
    write_gap: Duration,
    link_free: Instant,
    next_paced: Instant,
    next_write: Instant,
    recovery_start: Option<Instant>,
    packets: VecDeque<Packet>,
    phases: Vec<Phase>,
}

impl Flow {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            bbr: Bbr::new(SIZE),
            now,
            rtt: Rtt::new(DELAY),
            rate: RATE,
            queue_limit: 10 * DELAY,
            write_gap: Duration::ZERO,
            link_free: now,
            next_paced: now,
            next_write: now,
            recovery_start: None,
            packets: VecDeque::new(),
            phases: vec![Startup],
        }
    }

    fn reaching(phase: Phase) -> Self {
        let mut flow = Self::new();
        flow.run_until(phase);
        flow
    }

    fn machine(&self) -> &Machine {
        &self.bbr.running.as_ref().unwrap().1
    }

    fn in_flight(&self) -> u64 {
        self.packets.len() as u64 * SIZE
    }

    fn send(&mut self) {
        let time_at = |rate: u64| Duration::from_secs_f64(SIZE as f64 / rate as f64);
        while self.in_flight() + SIZE <= self.bbr.window() && self.next_paced <= self.now {
            if self.next_write > self.now {
                return self.bbr.on_idle(self.in_flight());
            }
            self.bbr.on_sent(self.now, SIZE, self.in_flight());
            let gap = time_at(self.bbr.pacing_rate(&self.rtt));
            self.next_paced = self.next_paced.max(self.now - TICK) + gap;
            self.next_write = self.now + self.write_gap;
            let dropped = self.link_free > self.now + self.queue_limit;
            if !dropped {
                self.link_free = self.link_free.max(self.now) + time_at(self.rate);
            }
            let settled = self.link_free + DELAY;
            self.packets.push_back(Packet { sent: self.now, settled, dropped });
        }
    }

    fn congest(&mut self, cause: Cause, sent: Instant, lost_bytes: u64) {
        let (now, in_flight) = (self.now, self.in_flight());
        let is_new_round = self.recovery_start < Some(sent);
        self.recovery_start = if is_new_round { Some(now) } else { self.recovery_start };
        let congestion = Congestion { now, sent, lost_bytes, in_flight, is_new_round, cause };
        self.bbr.on_congestion(&congestion);
    }

    /// Reports congestion for the oldest packet, which nevertheless stays in flight.
    fn report(&mut self, cause: Cause, lost_bytes: u64) {
        self.congest(cause, self.packets[0].sent, lost_bytes);
    }

    fn tick(&mut self) {
        self.send();
        self.now += TICK;
        while self.packets.front().is_some_and(|packet| packet.settled <= self.now) {
            let Packet { sent, dropped, .. } = self.packets.pop_front().unwrap();
            if dropped {
                self.congest(Cause::Loss, sent, SIZE);
                continue;
            }
            self.rtt.update(self.now - sent, Duration::ZERO);
            let (now, in_flight, rtt) = (self.now, self.in_flight(), self.rtt);
            self.bbr.on_ack(&Acked {
                now,
                bytes: SIZE,
                sent,
                in_flight,
                rtt,
                app_limited: false,
                share: 1.0,
            });
        }
        if self.phases.last() != Some(&self.machine().phase) {
            self.phases.push(self.machine().phase);
        }
    }

    fn run(&mut self, time: Duration) {
        (0..time.as_micros() / TICK.as_micros()).for_each(|_| self.tick());
    }

    fn run_until(&mut self, phase: Phase) {
        let deadline = self.now + Duration::from_secs(15);
        self.tick();
        while self.machine().phase != phase {
            assert!(self.now < deadline, "no {phase:?} in {:?}", self.phases);
            self.tick();
        }
    }

    #[track_caller]
    fn assert_knows_the_rate(&self) {
        let found = self.machine().model.max_bandwidth.get();
        assert!(found.abs_diff(self.rate) < self.rate / 50, "{found} for {}", self.rate);
    }
}

#[test]
fn it_finds_the_path_and_then_cycles_with_an_empty_queue() {
    let mut flow = Flow::reaching(Up);
    flow.run_until(Cruise);
    assert_eq!(flow.phases, [Startup, Drain, Down, Cruise, Refill, Up, Down, Cruise]);
    flow.assert_knows_the_rate();
    flow.run(5 * DELAY);
    assert!(flow.rtt.latest() < DELAY + DELAY / 20, "{:?}", flow.rtt);
}

#[test]
fn it_follows_the_bandwidth_up_and_down_tenfold() {
    for rate in [RATE * 10, RATE / 10] {
        let mut flow = Flow::reaching(Cruise);
        flow.rate = rate;
        flow.run(Duration::from_secs(12));
        flow.assert_knows_the_rate();
    }
}

#[test]
fn probe_rtt_halves_the_flight_for_200_ms() {
    let mut flow = Flow::reaching(ProbeRtt);
    let start = flow.now;
    assert!(flow.bbr.window().abs_diff(PIPE / 2) < 2 * SIZE, "{}", flow.bbr.window());
    flow.run_until(Cruise);
    assert!((200..300).contains(&(flow.now - start).as_millis()));
    assert!(flow.bbr.window() > 2 * PIPE - 4 * SIZE);
    flow.assert_knows_the_rate();
}

#[test]
fn a_slow_application_neither_ends_startup_nor_lowers_the_estimate() {
    let mut flow = Flow::new();
    flow.write_gap = DELAY / 8;
    flow.run(Duration::from_secs(3));
    assert_eq!(flow.phases, [Startup]);

    let mut flow = Flow::reaching(Cruise);
    flow.write_gap = DELAY / 8;
    flow.run(Duration::from_secs(15));
    flow.assert_knows_the_rate();
}

#[test]
fn a_shallow_queue_ends_startup_by_loss_and_bounds_the_flight() {
    let mut flow = Flow::new();
    flow.queue_limit = DELAY / 10;
    flow.run_until(Drain);
    let bound = flow.machine().model.bounds.long_term_flight;
    assert!((PIPE..PIPE * 12 / 10).contains(&bound), "{bound}");
    flow.run(Duration::from_secs(10));
    flow.assert_knows_the_rate();
}

#[test]
fn a_probe_bears_light_loss_but_not_heavy_loss_or_a_mark() {
    for (cause, lost, ends) in
        [(Cause::Loss, SIZE, false), (Cause::Loss, 5 * SIZE, true), (Cause::Ecn, 0, true)]
    {
        let mut flow = Flow::reaching(Up);
        flow.report(cause, lost);
        assert_eq!(flow.machine().phase, if ends { Down } else { Up });
        assert_eq!(flow.machine().model.bounds.long_term_flight < 2 * PIPE, ends);
    }
}

#[test]
fn after_going_too_high_it_probes_cautiously_and_then_at_once_again() {
    let mut flow = Flow::reaching(Up);
    flow.report(Cause::Loss, 5 * SIZE);
    flow.run_until(Up);
    flow.run_until(Down);
    let stopped = flow.now;
    flow.run_until(Refill);
    assert!(flow.now - stopped < 2 * DELAY);
}

#[test]
fn a_mark_ends_startup_and_tightens_a_cruise() {
    let mut flow = Flow::new();
    flow.run(3 * DELAY);
    flow.report(Cause::Ecn, 0);
    flow.run(2 * DELAY);
    assert_ne!(flow.machine().phase, Startup);

    let mut flow = Flow::reaching(Cruise);
    flow.run(5 * DELAY);
    let before = flow.bbr.window();
    flow.report(Cause::Ecn, 0);
    flow.run(2 * DELAY);
    assert!(flow.bbr.window() < before * 3 / 4);
}

#[test]
fn a_spurious_loss_lifts_the_bound_and_resumes_the_probe() {
    let mut flow = Flow::reaching(Up);
    flow.report(Cause::Loss, 5 * SIZE);
    flow.run(DELAY / 2);
    assert!(flow.bbr.window() < PIPE * 11 / 10);
    flow.bbr.on_spurious_loss();
    assert_eq!(flow.machine().phase, Refill);
    assert_eq!(flow.machine().model.bounds.long_term_flight, UNBOUNDED);
    assert!(flow.bbr.window() >= 2 * PIPE);
}

#[test]
fn persistent_congestion_collapses_the_window_until_a_new_packet_arrives() {
    let mut flow = Flow::reaching(Cruise);
    let (sent, lost) = (flow.packets[0].sent, flow.in_flight());
    flow.packets.clear();
    flow.congest(Cause::PersistentLoss, sent, lost);
    assert_eq!(flow.bbr.window(), 4 * SIZE);
    flow.run(DELAY / 2);
    assert_eq!(flow.in_flight(), 4 * SIZE);
    flow.run(DELAY);
    assert!(flow.bbr.window() >= PIPE);
}

proptest! {
    /// A peer chooses what to acknowledge and when.
    #[test]
    fn no_order_of_events_stops_the_flow(
        events in prop::collection::vec((0..12u8, 0..24u32, 1..100_000u64, any::<usize>()), 1..400),
    ) {
        let (mut bbr, mut now, mut rtt) = (Bbr::new(SIZE), Instant::now(), Rtt::new(DELAY));
        let mut times = vec![now];
        for (kind, wait, bytes, pick) in events {
            now += Duration::from_micros((1 << wait) - 1);
            let sent = times[times.len() - 1 - pick % times.len().min(4)];
            let (in_flight, is_new_round) = (pick as u64 % 3 * bytes, pick % 2 == 0);
            match kind {
                0..4 => {
                    bbr.on_sent(now, bytes, in_flight);
                    times.push(now);
                }
                4..9 => {
                    rtt.update(now - sent, Duration::ZERO);
                    bbr.on_ack(&Acked { now, bytes, sent, in_flight, rtt, app_limited: false, share: 1.0 });
                }
                9 => {
                    let cause = [Cause::Loss, Cause::Ecn, Cause::PersistentLoss][pick % 3];
                    let lost_bytes = bytes;
                    bbr.on_congestion(&Congestion {
                        now, sent, lost_bytes, in_flight, is_new_round, cause,
                    });
                }
                10 => bbr.on_spurious_loss(),
                _ => bbr.on_idle(in_flight),
            }
            prop_assert!(bbr.window() >= 4 * SIZE && bbr.pacing_rate(&rtt) > 0);
        }
    }
}
