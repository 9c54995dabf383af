//! `eddy plugin`, and the flags with which other commands load plugins.

mod flags;
mod inspect;

use std::path::PathBuf;

use eddy_quic::plugin::{LoadError, Plugin};

use crate::failure::{Exit, Failure};
use crate::files;
pub(crate) use flags::{PluginArgs, Simulated};

pub(crate) const EXAMPLES: &str = "\
Examples:
  eddy plugin inspect ack-logger";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List what a plugin hooks and what it needs
    #[command(after_help = EXAMPLES)]
    Inspect {
        /// A .wasm file, or the name of a bundled plugin
        #[arg(value_name = "PLUGIN")]
        plugin: PathBuf,
    },
}

pub(crate) fn run(Command::Inspect { plugin }: Command) -> Result<(), Failure> {
    files::print(inspect::render(&Plugin::load(plugin)?))
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Exit::Local.with(error)
    }
}
