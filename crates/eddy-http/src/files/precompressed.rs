//! Files that were compressed ahead of time, and lie beside their original (RFC 9110 §12.5.3).

use std::path::{Path, PathBuf};

use http::{HeaderMap, header};

use super::root::{Entry, Found, View};
use super::verified;
use crate::hop;

/// Each coding with the end of its files' names, in the order in which they are preferred.
const CODINGS: [(&str, &str); 3] = [("br", ".br"), ("zstd", ".zst"), ("gzip", ".gz")];

/// The codings that a client accepts, the best first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Accepted(Vec<(&'static str, &'static str)>);

impl Accepted {
    pub(super) fn by(request: &HeaderMap) -> Self {
        let members = || hop::members(request, header::ACCEPT_ENCODING).filter_map(name_and_weight);
        let named = |name: &str| members().find(|it| it.0.eq_ignore_ascii_case(name));
        let weight = |name| named(name).or_else(|| named("*")).map_or(0.0, |it| it.1);
        let mut codings = CODINGS.to_vec();
        codings.retain(|(name, _)| weight(name) > 0.0 && weight(name) >= weight("identity"));
        codings.sort_by(|a, b| weight(b.0).total_cmp(&weight(a.0)));
        Self(codings)
    }

    /// The best compressed form of the `original` that was asked for as `name`. This blocks.
    pub(super) fn open(
        &self,
        view: &View<'_>,
        name: &Path,
        original: &Found,
    ) -> Option<(&'static str, Found)> {
        self.0.iter().find_map(|&(coding, end)| match view.open(&with_end(name, end)) {
            Ok(Entry::File(found)) => {
                verified::is_same(original, coding, &found).then_some((coding, found))
            }
            _ => None,
        })
    }
}

/// RFC 9110 §12.4.2.
fn name_and_weight(member: &[u8]) -> Option<(&str, f32)> {
    let member = str::from_utf8(member).ok()?;
    let (name, parameter) = member.split_once(';').unwrap_or((member, "q=1"));
    let weight = parameter.trim().strip_prefix(['q', 'Q'])?.strip_prefix('=')?;
    Some((name.trim(), weight.parse().ok()?))
}

fn with_end(name: &Path, end: &str) -> PathBuf {
    let mut name = name.as_os_str().to_owned();
    name.push(end);
    name.into()
}

/// Whether the file at this absolute path has a compressed form, usable or not. This blocks.
pub(super) fn exists_for(path: &Path) -> bool {
    CODINGS.iter().any(|(_, end)| with_end(path, end).symlink_metadata().is_ok())
}

/// Whether a file of this name could be the compressed form of another.
#[cfg(target_os = "linux")]
pub(super) fn could_be_named(name: &[u8]) -> bool {
    CODINGS.iter().any(|(_, end)| name.ends_with(end.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_come_before_the_servers_order() {
        for (field, expected) in [
            ("gzip, deflate, br, zstd", &["br", "zstd", "gzip"][..]),
            ("GZIP ; Q=1.0, br;q=0.5", &["gzip", "br"]),
            ("*, br;q=0", &["zstd", "gzip"]),
            ("gzip;q=0.5, identity", &[]),
            ("br;q=nan, gzip;q=, zstd;x=1", &[]),
            ("", &[]),
        ] {
            let request = HeaderMap::from_iter([(header::ACCEPT_ENCODING, field.parse().unwrap())]);
            let names: Vec<_> = Accepted::by(&request).0.iter().map(|it| it.0).collect();
            assert_eq!(names, expected, "{field}");
        }
    }
}
