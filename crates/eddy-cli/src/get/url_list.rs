//! `--urls FILE`.

use std::path::Path;

use crate::client::input::read_whole;
use crate::client::url::Url;
use crate::failure::{Exit, Failure};

/// One URL on each line. Empty lines, and those that begin with `#`, are left out.
pub(super) fn read(path: &Path) -> Result<Vec<Url>, Failure> {
    let bytes = read_whole(path)?;
    // This heeds a byte-order mark, one of UTF-16 too.
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(line, number)| parse(line).map_err(|cause| Exit::Usage.with(cause).at(path, number)))
        .collect()
}

fn parse(line: &str) -> Result<Url, String> {
    if line.contains(['\u{fffd}', '\0']) {
        return Err("the file is not UTF-8 text; save it as that".into());
    }
    if line.contains(char::is_whitespace) {
        return Err("a line has one URL and nothing else; write a space in it as %20".into());
    }
    line.parse()
}
