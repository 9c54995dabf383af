//! Compares some bytes on disk with the server's, where only a date vouches for the version.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use http::{HeaderValue, StatusCode, header};

use crate::download::next_data;
use crate::error::Error;
use crate::resource::Resource;

/// How much is compared at the start, in the middle and at the end.
const SAMPLE: u64 = 16 << 10;

/// Whether the first `length` bytes of `file` look like the start of what the server has now.
pub(crate) async fn agrees<R: Resource>(
    resource: &R,
    file: &File,
    length: u64,
) -> Result<bool, Error<R::Error>> {
    let (size, places) = if length <= 3 * SAMPLE { (length, 1) } else { (SAMPLE, 3) };
    for start in [length - size, 0, (length - size) / 2].into_iter().take(places) {
        if !has_range(resource, file, start..start + size).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn has_range<R: Resource>(
    resource: &R,
    mut file: &File,
    range: Range<u64>,
) -> Result<bool, Error<R::Error>> {
    let mut ours = vec![0; (range.end - range.start) as usize];
    if file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut ours)).is_err() {
        return Ok(false);
    }
    let field = HeaderValue::try_from(format!("bytes={}-{}", range.start, range.end - 1));
    let headers = field.into_iter().map(|value| (header::RANGE, value)).collect();
    let response = resource.fetch(headers).await.map_err(Error::Request)?;
    // An error says nothing of the version, and must not cost the download.
    if !response.status().is_success() && response.status() != StatusCode::RANGE_NOT_SATISFIABLE {
        return Err(Error::status(response));
    }
    let (is_part, mut rest) = (response.status() == StatusCode::PARTIAL_CONTENT, &ours[..]);
    let mut body = response.into_body();
    let cut_off = |cause| Error::CutOff { position: range.start, total: None, cause };
    while is_part && let Some(data) = next_data(&mut body).await.map_err(cut_off)? {
        let Some(after) = rest.strip_prefix(&data[..]) else { return Ok(false) };
        rest = after;
    }
    Ok(rest.is_empty())
}
