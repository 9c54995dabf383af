//! Decides whether a response continues the very version that a partial download holds.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use eddy_http::Redirected;
use http::{HeaderMap, HeaderName, Response, StatusCode, Uri, header};
use serde::{Deserialize, Serialize};

/// Reproducible builds give every version of a file one date: Nix 1970, ZIP 1980 and npm 1985. This
/// is 1991, before the web.
const LAST_PLACEHOLDER_DATE: Duration = Duration::from_secs(662_688_000);
/// The parameters with which a redirect's target is signed anew for each request: parts of their
/// names, and the whole names of Azure's.
const SIGNING_WORDS: [&str; 8] =
    ["expires", "sig", "token", "jwt", "policy", "key-pair-id", "x-amz-", "x-goog-"];
const SIGNING_NAMES: [&str; 4] = ["se", "st", "ske", "skt"];

/// The version of a resource that a download began with. It has a strong validator, which changes
/// whenever a byte does (RFC 9110 §8.8.1).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    /// A URL can hold a credential, so only its digest is kept.
    url_sha256: String,
    /// That of the URL which answered after any redirects, if it was recorded.
    location_sha256: Option<String>,
    pub(crate) length: u64,
    etag: Option<String>,
    last_modified: Option<String>,
    content_encoding: Option<String>,
}

impl Source {
    /// The version that `response` holds all or a range of. `None` if it does not identify one.
    pub(crate) fn of<B>(url: &Uri, response: &Response<B>) -> Option<Self> {
        let headers = response.headers();
        let length = match response.status() {
            StatusCode::OK => content_length(headers)?,
            StatusCode::PARTIAL_CONTENT => {
                text(headers, header::CONTENT_RANGE)?.rsplit_once('/')?.1.parse().ok()?
            }
            _ => return None,
        };
        let field = |name| text(headers, name).map(String::from);
        has_strong_validator(headers, length).then(|| Self {
            url_sha256: sha256(&url.to_string()),
            location_sha256: Some(location_digest(url, response)),
            length,
            etag: field(header::ETAG),
            last_modified: field(header::LAST_MODIFIED),
            content_encoding: field(header::CONTENT_ENCODING),
        })
    }

    /// A version of which only the URL, the length and one validator were recorded.
    pub(crate) fn with_validator(
        url: &Uri,
        length: u64,
        etag: Option<String>,
        last_modified: Option<String>,
    ) -> Self {
        let url_sha256 = sha256(&url.to_string());
        Self {
            url_sha256,
            location_sha256: None,
            length,
            etag,
            last_modified,
            content_encoding: None,
        }
    }

    /// A validator holds for one URL only, and any part of a query may choose the content.
    pub(crate) fn is_at(&self, url: &Uri) -> bool {
        self.url_sha256 == sha256(&url.to_string())
    }

    /// Whether only a date and a length tell this version from others. Tools can set a date.
    pub(crate) fn rests_on_date(&self) -> bool {
        let date = self.last_modified.as_deref().and_then(since_1970);
        self.etag
            .as_ref()
            .is_none_or(|etag| date.is_some_and(|it| repeats_date(etag, it, self.length)))
    }

    /// Asks for this version from `offset` on, or else for all of the current one.
    pub(crate) fn request_from(&self, offset: u64) -> HeaderMap {
        let validator = self.etag.as_ref().or(self.last_modified.as_ref());
        let fields =
            [(header::RANGE, Some(&format!("bytes={offset}-"))), (header::IF_RANGE, validator)];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?))).collect()
    }

    /// Whether `response` holds all the rest of this version from `offset` on.
    pub(crate) fn is_continued_by<B>(
        &self,
        url: &Uri,
        response: &Response<B>,
        offset: u64,
    ) -> bool {
        let (headers, length) = (response.headers(), self.length);
        let field = |name| text(headers, name);
        // RFC 9110 §15.3.7: such a response may leave out what the client has already.
        let agrees =
            |name, ours: &Option<String>| field(name).is_none_or(|it| Some(it) == ours.as_deref());
        let is_same_version = match (&self.etag, &self.last_modified) {
            (Some(etag), None) => field(header::ETAG) == Some(etag),
            (Some(etag), date) => {
                field(header::ETAG) == Some(etag) && agrees(header::LAST_MODIFIED, date)
            }
            (None, date) => {
                field(header::ETAG).is_none() && field(header::LAST_MODIFIED) == date.as_deref()
            }
        };
        offset < length
            && response.status() == StatusCode::PARTIAL_CONTENT
            && is_same_version
            && has_strong_validator(headers, length)
            && agrees(header::CONTENT_ENCODING, &self.content_encoding)
            && self.location_sha256.iter().all(|it| *it == location_digest(url, response))
            && field(header::CONTENT_RANGE)
                == Some(&format!("bytes {offset}-{}/{length}", length - 1))
            && content_length(headers) == Some(length - offset)
    }
}

/// RFC 9110 §13.1.5, §8.8.2.2.
fn has_strong_validator(headers: &HeaderMap, length: u64) -> bool {
    let seconds = |name| text(headers, name).and_then(since_1970);
    let (modified, now) = (seconds(header::LAST_MODIFIED), seconds(header::DATE));
    let is_date_strong = modified.is_some_and(|it| it > LAST_PLACEHOLDER_DATE && Some(it) < now);
    match text(headers, header::ETAG) {
        Some(etag) if etag.starts_with("W/") => false,
        Some(etag) if !modified.is_some_and(|date| repeats_date(etag, date, length)) => true,
        _ => is_date_strong,
    }
}

fn since_1970(date: &str) -> Option<Duration> {
    httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

/// The entity tags of nginx and Apache tell no more than the date and the length do.
fn repeats_date(etag: &str, date: Duration, length: u64) -> bool {
    etag == format!("\"{:x}-{length:x}\"", date.as_secs())
        || etag == format!("\"{length:x}-{:x}\"", date.as_micros())
}

fn location_digest<B>(url: &Uri, response: &Response<B>) -> String {
    let is_signing = |parameter: &&str| {
        let name = parameter.split('=').next().unwrap_or_default().to_ascii_lowercase();
        SIGNING_WORDS.iter().any(|word| name.contains(word)) || SIGNING_NAMES.contains(&&*name)
    };
    let Some(redirected) = response.extensions().get::<Redirected>() else {
        return sha256(&url.to_string());
    };
    let target = redirected.uri.to_string();
    let (place, query) = target.split_once('?').unwrap_or((&target, ""));
    let kept: Vec<_> = query.split('&').filter(|it| !is_signing(it)).collect();
    sha256(&format!("{place}?{}", kept.join("&")))
}

pub(crate) fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    text(headers, header::CONTENT_LENGTH)?.parse().ok()
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    type Fields<'a> = &'a [(&'a str, &'a str)];

    const ETAG: (&str, &str) = ("etag", "\"1\"");
    const OLD: (&str, &str) = ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");
    const FRESH: (&str, &str) = ("last-modified", "Mon, 01 Jan 2024 00:00:09 GMT");
    const FIXED: (&str, &str) = ("last-modified", "Thu, 01 Jan 1970 00:00:01 GMT");

    fn response(status: u16, length: &str, fields: Fields<'_>) -> Response<()> {
        let start = Response::builder().status(status).header("content-length", length);
        let start = start.header("date", FRESH.1).header("content-range", "bytes 4-9/10");
        fields.iter().fold(start, |it, &(name, value)| it.header(name, value)).body(()).unwrap()
    }

    #[test]
    fn only_a_strong_validator_allows_resuming() {
        let url = "https://a.test/f".parse().unwrap();
        let resumes = |fields: Fields<'_>| Source::of(&url, &response(200, "10", fields)).is_some();
        assert!(
            [&[ETAG][..], &[OLD], &[ETAG, FIXED], &[("etag", "\"65920080-a\""), OLD]].map(resumes)
                == [true; 4]
        );
        for weak in [
            &[("etag", "W/\"1\""), OLD][..],
            &[FRESH],
            &[FIXED],
            &[("etag", "\"1-a\""), FIXED],
            &[("etag", "\"a-f4240\""), FIXED],
            &[("etag", "\"65920089-a\""), FRESH],
            &[],
        ] {
            assert!(!resumes(weak), "{weak:?}");
        }
    }

    #[test]
    fn any_sign_of_another_version_forbids_a_splice() {
        let url = "https://a.test/f".parse().unwrap();
        let continues = |first: Fields<'_>, rest: Fields<'_>| {
            let source = Source::of(&url, &response(200, "10", first)).unwrap();
            source.is_continued_by(&url, &response(206, "6", rest), 4)
        };
        assert!(continues(&[ETAG, OLD], &[ETAG, OLD]) && continues(&[ETAG, OLD], &[ETAG]));
        assert!(!continues(&[ETAG, OLD], &[ETAG, FRESH]));
        assert!(!continues(&[ETAG], &[ETAG, ("content-encoding", "gzip")]));
        assert!(!continues(&[OLD], &[OLD, ETAG]) && !continues(&[OLD], &[]));
    }
}
