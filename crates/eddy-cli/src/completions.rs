//! `eddy completions`.

use crate::failure::Failure;
use crate::files;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The shell that is to load the script
    shell: clap_complete::Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(eddy completions bash)
  source <(eddy completions zsh)                                # after compinit
  eddy completions fish | source
  eval (eddy completions elvish | slurp)
  eddy completions powershell | Out-String | Invoke-Expression

Put the line into the shell's start-up file to keep it.";

pub(crate) fn run(args: Args, mut command: clap::Command) -> Result<(), Failure> {
    // The generator would panic if it could not write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "eddy", &mut script);
    files::print(script)
}
