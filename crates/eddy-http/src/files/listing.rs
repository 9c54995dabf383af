//! A page that lists a folder.

use std::fmt::{self, Write};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::root::View;
use crate::budget::{Account, Reservation, Resource};

/// The most names that one page looks at.
const MAX_NAMES: usize = 20_000;
/// With `:` escaped, no name can pass for a scheme.
const IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

const TOP: &str = r#"<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<style>body { font-family: sans-serif } td { padding-right: 2em } td + td { text-align: right }</style>
"#;

/// What a row takes in memory beside its name.
const ROW_STATE: usize = 64;

/// A page that is written as the client takes it. Only the names wait in memory.
#[derive(Debug)]
pub(super) struct Listing {
    /// The last comes first.
    rows: Vec<Row>,
    /// What comes before the rows, until it has been taken, and what comes after them.
    top: String,
    bottom: String,
    remaining: u64,
    memory: Reservation,
}

#[derive(Debug)]
struct Row {
    name: Box<str>,
    /// `None` for a folder.
    size: Option<u64>,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (link, text) = (utf8_percent_encode(&self.name, IN_LINKS), Text(&self.name));
        match self.size {
            None => writeln!(f, r#"<tr><td><a href="{link}/">{text}/</a>"#),
            Some(size) => writeln!(f, r#"<tr><td><a href="{link}">{text}</a><td>{size}"#),
        }
    }
}

impl Listing {
    /// Lists `folder` under the `title` that the request gave it. This blocks.
    pub(super) fn read(
        view: &View<'_>,
        folder: &Path,
        title: &str,
        account: &Arc<Account>,
    ) -> io::Result<Self> {
        let (mut entries, mut rows) = (folder.read_dir()?, Vec::new());
        for entry in entries.by_ref().take(MAX_NAMES) {
            let entry = entry?;
            let metadata = entry.metadata().ok().and_then(|it| view.describe(&entry.path(), it));
            if let (Ok(name), Some(metadata)) = (entry.file_name().into_string(), metadata) {
                let size = metadata.is_file().then_some(metadata.len());
                rows.push(Row { name: name.into(), size });
            }
        }
        rows.sort_by_cached_key(|row| (row.size.is_some(), row.name.to_lowercase()));
        rows.reverse();
        let (top, bottom) = (top(title), bottom(entries.next().is_some()));
        let length: usize = rows.iter().map(|row| row.to_string().len()).sum();
        let remaining = (top.len() + length + bottom.len()) as u64;
        let size: usize = rows.iter().map(|row| row.name.len() + ROW_STATE).sum();
        let memory = account.reserve(Resource::Buffers, top.len() + size);
        Ok(Self { rows, top, bottom, remaining, memory })
    }

    pub(super) fn remaining(&self) -> u64 {
        self.remaining
    }

    pub(super) fn next_piece(&mut self) -> Bytes {
        let (account, mut piece) = (self.memory.account(), std::mem::take(&mut self.top));
        // Writing a piece keeps the worker from its other connections.
        let size = account.budget.piece_size().min(32 << 10);
        while let Some(row) = self.rows.pop_if(|_| piece.len() < size) {
            _ = write!(piece, "{row}");
        }
        if self.rows.is_empty() {
            piece += &std::mem::take(&mut self.bottom);
        }
        piece.shrink_to_fit();
        self.remaining -= piece.len() as u64;
        account.reserve(Resource::Content, piece.len()).attach(piece)
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let policy = "default-src 'none'; style-src 'unsafe-inline'";
        HeaderMap::from_iter([
            (header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8")),
            (header::CONTENT_LENGTH, self.remaining.into()),
            (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy)),
            (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        ])
    }
}

fn top(title: &str) -> String {
    let parent = if title == "/" { "" } else { "<tr><td><a href=\"../\">../</a>\n" };
    format!("{TOP}<title>{0}</title>\n<h1>{0}</h1>\n<table>\n{parent}", Text(title))
}

fn bottom(is_cut: bool) -> String {
    let cut =
        format!("<p>This folder has more than {MAX_NAMES} entries. The rest are not shown.\n");
    format!("</table>\n{}", if is_cut { &cut } else { "" })
}

/// Text that stays text in HTML.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            // These reverse text, so that "gpj.exe" would read "exe.jpg".
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => f.write_char('\u{fffd}'),
            _ if character.is_control() => f.write_char('\u{fffd}'),
            _ => f.write_char(character),
        })
    }
}
