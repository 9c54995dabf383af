//! Measures how fast the path delivers (§4.1).
//!
//! The draft keeps a snapshot for each packet. Here bursts share them, and a packet finds its
//! snapshot by the time at which it was sent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::congestion::controller::Acked;

/// Bursts closer together than this part of a round trip share a snapshot.
const SNAPSHOTS_PER_RTT: u32 = 128;
/// With this many, further bursts share the last. It takes eight round trips without an ACK.
const MAX_SNAPSHOTS: usize = 1024;

/// How far delivery has come.
#[derive(Clone, Copy, Debug)]
struct Progress {
    delivered: u64,
    lost: u64,
    delivered_at: Instant,
    /// When the newest packet delivered was sent.
    flight_start: Instant,
}

/// §4.1.2.1.2.
#[derive(Clone, Copy, Debug)]
struct Snapshot {
    sent: Instant,
    progress: Progress,
    /// With the burst itself.
    in_flight: u64,
    app_limited: bool,
}

/// What happened while one packet was in flight (§2.3).
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::congestion) struct Sample {
    /// Bytes per second, or zero if the interval was too short to tell.
    pub(in crate::congestion) rate: u64,
    pub(in crate::congestion) delivered: u64,
    /// What had been delivered in all when the packet was sent.
    pub(in crate::congestion) prior_delivered: u64,
    pub(in crate::congestion) lost: u64,
    /// What was in flight when the packet was sent.
    pub(in crate::congestion) in_flight: u64,
    pub(in crate::congestion) app_limited: bool,
}

impl Sample {
    /// What had been delivered in all when the sample was taken.
    pub(in crate::congestion) fn total_delivered(&self) -> u64 {
        self.prior_delivered + self.delivered
    }
}

#[derive(Debug)]
pub(in crate::congestion) struct Sampler {
    progress: Progress,
    /// Samples understate the path until more than this has been delivered.
    app_limited_until: Option<u64>,
    snapshots: VecDeque<Snapshot>,
    spacing: Duration,
}

impl Sampler {
    pub(in crate::congestion) fn new(now: Instant) -> Self {
        Self {
            progress: Progress { delivered: 0, lost: 0, delivered_at: now, flight_start: now },
            app_limited_until: None,
            snapshots: VecDeque::new(),
            spacing: Duration::ZERO,
        }
    }

    pub(in crate::congestion) fn is_app_limited(&self) -> bool {
        self.app_limited_until.is_some()
    }

    /// §4.1.2.4.
    pub(in crate::congestion) fn mark_app_limited(&mut self, in_flight: u64) {
        self.app_limited_until = Some(self.progress.delivered + in_flight);
    }

    pub(in crate::congestion) fn shrink_to_fit(&mut self) {
        let last = self.snapshots.len().saturating_sub(1);
        self.snapshots.drain(..last);
        self.snapshots.shrink_to_fit();
    }

    /// §4.1.2.2.
    pub(in crate::congestion) fn on_sent(&mut self, now: Instant, bytes: u64, in_flight: u64) {
        if in_flight == 0 {
            (self.progress.delivered_at, self.progress.flight_start) = (now, now);
        }
        let (in_flight, app_limited) = (in_flight + bytes, self.is_app_limited());
        let is_full = self.snapshots.len() == MAX_SNAPSHOTS;
        match self.snapshots.back_mut() {
            Some(last) if is_full || now <= last.sent + self.spacing => {
                last.in_flight = last.in_flight.max(in_flight);
                last.app_limited |= app_limited;
            }
            _ => {
                let progress = self.progress;
                self.snapshots.push_back(Snapshot { sent: now, progress, in_flight, app_limited });
            }
        }
    }

    /// The index of the snapshot that stands for a packet `sent` then, or else of the oldest.
    fn index_of(&self, sent: Instant) -> usize {
        self.snapshots.partition_point(|snapshot| snapshot.sent <= sent).saturating_sub(1)
    }

    /// Everything but the rate.
    fn since(&self, snapshot: &Snapshot) -> Sample {
        Sample {
            rate: 0,
            delivered: self.progress.delivered - snapshot.progress.delivered,
            prior_delivered: snapshot.progress.delivered,
            lost: self.progress.lost - snapshot.progress.lost,
            in_flight: snapshot.in_flight,
            app_limited: snapshot.app_limited,
        }
    }

    /// §5.5.10.2. The sample is that of the newest packet lost.
    pub(in crate::congestion) fn on_lost(&mut self, sent: Instant, bytes: u64) -> Option<Sample> {
        self.progress.lost += bytes;
        self.snapshots.get(self.index_of(sent)).map(|snapshot| self.since(snapshot))
    }

    /// §4.1.2.3.
    pub(in crate::congestion) fn on_ack(&mut self, acked: &Acked) -> Option<Sample> {
        let snapshot = *self.snapshots.get(self.index_of(acked.sent))?;
        self.progress.delivered += acked.bytes;
        self.progress.delivered_at = acked.now;
        self.progress.flight_start = self.progress.flight_start.max(acked.sent);
        self.app_limited_until.take_if(|until| self.progress.delivered > *until);
        self.spacing = acked.rtt.smoothed() / SNAPSHOTS_PER_RTT;
        // An overtaken packet may take one more round trip to be declared lost.
        if let Some(settled) = acked.sent.checked_sub(acked.rtt.smoothed().max(acked.rtt.latest()))
        {
            self.snapshots.drain(..self.index_of(settled));
        }

        // The longer of the two, so that bunched acknowledgements do not pass for speed.
        let sending = acked.sent.saturating_duration_since(snapshot.progress.flight_start);
        let acking = acked.now.saturating_duration_since(snapshot.progress.delivered_at);
        let (interval, mut sample) = (sending.max(acking), self.since(&snapshot));
        if interval >= acked.rtt.min() && !interval.is_zero() {
            sample.rate = (sample.delivered as f64 / interval.as_secs_f64()) as u64;
        }
        Some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rtt::Rtt;

    const MS: Duration = Duration::from_millis(1);

    fn ack(sampler: &mut Sampler, sent: Instant, now: Instant) -> Sample {
        let rtt = Rtt::new(10 * MS);
        let acked =
            Acked { now, bytes: 1000, sent, in_flight: 0, rtt, app_limited: false, share: 1.0 };
        sampler.on_ack(&acked).unwrap()
    }

    /// Sends 1000 bytes each millisecond. Each is acknowledged 10 ms later, at the next multiple of
    /// `bunch` milliseconds.
    fn flow(sampler: &mut Sampler, start: Instant, bunch: u32) -> Vec<Sample> {
        let (mut samples, mut acked) = (Vec::new(), 0);
        for tick in 0..1000 {
            while tick % bunch == 0 && acked + 10 <= tick {
                samples.push(ack(sampler, start + acked * MS, start + tick * MS));
                acked += 1;
            }
            sampler.on_sent(start + tick * MS, 1000, u64::from(tick - acked) * 1000);
        }
        samples
    }

    #[test]
    fn the_rate_is_found_and_bunched_acknowledgements_do_not_raise_it() {
        for bunch in [1, 7] {
            let start = Instant::now();
            let mut sampler = Sampler::new(start);
            let best = flow(&mut sampler, start, bunch).iter().map(|sample| sample.rate).max();
            assert!(best.unwrap().abs_diff(1_000_000) <= 1, "{best:?}");
            assert!(sampler.snapshots.len() < 30);
        }
    }

    #[test]
    fn samples_are_app_limited_until_the_pause_has_been_acknowledged() {
        let start = Instant::now();
        let mut sampler = Sampler::new(start);
        sampler.mark_app_limited(0);
        let samples = flow(&mut sampler, start, 1);
        assert_eq!(samples.iter().filter(|sample| sample.app_limited).count(), 10);
    }

    #[test]
    fn a_loss_is_set_against_the_flight_that_it_was_sent_in() {
        let start = Instant::now();
        let mut sampler = Sampler::new(start);
        (0..5).for_each(|tick| sampler.on_sent(start + tick * MS, 1000, u64::from(tick) * 1000));
        sampler.on_lost(start, 1000);
        let sample = sampler.on_lost(start + 2 * MS, 1000).unwrap();
        assert_eq!((sample.lost, sample.in_flight), (2000, 3000));
    }

    #[test]
    fn a_silent_peer_cannot_pile_up_snapshots() {
        let start = Instant::now();
        let mut sampler = Sampler::new(start);
        (0..5000).for_each(|tick| sampler.on_sent(start + tick * MS, 1000, 1000));
        assert_eq!(sampler.snapshots.len(), MAX_SNAPSHOTS);
        ack(&mut sampler, start + 4999 * MS, start + 5009 * MS);
        assert_eq!(sampler.snapshots.len(), 1);
    }
}
