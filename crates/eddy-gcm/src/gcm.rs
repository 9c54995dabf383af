//! Counter mode and the hash in one pass (NIST SP 800-38D §7), for vectors of any width.
//!
//! Every branch and address here depends on lengths alone.

use crate::aes::{SHARED_ROUNDS, Schedule};
use crate::ghash::{Hasher, Powers};
use crate::simd::{Isa, Job, MAX_LANES, Vector};
use crate::text::{Piece, Text};
use crate::{BLOCK_LEN, Block, Nonce, Tag};

/// Beyond this the counter would repeat (§5.2.1.1).
pub(crate) const MAX_LEN: u64 = (1 << 36) - 32;

/// Encrypts or decrypts `text`, and gives the tag of the ciphertext.
///
/// `FITS` says that there is a power for each of the [`hashed_blocks`]. A text to decrypt must be in
/// one piece.
pub(crate) struct Crypt<'a, const SEALS: bool, const FITS: bool> {
    pub(crate) schedule: &'a Schedule,
    pub(crate) powers: &'a [Block],
    pub(crate) nonce: &'a Nonce,
    pub(crate) aad: &'a [u8],
    pub(crate) text: Text<'a>,
}

/// How many blocks are hashed. The last holds the lengths.
#[inline]
pub(crate) fn hashed_blocks(aad: &[u8], text: &Text<'_>) -> usize {
    aad.len().div_ceil(BLOCK_LEN) + text.out.len().div_ceil(BLOCK_LEN) + 1
}

impl<const SEALS: bool, const FITS: bool> Job for Crypt<'_, SEALS, FITS> {
    type Output = Tag;

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) -> Tag {
        let Self { schedule, powers, nonce, aad, mut text } = self;
        let mut first = 1u128.to_be_bytes();
        first[..nonce.len()].copy_from_slice(nonce);
        let first = isa.splat(&first);
        let counters = Counters::after(isa, first);
        // Early, so that its rounds overlap with the rest.
        let tag_mask = schedule.encrypt_one(isa, first).pin();
        let mut hasher = Hasher::new(isa, powers, hashed_blocks(aad, &text));
        for chunk in aad.chunks(I::WIDTH) {
            hasher.add(isa.number(0).overlay(0, chunk), chunk.len());
        }

        let mut pass = Pass::<I, SEALS, FITS> { isa, schedule, counters, hasher };
        pass.text(&mut text);

        let bits = u128::from(8 * aad.len() as u64) << 64 | u128::from(8 * text.out.len() as u64);
        pass.hasher.add(isa.number(bits).reverse().truncate(BLOCK_LEN), BLOCK_LEN);
        (pass.hasher.finish() ^ tag_mask.truncate(BLOCK_LEN)).xor_lanes()
    }
}

/// The counter blocks for the next vector.
///
/// They are kept reversed, so that the processor can add to them. A message that `FITS` counts in
/// the last byte alone, and so needs no reversal.
struct Counters<I: Isa, const FITS: bool>(I::Vector);

const _: () = assert!(size_of::<Powers>() / BLOCK_LEN < 256);

impl<I: Isa, const FITS: bool> Counters<I, FITS> {
    const ONE: u128 = if FITS { 1 << 120 } else { 1 };
    const STEPS: [Block; MAX_LANES] = [
        Self::ONE.to_le_bytes(),
        (2 * Self::ONE).to_le_bytes(),
        (3 * Self::ONE).to_le_bytes(),
        (4 * Self::ONE).to_le_bytes(),
    ];

    /// Those that follow the block in each lane of `first`.
    #[inline(always)]
    fn after(isa: I, first: I::Vector) -> Self {
        Self(Self::turn(first).add_words(isa.load(Self::STEPS.as_flattened())))
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self, isa: I) -> [I::Vector; N] {
        let step = isa.splat(&Self::STEPS[I::WIDTH / BLOCK_LEN - 1]);
        let mut vectors = [self.0; N];
        for vector in &mut vectors {
            *vector = Self::turn(self.0);
            self.0 = self.0.add_words(step);
        }
        vectors
    }

    #[inline(always)]
    fn turn(blocks: I::Vector) -> I::Vector {
        if FITS { blocks } else { blocks.reverse() }
    }
}

/// The state that moves along the text.
struct Pass<'a, I: Isa, const SEALS: bool, const FITS: bool> {
    isa: I,
    schedule: &'a Schedule,
    counters: Counters<I, FITS>,
    hasher: Hasher<'a, I, FITS>,
}

impl<I: Isa, const SEALS: bool, const FITS: bool> Pass<'_, I, SEALS, FITS> {
    #[inline(always)]
    fn text(&mut self, text: &mut Text<'_>) {
        let (mut at, len) = (0, text.out.len());
        while at < len {
            let mut piece = text.piece(at);
            let end = at + piece.out.len();
            let pad = self.whole_vectors(&mut piece);
            if !SEALS || end == len {
                if !piece.out.is_empty() {
                    self.edge(self.isa.number(0).overlay(0, piece.input()), pad, piece.out);
                }
                return;
            }
            at = end - piece.out.len();
            self.edge(text.gather(self.isa, at), pad, &mut text.out[at..]);
            at += I::WIDTH;
        }
    }

    /// Leaves less than a vector of `piece`, and gives the keystream for the vector that follows.
    ///
    /// An AES round is slow to finish but cheap to start, so few large groups beat many small ones.
    #[inline(always)]
    fn whole_vectors(&mut self, piece: &mut Piece<'_>) -> I::Vector {
        while piece.out.len() >= 8 * I::WIDTH {
            self.group::<8>(piece, 8);
        }
        match piece.out.len() / I::WIDTH {
            0 => self.group::<1>(piece, 0),
            1 => self.group::<2>(piece, 1),
            2 => self.group::<3>(piece, 2),
            3 => self.group::<4>(piece, 3),
            4 => self.group::<5>(piece, 4),
            5 => self.group::<6>(piece, 5),
            6 => self.group::<7>(piece, 6),
            _ => self.group::<8>(piece, 7),
        }
    }

    /// Makes `N` vectors of keystream, applies `used` of them to the front of `piece`, and gives
    /// the last.
    #[inline(always)]
    fn group<const N: usize>(&mut self, piece: &mut Piece<'_>, used: usize) -> I::Vector {
        let (isa, len) = (self.isa, used * I::WIDTH);
        let group = piece.take(len);
        let powers = &self.hasher.take_powers(len / BLOCK_LEN)[..len];
        let mut pads = self.counters.take::<N>(isa);
        self.schedule.begin(isa, &mut pads);
        for round in 0..SHARED_ROUNDS {
            self.schedule.shared_round(isa, round, &mut pads);
            // Ciphertext that is already there gives the multiplier work between the rounds.
            if !SEALS && round < used {
                let at = round * I::WIDTH;
                self.hasher.add_with(isa.load(&group.input()[at..]), &powers[at..]);
            }
        }
        self.schedule.end(isa, &mut pads);
        for (i, &pad) in pads[..used].iter().enumerate() {
            let at = i * I::WIDTH;
            let output = pad ^ isa.load(&group.input()[at..]);
            output.store(&mut group.out[at..]);
            if SEALS {
                self.hasher.add_with(output, &powers[at..]);
            }
        }
        pads[N - 1]
    }

    /// One vector, which spans pieces or passes the end of `out`.
    #[inline(always)]
    fn edge(&mut self, input: I::Vector, pad: I::Vector, out: &mut [u8]) {
        let output = input ^ pad;
        output.store_part(out);
        let len = out.len().min(I::WIDTH);
        self.hasher.add(if SEALS { output.truncate(len) } else { input }, len);
    }
}
