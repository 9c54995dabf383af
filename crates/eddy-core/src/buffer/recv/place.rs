//! The memory that a stream lends for one packet, or a train of them, to be decrypted to.

use std::ops::Range;

/// The most received bytes that are set aside so that a packet can be decrypted over them.
const MAX_SAVED: usize = 64;

/// How many bytes before its data's place a packet of version 1 may be decrypted over.
pub(crate) const HEADROOM: usize = 16;

/// A place to decrypt to. Dropping it puts back the received bytes that it covered.
pub(crate) struct DecryptTarget<'a> {
    pub(crate) memory: &'a mut [u8],
    saved: Option<(Range<usize>, [u8; MAX_SAVED])>,
}

impl<'a> DecryptTarget<'a> {
    /// Memory where nothing has been received.
    #[inline(always)]
    pub(super) fn free(memory: &'a mut [u8]) -> Self {
        Self { memory, saved: None }
    }

    /// Sets the `received` part of `memory` aside, unless it is too long.
    #[inline(always)]
    pub(super) fn over(memory: &'a mut [u8], received: Range<usize>) -> Option<Self> {
        let mut bytes = [0; MAX_SAVED];
        bytes.get_mut(..received.len())?.copy_from_slice(&memory[received.clone()]);
        Some(Self { memory, saved: Some((received, bytes)) })
    }

    /// How many received bytes have been set aside.
    #[inline]
    pub(crate) fn saved_len(&self) -> usize {
        self.saved.as_ref().map_or(0, |(place, _)| place.len())
    }
}

impl Drop for DecryptTarget<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((place, bytes)) = &self.saved {
            self.memory[place.clone()].copy_from_slice(&bytes[..place.len()]);
        }
    }
}

/// What comes before the room for data in a [`FreeRegion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Headroom {
    None,
    /// The stream's last [`HEADROOM`] bytes. Whoever writes there puts them back.
    Borrowed,
    /// The start of an unused block, to be [skipped](super::RecvBuffer::skip_headroom) if any data arrives.
    Spare,
}

impl Headroom {
    #[inline]
    pub(crate) fn len(self) -> usize {
        if self == Self::None { 0 } else { HEADROOM }
    }
}

/// Memory where nothing has been received, for the data from `offset` on.
pub(crate) struct FreeRegion<'a> {
    pub(crate) offset: u64,
    pub(crate) memory: &'a mut [u8],
    pub(crate) headroom: Headroom,
    /// The count of copied bytes.
    pub(crate) copied: &'a mut u64,
}
