//! Compares a compressed file with its original, as strictly as any client decodes it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use ruzstd::decoding::StreamingDecoder;

/// Browsers refuse a larger one (RFC 9659 §3).
const MAX_ZSTD_WINDOW: u64 = 8 << 20;
/// The low seven bits of the first byte that RFC 7932 §9.1 forbids, and `brotli --large_window` writes.
const LARGE_BROTLI_WINDOW: u8 = 0x11;
/// Clients differ on whether they decode what follows the first stream.
const DIFFERS: &str = "it is not the original's content in one compressed stream";

/// Fails with the reason why `compressed` cannot stand for `original`. This blocks.
pub(super) fn compare(mut original: &File, coding: &str, mut compressed: &File) -> io::Result<()> {
    original.rewind().and(compressed.rewind())?;
    let mut input = BufReader::new(compressed);
    match coding {
        "br" => brotli(original, &mut input)?,
        "zstd" => zstd(original, &mut input)?,
        _ => same_content(original, flate2::bufread::GzDecoder::new(&mut input))?,
    }
    require(input.fill_buf()?.is_empty(), DIFFERS)
}

fn brotli(original: &File, mut input: impl BufRead) -> io::Result<()> {
    let is_large = input.fill_buf()?.first().is_some_and(|it| it & 0x7f == LARGE_BROTLI_WINDOW);
    require(!is_large, "clients cannot decode Brotli with a large window")?;
    let mut decoder = brotli_decompressor::Decompressor::new(input, 4096);
    same_content(original, &mut decoder)?;
    // Only a read past the end reports input that is left in the decoder's buffer.
    require(decoder.read(&mut [0]).is_ok(), DIFFERS)
}

fn zstd(original: &File, input: impl BufRead) -> io::Result<()> {
    let mut stream = StreamingDecoder::new_with_max_window_size(input, MAX_ZSTD_WINDOW)
        .map_err(|error| io::Error::other(format!("browsers cannot decode it: {error}")))?;
    same_content(original, &mut stream)?;
    let (stated, found) =
        (stream.decoder.get_checksum_from_data(), stream.decoder.get_calculated_checksum());
    require(stated.is_none() || stated == found, "its checksum is wrong")
}

fn same_content(one: impl Read, other: impl Read) -> io::Result<()> {
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return require(left.is_empty() && right.is_empty(), DIFFERS);
        }
        one.consume(length);
        other.consume(length);
    }
}

fn require(holds: bool, otherwise: &'static str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}
