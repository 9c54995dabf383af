//! File names from URLs and headers. Each is one plain name, which cannot leave its folder.

use std::collections::{HashMap, HashSet};

use http::{HeaderMap, header};
use percent_encoding::{percent_decode, percent_decode_str};

use crate::client::url::Url;

const DEFAULT: &str = "index.html";
/// Leaves room for a number within the usual 255 bytes.
const MAX_LENGTH: usize = 245;

/// The last segment of the path, decoded unless that would make it more than a name.
pub(super) fn of_url(url: &Url) -> String {
    let segment = url.uri.path().rsplit(['/', '\\']).next().unwrap_or_default();
    let decoded = percent_decode_str(segment).decode_utf8().ok();
    decoded.and_then(|name| plain(&name)).or_else(|| plain(segment)).unwrap_or(DEFAULT.into())
}

/// The name in `content-disposition`, without any folder (RFC 6266 §4.3). It is never hidden.
pub(super) fn of_headers(headers: &HeaderMap) -> Option<String> {
    let field = String::from_utf8_lossy(headers.get(header::CONTENT_DISPOSITION)?.as_bytes());
    let parameters = parameters(&field);
    let find = |wanted: &str| {
        parameters
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value)
    };
    // RFC 8187 §3.2
    let extended = find("filename*").and_then(|value| {
        let (charset, rest) = value.split_once('\'')?;
        let text = percent_decode(rest.split_once('\'')?.1.as_bytes()).decode_utf8().ok()?;
        charset.eq_ignore_ascii_case("utf-8").then(|| text.into_owned())
    });
    let path = extended.or_else(|| find("filename").cloned())?;
    plain(path.rsplit(['/', '\\']).next()?.trim_start_matches(['.', ' ']))
}

/// The `name=value` pairs between semicolons, with quoted strings unquoted.
fn parameters(field: &str) -> Vec<(String, String)> {
    let (mut pieces, mut piece, mut quoted) = (Vec::new(), String::new(), false);
    let mut characters = field.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => piece.extend(characters.next()),
            ';' if !quoted => pieces.push(std::mem::take(&mut piece)),
            other => piece.push(other),
        }
    }
    pieces.push(piece);
    let pairs = pieces.iter().filter_map(|piece| piece.split_once('='));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

fn plain(name: &str) -> Option<String> {
    let is_special = |c: char| c.is_control() || c == '/' || c == '\\';
    if name.trim_matches(['.', ' ']).is_empty()
        || name.contains(is_special)
        || (cfg!(windows) && !suits_windows(name))
    {
        return None;
    }
    let end = (0..=name.len().min(MAX_LENGTH)).rfind(|&end| name.is_char_boundary(end))?;
    let name = &name[..end];
    // Another download's working files have these names.
    let is_ours = [".eddy-part", ".eddy-source"].iter().any(|s| name.to_lowercase().ends_with(s));
    Some(if is_ours { format!("{name}_") } else { name.into() })
}

/// Windows reserves some characters, drops a last dot or space, and takes `nul.txt` for a device.
fn suits_windows(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_device = ["CON", "CONIN$", "CONOUT$", "PRN", "AUX", "NUL"].contains(&&*stem)
        || port.is_some_and(|number| number.parse().is_ok_and(char::is_numeric));
    !is_device && !name.contains(['<', '>', ':', '"', '|', '?', '*']) && !name.ends_with(['.', ' '])
}

/// The names given out in this run.
#[derive(Debug, Default)]
pub(super) struct Taken {
    names: HashSet<String>,
    /// The last number that each name got, so that many URLs of one name take linear time.
    numbers: HashMap<String, u64>,
}

impl Taken {
    /// `name`, or the next of `name.1`, `name.2` and so on that is new and that `is_free` accepts.
    pub(super) fn claim(&mut self, name: &str, is_free: impl Fn(&str) -> bool) -> String {
        let mut candidate = name.to_owned();
        while self.names.contains(&key(&candidate)) || !is_free(&candidate) {
            let number = self.numbers.entry(key(name)).or_default();
            *number += 1;
            candidate = format!("{name}.{number}");
        }
        self.names.insert(key(&candidate));
        candidate
    }

    pub(super) fn release(&mut self, name: &str) {
        self.names.remove(&key(name));
    }
}

/// The usual file systems of macOS and Windows ignore case.
fn key(name: &str) -> String {
    if cfg!(any(target_os = "macos", windows)) { name.to_lowercase() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_one_plain_name() {
        for (path, name) in [
            ("a/b%20c.txt?d/e", "b c.txt"),
            ("a/", DEFAULT),
            ("a/..", DEFAULT),
            ("%2e%2e", DEFAULT),
            ("..%2f..%2fx", "..%2f..%2fx"),
            ("a%0Ab%00", "a%0Ab%00"),
            ("%ff", "%ff"),
            ("x.eddy-part", "x.eddy-part_"),
            (&"é".repeat(200), &"é".repeat(122)),
        ] {
            assert_eq!(of_url(&format!("a.test/{path}").parse().unwrap()), name);
        }
    }

    #[test]
    fn a_name_that_many_want_is_not_searched_from_its_start() {
        let (mut taken, asked) = (Taken::default(), std::cell::Cell::new(0));
        let is_free = |name: &str| {
            asked.set(asked.get() + 1);
            name.len() > "a.99".len()
        };
        let names: Vec<_> = (0..1000).map(|_| taken.claim("a", is_free)).collect();
        assert_eq!([&names[0], &names[999]], ["a.100", "a.1099"]);
        assert!(asked.get() <= 2100, "{asked:?}");
    }

    #[test]
    fn devices_and_streams_are_no_names_on_windows() {
        for name in ["nul", "Con.tar.gz", "aux .c", "COM1", "lpt².txt", "a:b", "a?", "a.", "a "] {
            assert!(!suits_windows(name), "{name}");
        }
        assert!(["null", "a.con", "com", "com10", "a b.c"].into_iter().all(suits_windows));
    }

    #[test]
    fn a_header_gives_one_plain_name_or_none() {
        for (field, name) in [
            (
                r#"attachment; filename="a;b \"c\".txt""#,
                (!cfg!(windows)).then_some(r#"a;b "c".txt"#),
            ),
            ("attachment; filename=a; FILENAME*=UTF-8'en'%C3%A4", Some("ä")),
            ("attachment; filename=../../x", Some("x")),
            (r#"attachment; filename="C:\\d\\x""#, Some("x")),
            ("attachment; filename*=utf-8''%2Fa%2F.profile", Some("profile")),
            ("attachment; filename*=utf-8''a%0Ab", None),
            ("attachment; filename=..", None),
            ("inline", None),
        ] {
            let headers =
                [(header::CONTENT_DISPOSITION, field.parse().unwrap())].into_iter().collect();
            assert_eq!(of_headers(&headers).as_deref(), name, "{field}");
        }
    }
}
