//! Reads a file block by block, without reading its holes.

use std::fs::{File, Metadata};
use std::io;

use super::digest::{self, Hash, ZEROS};

/// The smallest hole that is kept, and that of most file systems.
const PAGE: usize = 4096;

/// A regular file whose blocks are read in ascending order.
#[derive(Debug)]
pub(super) struct BlockFile {
    pub(super) file: File,
    /// As it was when the file was opened.
    pub(super) metadata: Metadata,
    /// In a sparse file, where the next data begins, as far as is known.
    next_data: Option<u64>,
}

impl BlockFile {
    pub(super) fn new(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self { next_data: is_sparse(&metadata).then_some(0), file, metadata })
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.next_data.is_some()
    }

    /// Fills `block` from `offset`. If that is all a hole, this leaves `block` as it is and returns false.
    pub(super) fn read(&mut self, offset: u64, block: &mut [u8]) -> io::Result<bool> {
        if let Some(next_data) = &mut self.next_data {
            if *next_data <= offset {
                *next_data = find_data(&self.file, offset);
            }
            if *next_data >= offset + block.len() as u64 {
                return Ok(false);
            }
        }
        read_at(&self.file, offset, block).map(|()| true)
    }

    /// Like [`read`](Self::read), and also gives the block's hash.
    pub(super) fn read_hashed(
        &mut self,
        offset: u64,
        block: &mut [u8],
    ) -> io::Result<(bool, Hash)> {
        Ok(match self.read(offset, block)? {
            true => (true, digest::hash(block)),
            false => (false, digest::hash_of_zeros(block.len())),
        })
    }
}

/// Splits `block` into runs of pages, each with whether it is all zeros.
pub(super) fn runs(mut block: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    let is_zero = |page: &[u8]| page == &ZEROS[..page.len()];
    std::iter::from_fn(move || {
        let first = is_zero(block.chunks(PAGE).next()?);
        let pages = block.chunks(PAGE).take_while(|page| is_zero(page) == first);
        let (run, rest) = block.split_at(pages.map(<[u8]>::len).sum());
        block = rest;
        Some((run, first))
    })
}

#[cfg(unix)]
fn is_sparse(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::blocks(metadata).saturating_mul(512) < metadata.len()
}

#[cfg(not(unix))]
fn is_sparse(_: &Metadata) -> bool {
    false
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn find_data(file: &File, offset: u64) -> u64 {
    match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
        Err(rustix::io::Errno::NXIO) => u64::MAX,
        found => found.unwrap_or(offset),
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn find_data(_: &File, offset: u64) -> u64 {
    offset
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, block: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, block, offset)
}

#[cfg(unix)]
pub(super) fn write_at(file: &File, offset: u64, data: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, data, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, offset: u64, block: &mut [u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Read::read_exact(&mut file, block)
}

#[cfg(not(unix))]
pub(super) fn write_at(mut file: &File, offset: u64, data: &[u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Write::write_all(&mut file, data)
}
