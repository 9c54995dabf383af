//! `eddy sim study`: a paper's experiments.

use std::fs;
use std::path::PathBuf;

use eddy_sim::study::{Design, Experiment, Study};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Exit, Failure, note};
use crate::{files, units};

pub(super) const EXAMPLES: &str = "\
Examples:
  eddy sim study multipath                                        # ten minutes on two cores
  eddy sim study multipath --only defaults --points 2 --size 1MB  # a taste";

#[derive(Debug, clap::Subcommand)]
pub(super) enum Paper {
    /// Multipath with one packet number space or one for each path (De Coninck, 2022)
    #[command(after_help = EXAMPLES)]
    Multipath(Args),
}

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The folder for results.csv and the SVG plots
    #[arg(long, value_name = "DIR", default_value = "multipath-study")]
    output_dir: PathBuf,
    /// Run only these experiments: equal, unequal, three, defaults
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<Experiment>,
    /// The number of networks in each set
    #[arg(long, value_name = "N", default_value_t = 95)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    points: u16,
    /// Take the paper's own 95 networks from its authors' file wsp_20_col
    #[arg(long, value_name = "FILE")]
    design: Option<PathBuf>,
    /// The size of each download
    #[arg(long, default_value = "50MB", value_parser = download_size)]
    size: u64,
}

fn download_size(text: &str) -> Result<u64, &'static str> {
    let bytes =
        Some(units::size(text)?).filter(|bytes| (1_000_000..=1_000_000_000).contains(bytes));
    bytes.ok_or("expected a size from 1MB to 1GB")
}

pub(super) fn run(Paper::Multipath(args): Paper) -> Result<(), Failure> {
    if std::env::var_os("QLOGDIR").is_some_and(|folder| !folder.is_empty()) {
        note("a study writes no qlog, since it makes thousands of downloads");
    }
    let mut study = Study::default();
    (study.points, study.size) = (args.points.into(), args.size);
    if let Some(path) = &args.design {
        let design = Design::of_paper(&files::read_settings(path)?);
        study.design = design
            .map_err(|error| Exit::Usage.with(format_args!("{}: {error}", path.display())))?;
        if study.points > study.design.max_points() {
            return Err(Exit::Usage.with("--points: the paper's design has 95"));
        }
    }
    if !args.only.is_empty() {
        study.experiments = args.only;
    }
    // Before minutes of work, not after.
    let folder = &args.output_dir;
    let writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable.map_err(|error| Failure::file("write to", folder, error))?;

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} downloads, {eta} left");
    let progress = ProgressBar::new(study.runs() as u64);
    style.into_iter().for_each(|style| progress.set_style(style));
    let results = study.run(|| progress.inc(1));
    progress.finish_and_clear();
    let results = results.map_err(|failure| Exit::Transfer.with(failure))?;

    files::save("the results", &folder.join("results.csv"), &results.to_csv())?;
    for (name, svg) in results.plots() {
        files::save("a plot", &folder.join(name), &svg)?;
    }
    files::print(results.to_string())?;
    note(format_args!("wrote results.csv and the plots to {}", folder.display()));
    Ok(())
}
