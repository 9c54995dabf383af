//! A file as HTTP describes it: its type and its validators (RFC 9110 §8).

use std::fs::Metadata;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, HeaderValue, header};
use httpdate::HttpDate;

use super::open::Opened;
use super::version::Version;

/// How much of a file's start is read to describe it.
pub(super) const SAMPLE: u64 = 64 << 10;

/// The start of a file, and the version that it was read from.
#[derive(Debug)]
pub(super) struct Sample {
    pub(super) bytes: Vec<u8>,
    pub(super) version: Version,
    /// Whether it is all of the file, which did not change meanwhile.
    pub(super) is_whole: bool,
}

impl Sample {
    /// This blocks.
    pub(super) fn read(opened: &Opened, metadata: &Metadata) -> io::Result<Self> {
        let (version, length) = (Version::from(metadata), metadata.len().min(SAMPLE));
        let mut bytes = Vec::with_capacity(length as usize);
        (&opened.file).take(length).read_to_end(&mut bytes)?;
        let is_whole = bytes.len() as u64 == version.length
            && Version::from(&opened.file.metadata()?) == version;
        Ok(Self { bytes, version, is_whole })
    }

    pub(super) fn forget_content(&mut self) {
        (self.bytes, self.is_whole) = (Vec::new(), false);
    }
}

#[derive(Clone, Debug)]
pub(super) struct Representation {
    pub(super) length: u64,
    content_type: HeaderValue,
    /// `None` for a file that is being written, whose next change might not show.
    pub(super) tag: Option<HeaderValue>,
    last_modified: HeaderValue,
    /// The content is known to have been the same only since then.
    pub(super) changed: HttpDate,
    /// Whether all of this holds for as long as the file's version stays the same.
    pub(super) is_lasting: bool,
    /// Its content coding.
    pub(super) coding: Option<&'static str>,
    /// Whether another `accept-encoding` could get another representation.
    pub(super) varies: bool,
}

impl Representation {
    /// `sample` is of the `original`, or of a compressed form of it. `now` is from before those were opened.
    pub(super) fn new(name: &Path, original: &Sample, sample: &Sample, now: SystemTime) -> Self {
        let Version { length, modified, changed, .. } = sample.version;
        // RFC 9110 §8.8.2.1: no date lies in the future.
        let latest = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let modified = modified.filter(|time| (SystemTime::UNIX_EPOCH..=latest).contains(time));
        let changed =
            changed.max(modified).map_or(latest, |it| it.clamp(SystemTime::UNIX_EPOCH, latest));
        // Another release with the same old date may follow within this second. Until that has
        // passed, the response has the old date, which satisfies no condition.
        let is_recent = HttpDate::from(changed) >= HttpDate::from(now.max(SystemTime::UNIX_EPOCH));
        let shown = modified.filter(|_| is_recent).unwrap_or(changed);
        let tag = match sample.is_whole {
            // It stays the same on other machines, and when the file is deployed again.
            true => Some(entity_tag(&sample.bytes)),
            false => sample.version.is_settled(now).then(|| entity_tag(&sample.version.to_bytes())),
        };
        let content_type = content_type(name, &original.bytes);
        let last_modified =
            httpdate::fmt_http_date(shown).try_into().expect("it is printable ASCII");
        let is_lasting = !is_recent && sample.version.is_settled(now);
        let (changed, coding, varies) = (changed.into(), None, false);
        Self { length, content_type, tag, last_modified, changed, is_lasting, coding, varies }
    }

    /// The fields that a 304 has too (RFC 9110 §15.4.5).
    pub(super) fn validators(&self) -> HeaderMap {
        // There is room for those of a whole response, and for the server's `date` and `alt-svc`.
        let mut headers = HeaderMap::with_capacity(7);
        if let Some(tag) = &self.tag {
            headers.insert(header::ETAG, tag.clone());
        }
        headers.insert(header::LAST_MODIFIED, self.last_modified.clone());
        if self.varies {
            headers.insert(header::VARY, HeaderValue::from_static("accept-encoding"));
        }
        headers
    }

    /// The fields of a response with `length` bytes of the content.
    pub(super) fn headers(&self, length: u64) -> HeaderMap {
        let mut headers = self.validators();
        headers.insert(header::CONTENT_TYPE, self.content_type.clone());
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        headers.insert(header::CONTENT_LENGTH, length.into());
        if let Some(coding) = self.coding {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(coding));
        }
        headers
    }
}

fn entity_tag(of: &[u8]) -> HeaderValue {
    let start = digest(&SHA256, of).as_ref().first_chunk().copied().unwrap_or_default();
    let tag = format!("\"{:032x}\"", u128::from_be_bytes(start));
    tag.try_into().expect("it is printable ASCII")
}

/// Text is declared as UTF-8 if its start is that. A page or a style sheet may name another
/// encoding itself, which the field would override, so ASCII is not enough for those.
fn content_type(name: &Path, start: &[u8]) -> HeaderValue {
    let kind = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
    let names_its_own = matches!(kind, "text/html" | "text/css" | "text/xml");
    // The start may end inside a character.
    let is_utf8 = || str::from_utf8(start).map_or_else(|it| it.error_len().is_none(), |_| true);
    let is_text = kind.starts_with("text/") || kind == "application/javascript";
    match is_text && is_utf8() && !(names_its_own && start.is_ascii()) {
        true => format!("{kind}; charset=utf-8").try_into().expect("it is printable ASCII"),
        false => HeaderValue::from_static(kind),
    }
}
