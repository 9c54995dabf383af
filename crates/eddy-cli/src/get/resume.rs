//! Decides whether a response continues the very version that a partial download holds.

use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use serde::{Deserialize, Serialize};

use crate::client::url::Url;

/// The version of a resource that a download began with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Source {
    url: String,
    pub(super) length: u64,
    validator: Validator,
}

/// A strong validator: it changes whenever a byte does (RFC 9110 §8.8.1).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Validator {
    Etag(String),
    LastModified(String),
}

impl Source {
    /// `None` if the response does not identify its version, and so cannot be resumed.
    pub(super) fn of(url: &Url, headers: &HeaderMap) -> Option<Self> {
        Self::with_length(url, headers, content_length(headers)?)
    }

    /// The same for a response that should hold just `range`, and `None` if it does not.
    pub(super) fn of_range<B>(
        url: &Url,
        response: &Response<B>,
        range: &Range<u64>,
    ) -> Option<Self> {
        let headers = response.headers();
        let expected = format!("bytes {}-{}/", range.start, range.end - 1);
        let length = text(headers, header::CONTENT_RANGE)?.strip_prefix(&expected)?.parse().ok()?;
        let fits = response.status() == StatusCode::PARTIAL_CONTENT && length >= range.end;
        Self::with_length(url, headers, length).filter(|_| fits)
    }

    fn with_length(url: &Url, headers: &HeaderMap, length: u64) -> Option<Self> {
        let date = |name| date(headers, name);
        // RFC 9110 §13.1.5, §8.8.2.2
        let validator = match text(headers, header::ETAG) {
            Some(etag) if etag.starts_with("W/") => return None,
            Some(etag) => Validator::Etag(etag.into()),
            None if date(header::LAST_MODIFIED)? + Duration::from_secs(1) > date(header::DATE)? => {
                return None;
            }
            None => Validator::LastModified(text(headers, header::LAST_MODIFIED)?.into()),
        };
        Some(Self { url: url.to_string(), length, validator })
    }

    /// How to go on towards `url` from `held` bytes of this version.
    pub(super) fn resumption(self, url: &Url, held: u64) -> Option<Resumption> {
        // If nothing is missing, asking for the last byte still proves the version.
        let offset = held.min(self.length.checked_sub(1)?);
        let usable = self.url == url.to_string() && (1..=self.length).contains(&held);
        self.resumption_at(offset).filter(|_| usable)
    }

    /// How to get this version from `offset` on.
    pub(super) fn resumption_at(&self, offset: u64) -> Option<Resumption> {
        let (name, value) = match &self.validator {
            Validator::Etag(value) => (header::ETAG, value),
            Validator::LastModified(value) => (header::LAST_MODIFIED, value),
        };
        let validator = (name, value.parse().ok()?);
        (offset < self.length).then_some(Resumption { offset, length: self.length, validator })
    }
}

#[derive(Debug)]
pub(super) struct Resumption {
    pub(super) offset: u64,
    length: u64,
    validator: (HeaderName, HeaderValue),
}

impl Resumption {
    pub(super) fn request_headers(&self) -> HeaderMap {
        let mut headers = range_header(format_args!("{}-", self.offset));
        headers.insert(header::IF_RANGE, self.validator.1.clone());
        headers
    }

    /// Whether `response` holds all the rest of the same version.
    pub(super) fn is_continued_by<B>(&self, response: &Response<B>) -> bool {
        let Self { offset, length, validator: (name, value) } = self;
        let headers = response.headers();
        response.status() == StatusCode::PARTIAL_CONTENT
            && headers.get(name) == Some(value)
            && text(headers, header::CONTENT_RANGE)
                == Some(&format!("bytes {offset}-{}/{length}", length - 1))
            && content_length(headers) == Some(length - offset)
    }
}

pub(super) fn range_header(range: impl Display) -> HeaderMap {
    format!("bytes={range}").parse().map(|range| (header::RANGE, range)).into_iter().collect()
}

pub(super) fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(text(headers, name)?).ok()
}

pub(super) fn content_length(headers: &HeaderMap) -> Option<u64> {
    text(headers, header::CONTENT_LENGTH)?.parse().ok()
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resumption(fields: &[(&'static str, &str)], url: &str, held: u64) -> Option<Resumption> {
        let fields =
            [fields, &[("content-length", "10"), ("date", "Mon, 01 Jan 2024 00:00:09 GMT")]]
                .concat();
        let headers =
            fields.iter().map(|(n, v)| (HeaderName::from_static(n), v.parse().unwrap())).collect();
        Source::of(&"a.test/f".parse().unwrap(), &headers)?.resumption(&url.parse().unwrap(), held)
    }

    #[test]
    fn only_a_strong_validator_allows_resuming() {
        let old = ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");
        let fresh = ("last-modified", "Mon, 01 Jan 2024 00:00:09 GMT");
        let resumes = |fields| resumption(fields, "a.test/f", 4).is_some();
        let (strong, weak) = ([("etag", "\"1\"")], [("etag", "W/\"1\""), old]);
        assert_eq!(
            [&strong[..], &[old], &weak, &[fresh], &[]].map(resumes),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn the_partial_file_must_fit_the_source() {
        let offset = |url, held| resumption(&[("etag", "\"1\"")], url, held).map(|r| r.offset);
        assert_eq!(
            [0, 4, 10, 11].map(|held| offset("a.test/f", held)),
            [None, Some(4), Some(9), None]
        );
        assert_eq!(offset("a.test/other", 4), None);
    }
}
