//! `--seeds` and `--sweep`: many runs of one scenario.

mod output;

use std::path::{Path, PathBuf};

use eddy_sim::series::on_all_cores;
use eddy_sim::text::Description;
use eddy_sim::{FlowReport, Scenario};
use indicatif::ProgressBar;

use super::runner::Runner;
use super::{check, summary};
use crate::failure::{Exit, Failure};
use crate::files;
use crate::plugin::PluginArgs;

const MAX_VALUES: usize = 100;
/// The most results, of one flow in one run each.
const MAX_RESULTS: usize = 1_000_000;

#[derive(Debug, clap::Args)]
#[group(id = "series")]
#[command(next_help_heading = "Many runs")]
pub(super) struct Args {
    /// Run with so many seeds, counted from --seed, and give percentiles
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    seeds: Option<u32>,
    /// Run with each of a setting's values, as in loss=0%,1%,5% or cc=eddy,cubic
    #[arg(long, value_name = "SETTING=A,B", value_parser = parse_sweep)]
    sweep: Option<Sweep>,
    /// Write a line for each flow of each run to FILE, or with - to standard output in place of the text
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
struct Sweep {
    setting: String,
    values: Vec<String>,
}

fn parse_sweep(text: &str) -> Result<Sweep, String> {
    let (setting, values) =
        text.split_once('=').ok_or("expected a setting and its values, as in loss=0%,1%")?;
    let values: Vec<String> = values.split(',').map(|value| value.trim().into()).collect();
    let sweep = Sweep { setting: setting.trim().into(), values };
    (sweep.values.len() <= MAX_VALUES)
        .then_some(sweep)
        .ok_or(format!("at most {MAX_VALUES} values"))
}

/// What is kept of one flow of one run.
struct Run {
    seed: u64,
    complete: bool,
    /// In the order of [`MEASURES`].
    values: [Option<f64>; MEASURES.len()],
}

struct Measure {
    /// Its name in CSV and JSON.
    key: &'static str,
    title: &'static str,
    of: fn(&FlowReport) -> Option<f64>,
}

const MEASURES: [Measure; 5] = [
    Measure {
        key: "latency_ms",
        title: "Latency (ms)",
        of: |it| Some(it.latency?.as_secs_f64() * 1e3),
    },
    Measure { key: "goodput_mbit", title: "Goodput (Mbit/s)", of: |it| Some(it.goodput() / 1e6) },
    Measure {
        key: "rebuffer_percent",
        title: "Rebuffering (%)",
        of: |it| Some(it.rebuffer_rate? * 100.0),
    },
    Measure {
        key: "mean_rtt_ms",
        title: "Mean RTT (ms)",
        of: |it| Some(it.mean_rtt()?.as_secs_f64() * 1e3),
    },
    Measure { key: "lost_percent", title: "Lost (%)", of: |it| Some(summary::lost_percent(it)) },
];

/// All runs of one flow with one value of the sweep.
struct Group {
    /// The index of that value.
    value: usize,
    /// The flow's number, from 1.
    flow: usize,
    runs: Vec<Run>,
}

struct Results {
    title: String,
    /// Without one, it has no setting and one empty value.
    sweep: Sweep,
    groups: Vec<Group>,
}

impl Args {
    pub(super) fn is_wanted(&self) -> bool {
        self.seeds.is_some() || self.sweep.is_some() || self.csv.is_some()
    }

    fn descriptions(&self, base: &Description) -> Result<Vec<Description>, Failure> {
        let Some(Sweep { setting, values }) = &self.sweep else { return Ok(vec![base.clone()]) };
        let with = |value: &String| {
            let mut description = base.clone();
            let set = description.set(setting, value).map(|()| description);
            set.map_err(|error| Exit::Usage.with(format_args!("--sweep: {error}")))
        };
        values.iter().map(with).collect()
    }

    pub(super) fn run(
        &self,
        base: &Description,
        plugins: &PluginArgs,
        stats_json: Option<&Path>,
        plot: Option<&Path>,
    ) -> Result<(), Failure> {
        let prints_csv = self.csv.as_deref().is_some_and(files::is_standard);
        if prints_csv && stats_json.is_some_and(files::is_standard) {
            return Err(
                Exit::Usage.with("only one of the CSV and the JSON can go to standard output")
            );
        }
        let (results, failure) = self.measure(base, plugins)?;
        let text = if prints_csv { String::new() } else { results.to_text() };
        let reported = files::report(&text, stats_json, results.to_json());
        let csv = self
            .csv
            .as_ref()
            .map_or(Ok(()), |path| files::save("the runs", path, &results.to_csv()));
        let plotted = plot.map_or(Ok(()), |path| files::save("the plot", path, &results.to_svg()));
        reported.and(csv).and(plotted).and(failure)
    }

    /// The results, and the failure of the first flow whose connection died.
    fn measure(
        &self,
        base: &Description,
        plugins: &PluginArgs,
    ) -> Result<(Results, Result<(), Failure>), Failure> {
        let (descriptions, seeds) = (self.descriptions(base)?, self.seeds.unwrap_or(1) as usize);
        if descriptions.iter().map(|it| seeds * it.algorithms().len()).sum::<usize>() > MAX_RESULTS
        {
            return Err(Exit::Usage.with("seeds times values times flows may be at most a million"));
        }
        let (runner, count) = (Runner::new(plugins, &descriptions)?, descriptions.len() * seeds);
        let progress = ProgressBar::new(count as u64);
        let runs = on_all_cores(count, |index| {
            let report = runner.run(&descriptions[index / seeds], (index % seeds) as u64)?.report;
            progress.inc(1);
            let run = |flow: &FlowReport| Run {
                seed: report.seed,
                complete: flow.complete,
                values: MEASURES.map(|it| (it.of)(flow)),
            };
            Ok::<_, Failure>((report.flows.iter().map(run).collect::<Vec<_>>(), check(&report)))
        });
        progress.finish_and_clear();
        let (mut groups, mut failure) = (Vec::<Group>::new(), Ok(()));
        for (index, outcome) in runs.into_iter().enumerate() {
            let (flows, checked) = outcome?;
            if index % seeds == 0 {
                groups.extend((1..=flows.len()).map(|flow| Group {
                    value: index / seeds,
                    flow,
                    runs: Vec::new(),
                }));
            }
            groups
                .iter_mut()
                .rev()
                .zip(flows.into_iter().rev())
                .for_each(|(group, run)| group.runs.push(run));
            failure = failure.and(checked);
        }
        let sweep =
            self.sweep.clone().unwrap_or(Sweep { values: vec![String::new()], ..Sweep::default() });
        Ok((Results { title: title(&base.scenario(), &sweep, seeds), sweep, groups }, failure))
    }
}

fn title(scenario: &Scenario, sweep: &Sweep, seeds: usize) -> String {
    let (first, last) = (scenario.seed, scenario.seed.wrapping_add(seeds as u64 - 1));
    let seeds =
        if seeds == 1 { format!("seed {first}") } else { format!("seeds {first} to {last}") };
    match &*sweep.setting {
        "" => format!("{}, {seeds}", summary::network(scenario)),
        setting => format!("By {}, {seeds}", setting.escape_debug()),
    }
}
