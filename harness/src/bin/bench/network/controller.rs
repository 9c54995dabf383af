//! What it costs to run a congestion controller as a plugin.

use anyhow::Result;

use super::program::Program::{EddyNewreno, EddyPlugin};
use super::schedule::Runner;
use super::trial::{Outcome, Trial};
use crate::options::Options;
use crate::report::{self, Report, figure, verdict};
use crate::sampling::{median, median_ratio};

#[derive(serde::Serialize)]
struct Row {
    link: String,
    /// Percentages of the link's rate, as medians over the seeds.
    built_in: Option<f64>,
    plugin: Option<f64>,
    ratio: Option<f64>,
    met: Option<bool>,
}

pub fn run(options: &Options, runner: &mut Runner, report: &mut Report) -> Result<()> {
    let selection = &options.network;
    let duration = selection.duration_or(if options.quick { 1 } else { 5 });
    let (mut rows, mut notes) = (Vec::new(), String::new());
    for link in selection.links_or(&[if options.quick { "20/20/0" } else { "1000/10/0" }]) {
        let pair = |seed| {
            [EddyNewreno, EddyPlugin].map(|it| Trial::endless(link, vec![it], seed, duration))
        };
        let results = runner.run((0..options.seeds()).flat_map(pair).collect())?;
        let percent = |trial: &Trial, outcome: &Outcome| trial.percent(&outcome.flows[0]);
        let [built_in, plugin] = [EddyNewreno, EddyPlugin]
            .map(|it| results.series(|trial| trial.programs == [it], percent));
        let both = plugin.as_ref().zip(built_in.as_ref());
        let ratio = both.map(|(plugin, built_in)| median_ratio(plugin, built_in, |&it| it));
        let (built_in, plugin) = (built_in.map(median), plugin.map(median));
        let met = ratio.map(|ratio| ratio >= 0.9);
        rows.push(Row { link: link.to_string(), built_in, plugin, ratio, met });
        notes += &results.notes();
    }
    let table = report::table(
        "Percent of the link's rate with NewReno",
        ["Link", "Built in", "As a plugin", "Ratio", "At least 0.9"],
        rows.iter().map(|Row { link, built_in, plugin, ratio, met }| {
            [
                link.clone(),
                figure(*built_in, 1),
                figure(*plugin, 1),
                figure(*ratio, 3),
                verdict(*met),
            ]
        }),
    );
    report.add("network_controller", &rows, table + &notes)
}
