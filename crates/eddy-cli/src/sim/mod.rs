//! `eddy sim`: downloads over a simulated network.

mod flags;
mod json;
mod runner;
mod series;
mod study;
mod summary;

use std::path::{Path, PathBuf};

use clap::builder::Resettable;
use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::text::Description;
use eddy_sim::{Report, Scenario};

use crate::failure::{Exit, Failure};
use crate::files;
use crate::plugin::PluginArgs;
use runner::Runner;

const EXAMPLES: &str = "\
Examples:
  eddy sim --rate 20Mbit --rtt 80ms --loss 1% --cc bbr --plot run.svg
  eddy sim --preset india --size 1MB --seed 7 --stats-json stats.json
  eddy sim --duration 20s --rate-change '10Mbit at 5s' --aqm codel --cross-traffic 2Mbit
  eddy sim --preset wifi-mobile --workload video --scheduler round-robin
  eddy sim --preset usa --workload page --seeds 100 --sweep loss=0%,1%,5% --csv runs.csv --plot loss.svg
  eddy sim study multipath --only defaults --points 2 --size 1MB";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true, mut_args(without_plugin))]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// A scenario file in TOML. Flags override it
    #[arg(value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Write the statistics as JSON to FILE, or with - to standard output in place of the text
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    /// Short for --stats-json -
    #[arg(long, conflicts_with = "stats_json")]
    json: bool,
    /// Write an SVG plot of throughput, window and RTT, or of the runs of --seeds or --sweep
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    series: series::Args,
    #[command(flatten)]
    flags: flags::Flags,
    #[command(flatten)]
    plugins: PluginArgs,
}

/// The flags that go with `--plugin` need none here, since a scenario can name plugins too.
fn without_plugin(arg: clap::Arg) -> clap::Arg {
    if arg.get_id().as_str().starts_with("plugin_") { arg.requires(Resettable::Reset) } else { arg }
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Reproduce a paper's experiments on all cores, and write CSV and SVG plots
    #[command(subcommand, after_help = study::EXAMPLES)]
    Study(study::Paper),
}

/// What was asked and what came of it.
struct Outcome {
    scenario: Scenario,
    controllers: Vec<Controller>,
    report: Report,
}

/// The congestion controller of a flow's server.
struct Controller {
    cc: Algorithm,
    /// The plugin that runs in its place.
    plugin: Option<String>,
    /// Whether a controller or a scheduler of either end was a plugin and has failed.
    has_fallen_back: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if let Some(Command::Study(paper)) = args.command {
        return study::run(paper);
    }
    let base = args.scenario.as_deref().map(load).transpose()?.unwrap_or_default();
    let mut description = base.clone();
    args.flags.apply(&mut description)?;
    let stats_json = args.stats_json.as_deref().or(args.json.then_some(Path::new("-")));
    if args.series.is_wanted() {
        let has_links = args.scenario.is_some() || args.flags.has("preset");
        let descriptions = args.series.descriptions(&base, &args.flags, has_links)?;
        return args.series.run(&descriptions, &args.plugins, stats_json, args.plot.as_deref());
    }
    let outcome = Runner::new(&args.plugins, [&description])?.run(&description, 0, "")?;
    let reported = files::report(&summary::render(&outcome), stats_json, json::render(&outcome));
    if let Some(path) = &args.plot {
        let title = summary::headline(&outcome.scenario);
        files::save("the plot", path, &outcome.report.to_svg(&title, &summary::labels(&outcome)))?;
    }
    reported.and(check(&outcome.report))
}

fn load(path: &Path) -> Result<Description, Failure> {
    Description::from_toml_in(&files::read_settings(path)?, path.parent().unwrap_or(path))
        .map_err(|error| Exit::Usage.with(error.cause).at(path, error.line))
}

fn check(report: &Report) -> Result<(), Failure> {
    let dead =
        (1..).zip(&report.flows).find_map(|(number, flow)| Some((number, flow.error.as_ref()?)));
    dead.map_or(Ok(()), |(number, error)| {
        let failure = Exit::Transfer.with(format_args!("flow {number} failed: {error}"));
        Err(failure.advise(format_args!("--seed {} replays it", report.seed)))
    })
}
