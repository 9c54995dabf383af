//! A page that lists a folder.

use std::fmt::{self, Write};
use std::fs::Metadata;
use std::io;
use std::path::Path;

use http::{HeaderMap, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::root::Root;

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

/// The page for a request's path, with those names that can be requested. This blocks.
pub(super) fn page(root: &Root, path: &str) -> io::Result<String> {
    let path = percent_decode_str(path).decode_utf8().or(Err(io::ErrorKind::NotFound))?;
    let relative = Path::new(path.trim_start_matches('/'));
    let mut names = root.resolve(relative).ok_or(io::ErrorKind::NotFound)?.read_dir()?.flatten();
    let mut rows: Vec<(String, Metadata)> = (names.by_ref().take(MAX_NAMES))
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let metadata = root.resolve(&relative.join(&name))?.symlink_metadata().ok()?;
            (metadata.is_dir() || metadata.is_file()).then_some((name, metadata))
        })
        .collect();
    rows.sort_by_cached_key(|(name, metadata)| (metadata.is_file(), name.to_lowercase()));
    let mut page = String::new();
    render(&mut page, &path, &rows, names.next().is_some()).map_err(io::Error::other)?;
    Ok(page)
}

fn render(page: &mut String, path: &str, rows: &[(String, Metadata)], is_cut: bool) -> fmt::Result {
    writeln!(page, "{TOP}<title>{0}</title>\n<h1>{0}</h1>\n<table>", Text(path))?;
    if path != "/" {
        writeln!(page, r#"<tr><td><a href="../">../</a>"#)?;
    }
    for (name, metadata) in rows {
        let (link, text) = (utf8_percent_encode(name, IN_LINKS), Text(name));
        match metadata.is_dir() {
            true => writeln!(page, r#"<tr><td><a href="{link}/">{text}/</a>"#)?,
            false => {
                writeln!(page, r#"<tr><td><a href="{link}">{text}</a><td>{}"#, metadata.len())?
            }
        }
    }
    writeln!(page, "</table>")?;
    if is_cut {
        writeln!(
            page,
            "<p>This folder has more than {MAX_NAMES} entries. The rest are not shown."
        )?;
    }
    Ok(())
}

pub(super) fn headers(page: &str) -> HeaderMap {
    let policy = "default-src 'none'; style-src 'unsafe-inline'";
    HeaderMap::from_iter([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8")),
        (header::CONTENT_LENGTH, page.len().into()),
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
    ])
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
