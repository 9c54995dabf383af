//! Tells random loss from congestion. Counts are in packets.

use super::delay::QueueDelay;
use super::statistics::{Cusum, LossRate};

/// Where the background is less than this share, and than so many packets a round, one loss at a
/// full queue is an overflow.
const RARE: f64 = 0.003;
const RARE_PER_ROUND: f64 = 0.1;
/// Where it is known to be less than this, so is one loss at any queue, which may be managed.
const CLEAN: f64 = 0.002;
/// The log-likelihood ratios that show a rise in loss: at a full queue, and without one.
const QUEUED_EVIDENCE: f64 = 4.0;
const UNQUEUED_EVIDENCE: f64 = 8.0;
/// Without a queue, the excess must also be this part of the window.
const MIN_EXCESS: f64 = 0.05;
/// An excess that has let the window grow by this factor comes of a rate that was guessed too low.
const STALE_GROWTH: f64 = 6.0;
/// More losses for each delivery than this are congestion on any path, beyond a burst of so many.
const HEAVY_RATIO: f64 = 0.4;
const HEAVY_BURST: f64 = 6.0;
/// The excess over the background, in dispersions, that is an overflow of a deep queue.
const DEEP_EXCESS: f64 = 1.5;
/// The loss that a policed flow takes for random, unless the path has shown more.
const POLICED_RATE: f64 = 0.02;

/// The kinds of loss that are congestion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    /// A queue overflows or is managed, and other flows may share it.
    Queue,
    /// Loss has risen without delay, as behind a policer.
    NoQueue,
}

/// What the rest of the controller knows when packets are lost or delivered.
pub(super) struct Circumstances<'a> {
    pub(super) delay: &'a QueueDelay,
    /// In packets.
    pub(super) window: f64,
    pub(super) in_startup: bool,
    pub(super) sent_in_startup: bool,
    pub(super) is_policed: bool,
    pub(super) is_competing: bool,
}

impl Circumstances<'_> {
    /// Startup overflows a queue before the RTT shows it.
    fn shows_background(&self) -> bool {
        self.delay.is_low() && !self.in_startup
    }
}

#[derive(Debug, Default)]
pub(super) struct LossClassifier {
    /// All loss outside recovery.
    overall: LossRate,
    /// The loss while the RTT was low.
    unqueued: LossRate,
    /// The lowest RTT when `unqueued` began.
    unqueued_rtt: Option<f64>,
    /// `unqueued` when a drain last showed that the bottleneck is a queue.
    trusted: Option<LossRate>,
    last_delivered: f64,
    excess: Excess,
}

/// The losses beyond four different allowances.
#[derive(Debug, Default)]
struct Excess {
    over_overall: Cusum,
    /// The window when that excess began.
    window: f64,
    over_unqueued: Cusum,
    over_background: f64,
    heavy: f64,
}

impl LossClassifier {
    /// The share of packets that the path loses whatever the sender does, at the least.
    pub(super) fn background(&self) -> f64 {
        self.unqueued.lower().min(self.overall.upper())
    }

    pub(super) fn is_lossy(&self, window: f64) -> bool {
        self.background() > RARE.min(RARE_PER_ROUND / window)
    }

    /// The share of all packets that is lost, at the least.
    pub(super) fn overall(&self) -> f64 {
        self.overall.lower()
    }

    /// The same at the most.
    pub(super) fn overall_upper(&self) -> f64 {
        self.overall.upper()
    }

    /// The best guess of the background, which follows the first losses at once.
    pub(super) fn likely_background(&self) -> f64 {
        self.unqueued.rate()
    }

    /// How many losses led up to the last signal.
    pub(super) fn take_excess(&mut self) -> f64 {
        std::mem::take(&mut self.excess).over_overall.excess()
    }

    /// What looked like a policer was random loss.
    pub(super) fn accept_background(&mut self) {
        (self.trusted, self.overall) = (Some(self.unqueued), self.unqueued);
    }

    pub(super) fn trust_background(&mut self) {
        self.trusted = Some(self.unqueued);
    }

    pub(super) fn on_delivered(&mut self, count: f64, now: &Circumstances<'_>) {
        let delay = now.delay;
        // What passed for a low RTT was a standing queue, and its losses may have been overflows.
        if self.unqueued_rtt.is_none_or(|rtt| delay.is_below(rtt)) {
            (self.unqueued, self.unqueued_rtt) = (LossRate::default(), Some(delay.lowest()));
        }
        self.overall.on_delivered(count, now.window);
        if now.shows_background() {
            self.unqueued.on_delivered(count, now.window);
        }
        let (background, excess) = (self.background(), &mut self.excess);
        excess.over_overall.on_delivered(count);
        excess.over_unqueued.on_delivered(count);
        excess.over_background = (excess.over_background - count * background).max(0.0);
        excess.heavy = (excess.heavy - count * HEAVY_RATIO).max(0.0);
        self.last_delivered = count;
    }

    pub(super) fn on_lost(&mut self, count: f64, now: &Circumstances<'_>) -> Option<Signal> {
        // One long burst says no more about congestion than a short one.
        let count = count.min((0.75 * self.last_delivered).max(2.0));
        let overflows = self.is_overflow(count, now);
        let (has_risen, is_heavy) = (self.has_risen(count, now), self.is_heavy(count, now));
        self.overall.on_lost(count);
        if now.shows_background() {
            self.unqueued.on_lost(count);
        }
        if !(overflows || has_risen || is_heavy) {
            return None;
        }
        let is_full = now.delay.is_full();
        let is_at_peak =
            if is_heavy { is_full && now.delay.is_deep() } else { is_full || overflows };
        if now.delay.has_queue() || is_at_peak && !now.is_policed {
            return Some(Signal::Queue);
        }
        // The overall rate has counted some of the flow's own doing.
        self.overall.discount(0.25);
        Some(Signal::NoQueue)
    }

    /// Whether more is lost at a high RTT than at a low one.
    fn is_overflow(&mut self, count: f64, now: &Circumstances<'_>) -> bool {
        let delay = now.delay;
        let is_full = delay.is_full() && (!now.in_startup || delay.is_above_target());
        if now.sent_in_startup {
            return is_full
                && self.excess.over_unqueued.on_lost(count, &self.overall) > QUEUED_EVIDENCE;
        }
        // Cubic flows in this queue take every loss for an overflow, and would be left behind.
        if now.is_competing && delay.is_long() {
            return true;
        }
        let is_queued = is_full || !delay.is_empty() && self.unqueued.upper() < CLEAN;
        if is_queued && !delay.is_low() && !self.is_lossy(now.window) {
            return true;
        }
        if is_full && delay.is_deep() && self.overall.lower() > self.unqueued.rate() {
            self.excess.over_background += count;
        }
        is_full
            && (self.excess.over_background > DEEP_EXCESS * self.unqueued.dispersion()
                || self.excess.over_unqueued.on_lost(count, &self.unqueued) > QUEUED_EVIDENCE)
    }

    /// Whether more is lost than before.
    fn has_risen(&mut self, count: f64, now: &Circumstances<'_>) -> bool {
        let usual = match now.is_policed {
            false => self.overall,
            true => self
                .trusted
                .filter(|trusted| trusted.lower() > POLICED_RATE)
                .unwrap_or(LossRate::known(POLICED_RATE)),
        };
        let Excess { over_overall: test, window, .. } = &mut self.excess;
        if test.excess() == 0.0 || now.window > STALE_GROWTH * *window {
            (*test, *window) = (Cusum::default(), now.window);
        }
        test.on_lost(count, &usual) > UNQUEUED_EVIDENCE && test.excess() > MIN_EXCESS * now.window
    }

    fn is_heavy(&mut self, count: f64, now: &Circumstances<'_>) -> bool {
        self.excess.heavy += count;
        self.excess.heavy > HEAVY_BURST + MIN_EXCESS * now.window
    }
}
