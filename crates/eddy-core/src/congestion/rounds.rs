//! Drives a window-based controller in tests, a whole round trip at a time.

use std::time::{Duration, Instant};

use super::controller::{Acked, Cause, Congestion, Controller};
use crate::rtt::Rtt;

/// Each method returns the window that results.
pub(super) struct Rounds<C> {
    pub(super) controller: C,
    /// What something other than the window lets be in flight.
    pub(super) max_flight: u64,
    pub(super) rtt: Duration,
    now: Instant,
}

impl<C: Controller> Rounds<C> {
    pub(super) fn new(controller: C) -> Self {
        Self {
            controller,
            max_flight: u64::MAX,
            rtt: Duration::from_millis(100),
            now: Instant::now(),
        }
    }

    fn send(&mut self, now: Instant) -> u64 {
        let bytes = self.controller.window().min(self.max_flight);
        self.controller.on_sent(now, bytes, 0);
        bytes
    }

    /// Acknowledges one window a round trip later.
    pub(super) fn round(&mut self, app_limited: bool) -> u64 {
        let sent = self.now + Duration::from_micros(1);
        self.now = sent + self.rtt;
        let (now, bytes, rtt) = (self.now, self.send(sent), Rtt::new(self.rtt));
        self.controller.on_ack(&Acked {
            now,
            bytes,
            sent,
            in_flight: 0,
            rtt,
            app_limited,
            share: 1.0,
        });
        self.controller.window()
    }

    pub(super) fn run(&mut self, rounds: usize) -> u64 {
        (0..rounds).fold(0, |_, _| self.round(false))
    }

    pub(super) fn congest(&mut self, cause: Cause, is_new_round: bool) -> u64 {
        let (now, sent, lost_bytes) = (self.now, self.now, u64::from(cause != Cause::Ecn));
        self.send(sent);
        let congestion = Congestion { now, sent, lost_bytes, in_flight: 0, is_new_round, cause };
        self.controller.on_congestion(&congestion);
        self.controller.window()
    }
}
