//! `--seeds` and `--sweep`: many runs of one scenario.

mod output;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use eddy_sim::series::on_all_cores;
use eddy_sim::text::Description;
use eddy_sim::{FlowReport, Scenario};
use indicatif::ProgressBar;

use super::flags::Flags;
use super::runner::Runner;
use super::{Controller, Outcome, check, summary};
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
    plugin_failed: bool,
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
    sweep: Sweep,
    groups: Vec<Group>,
}

impl Args {
    pub(super) fn is_wanted(&self) -> bool {
        self.seeds.is_some() || self.sweep.is_some() || self.csv.is_some()
    }

    /// One for each value of the sweep. A preset replaces all links, so the flags come after it, and a
    /// scenario that `has_links` of its own can take none.
    pub(super) fn descriptions(
        &self,
        base: &Description,
        flags: &Flags,
        has_links: bool,
    ) -> Result<Vec<Description>, Failure> {
        let refuse = |cause: &dyn Display| Exit::Usage.with(format_args!("--sweep: {cause}"));
        let Sweep { setting, values } = self.sweep();
        let is_preset = setting.eq_ignore_ascii_case("preset");
        if is_preset && has_links {
            return Err(refuse(&"a preset would replace the links of the file or of --preset"));
        }
        let with = |value: &String| {
            let mut description = base.clone();
            if is_preset {
                description.set(&setting, value).map_err(|error| refuse(&error))?;
            }
            flags.apply(&mut description)?;
            if !is_preset && self.sweep.is_some() {
                description.set(&setting, value).map_err(|error| refuse(&error))?;
            }
            Ok(description)
        };
        values.iter().map(with).collect()
    }

    /// Without one, it has no setting and one empty value.
    fn sweep(&self) -> Sweep {
        self.sweep.clone().unwrap_or(Sweep { values: vec![String::new()], ..Sweep::default() })
    }

    pub(super) fn run(
        &self,
        descriptions: &[Description],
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
        let (results, failure) = self.measure(descriptions, plugins)?;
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
        descriptions: &[Description],
        plugins: &PluginArgs,
    ) -> Result<(Results, Result<(), Failure>), Failure> {
        let (sweep, seeds) = (self.sweep(), self.seeds.unwrap_or(1) as usize);
        if descriptions.iter().map(|it| seeds * it.algorithms().len()).sum::<usize>() > MAX_RESULTS
        {
            return Err(Exit::Usage.with("seeds times values times flows may be at most a million"));
        }
        let (runner, count) = (Runner::new(plugins, descriptions)?, descriptions.len() * seeds);
        let progress = ProgressBar::new(count as u64);
        let runs = on_all_cores(count, |index| {
            let (value, later) = (index / seeds, (index % seeds) as u64);
            let Outcome { report, controllers, .. } =
                runner.run(&descriptions[value], later, &sweep.values[value])?;
            progress.inc(1);
            if sweep.setting.eq_ignore_ascii_case("cc")
                && controllers.iter().all(|it| it.plugin.is_some())
            {
                return Err(
                    Exit::Usage.with("--sweep: cc has no effect, since a plugin is the controller")
                );
            }
            let run = |(flow, controller): (&FlowReport, Controller)| Run {
                seed: report.seed,
                complete: flow.complete,
                plugin_failed: controller.has_fallen_back,
                values: MEASURES.map(|it| (it.of)(flow)),
            };
            Ok((report.flows.iter().zip(controllers).map(run).collect::<Vec<_>>(), check(&report)))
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
        let title = title(&descriptions[0].scenario(), &sweep, seeds);
        Ok((Results { title, sweep, groups }, failure))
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
