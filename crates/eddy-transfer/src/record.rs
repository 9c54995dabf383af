//! What is stored about a download's bytes, and which of them that proves right.
//!
//! `FILE.eddy-source` has a line of JSON with the [`Source`], and then a [`Checkpoint`] on each
//! line. Neither it nor the data is synced in any order: a checkpoint counts only if the data
//! matches it.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::fs::attributes;
use crate::source::{Source, sha256};

const FORMAT: u32 = 2;
const MAX_LINE: u64 = 1 << 20;
const READ_BUFFER: usize = 256 << 10;
/// The extended attribute of a finished download.
const MARK: &str = "user.eddy.source";

/// The length and the CRC-32 of the start of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// How many bytes it covers.
    pub length: u64,
    crc: u32,
}

impl Checkpoint {
    /// Goes on over `data`.
    pub fn extend(&mut self, data: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(data);
        *self = Self { length: self.length + data.len() as u64, crc: hasher.finalize() };
    }

    /// Goes on over `data` until it has `length` bytes, or `data` ends.
    pub fn read_to(mut self, length: u64, data: &mut impl BufRead) -> io::Result<Self> {
        let mut rest = data.take(length.saturating_sub(self.length));
        while let chunk @ [_, ..] = rest.fill_buf()? {
            self.extend(chunk);
            let count = chunk.len();
            rest.consume(count);
        }
        Ok(self)
    }

    fn parse(line: &str) -> Option<Self> {
        let (length, crc) = line.trim_end().split_once(' ')?;
        Some(Self { length: length.parse().ok()?, crc: u32::from_str_radix(crc, 16).ok()? })
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {:08x}", self.length, self.crc)
    }
}

#[derive(Serialize, Deserialize)]
struct Heading {
    format: u32,
    #[serde(flatten)]
    source: Source,
}

/// The first format, which had no number and no checkpoints.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Format1 {
    url: String,
    length: u64,
    validator: Format1Validator,
}

#[derive(Deserialize)]
struct Format1Validator {
    etag: Option<String>,
    last_modified: Option<String>,
}

/// The start of a new record.
pub(crate) fn heading(source: &Source) -> io::Result<String> {
    Ok(serde_json::to_string(&Heading { format: FORMAT, source: source.clone() })? + "\n")
}

/// A `FILE.eddy-source` whose heading has been read.
pub(crate) struct Record {
    pub(crate) source: Source,
    /// `None` in the first format.
    checkpoints: Option<BufReader<File>>,
}

impl Record {
    /// `None` if the file is damaged, or of a later format.
    pub(crate) fn read(file: File) -> Option<Self> {
        let mut lines = BufReader::new(file);
        let first = next_line(&mut lines)?;
        if let Ok(Heading { format: FORMAT, source }) = serde_json::from_str(&first) {
            return Some(Self { source, checkpoints: Some(lines) });
        }
        let Format1 { url, length, validator } = serde_json::from_str(&first).ok()?;
        let Format1Validator { etag, last_modified } = validator;
        let source =
            Source::with_validator(&eddy_http::parse_url(&url).ok()?, length, etag, last_modified);
        Some(Self { source, checkpoints: None })
    }

    /// The longest start of `data` that is known to be right.
    pub(crate) fn verify(&mut self, data: impl Read) -> io::Result<Checkpoint> {
        let mut data = BufReader::with_capacity(READ_BUFFER, data.take(self.source.length));
        let Some(lines) = &mut self.checkpoints else { return before_zeros(&mut data) };
        let mut verified = Checkpoint::default();
        while let Some(next) = next_line(lines).as_deref().and_then(Checkpoint::parse)
            && verified.read_to(next.length, &mut data)? == next
        {
            verified = next;
        }
        Ok(verified)
    }
}

fn next_line(lines: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    lines.take(MAX_LINE).read_line(&mut line).ok().map(|_| line)
}

/// What a power cut has lost reads as zeros. So without checkpoints, data counts up to the zeros at
/// its end or around its first sector of zeros.
fn before_zeros(data: &mut impl BufRead) -> io::Result<Checkpoint> {
    const SECTOR: u64 = 512;
    let (mut verified, mut zeros, mut sector) = (Checkpoint::default(), Vec::new(), Vec::new());
    loop {
        sector.clear();
        data.take(SECTOR).read_to_end(&mut sector)?;
        let Some(last) = sector.iter().rposition(|&byte| byte != 0) else { return Ok(verified) };
        verified.extend(&zeros);
        verified.extend(&sector[..=last]);
        zeros = sector[last + 1..].into();
    }
}

/// Ties a finished download's content to its version, and shows neither.
#[derive(Debug)]
pub(crate) struct Mark {
    stored: Vec<u8>,
    content: Checkpoint,
}

impl Mark {
    pub(crate) fn set(file: &File, source: &Source, content: Checkpoint) {
        attributes::set_extended(file, MARK, &mark(source, content));
    }

    /// Reads all of the file, if it has a mark.
    pub(crate) fn read(path: &Path) -> Option<Self> {
        let stored = attributes::extended(path, MARK)?;
        let mut data = BufReader::with_capacity(READ_BUFFER, File::open(path).ok()?);
        Some(Self { stored, content: Checkpoint::default().read_to(u64::MAX, &mut data).ok()? })
    }

    /// Whether the file is all of this version, and unchanged.
    pub(crate) fn vouches_for(&self, source: &Source) -> bool {
        self.stored == mark(source, self.content)
    }
}

/// It is short enough for ext4 to keep it in the inode.
fn mark(source: &Source, content: Checkpoint) -> Vec<u8> {
    let record = format!("{}{content}", heading(source).unwrap_or_default());
    format!("{FORMAT}:{}", &sha256(&record)[..32]).into()
}
