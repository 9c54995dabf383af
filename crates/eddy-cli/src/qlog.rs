//! `eddy qlog`: the files of `QLOGDIR`, in the form that qvis opens.

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::PathBuf;

use eddy_qlog::Qvis;

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  QLOGDIR=logs eddy sim --size 1MB
  eddy qlog logs/*.sqlog > both-ends.qlog";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The .sqlog files. Each becomes a trace of the one file that is printed
    #[arg(value_name = "FILE", required = true)]
    logs: Vec<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let mut qvis = Qvis::new(BufWriter::new(io::stdout().lock()));
    for path in &args.logs {
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        let added = File::open(path).and_then(|file| qvis.add(&title, BufReader::new(file)));
        added.map_err(|error| Failure::file("convert", path, error))?;
    }
    qvis.finish().map_err(Failure::stdout)
}
