//! Decides whether a file that another program left is the start of a resource.
//!
//! Nothing records which version such a file came from, and HTTP has no digest of a range. So the
//! resource must be no newer than the file, and must match it at both ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use http::header;

use super::client::{self, Client};
use super::resume::{self, Source};
use crate::client::url::Url;
use crate::failure::Failure;

/// How much is compared at each end.
const SAMPLE: u64 = 16 * 1024;

/// A file that may be the start of a download.
#[derive(Debug)]
pub(super) struct Prefix {
    pub(super) file: File,
    pub(super) length: u64,
    modified: SystemTime,
    samples: Vec<(Range<u64>, Vec<u8>)>,
}

impl Prefix {
    /// `None` if the file is missing or empty.
    pub(super) fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        let metadata = file.metadata()?;
        let (length, modified) = (metadata.len(), metadata.modified()?);
        let head = 0..length.min(SAMPLE);
        let tail = length.saturating_sub(SAMPLE).max(head.end)..length;
        let mut samples = Vec::new();
        for range in [head, tail].into_iter().filter(|range| !range.is_empty()) {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut bytes)?;
            samples.push((range, bytes));
        }
        file.rewind()?;
        Ok((length > 0).then_some(Self { file, length, modified, samples }))
    }

    /// The version at `url`, if this file passes for its start.
    pub(super) async fn source(
        &self,
        client: &Client,
        url: &Url,
    ) -> Result<Option<Source>, Failure> {
        let mut version = None;
        for (range, bytes) in &self.samples {
            let found = self.compare(client, url, range, bytes).await?;
            if found.is_none() || (version.is_some() && version != found) {
                return Ok(None);
            }
            version = found;
        }
        Ok(version)
    }

    /// The version at `url`, if it is old enough and has `expected` in `range`.
    async fn compare(
        &self,
        client: &Client,
        url: &Url,
        range: &Range<u64>,
        mut expected: &[u8],
    ) -> Result<Option<Source>, Failure> {
        let request = resume::range_header(format_args!("{}-{}", range.start, range.end - 1));
        let response = client.fetch(url, request).await?;
        let changed = resume::date(response.headers(), header::LAST_MODIFIED);
        let source = Source::of_range(url, &response, range);
        if source.is_none() || changed.is_some_and(|changed| changed > self.modified) {
            return Ok(None);
        }
        let mut body = response.into_body();
        while let Ok(Some(data)) = client::read(&mut body).await {
            let Some(rest) = expected.strip_prefix(&data[..]) else { return Ok(None) };
            expected = rest;
        }
        Ok(source.filter(|_| expected.is_empty()))
    }
}
