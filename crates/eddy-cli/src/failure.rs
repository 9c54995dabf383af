//! How a command fails: one line and an exit code.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::log::output::Output;

/// The exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// A file, a key or a socket of this machine.
    Local = 1,
    Usage = 2,
    Unreachable = 3,
    Untrusted = 4,
    HttpStatus = 5,
    Transfer = 6,
    /// Some files of a copy have failed.
    Partial = 7,
    Interrupted = 130,
}

impl Exit {
    pub(crate) fn with(self, message: impl Display) -> Failure {
        Failure { exit: self, message: message.to_string(), place: None, is_reported: false }
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    exit: Exit,
    message: String,
    /// The file and the line that are to blame.
    place: Option<String>,
    is_reported: bool,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, "{place}: "))?;
        f.write_str(&self.message)
    }
}

impl From<eddy_transfer::FileError> for Failure {
    fn from(error: eddy_transfer::FileError) -> Self {
        Exit::Local.with(error)
    }
}

impl Failure {
    /// "cannot `verb` `path`: `cause`".
    pub(crate) fn file(verb: &str, path: &Path, cause: impl Display) -> Self {
        Exit::Local.with(format_args!("cannot {verb} {}: {cause}", path.display()))
    }

    pub(crate) fn stdout(error: io::Error) -> Self {
        Self::file("write to", Path::new("standard output"), error)
    }

    /// Adds what the user can do.
    pub(crate) fn advise(self, advice: impl Display) -> Self {
        Self { message: format!("{}; {advice}", self.message), ..self }
    }

    /// Blames a line of a file, unless one is blamed already.
    pub(crate) fn at(self, file: &Path, line: usize) -> Self {
        Self { place: self.place.or_else(|| Some(format!("{}:{line}", file.display()))), ..self }
    }

    /// Leaves only the exit code to [`report`](Self::report), since the line has been printed.
    pub(crate) fn reported(self) -> Self {
        Self { is_reported: true, ..self }
    }

    pub(crate) fn report(self) -> ExitCode {
        if !self.is_reported {
            note(&self);
        }
        ExitCode::from(self.exit as u8)
    }
}

/// Prints one line on standard error.
pub(crate) fn note(message: impl Display) {
    _ = Output.write_all(as_note(message).as_bytes());
}

pub(crate) fn as_note(message: impl Display) -> String {
    format!("eddy: {}\n", one_line(message))
}

/// Text from a peer or a file name cannot add another line or steer the terminal.
pub(crate) fn one_line(message: impl Display) -> String {
    let mut line = String::new();
    for character in message.to_string().chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}
