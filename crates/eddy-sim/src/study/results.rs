//! What a study has measured, as a table and as a summary.

use std::fmt::{self, Write};

use super::experiment::Experiment;
use super::networks::PathSpec;
use super::trial::{Measures, Trial};
use super::variant::Variant;

/// Every download of a study. `Display` gives a Markdown table for each experiment.
#[derive(Debug)]
pub struct Results {
    pub(super) rows: Vec<(Trial, Measures)>,
}

/// How Eddy's default settings do on two unequal paths.
#[derive(Debug)]
struct Verdict {
    /// The median of the time over the ideal: the size over the summed bandwidth.
    median_over_ideal: f64,
    /// The highest ratio of the time to that on the better path alone.
    worst_over_better_path: f64,
    /// The median share of stream bytes that the receiver copied, in percent.
    median_copied_percent: f64,
}

fn quantile(values: Vec<f64>, share: f64) -> f64 {
    crate::series::quantile(values, share).unwrap_or(f64::NAN)
}

impl Results {
    /// One measure of a variant, in the order of the networks. Empty if it was not run.
    pub(super) fn series(
        &self,
        experiment: Experiment,
        variant: Variant,
        measure: impl Fn(&Trial, &Measures) -> f64,
    ) -> Vec<f64> {
        let rows =
            self.rows.iter().filter(|(it, _)| (it.experiment, it.variant) == (experiment, variant));
        rows.map(|(trial, measures)| measure(trial, measures)).collect()
    }

    /// The default settings' time over that on the better path alone, for each network.
    pub(super) fn over_better_path(&self) -> Vec<f64> {
        let [both, first, second] = [Variant::Defaults, Variant::Alone(0), Variant::Alone(1)]
            .map(|variant| self.series(Experiment::Defaults, variant, |_, it| it.seconds));
        both.iter()
            .zip(first)
            .zip(second)
            .map(|((both, first), second)| both / first.min(second))
            .collect()
    }

    /// `None` unless [`Experiment::Defaults`] was run.
    fn verdict(&self) -> Option<Verdict> {
        let median = |measure: fn(&Trial, &Measures) -> f64| {
            quantile(self.series(Experiment::Defaults, Variant::Defaults, measure), 0.5)
        };
        Some(Verdict {
            worst_over_better_path: self.over_better_path().into_iter().reduce(f64::max)?,
            median_over_ideal: median(|trial, it| it.seconds / trial.ideal_seconds()),
            median_copied_percent: median(|_, it| it.copied_percent),
        })
    }

    /// A header, and one line for each download. The paths' values are separated by spaces.
    pub fn to_csv(&self) -> String {
        let mut csv = String::from(
            "experiment,variant,point,mbps,rtt_ms,finished,seconds,mean_ranges,\
             acks_at_limit_percent,ack_bytes,resent_percent,most_resends,copied_percent,overflowed\n",
        );
        for (Trial { experiment, variant, point, network, .. }, it) in &self.rows {
            let list = |value: fn(&PathSpec) -> f64| {
                network.iter().map(|it| format!("{:.2}", value(it))).collect::<Vec<_>>().join(" ")
            };
            let (rates, delays) = (list(|path| path.mbps), list(|path| path.rtt_ms));
            _ = write!(csv, "{experiment},{variant},{point},{rates},{delays},");
            _ = write!(csv, "{},{:.4},{:.2},", it.finished, it.seconds, it.mean_ranges);
            _ = write!(csv, "{:.2},{},", it.acks_at_limit_percent, it.ack_bytes);
            _ = write!(csv, "{:.3},{},", it.resent_percent, it.most_resends);
            _ = writeln!(csv, "{:.3},{}", it.copied_percent, it.overflowed);
        }
        csv
    }

    fn write_row(
        &self,
        f: &mut fmt::Formatter<'_>,
        experiment: Experiment,
        variant: Variant,
    ) -> fmt::Result {
        let at = |share, measure: fn(&Measures) -> f64| {
            quantile(self.series(experiment, variant, |_, it| measure(it)), share)
        };
        let [time, worst_time] = [0.5, 1.0].map(|share| at(share, |it| it.seconds));
        let [resent, most_resent] = [0.5, 1.0].map(|share| at(share, |it| it.resent_percent));
        let ranges = at(0.5, |it| it.mean_ranges);
        let at_limit = at(0.5, |it| it.acks_at_limit_percent);
        let ack_kb = at(0.5, |it| it.ack_bytes as f64 / 1e3);
        let resends = at(1.0, |it| it.most_resends as f64);
        write!(f, "| {:30} | {time:6.2} | {worst_time:7.2} ", variant.to_string())?;
        write!(f, "| {ranges:6.1} | {at_limit:8.0} | {ack_kb:6.0} ")?;
        writeln!(f, "| {resent:8.2} | {most_resent:7.1} | {resends:5} |")
    }
}

const HEADER: &str = "\
| Variant                        | Time s | Longest | Ranges | At limit | ACK kB | Resent % | Highest | Times |
| ------------------------------ | -----: | ------: | -----: | -------: | -----: | -------: | ------: | ----: |";

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in self.rows.chunk_by(|a, b| a.0.experiment == b.0.experiment) {
            let experiment = rows[0].0.experiment;
            writeln!(f, "{experiment}: medians, and the worst run\n\n{HEADER}")?;
            experiment
                .variants()
                .into_iter()
                .try_for_each(|it| self.write_row(f, experiment, it))?;
            writeln!(f)?;
        }
        let Some(verdict) = self.verdict() else { return Ok(()) };
        writeln!(f, "With default settings on two unequal paths:")?;
        writeln!(f, "  {:.3} times the ideal in the median", verdict.median_over_ideal)?;
        writeln!(
            f,
            "  {:.3} times the better path alone at worst",
            verdict.worst_over_better_path
        )?;
        writeln!(f, "  {:.2} % of stream bytes copied in the median", verdict.median_copied_percent)
    }
}

#[cfg(test)]
mod tests {
    use crate::study::{Experiment, Study};

    #[test]
    fn default_settings_gain_from_two_unequal_paths_without_copying() {
        let study =
            Study { experiments: vec![Experiment::Defaults], points: 7, ..Study::default() };
        let verdict = study.run(|| {}).unwrap().verdict().unwrap();
        assert!(verdict.median_over_ideal <= 1.35, "{verdict:?}");
        assert!(verdict.worst_over_better_path <= 1.1, "{verdict:?}");
        assert!(verdict.median_copied_percent <= 5.0, "{verdict:?}");
    }
}
