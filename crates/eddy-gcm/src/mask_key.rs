//! Header protection with AES (RFC 9001 §5.4.3), many packets at a time.

use std::fmt;

use crate::Block;
use crate::aes::{Expand, Schedule};
use crate::simd::{Isa, Job, Kernel, Vector};

/// A key that encrypts single blocks. It is wiped when dropped, and takes 256 bytes of heap.
pub struct MaskKey {
    kernel: Kernel,
    schedule: Box<Schedule>,
}

const _: () = assert!(size_of::<Schedule>() == 256);

impl MaskKey {
    /// `None` if this processor has no kernel, or unless `key` has 16 or 32 bytes.
    pub fn new(key: &[u8]) -> Option<Self> {
        Self::with_kernel(Kernel::available().next()?, key)
    }

    /// Like [`new`](Self::new), with the given kernel instead of the fastest.
    #[doc(hidden)]
    pub fn with_kernel(kernel: Kernel, key: &[u8]) -> Option<Self> {
        let mut schedule = Schedule::accepts(key).then(Box::<Schedule>::default)?;
        kernel.run(Expand { key, into: &mut schedule });
        Some(Self { kernel, schedule })
    }

    /// Turns each sample into its mask.
    pub fn encrypt(&self, blocks: &mut [[u8; 16]]) {
        self.kernel.run(Encrypt { schedule: &self.schedule, blocks });
    }
}

impl fmt::Debug for MaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MaskKey(..)")
    }
}

struct Encrypt<'a> {
    schedule: &'a Schedule,
    blocks: &'a mut [Block],
}

impl Job for Encrypt<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let rest = encrypt_vectors::<I, 4>(isa, self.schedule, self.blocks.as_flattened_mut());
        let rest = encrypt_vectors::<I, 1>(isa, self.schedule, rest);
        for block in rest.as_chunks_mut().0 {
            *block = self.schedule.encrypt_one(isa, isa.splat(block)).first_lane();
        }
    }
}

/// Encrypts `N` vectors at a time, and returns what is left over.
#[inline(always)]
fn encrypt_vectors<'a, I: Isa, const N: usize>(
    isa: I,
    schedule: &Schedule,
    bytes: &'a mut [u8],
) -> &'a mut [u8] {
    let mut chunks = bytes.chunks_exact_mut(N * I::WIDTH);
    for chunk in &mut chunks {
        let mut vectors = [isa.number(0); N];
        for (i, vector) in vectors.iter_mut().enumerate() {
            *vector = isa.load(&chunk[i * I::WIDTH..]);
        }
        schedule.encrypt(isa, &mut vectors);
        for (i, vector) in vectors.into_iter().enumerate() {
            vector.store(&mut chunk[i * I::WIDTH..]);
        }
    }
    chunks.into_remainder()
}
