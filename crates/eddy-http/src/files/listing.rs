//! A page that lists a folder.

use std::fmt::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::names::{MAX_NAMES, Names};
use crate::budget::{Account, MIN_PIECE, Reservation, Resource};

/// With `:` escaped, no name can pass for a scheme.
const IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

const TOP: &str = r#"<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<style>body { font-family: sans-serif } td { padding-right: 2em } td + td { text-align: right }</style>
"#;

/// A page that is written as the client takes it. Only the names wait in memory.
#[derive(Debug)]
pub(super) struct Listing {
    names: Arc<Names>,
    next_row: usize,
    /// What comes before the rows, and after them. Each is empty once it has been taken.
    top: String,
    bottom: String,
    remaining: u64,
    memory: Reservation,
}

pub(super) struct Row<'a> {
    pub(super) name: &'a str,
    /// `None` for a folder.
    pub(super) size: Option<u64>,
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (link, text) = (utf8_percent_encode(self.name, IN_LINKS), Text(self.name));
        match self.size {
            None => writeln!(f, r#"<tr><td><a href="{link}/">{text}/</a>"#),
            Some(size) => writeln!(f, r#"<tr><td><a href="{link}">{text}</a><td>{size}"#),
        }
    }
}

impl Listing {
    /// Shows `names` under the `title` that the request gave their folder.
    pub(super) fn new(names: Arc<Names>, title: &str, account: &Arc<Account>) -> Self {
        let (top, bottom) = (top(title), bottom(names.is_cut));
        let remaining = (top.len() + names.page_length + bottom.len()) as u64;
        let memory = account.reserve(Resource::Buffers, top.len() + 2 * MIN_PIECE);
        Self { names, next_row: 0, top, bottom, remaining, memory }
    }

    pub(super) fn remaining(&self) -> u64 {
        self.remaining
    }

    pub(super) fn next_piece(&mut self) -> Bytes {
        let (account, mut piece) = (self.memory.account(), std::mem::take(&mut self.top));
        // Writing a piece keeps the worker from its other connections.
        let size = account.budget.piece_size().min(32 << 10);
        while let Some(row) = self.names.row(self.next_row).filter(|_| piece.len() < size) {
            _ = write!(piece, "{row}");
            self.next_row += 1;
        }
        if self.names.row(self.next_row).is_none() {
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
