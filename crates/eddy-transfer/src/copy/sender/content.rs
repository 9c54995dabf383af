//! Sends those blocks of a file that the receiver does not hold.

use std::fs::File;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{io, mem, vec};

use bytes::Bytes;

use super::Answer;
use super::pacing::Pacer;
use crate::copy::blocks::{self, BlockFile};
use crate::copy::digest::{BLOCK, Digest, Hash, block_length};
use crate::copy::end::Session;
use crate::copy::error::Error;
use crate::copy::manifest::{Attributes, FileVersion};
use crate::copy::message::{Content, Ending, MAX_RUN, Message};

/// How many buffers are kept for reuse.
const SPARE_BUFFERS: usize = 16;
const CHANGED: &str = "it changed while it was read";

/// A block's buffer, which goes back to its pool once the block has been delivered.
struct Pooled(Vec<u8>, SyncSender<Vec<u8>>);

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        _ = self.1.try_send(mem::take(&mut self.0));
    }
}

/// Bytes that need not be sent.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    Keep,
    Zeros,
}

pub(super) struct ContentSender<'a> {
    session: &'a Session,
    answers: &'a Receiver<Answer>,
    /// The receiver's hashes of the next blocks, and whether more follow.
    held: (vec::IntoIter<Hash>, bool),
    /// The run that ends at the current offset, and has not been sent yet.
    run: Option<(Run, u64)>,
    buffer: Vec<u8>,
    pool: (SyncSender<Vec<u8>>, Receiver<Vec<u8>>),
    pacer: Option<Pacer>,
}

impl<'a> ContentSender<'a> {
    pub(super) fn new(
        session: &'a Session,
        answers: &'a Receiver<Answer>,
        pacer: Option<Pacer>,
    ) -> Self {
        let pool = mpsc::sync_channel(SPARE_BUFFERS);
        Self {
            session,
            answers,
            held: Default::default(),
            run: None,
            buffer: vec![0; BLOCK],
            pool,
            pacer,
        }
    }

    /// Sends one file, of which the receiver holds blocks with these first `hashes`.
    pub(super) fn send(
        &mut self,
        file: io::Result<File>,
        hashes: Vec<Hash>,
        is_last: bool,
    ) -> Result<(), Error> {
        self.held = (hashes.into_iter(), !is_last);
        let ending = match file.and_then(BlockFile::new) {
            Ok(mut file) => {
                let (size, attributes) = (file.metadata.len(), Attributes::of(&file.metadata));
                let content = Content { size, attributes, is_sparse: file.is_sparse() };
                self.session.outbox.send(&Message::Begin(content))?;
                self.send_blocks(&mut file)?
            }
            Err(error) => {
                self.session.outbox.send(&Message::Begin(Content::default()))?;
                Ending::Unreadable(error.to_string())
            }
        };
        self.flush_run()?;
        while self.next_held()?.is_some() {}
        self.session.outbox.send(&Message::End(ending))
    }

    fn send_blocks(&mut self, file: &mut BlockFile) -> Result<Ending, Error> {
        let (size, version) = (file.metadata.len(), FileVersion::of(&file.metadata));
        let has_changed =
            |file: &File| !file.metadata().is_ok_and(|it| FileVersion::of(&it) == version);
        if size == 0
            && file.read(0, &mut [0]).is_ok_and(|has_data| has_data)
            && !has_changed(&file.file)
        {
            return Ok(Ending::Unreadable(
                "it has content although its size is 0, as in /proc".into(),
            ));
        }
        let mut digest = Digest::default();
        for offset in (0..size).step_by(BLOCK) {
            let length = block_length(size, offset);
            let (has_data, hash) = match file.read_hashed(offset, &mut self.buffer[..length]) {
                Ok(block) => block,
                Err(_) if has_changed(&file.file) => return Ok(Ending::Unreadable(CHANGED.into())),
                Err(error) => return Ok(Ending::Unreadable(error.to_string())),
            };
            digest.push(&hash);
            if self.next_held()? == Some(hash) {
                self.extend_run(Run::Keep, length)?;
            } else if self.session.options.dry_run {
                return Ok(Ending::Differs);
            } else if has_data {
                self.send_block(length, file.is_sparse())?;
            } else {
                self.extend_run(Run::Zeros, length)?;
            }
        }
        Ok(match has_changed(&file.file) {
            true => Ending::Unreadable(CHANGED.into()),
            false => Ending::Whole(digest.finish()),
        })
    }

    fn next_held(&mut self) -> Result<Option<Hash>, Error> {
        while self.held.0.len() == 0 && self.held.1 {
            match self.answers.recv().map_err(|_| Error::closed())? {
                Answer::Held { hashes, is_last } => self.held = (hashes.into_iter(), !is_last),
                Answer::Skip => return Err(Error::UNEXPECTED),
                Answer::Room => {}
            }
        }
        Ok(self.held.0.next())
    }

    /// Sends the first `length` bytes of the buffer.
    fn send_block(&mut self, length: usize, is_sparse: bool) -> Result<(), Error> {
        let block = mem::take(&mut self.buffer);
        if length == BLOCK && !is_sparse && self.pacer.is_none() {
            self.buffer = self.pool.1.try_recv().unwrap_or_else(|_| vec![0; BLOCK]);
            self.flush_run()?;
            self.session.progress.on_content(length as u64, true);
            return self
                .session
                .outbox
                .send_block(Bytes::from_owner(Pooled(block, self.pool.0.clone())));
        }
        // Anything shorter is copied, so that it does not keep a whole buffer while it is in flight.
        let sent = match is_sparse {
            true => blocks::runs(&block[..length]).try_for_each(|(run, is_zero)| match is_zero {
                true => self.extend_run(Run::Zeros, run.len()),
                false => self.send_data(run),
            }),
            false => self.send_data(&block[..length]),
        };
        self.buffer = block;
        sent
    }

    fn send_data(&mut self, data: &[u8]) -> Result<(), Error> {
        self.flush_run()?;
        data.chunks(self.pacer.as_ref().map_or(BLOCK, Pacer::piece_size)).try_for_each(|piece| {
            self.pacer.iter_mut().for_each(|pacer| pacer.wait(piece.len()));
            self.session.progress.on_content(piece.len() as u64, true);
            self.session.outbox.send_data(piece)
        })
    }

    fn extend_run(&mut self, kind: Run, length: usize) -> Result<(), Error> {
        if self.run.is_some_and(|(run, so_far)| run != kind || so_far + length as u64 > MAX_RUN) {
            self.flush_run()?;
        }
        self.run.get_or_insert((kind, 0)).1 += length as u64;
        self.session.progress.on_content(length as u64, false);
        Ok(())
    }

    fn flush_run(&mut self) -> Result<(), Error> {
        match self.run.take() {
            Some((Run::Keep, length)) => self.session.outbox.send(&Message::Keep(length)),
            Some((Run::Zeros, length)) => self.session.outbox.send(&Message::Zeros(length)),
            None => Ok(()),
        }
    }
}
