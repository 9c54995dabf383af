//! `eddy plugin`, and the flags with which other commands load plugins.

mod flags;
mod inspect;

use std::io::{self, Write};
use std::path::PathBuf;

use eddy_quic::plugin::{BUNDLED, LoadError, Plugin};

use crate::failure::{Exit, Failure};
pub(crate) use flags::PluginArgs;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List what a plugin hooks and what it needs
    Inspect {
        /// A .wasm file, or the name of a bundled plugin
        #[arg(value_name = "PLUGIN")]
        plugin: PathBuf,
    },
}

pub(crate) fn run(Command::Inspect { plugin }: Command) -> Result<(), Failure> {
    let report = inspect::render(&Plugin::load(plugin)?);
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::Local.with(format_args!("cannot print the report: {error}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn is_bundled(name: &str) -> bool {
    BUNDLED.iter().any(|&(bundled, _)| bundled == name)
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Exit::Local.with(error)
    }
}
