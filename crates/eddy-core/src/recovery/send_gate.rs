//! How much a path may send now: the congestion controller, the bytes in flight and the pacer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pacer::Pacer;
use super::resume::{Observing, Resume, SavedPath, Sender};
use crate::config::TransportConfig;
use crate::congestion::{Acked, Cause, Congestion, Controller, initial_window};
use crate::rtt::Rtt;

pub(crate) struct SendGate {
    controller: Box<dyn Controller>,
    datagram_size: usize,
    in_flight: u64,
    pacer: Option<Pacer>,
    paced_until: Option<Instant>,
    /// When data was last held back with at least half of the window in use.
    last_limited: Option<Instant>,
    round: Option<CongestionRound>,
    /// See [`Acked::share`].
    pub(crate) share: f64,
    observing: Observing,
    resume: Option<Box<Resume>>,
}

/// The losses among the packets that were in flight when congestion was noticed.
struct CongestionRound {
    start: Instant,
    /// How many of them have not turned up since. `None` once the congestion is certain.
    missing: Option<u64>,
}

impl SendGate {
    pub(super) fn new(config: &TransportConfig, datagram_size: usize, now: Instant) -> Self {
        let mut controller = config.congestion.controller(datagram_size as u64);
        if let Some(extension) = &config.extension {
            controller = extension.controller(controller, datagram_size as u64);
        }
        Self {
            controller,
            datagram_size,
            in_flight: 0,
            pacer: config.pacing.then(|| Pacer::new(now)),
            paced_until: None,
            last_limited: None,
            round: None,
            share: 1.0,
            observing: Observing::new(now),
            resume: None,
        }
    }

    pub(crate) fn window(&self) -> u64 {
        self.controller.window().max(2 * self.datagram_size as u64)
    }

    pub(crate) fn congestion_state(&self) -> &'static str {
        self.controller.state()
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub(crate) fn controller(&mut self) -> &mut dyn Controller {
        &mut *self.controller
    }

    pub(super) fn threshold(&self) -> Option<u64> {
        self.controller.threshold()
    }

    pub(super) fn round_start(&self) -> Option<Instant> {
        self.round.as_ref().map(|round| round.start)
    }

    pub(super) fn set_datagram_size(&mut self, size: usize) {
        if std::mem::replace(&mut self.datagram_size, size) != size {
            self.controller.on_datagram_size(size as u64);
        }
    }

    pub(crate) fn resume(&mut self, saved: Arc<SavedPath>) {
        self.resume = Some(Box::new(Resume::new(saved)));
    }

    /// What has been seen of the path since the last call, if that would speed up a start.
    pub(crate) fn take_saved_path(
        &mut self,
        rtt: Duration,
        lifetime: Duration,
    ) -> Option<SavedPath> {
        let (window, observed) = self.observing.take();
        (window >= 4 * initial_window(self.datagram_size as u64))
            .then(|| SavedPath::new(window, rtt, observed, lifetime))
    }

    /// Lets Careful Resume take a `step`, if it is under way.
    #[inline]
    fn step_resume(
        &mut self,
        now: Instant,
        step: impl FnOnce(Resume, &mut Sender<'_>) -> Option<Resume>,
    ) {
        if let Some(mut resume) = self.resume.take() {
            let (datagram_size, in_flight) = (self.datagram_size as u64, self.in_flight);
            let mut sender =
                Sender { controller: self.controller(), datagram_size, in_flight, now };
            if let Some(next) = step(*resume, &mut sender) {
                *resume = next;
                self.resume = Some(resume);
            }
        }
    }

    fn window_room(&self) -> usize {
        (self.window().saturating_sub(self.in_flight) / self.datagram_size as u64) as usize
    }

    /// How many datagrams may go now, given that there is something to send.
    pub(crate) fn allowance(&mut self, rtt: &Rtt, now: Instant) -> usize {
        self.paced_until = None;
        self.step_resume(now, |resume, sender| resume.before_sending(sender, rtt));
        let mut datagrams = self.window_room();
        if let Some(pacer) = self.pacer.as_mut().filter(|_| datagrams > 0) {
            let most = self.resume.as_ref().map_or(u64::MAX, |resume| resume.max_pacing_rate(rtt));
            let rate = self.controller.pacing_rate(rtt).min(most);
            match pacer.allowance(now, rate, self.datagram_size) {
                Ok(paced) => datagrams = datagrams.min(paced),
                Err(later) => (datagrams, self.paced_until) = (0, Some(later)),
            }
        }
        // The pacer also holds back short flights, which say nothing of the window (RFC 9002 §7.8).
        if datagrams == 0 && 2 * (self.in_flight + self.datagram_size as u64) > self.window() {
            self.last_limited = Some(now);
        }
        datagrams
    }

    /// There is nothing to send.
    pub(crate) fn on_idle(&mut self, now: Instant) {
        self.paced_until = None;
        match self.window_room() {
            0 => self.last_limited = Some(now),
            _ => self.controller.on_idle(self.in_flight),
        }
    }

    pub(crate) fn on_burst_sent(&mut self, bytes: u64, now: Instant) {
        if bytes > 0 {
            self.controller.on_sent(now, bytes, self.in_flight);
            self.pacer.iter_mut().for_each(|pacer| pacer.on_sent(bytes));
            self.in_flight += bytes;
        }
    }

    /// Packets are no longer in flight.
    pub(super) fn remove(&mut self, bytes: u64) {
        self.in_flight -= bytes;
    }

    pub(super) fn on_delivered(&mut self, bytes: u64, sent: Instant, rtt: &Rtt, now: Instant) {
        if bytes > 0 {
            let app_limited = self.last_limited < Some(sent);
            let (in_flight, share) = (self.in_flight, self.share);
            let acked = Acked { now, bytes, sent, in_flight, rtt: *rtt, app_limited, share };
            self.controller.on_ack(&acked);
            self.observing.on_ack(&acked);
            self.step_resume(now, |resume, sender| resume.on_ack(&acked, sender));
        }
    }

    /// `lost` is a number of packets and their size.
    pub(super) fn on_congestion(
        &mut self,
        cause: Cause,
        sent: Instant,
        lost: (u64, u64),
        now: Instant,
    ) {
        let (lost_packets, lost_bytes) = lost;
        let ongoing = self.round.take().filter(|round| sent <= round.start);
        let is_new_round = ongoing.is_none();
        let mut round = ongoing.unwrap_or(CongestionRound { start: now, missing: Some(0) });
        round.missing =
            round.missing.filter(|_| cause != Cause::Ecn).map(|missing| missing + lost_packets);
        self.round = Some(round);
        let (in_flight, window) = (self.in_flight, self.controller.window());
        self.controller.on_congestion(&Congestion {
            now,
            sent,
            lost_bytes,
            in_flight,
            is_new_round,
            cause,
        });
        if cause == Cause::PersistentLoss {
            self.resume = None;
        }
        let is_congested = cause == Cause::Ecn || self.controller.window() != window;
        self.step_resume(now, |resume, sender| resume.on_loss(lost_bytes, is_congested, sender));
    }

    /// A packet that was `declared` lost at that time has arrived.
    pub(super) fn on_spurious_loss(&mut self, declared: Instant) {
        if let Some(CongestionRound { start, missing: Some(missing) }) = &mut self.round
            && declared >= *start
            && !self.resume.as_deref().is_some_and(Resume::is_retreating)
        {
            *missing = missing.saturating_sub(1);
            if *missing == 0 {
                self.round = None;
                self.controller.on_spurious_loss();
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.paced_until
    }

    pub(super) fn on_timeout(&mut self, now: Instant) {
        self.paced_until = self.paced_until.filter(|&until| until > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::congestion::Algorithm;

    const RTT: Duration = Duration::from_millis(100);

    fn send_gate(now: Instant) -> SendGate {
        let congestion = Arc::new(Algorithm::Cubic);
        SendGate::new(&TransportConfig { congestion, ..Default::default() }, 1000, now)
    }

    #[test]
    fn a_paced_flight_of_fixed_size_stops_the_window_growing() {
        let (mut now, rtt) = (Instant::now(), Rtt::new(RTT));
        let mut send_gate = send_gate(now);
        for _ in 0..50 {
            let start = now;
            while send_gate.in_flight() < 50_000 {
                let datagrams = send_gate.allowance(&rtt, now) as u64;
                send_gate
                    .on_burst_sent((datagrams * 1000).min(50_000 - send_gate.in_flight()), now);
                match send_gate.deadline() {
                    Some(later) => now = later,
                    None if datagrams == 0 => break,
                    None => {}
                }
            }
            now += RTT;
            let bytes = send_gate.in_flight();
            send_gate.remove(bytes);
            send_gate.on_delivered(bytes, start, &rtt, now);
        }
        assert!((50_000..200_000).contains(&send_gate.window()), "{}", send_gate.window());
    }

    #[test]
    fn a_round_is_undone_only_if_all_its_losses_turn_up_and_nothing_was_marked() {
        for (marked, found, window) in [(false, 2, 10_000), (false, 1, 7000), (true, 2, 7000)] {
            let sent = Instant::now();
            let (mut send_gate, now) = (send_gate(sent), sent + RTT);
            send_gate.on_congestion(Cause::Loss, sent, (2, 2000), now);
            if marked {
                send_gate.on_congestion(Cause::Ecn, sent, (0, 0), now);
            }
            (0..found).for_each(|_| send_gate.on_spurious_loss(now));
            assert_eq!(send_gate.window(), window);
        }
    }
}
