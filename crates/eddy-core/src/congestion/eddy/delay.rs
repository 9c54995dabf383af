//! Estimates the bottleneck's queueing delay from RTT samples. Times are in seconds.

use std::time::Instant;

use crate::congestion::controller::Acked;

/// The target is this factor times the square root of the base RTT: 10 ms at 45 ms.
const TARGET_FACTOR: f64 = 0.047;
const MIN_TARGET: f64 = 0.003;
/// The least target in a queue that has overflowed before it reached the usual one.
const MIN_SHALLOW_TARGET: f64 = 0.001;
/// The target is at least so many times the noise.
const NOISE_MARGIN: f64 = 3.0;
/// The queue counts as full above this part of the range of RTTs seen.
const FULL: f64 = 0.7;
/// A smaller difference between two RTTs means nothing.
const RESOLUTION: f64 = 0.0005;
/// A link whose rate varies needs a queue to stay busy. The target is at least so many times the
/// mean change between two intervals.
const VARIATION_MARGIN: f64 = 4.0;
/// Queue management drops nothing at this delay. CoDel begins at 5 ms.
const SHORT_QUEUE: f64 = 0.004;
/// Any flow's queue counts from this part of the usual target.
const NOTICEABLE: f64 = 0.4;
/// Each overflow moves the peak this part of the way to the RTT at which it happened.
const PEAK_CORRECTION: f64 = 0.25;
/// The weight of an interval in the moving averages.
const AVERAGING: f64 = 1.0 / 16.0;

/// The RTT samples of half a round trip, and at least three.
#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub(super) first_sent: Instant,
    start: Instant,
    count: u32,
    sum: f64,
    pub(super) min: f64,
}

impl Interval {
    pub(super) fn mean(&self) -> f64 {
        self.sum / f64::from(self.count)
    }
}

#[derive(Debug)]
pub(super) struct QueueDelay {
    current: Option<Interval>,
    /// The last samples, the newest first.
    recent: [f64; 3],
    /// The lowest sample of the last interval, which jitter and bunched ACKs hardly raise.
    standing: f64,
    /// The mean sample of the last interval.
    mean: f64,
    /// How much `standing` has risen since the interval before.
    rise: f64,
    /// The moving average of `mean`.
    average: f64,
    /// The moving average of `mean - standing`.
    noise: f64,
    /// The moving average of the size of `rise`.
    variation: f64,
    /// The RTT without this flow's queue: `lowest`, or more while others keep a queue.
    base: f64,
    lowest: f64,
    /// The highest `standing`, or less if the queue has overflowed at less.
    peak: f64,
    has_overflowed: bool,
    /// Whether nothing has been in flight since the last sample.
    was_idle: bool,
}

impl Default for QueueDelay {
    fn default() -> Self {
        Self {
            current: None,
            recent: [0.0; 3],
            standing: 0.0,
            mean: 0.0,
            rise: 0.0,
            average: 0.0,
            noise: 0.0,
            variation: 0.0,
            base: f64::INFINITY,
            lowest: f64::INFINITY,
            peak: 0.0,
            has_overflowed: false,
            was_idle: false,
        }
    }
}

impl QueueDelay {
    /// Returns the interval that this acknowledgement completes.
    pub(super) fn on_ack(&mut self, acked: &Acked) -> Option<Interval> {
        let rtt = acked.rtt.adjusted.as_secs_f64();
        // This flow has built no queue, so it takes the path as a new connection would.
        let is_unloaded = std::mem::take(&mut self.was_idle) || acked.app_limited;
        if is_unloaded && rtt > self.lowest + self.target() {
            (self.base, self.lowest) = (rtt, rtt);
        }
        (self.base, self.lowest) = (self.base.min(rtt), self.lowest.min(rtt));
        self.recent = [rtt, self.recent[0], self.recent[1]];
        let (first_sent, start) = (acked.sent, acked.now);
        let interval = self.current.get_or_insert(Interval {
            first_sent,
            start,
            count: 0,
            sum: 0.0,
            min: rtt,
        });
        interval.count += 1;
        (interval.sum, interval.min) = (interval.sum + rtt, interval.min.min(rtt));
        let length = acked.now.saturating_duration_since(interval.start).as_secs_f64();
        let interval =
            self.current.take_if(|it| it.count >= 3 && 2.0 * length >= it.min.max(MIN_TARGET))?;
        self.end_interval(&interval);
        Some(interval)
    }

    pub(super) fn on_idle(&mut self) {
        self.was_idle = true;
    }

    fn end_interval(&mut self, interval: &Interval) {
        let weight = if self.average == 0.0 { 1.0 } else { AVERAGING };
        self.rise = if self.average == 0.0 { 0.0 } else { interval.min - self.standing };
        (self.standing, self.mean) = (interval.min, interval.mean());
        self.average += (self.mean - self.average) * weight;
        self.noise += (self.mean - self.standing - self.noise) * AVERAGING;
        self.variation += (self.rise.abs().min(2.0 * self.target()) - self.variation) * AVERAGING;
        self.peak = self.peak.max(self.standing);
    }

    fn latest(&self) -> f64 {
        self.recent.into_iter().fold(f64::INFINITY, f64::min)
    }

    /// Whether the last few samples show a queue.
    pub(super) fn is_building(&self) -> bool {
        let threshold = (self.base / 4.0).min(self.target()).max(NOISE_MARGIN * self.noise);
        self.latest() - self.base > threshold.max(RESOLUTION)
    }

    /// Whether only noise sets the standing RTT apart from `rtt`.
    pub(super) fn is_near(&self, rtt: f64, packet_time: f64) -> bool {
        (self.standing - rtt).abs() <= RESOLUTION.max(self.noise / 3.0).max(packet_time)
    }

    /// The delay is a longer route's, which may have a queue of the same size.
    pub(super) fn on_new_route(&mut self) {
        self.peak += self.total();
        (self.base, self.lowest, self.average) = (self.standing, self.standing, self.mean);
    }

    pub(super) fn standing_rtt(&self) -> f64 {
        self.standing
    }

    /// The standing queueing delay.
    pub(super) fn get(&self) -> f64 {
        (self.standing - self.base).max(0.0)
    }

    /// The same with the queue that other flows keep.
    pub(super) fn total(&self) -> f64 {
        self.standing - self.lowest
    }

    pub(super) fn base(&self) -> f64 {
        self.base
    }

    pub(super) fn lowest(&self) -> f64 {
        self.lowest
    }

    pub(super) fn mean_rtt(&self) -> f64 {
        self.mean
    }

    pub(super) fn rise(&self) -> f64 {
        self.rise
    }

    /// How much the queue is known to hold.
    pub(super) fn range(&self) -> f64 {
        self.peak - self.lowest
    }

    fn usual_target(&self) -> f64 {
        (TARGET_FACTOR * self.base.sqrt()).max(MIN_TARGET)
    }

    /// The queueing delay at which the window is cut.
    pub(super) fn target(&self) -> f64 {
        let room = if self.has_overflowed { self.range() / 2.0 } else { f64::INFINITY };
        let unsteadiness = (NOISE_MARGIN * self.noise).max(VARIATION_MARGIN * self.variation);
        self.usual_target().min(room.max(MIN_SHALLOW_TARGET)).max(unsteadiness)
    }

    pub(super) fn is_above_target(&self) -> bool {
        self.get() > self.target()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.get() < (self.target() / 4.0).max(self.noise)
    }

    /// Whether any flow keeps a queue.
    pub(super) fn has_queue(&self) -> bool {
        self.total() > (NOTICEABLE * self.usual_target()).max(NOISE_MARGIN * self.noise)
    }

    /// Whether neither this flow nor any other keeps a queue.
    pub(super) fn is_empty_for_all(&self) -> bool {
        self.is_empty() && !self.has_queue()
    }

    /// Whether the queue is longer than flows with this controller would keep it.
    pub(super) fn is_long(&self) -> bool {
        self.total() > self.usual_target().max(self.target())
    }

    /// Whether the queue has been seen to hold more than the target.
    pub(super) fn is_deep(&self) -> bool {
        self.range() > self.usual_target()
    }

    /// Whether the RTT is near the highest that was seen, where a queue would overflow.
    pub(super) fn is_full(&self) -> bool {
        self.range() > RESOLUTION
            && (self.latest() - NOISE_MARGIN * self.noise).max(self.standing)
                >= self.lowest + FULL * self.range()
    }

    /// Whether the RTT is so low that a loss now cannot be an overflow.
    pub(super) fn is_low(&self) -> bool {
        let mut middle = self.average + RESOLUTION / 5.0;
        if self.is_deep() || self.range() > (2.0 * RESOLUTION).max(NOISE_MARGIN * self.noise) {
            let short = SHORT_QUEUE.max(NOISE_MARGIN * self.noise);
            middle = middle.min(self.lowest + short.min(self.range() / 2.0));
        }
        self.recent[0].max(self.recent[1]).max(self.mean) < middle
    }

    /// Whether the RTT has fallen well below what was the `lowest`.
    pub(super) fn is_below(&self, lowest: f64) -> bool {
        lowest - self.lowest > ((1.0 - FULL) * self.range()).max(RESOLUTION)
    }

    pub(super) fn on_overflow(&mut self) {
        self.has_overflowed |= self.is_full();
        self.peak -= PEAK_CORRECTION * (self.peak - self.standing.max(self.latest())).max(0.0);
    }

    pub(super) fn set_base(&mut self, rtt: f64) {
        (self.base, self.has_overflowed) = (rtt, false);
    }
}
