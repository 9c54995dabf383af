//! `eddy secret`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use eddy_quic::{Secrets, tls};

use crate::failure::{Exit, Failure, note};
use crate::os;

const EXAMPLES: &str = "\
Examples:
  eddy secret fleet.secret    # creates it, and run again rotates it";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The file for `eddy serve --secret-file`. If it exists, its two latest secrets stay good
    file: PathBuf,
}

pub(crate) fn run(Args { file }: Args) -> Result<(), Failure> {
    let count = tls::rotate_secrets(&file).map_err(|error| Exit::Local.with(error))?;
    let (verb, next) = match count {
        1 => ("created", "name it with --secret-file"),
        _ => ("rotated", "send SIGHUP"),
    };
    note(format_args!("{verb} {}; copy it to every server, and {next}", file.display()));
    Ok(())
}

pub(crate) fn read(path: &Path) -> Result<Secrets, Failure> {
    tls::read_secrets(path).map_err(|error| match &error {
        tls::Error::Read { cause, .. } if cause.kind() == ErrorKind::NotFound => {
            Exit::Local.with(&error).advise("`eddy secret FILE` creates one")
        }
        _ => Exit::Local.with(&error),
    })
}

/// A copy to another server easily loses the mode that the file was made with.
pub(crate) fn warn_if_public(path: &Path) {
    if path.metadata().is_ok_and(|file| os::is_open_to_all(&file)) {
        note(format_args!("{} is open to every user; restrict it with chmod o=", path.display()));
    }
}
