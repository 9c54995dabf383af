//! What is copied, and how fast.

use std::num::NonZeroU64;
use std::str::FromStr;

use glob::Pattern;
use serde::{Deserialize, Serialize};

use super::path::TreePath;

/// The settings of a copy that both ends follow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Options {
    /// Whether folders are copied. Default: no.
    pub recursive: bool,
    /// Whether to change nothing, and only report what would be copied. Default: no.
    pub dry_run: bool,
    /// What to leave out. Default: nothing.
    pub excludes: Vec<Exclude>,
    /// The most bytes of content to send in a second. Default: no limit.
    pub rate: Option<NonZeroU64>,
}

impl Options {
    pub(super) fn excludes(&self, path: &TreePath, is_folder: bool) -> bool {
        self.excludes.iter().any(|exclude| exclude.matches(path, is_folder))
    }
}

/// A pattern for paths to leave out, with `*`, `?` and `[a-z]` within a name.
///
/// As in rsync, it is matched against the end of a path, or against the whole if it begins with
/// `/`. If it ends with `/`, it matches only folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Exclude {
    text: String,
    names: Vec<Pattern>,
}

/// Why some text is not what it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(super) String);

impl FromStr for Exclude {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let pattern = text.trim_start_matches("./").trim_start_matches("**/");
        if pattern.trim_end_matches("/**").contains("**") {
            return Err(ParseError("** can stand only at the start or the end".into()));
        }
        let names = pattern.split('/').filter(|name| !name.is_empty());
        let names: Result<Vec<_>, _> =
            names.map(|it| Pattern::new(&it.replace("**", "*"))).collect();
        match names.map_err(|error| ParseError(error.msg.into()))? {
            names if names.is_empty() => Err(ParseError("the pattern is empty".into())),
            names => Ok(Self { text: text.into(), names }),
        }
    }
}

impl TryFrom<String> for Exclude {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl From<Exclude> for String {
    fn from(exclude: Exclude) -> Self {
        exclude.text
    }
}

impl Exclude {
    fn matches(&self, path: &TreePath, is_folder: bool) -> bool {
        let mut names = path.names().rev().map(String::from_utf8_lossy);
        (is_folder || !self.text.ends_with('/'))
            && self.names.iter().rev().all(|it| names.next().is_some_and(|name| it.matches(&name)))
            && (!self.text.starts_with('/') || names.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_rsync() {
        for (pattern, path, is_folder, expected) in [
            ("*.o", "src/a/b.o", false, true),
            ("*.o", "src/.b%FF.o", false, true),
            ("*.o", "src/b.old", false, false),
            ("target/", "src/target", false, false),
            ("target/", "src/target", true, true),
            ("a/*.o", "src/a/b.o", false, true),
            ("src/*.o", "src/a/b.o", false, false),
            ("/a", "src/a", true, false),
            ("/src/a", "src/a", true, true),
            ("**/cache/**", "src/cache/x", false, true),
            ("*", "", true, false),
        ] {
            let (exclude, path) = (pattern.parse::<Exclude>(), TreePath::from_url(path).unwrap());
            assert_eq!(exclude.unwrap().matches(&path, is_folder), expected, "{pattern} {path}");
        }
        assert!(["", "/", "a/**/b", "[a"].iter().all(|it| it.parse::<Exclude>().is_err()));
    }
}
