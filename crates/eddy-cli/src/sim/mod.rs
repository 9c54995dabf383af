//! `eddy sim`: downloads over a simulated network.

mod flags;
mod json;
mod study;
mod summary;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::text::Description;
use eddy_sim::{Report, Scenario};

use crate::failure::{Exit, Failure};
use crate::plugin::PluginArgs;

/// A scenario with every setting for each of the most flows is a tenth of this.
const MAX_FILE: u64 = 1 << 20;

const EXAMPLES: &str = "\
Examples:
  eddy sim --rate 20Mbit --rtt 80ms --loss 1% --cc bbr --plot run.svg
  eddy sim --preset india --size 1MB
  eddy sim scenario.toml --seed 7 --json run.json
  eddy sim study multipath";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// A scenario file in TOML. Flags override it
    #[arg(value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Write the results and their samples as JSON; "-" prints that in place of the summary
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write an SVG plot of throughput, window and RTT
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    flags: flags::Flags,
    #[command(flatten)]
    plugins: PluginArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Reproduce a paper's experiments on all cores, and write CSV and SVG plots
    #[command(subcommand)]
    Study(study::Paper),
}

/// What was asked and what came of it.
struct Outcome {
    scenario: Scenario,
    algorithms: Vec<Algorithm>,
    report: Report,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if let Some(Command::Study(paper)) = args.command {
        return study::run(paper);
    }
    let mut description = args.scenario.as_deref().map(load).transpose()?.unwrap_or_default();
    args.flags.apply(&mut description)?;
    let mut scenario = description.scenario();
    let plugins = args.plugins.simulated(scenario.seed)?;
    scenario.flows.iter_mut().for_each(|flow| flow.transport.extension = plugins.clone());
    let report = scenario.run().map_err(|failure| Exit::Transfer.with(failure))?;
    let outcome = Outcome { scenario, algorithms: description.algorithms(), report };
    match args.json.as_deref() {
        Some(path) if path == Path::new("-") => print(&json::render(&outcome))?,
        json_file => {
            print(&summary::render(&outcome))?;
            json_file.map_or(Ok(()), |path| save(path, &json::render(&outcome)))?;
        }
    }
    if let Some(path) = &args.plot {
        let title = summary::headline(&outcome.scenario);
        save(path, &outcome.report.to_svg(&title, &summary::labels(&outcome)))?;
    }
    check(&outcome.report)
}

fn load(path: &Path) -> Result<Description, Failure> {
    let mut text = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut text));
    if read.map_err(|error| Failure::file("read", path, error))? as u64 > MAX_FILE {
        return Err(Exit::Usage.with(format_args!("{} is over 1 MiB", path.display())));
    }
    Description::from_toml(&text)
        .map_err(|error| Exit::Usage.with(format_args!("{}, {error}", path.display())))
}

fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::Local.with(format_args!("cannot print the results: {error}")))
        }
        _ => Ok(()),
    }
}

fn save(path: &Path, text: &str) -> Result<(), Failure> {
    fs::write(path, text).map_err(|error| Failure::file("write", path, error))
}

fn check(report: &Report) -> Result<(), Failure> {
    let dead =
        (1..).zip(&report.flows).find_map(|(number, flow)| Some((number, flow.error.as_ref()?)));
    dead.map_or(Ok(()), |(number, error)| {
        let failure = Exit::Transfer.with(format_args!("flow {number} failed: {error}"));
        Err(failure.advise(format_args!("--seed {} replays it", report.seed)))
    })
}
