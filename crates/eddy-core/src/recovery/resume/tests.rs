//! The phases, with datagrams of 1000 bytes and a round trip of 100 ms.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Observing, SavedPath};
use crate::config::TransportConfig;
use crate::congestion::{Acked, Algorithm, Cause};
use crate::recovery::SendGate;
use crate::rtt::Rtt;

const RTT: Duration = Duration::from_millis(100);
const LIFETIME: Duration = Duration::from_secs(60);

struct Path {
    send_gate: SendGate,
    now: Instant,
}

impl Path {
    /// A path whose initial window has been acknowledged.
    fn resumed(saved: &Arc<SavedPath>, now: Instant) -> Self {
        Self::resumed_with(Algorithm::Cubic, saved, now)
    }

    fn resumed_with(algorithm: Algorithm, saved: &Arc<SavedPath>, now: Instant) -> Self {
        let congestion = Arc::new(algorithm);
        let config = TransportConfig { congestion, pacing: false, ..Default::default() };
        let mut path = Self { send_gate: SendGate::new(&config, 1000, now), now };
        path.send_gate.resume(saved.clone());
        let (sent, bytes) = path.send(u64::MAX);
        path.acknowledge(sent, bytes);
        path
    }

    fn send(&mut self, most: u64) -> (Instant, u64) {
        self.now += Duration::from_millis(1);
        let bytes = most.min(1000 * self.send_gate.allowance(&Rtt::new(RTT), self.now) as u64);
        self.send_gate.on_burst_sent(bytes, self.now);
        self.send_gate.allowance(&Rtt::new(RTT), self.now);
        (self.now, bytes)
    }

    fn acknowledge(&mut self, sent: Instant, bytes: u64) -> u64 {
        self.now = sent + RTT;
        self.send_gate.remove(bytes);
        self.send_gate.on_delivered(bytes, sent, &Rtt::new(RTT), self.now);
        self.send_gate.window()
    }
}

fn saved(rtt: Duration, now: Instant) -> Arc<SavedPath> {
    Arc::new(SavedPath::new(2_000_000, rtt, now, LIFETIME))
}

#[test]
fn one_connection_jumps_to_half_of_the_saved_window_and_goes_on_from_there() {
    let now = Instant::now();
    let saved = saved(RTT, now);
    let mut path = Path::resumed(&saved, now);
    let (sent, bytes) = path.send(u64::MAX);
    assert_eq!((bytes, path.acknowledge(sent, bytes)), (1_000_000, 2_000_000));
    assert_eq!(Path::resumed(&saved, now).send_gate.window(), 20_000);
}

#[test]
fn an_old_window_or_that_of_another_rtt_is_not_used() {
    let now = Instant::now();
    for (rtt, age) in [(RTT, LIFETIME), (2 * RTT, RTT), (RTT / 11, RTT)] {
        assert_eq!(Path::resumed(&saved(rtt, now), now + age).send_gate.window(), 20_000);
    }
}

#[test]
fn a_jump_that_is_not_used_is_taken_back() {
    let now = Instant::now();
    let mut path = Path::resumed(&saved(RTT, now), now);
    let (sent, bytes) = path.send(30_000);
    assert_eq!(path.acknowledge(sent, bytes), 30_000);
}

#[test]
fn congestion_after_the_jump_leaves_half_of_what_was_delivered() {
    let now = Instant::now();
    let mut path = Path::resumed(&saved(RTT, now), now);
    let ((first, _), (second, _)) = (path.send(100_000), path.send(u64::MAX));
    path.acknowledge(first, 100_000);
    path.send_gate.remove(800_000);
    path.send_gate.on_congestion(Cause::Loss, second, (800, 800_000), path.now);
    assert_eq!(path.acknowledge(second, 100_000), 50_000);
    let (sent, bytes) = path.send(u64::MAX);
    path.acknowledge(sent, bytes);
    assert_eq!(path.send_gate.threshold(), Some(125_000));
}

#[test]
fn the_default_controller_retreats_after_a_mark_or_heavy_loss_and_not_after_light_loss() {
    for (cause, lost, retreats) in
        [(Cause::Ecn, 0, true), (Cause::Loss, 40_000, true), (Cause::Loss, 10_000, false)]
    {
        let now = Instant::now();
        let mut path = Path::resumed_with(Algorithm::Eddy, &saved(RTT, now), now);
        let ((first, _), (second, _)) = (path.send(100_000), path.send(u64::MAX));
        path.acknowledge(first, 100_000);
        path.send_gate.remove(lost);
        path.send_gate.on_congestion(cause, second, (1, lost), path.now);
        // An undo must not end the retreat.
        path.send_gate.on_spurious_loss(path.now);
        assert_eq!(path.send_gate.window() <= 50_000, retreats, "{cause:?}, {lost}");
    }
}

#[test]
fn small_messages_do_not_keep_an_old_capacity_fresh() {
    let start = Instant::now();
    let mut observing = Observing::new(start);
    for round in 0..100 {
        let (bytes, app_limited) = if round == 0 { (500_000, false) } else { (100, true) };
        let (sent, rtt) = (start + round * RTT, Rtt::new(RTT));
        let now = sent + RTT;
        observing.on_ack(&Acked { now, bytes, sent, in_flight: 0, rtt, app_limited, share: 1.0 });
    }
    assert_eq!(observing.take(), (500_000, start + RTT));
}
