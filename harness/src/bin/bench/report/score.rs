//! Compares contenders round by round, and holds the result against a target.

use serde::Serialize;

use super::table::table;
use crate::sampling::{median, median_ratio, percentile};

/// How far the ratio within rounds may lie from the ratio of the two medians.
const MAX_DISAGREEMENT: f64 = 1.1;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    NanosecondsAPacket,
    MicrosecondsAPage,
    KilobytesAConnection,
    Milliseconds,
    ProcessorSecondsAGigabyte,
    GbitASecond,
    DatagramsASecond,
    /// For each second of processor time.
    PerCoreSecond,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::NanosecondsAPacket => format!("{value:.0} ns"),
            Self::MicrosecondsAPage => format!("{value:.0} µs"),
            Self::KilobytesAConnection => format!("{value:.1} KB"),
            Self::Milliseconds => format!("{value:.1} ms"),
            Self::ProcessorSecondsAGigabyte => format!("{value:.2} s/GB"),
            Self::GbitASecond => format!("{value:.1} Gbit/s"),
            Self::PerCoreSecond | Self::DatagramsASecond => format!("{value:.0}/s"),
        }
    }

    /// A figure that is larger when `value` is better.
    fn merit(self, value: f64) -> f64 {
        if matches!(self, Self::GbitASecond | Self::DatagramsASecond | Self::PerCoreSecond) {
            value
        } else {
            value.recip()
        }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Eddy's speed over the other's.
    AtLeast(f64),
    /// Eddy's cost over the other's.
    AtMost(f64),
}

/// A line of the summary.
#[derive(Serialize)]
pub struct Score {
    pub work: String,
    /// The datagrams in a batch, for work that is measured at several sizes.
    pub batch: Option<usize>,
    pub target: Target,
    pub unit: Unit,
    pub eddy: f64,
    pub against: String,
    pub against_is_best_peer: bool,
    pub against_figure: f64,
    /// Of speeds or of costs, as the target is.
    pub ratio: f64,
    /// The first and third quartile of the ratios within rounds.
    pub spread: [f64; 2],
    /// Whether the two figures support the ratio. If not, the machine's speed changed within rounds.
    pub is_steady: bool,
    pub met: bool,
}

struct Series {
    name: String,
    is_peer: bool,
    /// One for each round.
    values: Vec<f64>,
}

impl Series {
    fn median(&self) -> f64 {
        median(self.values.iter().copied())
    }
}

/// One figure of several contenders, over the same rounds. Whatever is asked about a contender
/// that did not run is `None`.
pub struct Contest {
    unit: Unit,
    batch: Option<usize>,
    entries: Vec<Series>,
}

impl Contest {
    pub fn new(unit: Unit) -> Self {
        Self { unit, batch: None, entries: Vec::new() }
    }

    pub fn in_batches_of(self, batch: usize) -> Self {
        Self { batch: Some(batch), ..self }
    }

    pub fn add(&mut self, name: String, is_peer: bool, values: Vec<f64>) {
        self.entries.push(Series { name, is_peer, values });
    }

    pub fn median(&self, name: &str) -> Option<f64> {
        self.find(name).map(Series::median)
    }

    pub fn speed_over(&self, own: &str, other: &str) -> Option<f64> {
        let (own, other) = (self.find(own)?, self.find(other)?);
        Some(median_ratio(&own.values, &other.values, |&value| self.unit.merit(value)))
    }

    pub fn speed_over_best_peer(&self, own: &str) -> Option<f64> {
        self.speed_over(own, self.best_peer()?)
    }

    pub fn against(&self, work: &str, own: &str, other: &str, target: Target) -> Option<Score> {
        let ratio_of = |own: f64, other: f64| match target {
            Target::AtLeast(_) => self.unit.merit(own) / self.unit.merit(other),
            Target::AtMost(_) => self.unit.merit(other) / self.unit.merit(own),
        };
        let rounds = self.find(own)?.values.iter().zip(&self.find(other)?.values);
        let ratios = || rounds.clone().map(|(&own, &other)| ratio_of(own, other));
        let ratio = median(ratios());
        let agreement = ratio / ratio_of(self.median(own)?, self.median(other)?);
        let met = match target {
            Target::AtLeast(least) => ratio >= least,
            Target::AtMost(most) => ratio <= most,
        };
        Some(Score {
            work: work.into(),
            batch: self.batch,
            target,
            unit: self.unit,
            eddy: self.median(own)?,
            against: other.into(),
            against_is_best_peer: false,
            against_figure: self.median(other)?,
            ratio,
            spread: [25, 75].map(|percent| percentile(ratios(), percent)),
            is_steady: agreement.max(agreement.recip()) <= MAX_DISAGREEMENT,
            met,
        })
    }

    pub fn against_best_peer(&self, work: &str, own: &str, target: Target) -> Option<Score> {
        let score = self.against(work, own, self.best_peer()?, target)?;
        Some(Score { against_is_best_peer: true, ..score })
    }

    fn find(&self, name: &str) -> Option<&Series> {
        self.entries.iter().find(|series| series.name == name)
    }

    fn best_peer(&self) -> Option<&str> {
        let merit = |series: &Series| self.unit.merit(series.median());
        let peers = self.entries.iter().filter(|series| series.is_peer);
        Some(&peers.max_by(|a, b| merit(a).total_cmp(&merit(b)))?.name)
    }
}

pub(super) fn summary(title: &str, scores: &[Score]) -> String {
    table(
        title,
        ["Work", "Eddy", "Against", "Its figure", "Ratio", "Quartiles", "Target", "Met"],
        scores.iter().map(|score| {
            [
                match score.batch {
                    Some(batch) => format!("{}, batches of {batch}", score.work),
                    None => score.work.clone(),
                },
                score.unit.show(score.eddy),
                score.against.clone(),
                score.unit.show(score.against_figure),
                format!("{:.2}", score.ratio),
                format!("{:.2} to {:.2}", score.spread[0], score.spread[1]),
                match score.target {
                    Target::AtLeast(least) => format!("speed ≥ {least:.1}"),
                    Target::AtMost(most) => format!("cost ≤ {most:.1}"),
                },
                match (score.is_steady, score.met) {
                    (false, _) => "unsteady",
                    (true, true) => "yes",
                    (true, false) => "no",
                }
                .into(),
            ]
        }),
    )
}
