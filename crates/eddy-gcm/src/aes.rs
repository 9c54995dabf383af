//! The block cipher (FIPS 197), forwards only.

use crate::simd::{Isa, Job, Vector};
use crate::{BLOCK_LEN, Block};

/// The rounds between the first key and the last round that both key sizes have.
pub(crate) const SHARED_ROUNDS: usize = 9;

/// The round keys. They are wiped when dropped.
#[derive(Default)]
#[repr(C, align(16))]
pub(crate) struct Schedule {
    /// AES-128 skips those from 1 to 4, so that both sizes end at the same addresses.
    keys: [Block; 15],
    is_aes_256: bool,
}

impl Schedule {
    pub(crate) fn accepts(key: &[u8]) -> bool {
        matches!(key.len(), 16 | 32)
    }

    #[inline(always)]
    pub(crate) fn encrypt<I: Isa>(&self, isa: I, vectors: &mut [I::Vector]) {
        self.begin(isa, vectors);
        for round in 0..SHARED_ROUNDS {
            self.shared_round(isa, round, vectors);
        }
        self.end(isa, vectors);
    }

    #[inline(always)]
    pub(crate) fn encrypt_one<I: Isa>(&self, isa: I, vector: I::Vector) -> I::Vector {
        let mut vectors = [vector];
        self.encrypt(isa, &mut vectors);
        vectors[0]
    }

    /// All that comes before the shared rounds.
    #[inline(always)]
    pub(crate) fn begin<I: Isa>(&self, isa: I, vectors: &mut [I::Vector]) {
        for vector in &mut *vectors {
            *vector = *vector ^ isa.splat(&self.keys[0]);
        }
        if self.is_aes_256 {
            for key in &self.keys[1..5] {
                apply_round(isa.splat(key), vectors);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn shared_round<I: Isa>(&self, isa: I, round: usize, vectors: &mut [I::Vector]) {
        apply_round(isa.splat(&self.keys[5 + round]), vectors);
    }

    #[inline(always)]
    pub(crate) fn end<I: Isa>(&self, isa: I, vectors: &mut [I::Vector]) {
        for vector in vectors {
            *vector = vector.aes_last_round(isa.splat(&self.keys[14]));
        }
    }
}

#[inline(always)]
fn apply_round<V: Vector>(key: V, vectors: &mut [V]) {
    for vector in vectors {
        *vector = vector.aes_round(key);
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        zeroize::zeroize_bytes(self.keys.as_flattened_mut());
    }
}

/// Key expansion (FIPS 197 §5.2). It works in place, since a move would leave a copy behind.
pub(crate) struct Expand<'a> {
    /// One that [`Schedule::accepts`].
    pub(crate) key: &'a [u8],
    pub(crate) into: &'a mut Schedule,
}

impl Job for Expand<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        const ROUND_CONSTANTS: [u32; 10] = [1, 2, 4, 8, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36];
        let Self { key, into: Schedule { keys, is_aes_256 } } = self;
        *is_aes_256 = key.len() == 32;
        let (given, rounds) = if *is_aes_256 { (2, 14) } else { (1, 10) };
        keys.as_flattened_mut()[..given * BLOCK_LEN].copy_from_slice(key);
        for round in given..=rounds {
            let [.., a, b, c, d] = keys[round - 1];
            let mut word = substitute(isa, u32::from_le_bytes([a, b, c, d]));
            if round % given == 0 {
                word = word.rotate_right(8) ^ ROUND_CONSTANTS[round / given - 1];
            }
            // Each word is the sum of `word` and of the earlier key's words up to its place.
            let mut sums = u128::from_le_bytes(keys[round - given]) ^ u128::from(word);
            sums ^= sums << 32;
            sums ^= sums << 64;
            keys[round] = sums.to_le_bytes();
        }
        if !*is_aes_256 {
            keys.copy_within(1..11, 5);
        }
    }
}

/// The S-box on each byte, with no table: when all columns are equal, a last round does only that.
#[inline(always)]
fn substitute<I: Isa>(isa: I, word: u32) -> u32 {
    let columns = isa.number(u128::from(word) * 0x1_0000_0001_0000_0001_0000_0001);
    let [a, b, c, d, ..] = columns.aes_last_round(isa.number(0)).first_lane();
    u32::from_le_bytes([a, b, c, d])
}
