//! Small files that are read or written in one piece, and standard output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use eddy_transfer::copy::Token;
use eddy_transfer::fs::durable;
use serde::Serialize;

use crate::failure::{Exit, Failure};

/// A scenario with every setting for each of the most flows is a tenth of this.
const MAX_SETTINGS: u64 = 1 << 20;
/// Changes when a field of any `--stats-json` goes away or changes its meaning.
const STATS_FORMAT: u32 = 1;

/// Whether `path` stands for standard input or output.
pub(crate) fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// The contents of a configuration or a scenario.
pub(crate) fn read_settings(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|f| f.take(MAX_SETTINGS + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Failure::file("read", path, error))? as u64 > MAX_SETTINGS {
        return Err(Exit::Usage.with(format_args!("{} is over 1 MiB", path.display())));
    }
    Ok(bytes)
}

/// The upload token that is all of a file's text.
pub(crate) fn read_token(path: &Path) -> Result<Token, Failure> {
    let token = encoding_rs::UTF_8.decode(&read_settings(path)?).0.parse();
    token.map_err(|cause| Exit::Usage.with(format_args!("{}: {cause}", path.display())))
}

/// Prints a command's result. It has failed if that does not arrive.
pub(crate) fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()).map_err(Failure::stdout)
}

/// Writes `text` to a file, or prints it for `-`. A failure leaves the file as it was.
pub(crate) fn save(what: &str, path: &Path, text: &str) -> Result<(), Failure> {
    if is_standard(path) {
        return print(text);
    }
    durable::replace(path, text.as_bytes(), durable::Access::All)
        .map_err(|error| Failure::file(&format!("write {what} to"), path, error))
}

/// Prints a `summary`, unless the `stats` go there, and saves those if they are wanted.
pub(crate) fn report(
    summary: &str,
    stats_json: Option<&Path>,
    stats: impl Serialize,
) -> Result<(), Failure> {
    let printed = if stats_json.is_some_and(is_standard) { Ok(()) } else { print(summary) };
    printed.and(stats_json.map_or(Ok(()), |path| save_stats(path, stats)))
}

/// Writes the file that `--stats-json` names.
pub(crate) fn save_stats(path: &Path, stats: impl Serialize) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u32,
        #[serde(flatten)]
        stats: T,
    }
    let json = serde_json::to_string_pretty(&Versioned { format: STATS_FORMAT, stats });
    save("the statistics", path, &(json.map_err(|error| Exit::Local.with(error))? + "\n"))
}
