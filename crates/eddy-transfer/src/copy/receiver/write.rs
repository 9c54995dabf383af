//! Writes one file after another under its temporary name, and verifies it as the bytes pass.

use std::io;

use super::cursor::Cursor;
use super::held::{self, Held};
use super::part::Part;
use super::plan::{self, PlannedFile};
use super::{Shared, attributes, next_message};
use crate::copy::blocks;
use crate::copy::digest::{BLOCK, Digest, Hash, block_length};
use crate::copy::error::Error;
use crate::copy::inbox::Inbox;
use crate::copy::manifest::{Attributes, FileVersion};
use crate::copy::message::{Content, Ending, MAX_RUN, Message, Outcome};

/// What is left to do for a file.
pub(super) enum Written {
    Report(Outcome),
    /// Its part is whole and verified, and has this version.
    Rename(FileVersion, Attributes),
    /// The old file has this version and the right content.
    SetAttributes(FileVersion, Attributes),
}

pub(super) struct Writer<'a> {
    shared: &'a Shared<'a>,
    cursor: Option<Cursor>,
    /// For the sender's bytes, and for those that are kept.
    buffers: [Vec<u8>; 2],
}

impl<'a> Writer<'a> {
    pub(super) fn new(shared: &'a Shared<'a>) -> Self {
        Self { shared, cursor: None, buffers: [vec![0; BLOCK], vec![0; BLOCK]] }
    }

    /// Reads a file's messages up to its `End`. After a failure it drops the rest of them.
    pub(super) fn receive(
        &mut self,
        planned: &PlannedFile,
        content: Content,
        inbox: &mut Inbox,
    ) -> Result<Written, Error> {
        let (shared, [data, buffer]) = (self.shared, &mut self.buffers);
        let root = shared.root.get().ok_or(Error::UNEXPECTED)?;
        let cursor = self.cursor.get_or_insert_with(|| root.cursor());
        let mut file = Incoming {
            shared,
            planned,
            content,
            cursor,
            buffer,
            part: None,
            held: Held::default(),
            digest: Digest::default(),
            offset: 0,
        };
        let mut failure = None;
        loop {
            let (piece, length) = match next_message(shared, inbox, &mut || file.release())? {
                Message::Data(length)
                    if length as usize <= BLOCK && !shared.session.options.dry_run =>
                {
                    inbox.read(&mut data[..length as usize], &mut || file.release())?;
                    (Piece::Data(&data[..length as usize]), length.into())
                }
                Message::Zeros(length) if !shared.session.options.dry_run => (Piece::Zeros, length),
                Message::Keep(length) if file.is_whole_blocks(length) => (Piece::Keep, length),
                Message::End(ending) => return file.end(ending, failure),
                _ => return Err(Error::UNEXPECTED),
            };
            if length > MAX_RUN.min(content.size - file.offset) {
                return Err(Error::Violation("more bytes than a file has"));
            }
            shared.session.progress.on_content(length, matches!(piece, Piece::Data(_)));
            if failure.is_none() {
                failure =
                    file.take(piece, length).err().map(|error| file.fail(error)).transpose()?;
            }
            file.offset += length;
        }
    }
}

#[derive(Clone, Copy)]
enum Piece<'a> {
    Data(&'a [u8]),
    Zeros,
    Keep,
}

/// A file whose content is arriving.
struct Incoming<'a> {
    shared: &'a Shared<'a>,
    planned: &'a PlannedFile,
    content: Content,
    cursor: &'a mut Cursor,
    buffer: &'a mut [u8],
    /// `None` for as long as all has been kept from the old file, which may turn out to be right.
    part: Option<Part>,
    held: Held,
    digest: Digest,
    offset: u64,
}

impl Incoming<'_> {
    fn release(&mut self) {
        self.part.iter_mut().for_each(Part::release);
    }

    /// Whether the old file must stay as it is.
    fn is_kept(&self) -> bool {
        self.planned.old.is_some() && self.shared.destination.keeps_existing
    }

    fn is_whole_blocks(&self, length: u64) -> bool {
        self.offset.is_multiple_of(BLOCK as u64)
            && (length.is_multiple_of(BLOCK as u64) || length == self.content.size - self.offset)
    }

    fn take(&mut self, piece: Piece<'_>, length: u64) -> io::Result<()> {
        if matches!(piece, Piece::Keep) && self.part.is_none() && !self.planned.has_part {
            return Ok(());
        }
        let (offset, part) = (self.offset, self.part()?);
        match piece {
            Piece::Data(data) => part.write(offset, data).map(|()| self.digest.update(data)),
            Piece::Zeros => {
                part.write_zeros(offset, length).map(|()| self.digest.update_with_zeros(length))
            }
            Piece::Keep => self.keep(offset, offset + length),
        }
    }

    /// The part, locked, and filled up to the offset.
    fn part(&mut self) -> io::Result<&mut Part> {
        if self.is_kept() {
            return Err(plan::is_kept());
        }
        if self.part.is_none() {
            let (folder, name) =
                (self.cursor.open(&self.planned.path.parent())?, self.planned.path.name());
            let part = self.part.insert(Part::open(folder.clone(), name)?).held()?;
            // A part that the planner has seen may have been given its name since.
            let has_old = self.planned.old.is_some() || self.planned.has_part;
            self.held = Held { part, old: has_old.then(|| held::open(&folder, name)).flatten() };
            self.keep(0, self.offset)?;
        }
        let part = self.part.as_mut().ok_or(io::ErrorKind::NotFound)?;
        part.reclaim().map(|()| part)
    }

    /// Hashes the blocks that are kept once more, so that the digest is of what the part really holds.
    fn keep(&mut self, start: u64, end: u64) -> io::Result<()> {
        let Some(part) = &mut self.part else { return Ok(()) };
        for offset in (start..end).step_by(BLOCK) {
            self.shared.session.outbox.check().or(Err(io::ErrorKind::Interrupted))?;
            let block = &mut self.buffer[..block_length(end, offset)];
            let (file, is_in_place) =
                self.held.file_for(offset + block.len() as u64).ok_or_else(mismatch)?;
            let (has_data, hash) = file.read_hashed(offset, block)?;
            self.digest.push(&hash);
            match (is_in_place, has_data, self.content.is_sparse) {
                (true, ..) => {}
                (_, false, _) => part.write_zeros(offset, block.len() as u64)?,
                (_, true, false) => part.write(offset, block)?,
                (_, true, true) => write_sparse(part, offset, block)?,
            }
        }
        Ok(())
    }

    /// An error that ends the whole copy leaves the part, for a rerun.
    fn fail(&mut self, error: io::Error) -> Result<Outcome, Error> {
        self.shared.session.outbox.check()?;
        let outcome = self.shared.outcome_of(&self.planned.path, error)?;
        self.part.take().into_iter().for_each(Part::discard);
        Ok(outcome)
    }

    fn end(mut self, ending: Ending, failure: Option<Outcome>) -> Result<Written, Error> {
        let is_dry_run = self.shared.session.options.dry_run;
        let outcome = match (ending, failure) {
            (Ending::Unreadable(reason), _) => {
                self.part.take().into_iter().for_each(Part::discard);
                Outcome::Unreadable(reason.chars().take(200).collect())
            }
            (_, Some(outcome)) => outcome,
            (Ending::Differs, None) if self.is_kept() => Outcome::failed(plan::is_kept()),
            (Ending::Differs, None) if is_dry_run => Outcome::Copied,
            (Ending::Whole(digest), None) if self.offset == self.content.size => {
                return self.verify(digest).or_else(|error| self.fail(error).map(Written::Report));
            }
            _ => return Err(Error::Violation("fewer bytes than a file has")),
        };
        Ok(Written::Report(outcome))
    }

    fn verify(&mut self, digest: Hash) -> io::Result<Written> {
        let (size, wanted) = (self.content.size, attributes::of_file(self.content.attributes));
        let is_same = self.part.is_none() && self.planned.old_digest.get() == Some(&digest);
        let (old, is_dry_run) = (self.planned.old.as_ref(), self.shared.session.options.dry_run);
        match old.filter(|_| is_same) {
            Some(old) if is_dry_run || self.is_kept() || Attributes::of(old) == wanted => {
                return Ok(Written::Report(Outcome::Unchanged));
            }
            Some(old) => return Ok(Written::SetAttributes(FileVersion::of(old), wanted)),
            None if is_dry_run => return Ok(Written::Report(Outcome::Copied)),
            None => self.part()?,
        };
        if self.digest.finish() != digest {
            return Err(mismatch());
        }
        let part = self.part()?;
        old.inspect(|old| attributes::keep_owner(part.file(), old));
        Ok(Written::Rename(part.finish(size, wanted)?, wanted))
    }
}

fn write_sparse(part: &mut Part, mut offset: u64, block: &[u8]) -> io::Result<()> {
    for (run, is_zero) in blocks::runs(block) {
        if is_zero {
            part.write_zeros(offset, run.len() as u64)?
        } else {
            part.write(offset, run)?
        }
        offset += run.len() as u64;
    }
    Ok(())
}

fn mismatch() -> io::Error {
    io::Error::other("what has arrived does not match the sender's hash")
}
