//! 256-bit vectors: Zen 3, and Intel's desktop processors since Alder Lake.
//!
//! AVX2 cannot mask single bytes, so parts of a vector pass through the stack.

// Intrinsics cannot be called safely from generic code.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::BitXor;

use super::{Isa, Job, Vector};
use crate::Block;

const WIDTH: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("vaes")
            && is_x86_feature_detected!("vpclmulqdq");
        present.then_some(Self(()))
    }

    #[inline]
    pub(super) fn run<J: Job>(self, job: J) -> J::Output {
        #[target_feature(enable = "avx2,vaes,vpclmulqdq")]
        fn enabled<J: Job>(isa: Avx2, job: J) -> J::Output {
            job.run(isa)
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(self, job) }
    }
}

impl Isa for Avx2 {
    type Vector = Ymm;

    const WIDTH: usize = WIDTH;

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> Ymm {
        let bytes = &bytes[..WIDTH];
        // SAFETY: `self` proves the instruction, and `bytes` is as long as a vector.
        Ymm(unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) })
    }

    #[inline(always)]
    fn splat(self, block: &Block) -> Ymm {
        // SAFETY: `self` proves the instructions, and `block` has the 16 bytes that are read.
        Ymm(unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(block.as_ptr().cast())) })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ymm(__m256i);

impl Ymm {
    #[inline(always)]
    fn bytes(self) -> [u8; WIDTH] {
        // SAFETY: any 256 bits are 32 bytes.
        unsafe { transmute::<__m256i, [u8; WIDTH]>(self.0) }
    }

    #[inline(always)]
    fn isa(self) -> Avx2 {
        Avx2(())
    }
}

impl BitXor for Ymm {
    type Output = Self;

    register_methods! {
        bitxor(a, b) = _mm256_xor_si256(a, b);
    }
}

impl Vector for Ymm {
    register_methods! {
        aes_round(a, key) = _mm256_aesenc_epi128(a, key);
        aes_last_round(a, key) = _mm256_aesenclast_epi128(a, key);
        add_words(a, b) = _mm256_add_epi32(a, b);
        reverse(a) = _mm256_shuffle_epi8(a, _mm256_broadcastsi128_si256(
            _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
        ));
        swap_halves(a) = _mm256_shuffle_epi32::<0b01_00_11_10>(a);
        low_halves(a, b) = _mm256_unpacklo_epi64(a, b);
        high_halves(a, b) = _mm256_unpackhi_epi64(a, b);
        mul_low(a, b) = _mm256_clmulepi64_epi128::<0x00>(a, b);
        mul_high(a, b) = _mm256_clmulepi64_epi128::<0x11>(a, b);
        mul_halves(a) = _mm256_clmulepi64_epi128::<0x01>(a, a);
    }

    #[inline(always)]
    fn pin(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx")]
        fn pin(mut value: __m256i) -> __m256i {
            // SAFETY: there is no instruction.
            unsafe {
                asm!("/* {} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags))
            };
            value
        }
        // SAFETY: `self` proves the feature.
        Self(unsafe { pin(self.0) })
    }

    #[inline(always)]
    fn first_lane(self) -> Block {
        // SAFETY: `self` proves the instruction, and any 128 bits are a block.
        unsafe { transmute::<__m128i, Block>(_mm256_castsi256_si128(self.0)) }
    }

    #[inline(always)]
    fn xor_lanes(self) -> Block {
        // SAFETY: `self` proves the instruction.
        let swapped = Self(unsafe { _mm256_permute2x128_si256::<1>(self.0, self.0) });
        (self ^ swapped).first_lane()
    }

    #[inline(always)]
    fn truncate(self, len: usize) -> Self {
        const EDGE: &[u8] = [[0xff; WIDTH], [0; WIDTH]].as_flattened();
        let mask = self.isa().load(&EDGE[WIDTH - len.min(WIDTH)..]);
        // SAFETY: `self` proves the instruction.
        Self(unsafe { _mm256_and_si256(self.0, mask.0) })
    }

    #[inline(always)]
    fn overlay(self, at: usize, bytes: &[u8]) -> Self {
        assert!(at < WIDTH);
        let mut merged = self.bytes();
        copy_short(bytes, &mut merged[at..]);
        self.isa().load(&merged)
    }

    #[inline(always)]
    fn store(self, out: &mut [u8]) {
        out[..WIDTH].copy_from_slice(&self.bytes());
    }

    #[inline(always)]
    fn store_part(self, out: &mut [u8]) {
        copy_short(&self.bytes(), out);
    }
}

/// Copies as much as fits, which is at most a vector. A call of `memcpy` would spill every register.
#[inline(always)]
fn copy_short(from: &[u8], to: &mut [u8]) {
    let len = from.len().min(to.len());
    let (from, to) = (&from[..len], &mut to[..len]);
    match len {
        16.. => copy_ends::<16>(from, to),
        8.. => copy_ends::<8>(from, to),
        4.. => copy_ends::<4>(from, to),
        2.. => copy_ends::<2>(from, to),
        1 => to[0] = from[0],
        0 => {}
    }
}

/// Copies the first and the last `N` bytes, which may overlap.
#[inline(always)]
fn copy_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..][..N]);
}
