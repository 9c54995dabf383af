//! The buffers behind [`Bytes`], and the inputs of a call.

use std::ops::Range;

use crate::abi::{Bytes, Value};

/// A set of buffers, one bit for each tag.
pub(super) type Tags = u64;

pub(super) fn tag_bit(tag: u64) -> Tags {
    if tag < Tags::BITS.into() { 1 << tag } else { 0 }
}

/// A plugin's text, which cannot add a line to a log or steer a terminal.
pub(crate) fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim_end().replace(char::is_control, "\u{fffd}")
}

/// The buffers of one call from the stack. They are copies, so no plugin touches a packet.
#[derive(Debug, Default)]
pub(crate) struct Buffers {
    /// The contents of all the readable buffers, end to end.
    contents: Vec<u8>,
    /// By tag: what is left to read.
    unread: Vec<Range<usize>>,
    /// The tag and the capacity of the one writable buffer.
    writable: Option<(u64, usize)>,
    written: Vec<u8>,
}

/// What it takes to undo what a hook has read and has been lent.
pub(super) struct Checkpoint {
    contents: usize,
    unread: Vec<Range<usize>>,
}

impl Buffers {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.contents.clear();
        self.unread.clear();
        self.written.clear();
        self.writable = None;
    }

    pub(super) fn lend(&mut self, data: &[u8]) -> Option<Bytes> {
        let (tag, start) = (self.unread.len() as u64, self.contents.len());
        (tag_bit(tag) != 0).then(|| {
            self.contents.extend_from_slice(data);
            self.unread.push(start..self.contents.len());
            Bytes { tag, readable: data.len() as u64, writable: 0 }
        })
    }

    pub(super) fn read(&mut self, tag: u64, len: usize) -> Option<&[u8]> {
        let unread = self.unread.get_mut(usize::try_from(tag).ok()?)?;
        let data = self.contents[unread.clone()].get(..len)?;
        unread.start += len;
        Some(data)
    }

    pub(super) fn write(&mut self, tag: u64, data: &[u8]) -> Option<()> {
        let (_, capacity) = self.writable.filter(|&(writable, _)| writable == tag)?;
        (data.len() <= capacity - self.written.len()).then(|| self.written.extend_from_slice(data))
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { contents: self.contents.len(), unread: self.unread.clone() }
    }

    /// The tags of later buffers become free, so their contents must go too: only the number of
    /// tags limits what a call can have copied.
    pub(super) fn rewind(&mut self, checkpoint: Checkpoint) {
        self.contents.truncate(checkpoint.contents);
        self.unread = checkpoint.unread;
    }

    /// How much of the first buffer has been read.
    pub(crate) fn consumed(&self) -> usize {
        self.unread.first().map_or(0, |unread| unread.start)
    }

    pub(crate) fn replace_written(&mut self, data: &[u8]) {
        data.clone_into(&mut self.written);
    }

    pub(crate) fn written(&self) -> &[u8] {
        &self.written
    }
}

/// The inputs of a call, as the stack puts them together.
#[derive(Debug)]
pub struct Inputs<'a> {
    pub(super) values: &'a mut Vec<Value>,
    pub(super) buffers: &'a mut Buffers,
}

impl Inputs<'_> {
    /// Adds the next input.
    #[inline(always)]
    pub fn push(&mut self, value: impl Into<Value>) -> &mut Self {
        // A value is large. This makes it in place, where `push` would copy it.
        self.values.extend(std::iter::once_with(|| value.into()));
        self
    }

    /// Lets this call read `data`. The result goes in a frame or a header.
    pub fn lend(&mut self, data: &[u8]) -> Bytes {
        self.buffers.lend(data).unwrap_or(Bytes::NONE)
    }

    /// Adds an input from which `data` can be read.
    #[inline]
    pub fn push_readable(&mut self, data: &[u8]) -> &mut Self {
        let bytes = self.lend(data);
        self.push(bytes)
    }

    /// Adds the call's one input that can be written to.
    /// See [`Session::written`](crate::Session::written).
    #[inline]
    pub fn push_writable(&mut self, capacity: usize) -> &mut Self {
        let tag = self.lend(&[]).tag;
        self.buffers.writable = Some((tag, capacity));
        self.push(Bytes { tag, readable: 0, writable: capacity as u64 })
    }
}

impl Extend<Value> for Inputs<'_> {
    fn extend<T: IntoIterator<Item = Value>>(&mut self, values: T) {
        self.values.extend(values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_hooks_were_lent_does_not_pile_up() {
        let mut buffers = Buffers::default();
        let input = buffers.lend(b"input").unwrap();
        for _ in 0..3 {
            let checkpoint = buffers.checkpoint();
            buffers.read(input.tag, 2).unwrap();
            while buffers.lend(&[0; 1000]).is_some() {}
            buffers.rewind(checkpoint);
        }
        assert_eq!(buffers.contents.len(), 5);
        assert_eq!(buffers.read(input.tag, 5).unwrap(), b"input");
    }
}
