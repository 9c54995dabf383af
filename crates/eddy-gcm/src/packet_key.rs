//! Sealing and opening.

use std::fmt;
use std::hint::black_box;

use crate::aes::{Expand, Schedule};
use crate::gcm::{Crypt, MAX_LEN, hashed_blocks};
use crate::ghash::{Powers, Tabulate, highest_power};
use crate::simd::Kernel;
use crate::text::Text;
use crate::{Nonce, Tag};

/// The message was not sealed with this key, nonce and associated data, or has been changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadTag;

impl fmt::Display for BadTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the message failed authentication")
    }
}

impl std::error::Error for BadTag {}

/// An AES-GCM key. It is wiped when dropped.
///
/// A message may be as long as GCM allows, 2³⁶ − 32 bytes. Beyond that, sealing panics and opening
/// fails.
pub struct PacketKey(Box<State>);

/// Boxed, so that moving a key leaves no copy of a secret. It never changes, so the time that a
/// message takes says nothing of how much the key has been used (RFC 9001 §6.3).
struct State {
    kernel: Kernel,
    schedule: Schedule,
    powers: Powers,
}

impl PacketKey {
    /// `None` if this processor has no kernel, or unless `key` has 16 or 32 bytes.
    pub fn new(key: &[u8]) -> Option<Self> {
        Self::with_kernel(Kernel::available().next()?, key)
    }

    /// Like [`new`](Self::new), with the given kernel instead of the fastest.
    #[doc(hidden)]
    pub fn with_kernel(kernel: Kernel, key: &[u8]) -> Option<Self> {
        if !Schedule::accepts(key) {
            return None;
        }
        let mut state =
            Box::new(State { kernel, schedule: Schedule::default(), powers: Powers::default() });
        kernel.run(Expand { key, into: &mut state.schedule });
        kernel.run(Tabulate { schedule: &state.schedule, into: &mut state.powers.0 });
        Some(Self(state))
    }

    /// Encrypts `in_out` in place.
    #[must_use]
    pub fn seal(&self, nonce: &Nonce, aad: &[u8], in_out: &mut [u8]) -> Tag {
        self.seal_text(nonce, aad, Text::new(&[], &[], in_out))
    }

    /// Encrypts `data` followed by `trailer` into `out`. It is fastest if `trailer` is short.
    ///
    /// # Panics
    ///
    /// Unless `out` is as long as both together.
    #[must_use]
    pub fn seal_from(
        &self,
        nonce: &Nonce,
        aad: &[u8],
        data: &[u8],
        trailer: &[u8],
        out: &mut [u8],
    ) -> Tag {
        assert!(out.len() == data.len() + trailer.len(), "input and output differ in length");
        self.seal_text(nonce, aad, Text::new(data, trailer, out))
    }

    /// Encrypts into `out` a plaintext of which `out` already holds all but the `suffix`.
    ///
    /// # Panics
    ///
    /// If `out` is shorter than `suffix`.
    #[must_use]
    pub fn seal_with_suffix(
        &self,
        nonce: &Nonce,
        aad: &[u8],
        suffix: &[u8],
        out: &mut [u8],
    ) -> Tag {
        self.seal_text(nonce, aad, Text::new(suffix, &[], out))
    }

    /// Decrypts `in_out` in place.
    ///
    /// # Errors
    ///
    /// If the tag is wrong. `in_out` is then all zeros.
    pub fn open_in_place(
        &self,
        nonce: &Nonce,
        aad: &[u8],
        in_out: &mut [u8],
        tag: &Tag,
    ) -> Result<(), BadTag> {
        let is_genuine = self.open_text(nonce, aad, Text::new(&[], &[], in_out), tag);
        if is_genuine { Ok(()) } else { Err(reject(in_out)) }
    }

    /// Decrypts `ciphertext` into `out`.
    ///
    /// # Errors
    ///
    /// If the tag is wrong, or `out` is not as long as `ciphertext`. `out` is then all zeros.
    pub fn open_into(
        &self,
        nonce: &Nonce,
        aad: &[u8],
        ciphertext: &[u8],
        tag: &Tag,
        out: &mut [u8],
    ) -> Result<(), BadTag> {
        let is_genuine = ciphertext.len() == out.len()
            && self.open_text(nonce, aad, Text::new(ciphertext, &[], out), tag);
        if is_genuine { Ok(()) } else { Err(reject(out)) }
    }

    // A call would copy `text` with loads wider than the stores that made it, and stall for 15 ns.
    #[inline(always)]
    fn seal_text(&self, nonce: &Nonce, aad: &[u8], text: Text<'_>) -> Tag {
        assert!(text.out.len() as u64 <= MAX_LEN, "the message is too long for GCM");
        self.0.crypt::<true>(nonce, aad, text)
    }

    #[inline(always)]
    fn open_text(&self, nonce: &Nonce, aad: &[u8], text: Text<'_>, tag: &Tag) -> bool {
        text.out.len() as u64 <= MAX_LEN && are_equal(&self.0.crypt::<false>(nonce, aad, text), tag)
    }
}

impl fmt::Debug for PacketKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PacketKey(..)")
    }
}

impl State {
    #[inline(always)]
    fn crypt<const SEALS: bool>(&self, nonce: &Nonce, aad: &[u8], text: Text<'_>) -> Tag {
        let blocks = hashed_blocks(aad, &text);
        let (schedule, powers) = (&self.schedule, &self.powers.0[..]);
        if blocks <= highest_power(powers) {
            self.kernel.run(Crypt::<SEALS, true> { schedule, powers, nonce, aad, text })
        } else {
            self.kernel.run(Crypt::<SEALS, false> { schedule, powers, nonce, aad, text })
        }
    }
}

/// Compares in constant time: all differences are in one word before the optimiser sees the test.
#[inline]
fn are_equal(a: &Tag, b: &Tag) -> bool {
    let difference = u128::from_ne_bytes(*a) ^ u128::from_ne_bytes(*b);
    black_box(difference as u64 | (difference >> 64) as u64) == 0
}

#[cold]
fn reject(out: &mut [u8]) -> BadTag {
    zeroize::zeroize_bytes(out);
    BadTag
}
