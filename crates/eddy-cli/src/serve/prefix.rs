//! Path prefixes, which choose an upstream.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Whole segments, percent-decoded. Without any it matches every request.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Prefix(Vec<Vec<u8>>);

impl Prefix {
    /// `/api`, `/api/` and `/api/*` are the same.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let path = text.strip_suffix("/*").unwrap_or(text).trim_end_matches('/');
        if !text.starts_with('/') || path.contains(['*', '?', '#', '\\']) || path.contains("//") {
            return Err(r#"expected the start of a path, such as "/api""#);
        }
        if has_dot_segment(&Cow::from(percent_decode_str(path))) {
            return Err("a prefix cannot have . or .. as a segment");
        }
        Ok(Self(path.split('/').skip(1).map(|it| percent_decode_str(it).collect()).collect()))
    }

    pub(super) fn segments(&self) -> usize {
        self.0.len()
    }

    /// `%2F` does not end a segment (RFC 3986 §2.2).
    pub(super) fn matches(&self, path: &str) -> bool {
        let mut segments = path.split('/').skip(1).map(percent_decode_str);
        self.0.iter().all(|own| segments.next().is_some_and(|it| it.eq(own.iter().copied())))
    }
}

impl std::fmt::Display for Prefix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let segments =
            self.0.iter().map(|it| String::from_utf8_lossy(it).escape_debug().to_string());
        write!(f, "/{}", segments.collect::<Vec<_>>().join("/"))
    }
}

/// The segments of a decoded path in the loosest reading. Some applications merge slashes or take `\` for
/// one, and servlets drop what follows `;`.
fn loose_segments(decoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let segments = decoded.split(|&byte| byte == b'/' || byte == b'\\');
    segments.filter_map(|it| it.split(|&byte| byte == b';').next()).filter(|it| !it.is_empty())
}

/// Whether some application could take a segment for `.` or `..`, and so leave its prefix. Browsers send
/// none such.
fn has_dot_segment(decoded: &[u8]) -> bool {
    loose_segments(decoded).any(|it| matches!(it, b"." | b".."))
}

/// Whether whoever gets the request could read its path as that of another part of the site. It could
/// if the path has a dot segment, or is under a prefix only in a loose reading, as `//api/x` is.
pub(super) fn is_ambiguous<'a>(path: &str, prefixes: impl Iterator<Item = &'a Prefix>) -> bool {
    let mut prefixes = prefixes.filter(|it| it.segments() > 0).peekable();
    if prefixes.peek().is_none() {
        return false;
    }
    let decoded = Cow::from(percent_decode_str(path));
    let is_evaded = |prefix: &Prefix| {
        let start = loose_segments(&decoded).take(prefix.segments());
        start.eq(prefix.0.iter().map(Vec::as_slice)) && !prefix.matches(path)
    };
    has_dot_segment(&decoded) || prefixes.any(is_evaded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_whole_segments() {
        for text in ["/api", "/api/", "/api/*", "/%61pi"] {
            let prefix = Prefix::parse(text).unwrap();
            assert!(["/api", "/api/", "/api/x", "/%61pi/x"].iter().all(|it| prefix.matches(it)));
            let others = ["/", "/apix", "/api%2fx", "//api", "/API", "/x/api", "/api;x", "*", ""];
            assert!(!others.iter().any(|it| prefix.matches(it)), "{text}");
        }
        assert!(["/", "/*"].iter().all(|it| Prefix::parse(it) == Ok(Prefix::default())));
        assert!(
            ["", "api", "/a*", "/a//b", "/a/..", "/a?b"]
                .iter()
                .all(|it| Prefix::parse(it).is_err())
        );
    }

    #[test]
    fn a_dot_segment_is_found_in_every_spelling() {
        let spellings =
            ["/a/..", "/a/./b", "/a/%2e%2E/b", "/a%2f..", "/a/..%5cb", "/a/..;x/b", "/a\\.."];
        let prefixes = [Prefix::parse("/api").unwrap()];
        let is_found = |path| is_ambiguous(path, prefixes.iter());
        assert!(spellings.into_iter().all(is_found));
        assert!(!["/", "/a..", "/...", "/.well-known/a", "/a/..b"].into_iter().any(is_found));
    }
}
