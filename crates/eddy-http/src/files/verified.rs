//! Whether a compressed file has the content of its original. Dates cannot tell: a rollback restores an
//! old one, and a copy writes the two files in any order.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::sync::Mutex;
use std::time::SystemTime;

use super::root::Found;
use super::version::Version;
use crate::sync::lock;

/// The first request for a version waits while so much is decompressed. A larger file is sent as it is.
const MAX_ORIGINAL: u64 = 64 << 20;
/// Beyond that, all are forgotten.
const MAX_VERDICTS: usize = 16_384;

/// The verdicts so far, by the versions of the original and of the compressed file.
#[derive(Debug, Default)]
pub(super) struct Verified {
    verdicts: Mutex<HashMap<[Version; 2], bool>>,
    /// One file is decompressed at a time, which bounds the memory, and only once.
    turn: Mutex<()>,
}

impl Verified {
    /// This blocks.
    pub(super) fn is_same(&self, original: &Found, coding: &str, compressed: &Found) -> bool {
        let versions = [original, compressed].map(|it| it.sample.version);
        let known = || lock(&self.verdicts).get(&versions).copied();
        if let Some(verdict) = known().or((versions[0].length > MAX_ORIGINAL).then_some(false)) {
            return verdict;
        }
        let _turn = lock(&self.turn);
        known().unwrap_or_else(|| {
            let is_settled = versions.iter().all(|it| it.is_settled(SystemTime::now()));
            let is_same =
                compare(&original.opened.file, coding, &compressed.opened.file).unwrap_or(false);
            if !is_same {
                tracing::warn!(
                    "not sending {:?}, whose content is not its original's",
                    compressed.target
                );
            }
            let mut verdicts = lock(&self.verdicts);
            if verdicts.len() == MAX_VERDICTS {
                verdicts.clear();
            }
            verdicts.extend(is_settled.then_some((versions, is_same)));
            is_same
        })
    }
}

fn compare(mut original: &File, coding: &str, mut compressed: &File) -> io::Result<bool> {
    original.rewind().and(compressed.rewind())?;
    let mut input = BufReader::new(compressed);
    let decoder: Box<dyn Read> = match coding {
        "br" => Box::new(brotli_decompressor::Decompressor::new(&mut input, 4096)),
        "zstd" => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(&mut input).map_err(io::Error::other)?)
        }
        _ => Box::new(flate2::bufread::GzDecoder::new(&mut input)),
    };
    let is_same = has_same_content(BufReader::new(original), BufReader::new(decoder))?;
    // Clients differ on whether they decode what follows.
    Ok(is_same && input.fill_buf()?.is_empty())
}

fn has_same_content(mut one: impl BufRead, mut other: impl BufRead) -> io::Result<bool> {
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
