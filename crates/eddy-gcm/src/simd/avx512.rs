//! 512-bit vectors: Zen 4 and later, and Xeons since Ice Lake.

// Intrinsics cannot be called safely from generic code.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::BitXor;

use super::{Isa, Job, Vector};
use crate::Block;

const WIDTH: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("vaes")
            && is_x86_feature_detected!("vpclmulqdq");
        present.then_some(Self(()))
    }

    #[inline]
    pub(super) fn run<J: Job>(self, job: J) -> J::Output {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,bmi2,vaes,vpclmulqdq")]
        fn enabled<J: Job>(isa: Avx512, job: J) -> J::Output {
            job.run(isa)
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(self, job) }
    }
}

impl Isa for Avx512 {
    type Vector = Zmm;

    const WIDTH: usize = WIDTH;

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> Zmm {
        let bytes = &bytes[..WIDTH];
        // SAFETY: `self` proves the instruction, and `bytes` is as long as a vector.
        Zmm(unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) })
    }

    #[inline(always)]
    fn splat(self, block: &Block) -> Zmm {
        // SAFETY: `self` proves the instructions, and `block` has the 16 bytes that are read.
        Zmm(unsafe { _mm512_broadcast_i32x4(_mm_loadu_si128(block.as_ptr().cast())) })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Zmm(__m512i);

impl Zmm {
    /// The mask of the first `len` bytes, or of all if there are fewer.
    #[inline(always)]
    fn mask(self, len: usize) -> __mmask64 {
        // SAFETY: `self` proves the instruction.
        unsafe { _bzhi_u64(u64::MAX, len.min(WIDTH) as u32) }
    }
}

impl BitXor for Zmm {
    type Output = Self;

    register_methods! {
        bitxor(a, b) = _mm512_xor_si512(a, b);
    }
}

impl Vector for Zmm {
    register_methods! {
        aes_round(a, key) = _mm512_aesenc_epi128(a, key);
        aes_last_round(a, key) = _mm512_aesenclast_epi128(a, key);
        add_words(a, b) = _mm512_add_epi32(a, b);
        reverse(a) = _mm512_shuffle_epi8(a, _mm512_broadcast_i32x4(
            _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
        ));
        swap_halves(a) = _mm512_shuffle_epi32::<0b01_00_11_10>(a);
        low_halves(a, b) = _mm512_unpacklo_epi64(a, b);
        high_halves(a, b) = _mm512_unpackhi_epi64(a, b);
        mul_low(a, b) = _mm512_clmulepi64_epi128::<0x00>(a, b);
        mul_high(a, b) = _mm512_clmulepi64_epi128::<0x11>(a, b);
        mul_halves(a) = _mm512_clmulepi64_epi128::<0x01>(a, a);
    }

    #[inline(always)]
    fn pin(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn pin(mut value: __m512i) -> __m512i {
            // SAFETY: there is no instruction.
            unsafe {
                asm!("/* {} */", inout(zmm_reg) value, options(nomem, nostack, preserves_flags))
            };
            value
        }
        // SAFETY: `self` proves the feature.
        Self(unsafe { pin(self.0) })
    }

    #[inline(always)]
    fn first_lane(self) -> Block {
        // SAFETY: `self` proves the instruction, and any 128 bits are a block.
        unsafe { transmute::<__m128i, Block>(_mm512_castsi512_si128(self.0)) }
    }

    #[inline(always)]
    fn xor_lanes(self) -> Block {
        // SAFETY: `self` proves the instructions, and any 128 bits are a block.
        unsafe {
            let upper = _mm512_extracti64x4_epi64::<1>(self.0);
            let two = _mm256_xor_si256(_mm512_castsi512_si256(self.0), upper);
            let upper = _mm256_extracti128_si256::<1>(two);
            transmute::<__m128i, Block>(_mm_xor_si128(_mm256_castsi256_si128(two), upper))
        }
    }

    #[inline(always)]
    fn truncate(self, len: usize) -> Self {
        // SAFETY: `self` proves the instruction.
        Self(unsafe { _mm512_maskz_mov_epi8(self.mask(len), self.0) })
    }

    #[inline(always)]
    fn overlay(self, at: usize, bytes: &[u8]) -> Self {
        assert!(at < WIDTH);
        let (mask, base) = (self.mask(bytes.len()) << at, bytes.as_ptr().wrapping_sub(at));
        // SAFETY: `self` proves the instruction. It reads only where the mask is set, which is at
        // most `bytes.len()` bytes from `base + at`, the start of `bytes`.
        Self(unsafe { _mm512_mask_loadu_epi8(self.0, mask, base.cast()) })
    }

    #[inline(always)]
    fn store(self, out: &mut [u8]) {
        let out = &mut out[..WIDTH];
        // SAFETY: `self` proves the instruction, and `out` is as long as a vector.
        unsafe { _mm512_storeu_si512(out.as_mut_ptr().cast(), self.0) }
    }

    #[inline(always)]
    fn store_part(self, out: &mut [u8]) {
        let mask = self.mask(out.len());
        // SAFETY: `self` proves the instruction. It writes only where the mask is set, in `out`.
        unsafe { _mm512_mask_storeu_epi8(out.as_mut_ptr().cast(), mask, self.0) }
    }
}
