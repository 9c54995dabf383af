//! Commands for a POSIX shell.

use std::env;

/// "eddy" if the shell would find this very program by that name, or else its path.
pub(crate) fn program() -> String {
    let Ok(this) = env::current_exe() else { return "eddy".into() };
    let path = env::var_os("PATH").unwrap_or_default();
    let name = format!("eddy{}", env::consts::EXE_SUFFIX);
    let found = env::split_paths(&path).find_map(|folder| folder.join(&name).canonicalize().ok());
    // Only Linux resolves the links in the program's own path.
    let is_found = found.is_some() && found == this.canonicalize().ok();
    if is_found { "eddy".into() } else { this.to_string_lossy().into() }
}

/// Makes `word` one argument. A `#` begins a comment only at the start of a word.
pub(crate) fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:#".contains(c);
    if word.chars().all(is_plain) && !word.starts_with('#') {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
