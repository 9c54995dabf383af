//! The paper's figures: cumulative distributions over a set's networks.

use super::experiment::Experiment::{self, Defaults, Equal, Three, Unequal};
use super::results::Results;
use super::trial::Measures;
use super::variant::{Mode, Variant};
use crate::plot::{Distribution, cdf};

type Lines = Vec<Distribution>;

fn line(variant: Variant, values: Vec<f64>) -> Distribution {
    Distribution { label: variant.to_string(), style: variant.style(), values }
}

#[derive(Clone, Copy)]
struct Metric(&'static str, &'static str, fn(&Measures) -> f64);

const TIME: Metric = Metric("time", "Transfer time (s)", |it| it.seconds);
const RANGES: Metric = Metric("ranges", "Mean ranges in an ACK frame", |it| it.mean_ranges);
const RESENT: Metric = Metric("resent", "Stream data sent again (%)", |it| it.resent_percent);
const ACK_BYTES: Metric = Metric("ack-bytes", "ACK frames (kB)", |it| it.ack_bytes as f64 / 1e3);
const AT_LIMIT: Metric =
    Metric("at-limit", "ACK frames at the range limit (%)", |it| it.acks_at_limit_percent);

/// The paper's number, its title, the experiment, the receivers shown and what is plotted.
const FIGURES: [(u8, &str, Experiment, Mode, &[Metric]); 5] = [
    (2, "Two equal paths", Equal, Mode::Original, &[TIME, RANGES, RESENT]),
    (3, "Two unequal paths, original receiver", Unequal, Mode::Original, &[TIME, RESENT]),
    (4, "Two unequal paths, fixed receiver", Unequal, Mode::Fixed, &[TIME, RESENT]),
    (6, "Two unequal paths, fixed receiver", Unequal, Mode::Fixed, &[ACK_BYTES]),
    (7, "Three unequal paths", Three, Mode::Fixed, &[TIME, RESENT, AT_LIMIT]),
];

impl Results {
    /// The name and the contents of an SVG file for each figure whose experiment was run.
    pub fn plots(&self) -> Vec<(String, String)> {
        let mut plots = Vec::new();
        let mut add = |name: String, title, axis, mut lines: Lines| {
            lines.retain(|line| !line.values.is_empty());
            let axes = [axis, "Share of networks (%)"];
            plots.extend((!lines.is_empty()).then(|| (name + ".svg", cdf(title, axes, lines))));
        };
        for (number, title, experiment, mode, metrics) in FIGURES {
            for &Metric(name, axis, measure) in metrics {
                let shown = experiment
                    .variants()
                    .into_iter()
                    .filter(|it| it.mode().unwrap_or(mode) == mode);
                let line = |it| line(it, self.series(experiment, it, |_, it| measure(it)));
                add(format!("figure-{number}-{name}"), title, axis, shown.map(line).collect());
            }
        }
        let axis = "Time with the original receiver over time with the fixed one";
        add("figure-5-ratio".into(), "Two unequal paths", axis, self.gains_from_fixing());
        let over_ideal = self
            .series(Defaults, Variant::Defaults, |trial, it| it.seconds / trial.ideal_seconds());
        let lines = [
            ("over the ideal", 0, over_ideal),
            ("over the better path alone", 1, self.over_better_path()),
        ];
        let lines = lines
            .map(|(label, style, values)| Distribution { label: label.into(), style, values })
            .into();
        add(
            "defaults".into(),
            "Two unequal paths, Eddy's defaults",
            "Ratio of transfer times",
            lines,
        );
        plots
    }

    fn gains_from_fixing(&self) -> Lines {
        let times = |variant| self.series(Unequal, variant, |_, it| it.seconds);
        let gains = |fixed: Variant| {
            let pairs = times(fixed.in_mode(Mode::Original)).into_iter().zip(times(fixed));
            line(fixed, pairs.map(|(original, fixed)| original / fixed).collect())
        };
        Unequal
            .variants()
            .into_iter()
            .filter(|it| it.mode() == Some(Mode::Fixed))
            .map(gains)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variants_of_a_figure_differ_in_style_and_each_keeps_its_own() {
        for (number, _, experiment, mode, _) in FIGURES {
            let shown =
                experiment.variants().into_iter().filter(|it| it.mode().unwrap_or(mode) == mode);
            let mut seen = Vec::new();
            for variant in shown {
                assert!(
                    variant.style() < 16 && !seen.contains(&variant.style()),
                    "{variant} in {number}"
                );
                assert_eq!(variant.style(), variant.in_mode(Mode::Duplicated).style());
                seen.push(variant.style());
            }
        }
    }
}
