//! The instructions that the cipher needs, behind safe traits, and the choice between their sets.
//!
//! Generic code is fast only when it is inlined into the function that enables the instructions. So
//! all of it is `#[inline(always)]`, and none of it puts vector work in a closure.

use std::fmt;
use std::ops::BitXor;

use crate::Block;

/// Defines methods of [`Vector`] that work on registers alone.
#[cfg(target_arch = "x86_64")]
macro_rules! register_methods {
    ($($name:ident($this:ident $(, $other:ident)?) = $value:expr;)*) => {$(
        #[inline(always)]
        fn $name(self $(, Self($other): Self)?) -> Self {
            let Self($this) = self;
            // SAFETY: only an `Isa` makes vectors, so the processor has these instructions.
            Self(unsafe { $value })
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;

/// How many blocks the widest vector holds.
pub(crate) const MAX_LANES: usize = 4;

/// An instruction set. A value proves that the processor has it.
pub(crate) trait Isa: Copy {
    type Vector: Vector;

    /// The bytes in a vector.
    const WIDTH: usize;

    /// The first `WIDTH` of `bytes`. Panics if there are fewer.
    fn load(self, bytes: &[u8]) -> Self::Vector;

    /// `block` in every lane.
    fn splat(self, block: &Block) -> Self::Vector;

    /// `number` in every lane, with its lowest byte first.
    #[inline(always)]
    fn number(self, number: u128) -> Self::Vector {
        self.splat(&number.to_le_bytes())
    }
}

/// Blocks side by side, each in a lane of 128 bits.
pub(crate) trait Vector: Copy + BitXor<Output = Self> {
    fn aes_round(self, key: Self) -> Self;
    fn aes_last_round(self, key: Self) -> Self;
    /// Adds 32-bit words, with no carry between them.
    fn add_words(self, other: Self) -> Self;
    /// Reverses the bytes of each lane.
    fn reverse(self) -> Self;
    /// Exchanges the halves of each lane.
    fn swap_halves(self) -> Self;
    /// In each lane, the low half of `self` and then that of `other`.
    fn low_halves(self, other: Self) -> Self;
    /// In each lane, the high half of `self` and then that of `other`.
    fn high_halves(self, other: Self) -> Self;
    /// In each lane, the carry-less product of the low halves.
    fn mul_low(self, other: Self) -> Self;
    /// In each lane, the carry-less product of the high halves.
    fn mul_high(self, other: Self) -> Self;
    /// In each lane, the carry-less product of its own two halves.
    fn mul_halves(self) -> Self;

    /// Changes nothing, but keeps the compiler from putting off the work that gives the value.
    fn pin(self) -> Self;

    fn first_lane(self) -> Block;
    fn xor_lanes(self) -> Block;

    /// Zeroes all but the first `len` bytes.
    fn truncate(self, len: usize) -> Self;
    /// Replaces the bytes from `at` on by as many of `bytes` as fit. Panics if `at` is outside.
    fn overlay(self, at: usize, bytes: &[u8]) -> Self;
    /// Writes the whole vector at the start of `out`. Panics if it does not fit.
    fn store(self, out: &mut [u8]);
    /// Writes as many bytes as fit at the start of `out`.
    fn store_part(self, out: &mut [u8]);
}

/// Work that is compiled once for each instruction set.
pub(crate) trait Job {
    type Output;

    fn run<I: Isa>(self, isa: I) -> Self::Output;
}

/// An implementation that this processor can run. Only tests and benchmarks need to choose one.
#[derive(Clone, Copy)]
pub struct Kernel(Choice);

#[derive(Clone, Copy)]
enum Choice {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
}

impl Kernel {
    /// Those that this processor can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let choices: [Option<Choice>; _] = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Choice::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Choice::Avx2),
        ];
        choices.into_iter().flatten().map(Self)
    }

    /// The width of its vectors, in bits.
    pub fn bits(self) -> usize {
        struct Bits;
        impl Job for Bits {
            type Output = usize;

            fn run<I: Isa>(self, _: I) -> usize {
                8 * I::WIDTH
            }
        }
        self.run(Bits)
    }

    #[inline]
    pub(crate) fn run<J: Job>(self, job: J) -> J::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Avx512(isa) => isa.run(job),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(isa) => isa.run(job),
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} bits)", self.bits())
    }
}
