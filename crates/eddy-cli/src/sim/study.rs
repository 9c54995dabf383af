//! `eddy sim study`: a paper's experiments.

use std::fs;
use std::path::PathBuf;

use eddy_sim::study::{Experiment, Study};
use indicatif::{ProgressBar, ProgressStyle};

use super::{print, save};
use crate::failure::{Exit, Failure, note};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Paper {
    /// Multipath with one packet number space or one for each path (De Coninck, 2022)
    Multipath(Args),
}

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The folder for results.csv and the SVG plots
    #[arg(short, long, value_name = "DIR", default_value = "multipath-study")]
    output: PathBuf,
    /// Run only these experiments: equal, unequal, three, defaults
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<Experiment>,
    /// The number of networks in each set
    #[arg(long, default_value_t = 95, value_parser = clap::value_parser!(u16).range(1..=1000))]
    points: u16,
    /// The size of each download
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    megabytes: u16,
}

pub(super) fn run(Paper::Multipath(args): Paper) -> Result<(), Failure> {
    let mut study = Study::default();
    (study.points, study.size) = (args.points.into(), u64::from(args.megabytes) * 1_000_000);
    if !args.only.is_empty() {
        study.experiments = args.only;
    }
    // Before minutes of work, not after.
    let folder = &args.output;
    let writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable.map_err(|error| Failure::file("write to", folder, error))?;

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} downloads, {eta} left");
    let progress = ProgressBar::new(study.runs() as u64);
    style.into_iter().for_each(|style| progress.set_style(style));
    let results = study.run(|| progress.inc(1));
    progress.finish_and_clear();
    let results = results.map_err(|failure| Exit::Transfer.with(failure))?;

    save(&folder.join("results.csv"), &results.to_csv())?;
    results.plots().iter().try_for_each(|(name, svg)| save(&folder.join(name), svg))?;
    print(&results.to_string())?;
    note(format_args!("wrote results.csv and the plots to {}", folder.display()));
    Ok(())
}
