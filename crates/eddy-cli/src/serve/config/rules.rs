//! Finds the line that breaks a rule between flags, such as that two exclude each other.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::file::ConfigFile;
use super::keys::Entry;
use crate::failure::Failure;

/// Blames the first entry with which `parse` fails as it does with all. An error that needs no
/// entry is the command line's, and is left for clap to report.
pub(super) fn check<T>(
    file: &ConfigFile,
    entries: &[Entry],
    parse: impl Fn(&[Entry]) -> Result<T, clap::Error>,
) -> Result<(), Failure> {
    let Err(error) = parse(entries) else { return Ok(()) };
    let Some(subject) = named(&error, ContextKind::InvalidArg).into_iter().next() else {
        return Ok(());
    };
    let is_same = |other: &clap::Error| {
        other.kind() == error.kind() && named(other, ContextKind::InvalidArg).contains(&subject)
    };
    let fails = |count| Some((count, parse(&entries[..count]).err().filter(is_same)?));
    let Some((count @ 1.., first)) = (0..=entries.len()).find_map(fails) else { return Ok(()) };
    let Entry { key, line, .. } = &entries[count - 1];
    let cause = match first.kind() {
        ErrorKind::MissingRequiredArgument => format!("{key} needs {subject}"),
        ErrorKind::ArgumentConflict if *key != subject => {
            format!("{key} cannot be used with {subject}")
        }
        ErrorKind::ArgumentConflict => {
            let others = named(&first, ContextKind::PriorArg).join(" or ");
            format!("{key} cannot be used with {others}")
        }
        kind => format!("{key}: {kind}"),
    };
    Err(file.refuse(*line, cause))
}

/// The keys of the flags that clap shows as `--proxy <URL>` or `[DIR]`.
fn named(error: &clap::Error, role: ContextKind) -> Vec<String> {
    let shown = match error.get(role) {
        Some(ContextValue::String(one)) => std::slice::from_ref(one),
        Some(ContextValue::Strings(several)) => several,
        _ => &[],
    };
    let name = |shown: &String| {
        let first = shown.split(' ').next().unwrap_or_default();
        first.trim_matches(['-', '[', ']', '<', '>']).to_lowercase()
    };
    shown.iter().map(name).collect()
}
