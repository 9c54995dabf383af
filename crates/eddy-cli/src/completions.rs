//! `eddy completions`.

use std::io::{self, Write};
use std::path::Path;

use crate::failure::Failure;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(eddy completions bash)
  eddy completions fish > ~/.config/fish/completions/eddy.fish";

pub(crate) fn run(args: Args, mut command: clap::Command) -> Result<(), Failure> {
    // The generator would panic if it could not write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "eddy", &mut script);
    let written = io::stdout().write_all(&script);
    written.map_err(|error| Failure::file("write to", Path::new("standard output"), error))
}
