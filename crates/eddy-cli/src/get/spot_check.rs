//! Compares some bytes on disk with the server's, where only a date vouches for the version.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use http::{HeaderValue, StatusCode, header};

use super::client::{self, Client};
use super::request::Transfer;
use crate::client::explain;
use crate::failure::Failure;

/// How much is compared at the start, in the middle and at the end.
const SAMPLE: u64 = 16 << 10;

/// Whether the first `length` bytes of `file` look like the start of what the server has now.
pub(super) async fn agrees(
    client: &Client,
    transfer: &Transfer,
    file: &File,
    length: u64,
) -> Result<bool, Failure> {
    let (size, places) = if length <= 3 * SAMPLE { (length, 1) } else { (SAMPLE, 3) };
    for start in [length - size, 0, (length - size) / 2].into_iter().take(places) {
        if !has_range(client, transfer, file, start..start + size).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn has_range(
    client: &Client,
    transfer: &Transfer,
    mut file: &File,
    range: Range<u64>,
) -> Result<bool, Failure> {
    let mut ours = vec![0; (range.end - range.start) as usize];
    if file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut ours)).is_err() {
        return Ok(false);
    }
    let field = HeaderValue::try_from(format!("bytes={}-{}", range.start, range.end - 1));
    let headers = field.into_iter().map(|value| (header::RANGE, value)).collect();
    let response = client.fetch(transfer, headers).await?;
    // An error says nothing of the version, and must not cost the download.
    if !response.status().is_success() && response.status() != StatusCode::RANGE_NOT_SATISFIABLE {
        return Err(explain::bad_status(&transfer.url, &response));
    }
    let (is_part, mut rest) = (response.status() == StatusCode::PARTIAL_CONTENT, &ours[..]);
    let mut body = response.into_body();
    let cut_off = |error| explain::cut_off(&transfer.url, range.start, None, &error);
    while is_part && let Some(data) = client::read(&mut body).await.map_err(cut_off)? {
        let Some(after) = rest.strip_prefix(&data[..]) else { return Ok(false) };
        rest = after;
    }
    Ok(rest.is_empty())
}
