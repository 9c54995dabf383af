//! What the controller does with any input. `eddy-sim` tests it on links.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::Eddy;
use crate::congestion::rounds::Rounds;
use crate::congestion::{Acked, Cause, Congestion, Controller, Rtt};

/// A controller in Startup, with a window of 160 datagrams of 1000 bytes.
fn grown() -> Rounds<Eddy> {
    let mut eddy = Rounds::new(Eddy::new(1000));
    assert_eq!(eddy.run(4), 160_000);
    eddy
}

#[test]
fn an_unused_window_does_not_grow() {
    let mut eddy = grown();
    eddy.max_flight = 50_000;
    assert_eq!(eddy.round(true), 160_000);
}

#[test]
fn a_change_of_rtt_between_small_messages_is_not_taken_for_a_queue() {
    // The route stays longer, or a radio is slow for a while.
    for (meanwhile, afterwards) in [(160, 160), (400, 100)] {
        let mut eddy = grown();
        (eddy.max_flight, eddy.rtt) = (1000, Duration::from_millis(meanwhile));
        (0..9).for_each(|_| assert_eq!(eddy.round(true), 160_000));
        (eddy.max_flight, eddy.rtt) = (u64::MAX, Duration::from_millis(afterwards));
        assert_eq!(eddy.run(5), 32 * 160_000, "{meanwhile} ms, then {afterwards}");
    }
}

#[test]
fn a_loss_without_a_queue_changes_nothing_but_a_mark_does() {
    assert_eq!(grown().congest(Cause::Loss, true), 160_000);
    assert_eq!(grown().congest(Cause::Ecn, true), 148_800);
}

#[test]
fn persistent_congestion_starts_over() {
    let mut eddy = grown();
    assert_eq!([eddy.congest(Cause::PersistentLoss, true), eddy.run(3)], [4000, 32_000]);
}

#[test]
fn startup_ends_at_a_threshold() {
    let mut eddy = grown();
    assert!(eddy.controller.set_threshold(300_000));
    assert!((320_000..350_000).contains(&eddy.run(3)), "{eddy:?}", eddy = eddy.controller);
}

#[test]
fn a_threshold_above_the_window_starts_it_again() {
    let mut eddy = grown();
    let window = eddy.congest(Cause::Ecn, true);
    assert!(eddy.controller.set_threshold(500_000));
    assert_eq!((eddy.controller.threshold(), eddy.run(1)), (Some(500_000), 2 * window));
}

#[test]
fn a_decrease_for_spurious_losses_is_undone() {
    let (mut eddy, now) = (grown(), Instant::now() + Duration::from_secs(1));
    let (sent, lost_bytes, cause) = (now, 100_000, Cause::Loss);
    let heavy = Congestion { now, sent, lost_bytes, in_flight: 0, is_new_round: true, cause };
    eddy.controller.on_congestion(&heavy);
    assert!(eddy.controller.window() < 60_000);
    eddy.controller.on_spurious_loss();
    assert_eq!(eddy.controller.window(), 160_000);
}

proptest! {
    /// A peer chooses what is acknowledged, and when.
    #[test]
    fn no_events_make_the_window_absurd(
        events in prop::collection::vec((0..40u8, 0..28u32, 0..28u32, 0..=100u64), 0..2000),
    ) {
        let (mut eddy, mut rtt, mut now) = (Eddy::new(1200), Rtt::new(Duration::ZERO), Instant::now());
        let start = now;
        let micros = |power: u32| Duration::from_micros((1 << power) - 1);
        for (kind, pause, age, percent) in events {
            now += micros(pause);
            let sent = now.checked_sub(micros(age)).map_or(start, |sent| sent.max(start));
            let in_flight = eddy.window().min(1 << 30) * percent / 100;
            let bytes = in_flight / 4 + 1;
            match kind {
                0..8 => eddy.on_sent(now, bytes, in_flight),
                8..32 => {
                    rtt.update(now - sent, micros(pause));
                    let (app_limited, share) = (kind == 8, if kind == 9 { 0.125 } else { 1.0 });
                    eddy.on_ack(&Acked { now, bytes, sent, in_flight, rtt, app_limited, share });
                }
                32..38 => {
                    let cause = [Cause::Ecn, Cause::PersistentLoss].get(usize::from(kind - 32));
                    let cause = cause.copied().unwrap_or(Cause::Loss);
                    let (lost_bytes, is_new_round) = (bytes, pause % 2 == 0);
                    eddy.on_congestion(&Congestion { now, sent, lost_bytes, in_flight, is_new_round, cause });
                }
                38 => eddy.on_spurious_loss(),
                _ => eddy.on_idle(in_flight),
            }
            prop_assert!((1200..1 << 50).contains(&eddy.window()), "{eddy:?}");
            prop_assert!(eddy.pacing_rate(&rtt) > 0, "{eddy:?}");
        }
    }
}
