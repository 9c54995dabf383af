//! A loss rate with its uncertainty, and a test for a rise in it. Counts are in packets.

/// No higher rate is taken for random loss.
const MAX_RATE: f64 = 0.2;
/// The counts shrink when they hold so many independent losses, or so many packets and rounds.
const LOSS_MEMORY: f64 = 100.0;
const PACKET_MEMORY: f64 = 50_000.0;
const ROUND_MEMORY: f64 = 100.0;
/// Losses with fewer deliveries between them are one burst.
const BURST_GAP: f64 = 3.5;
/// The dispersion that is assumed at first, with the weight of so many losses, and its bounds.
const PRIOR_DISPERSION: f64 = 2.5;
const PRIOR_LOSSES: f64 = 8.0;
const MIN_DISPERSION: f64 = 1.5;
const MAX_DISPERSION: f64 = 8.0;
/// Congestion is taken to raise a loss rate by this factor, and by this much more.
const RISE_FACTOR: f64 = 1.25;
const RISE: f64 = 0.03;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LossRate {
    total: f64,
    lost: f64,
    /// The sum of the squares of the bursts' lengths.
    squares: f64,
    burst: f64,
    since_loss: f64,
}

impl LossRate {
    /// Independent losses at a `rate` that is well known.
    pub(super) fn known(rate: f64) -> Self {
        let (total, lost) = (1e4, rate * 1e4);
        Self { total, lost, squares: lost * MIN_DISPERSION, ..Self::default() }
    }

    pub(super) fn on_delivered(&mut self, count: f64, window: f64) {
        self.total += count;
        self.since_loss += count;
        if self.lost > LOSS_MEMORY * self.dispersion()
            || self.total > PACKET_MEMORY.max(ROUND_MEMORY * window)
        {
            self.discount(0.75);
        }
    }

    pub(super) fn on_lost(&mut self, count: f64) {
        let continues = std::mem::take(&mut self.since_loss) < BURST_GAP;
        let earlier = if continues { self.burst } else { 0.0 };
        self.burst = earlier + count;
        self.squares += self.burst.powi(2) - earlier.powi(2);
        (self.total, self.lost) = (self.total + count, self.lost + count);
    }

    /// Gives what has been counted so far a lower `weight`.
    pub(super) fn discount(&mut self, weight: f64) {
        self.total *= weight;
        self.lost *= weight;
        self.squares *= weight;
    }

    /// The variance of a count of losses over its mean. Bursts raise it.
    pub(super) fn dispersion(&self) -> f64 {
        let measured =
            (self.squares + PRIOR_LOSSES * PRIOR_DISPERSION) / (self.lost + PRIOR_LOSSES);
        measured.clamp(MIN_DISPERSION, MAX_DISPERSION)
    }

    pub(super) fn rate(&self) -> f64 {
        self.lost / self.total.max(1.0)
    }

    fn deviation(&self) -> f64 {
        (self.lost * self.dispersion()).sqrt()
    }

    /// The rate less one standard deviation.
    pub(super) fn lower(&self) -> f64 {
        ((self.lost - self.deviation()) / self.total.max(1.0)).clamp(0.0, MAX_RATE)
    }

    /// The rate plus one standard deviation and one more burst.
    pub(super) fn upper(&self) -> f64 {
        let margin = self.deviation() + self.dispersion();
        ((self.lost + margin) / (self.total + margin)).min(MAX_RATE)
    }
}

/// Page's cumulative sum test (CUSUM) of whether losses have risen above a usual rate.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cusum {
    /// The losses that the deliveries since have not made up for.
    excess: f64,
    /// How much of a loss a delivery makes up for.
    credit: f64,
    /// The log-likelihood ratio of one loss.
    weight: f64,
}

impl Cusum {
    pub(super) fn excess(&self) -> f64 {
        self.excess
    }

    pub(super) fn on_delivered(&mut self, count: f64) {
        self.excess = (self.excess - count * self.credit).max(0.0);
    }

    /// Returns the log-likelihood ratio of a rise. The `usual` rate is read only as an excess
    /// begins, so that it does not follow the rise.
    pub(super) fn on_lost(&mut self, count: f64, usual: &LossRate) -> f64 {
        if self.excess == 0.0 {
            let (rate, dispersion) = (usual.upper(), usual.dispersion());
            let risen = rate * RISE_FACTOR + RISE;
            let weight = (risen / rate).ln();
            self.credit = ((1.0 - rate) / (1.0 - risen)).ln() / weight;
            self.weight = weight / dispersion;
        }
        self.excess += count;
        self.excess * self.weight
    }
}
