//! What the encoder knows of the decoder's progress (RFC 9204 §2.1.1, §2.1.4, §4.4).

use std::collections::VecDeque;

use super::primitive::{Fault, get_integer};

/// With this many sections unacknowledged, further ones do not use the table (§7.3).
const MAX_OUTSTANDING: usize = 512;

/// The range of entries that a section refers to.
#[derive(Clone, Copy, Debug)]
pub(super) struct References {
    pub(super) oldest: u64,
    /// The Required Insert Count.
    pub(super) required: u64,
}

impl References {
    pub(super) const NONE: Self = Self { oldest: u64::MAX, required: 0 };

    pub(super) fn add(&mut self, index: u64) {
        self.oldest = self.oldest.min(index);
        self.required = self.required.max(index + 1);
    }
}

#[derive(Debug, Default)]
pub(super) struct Feedback {
    /// The Known Received Count.
    received: u64,
    /// Unacknowledged sections with their streams, oldest first.
    outstanding: VecDeque<(u64, References)>,
}

impl Feedback {
    pub(super) fn expect(&mut self, stream: u64, references: References) {
        self.outstanding.push_back((stream, references));
    }

    /// The next section may refer to the entries below this (§2.1.2).
    pub(super) fn usable(&self, max_blocked: u64) -> u64 {
        // Two sections on one stream count twice, which errs on the safe side.
        let blocked = self.outstanding.iter().filter(|(_, r)| r.required > self.received);
        match self.outstanding.len() {
            MAX_OUTSTANDING.. => 0,
            count if (count as u64) < max_blocked => u64::MAX,
            _ if max_blocked > 0 && (blocked.count() as u64) < max_blocked => u64::MAX,
            _ => self.received,
        }
    }

    /// The entries below this may be evicted (§2.1.1).
    pub(super) fn evictable(&self) -> u64 {
        self.outstanding.iter().map(|(_, r)| r.oldest).fold(self.received, u64::min)
    }

    /// Executes the decoder instruction at the front of `input`, which starts with `first`.
    pub(super) fn execute(
        &mut self,
        first: u8,
        input: &mut &[u8],
        inserts: u64,
    ) -> Result<(), Fault> {
        match first {
            // §4.4.1, Section Acknowledgment
            0x80.. => {
                let stream = get_integer(input, 7)?;
                let position = self.outstanding.iter().position(|&(id, _)| id == stream);
                let (_, references) = position
                    .and_then(|position| self.outstanding.remove(position))
                    .ok_or(Fault::Invalid("a Section Acknowledgment matches no section"))?;
                self.received = self.received.max(references.required);
            }
            // §4.4.2, Stream Cancellation
            0x40.. => {
                let stream = get_integer(input, 6)?;
                self.outstanding.retain(|&(id, _)| id != stream);
            }
            // §4.4.3, Insert Count Increment
            _ => match get_integer(input, 6)? {
                0 => return Err(Fault::Invalid("an Insert Count Increment is zero")),
                count if count > inserts - self.received => {
                    return Err(Fault::Invalid("an Insert Count Increment exceeds the inserts"));
                }
                count => self.received += count,
            },
        }
        Ok(())
    }
}
