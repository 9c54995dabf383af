//! A fuzzer's bytes as a series of choices. Each crate that has a fuzz target includes this file.

#![allow(dead_code)]

/// Any bytes are a valid input: past their end, every choice is zero.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    /// True for one byte in sixteen.
    pub(crate) fn rarely(&mut self) -> bool {
        self.byte() >= 0xf0
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        let high = if end > 256 { usize::from(self.byte()) << 8 } else { 0 };
        (high | usize::from(self.byte())) % end.max(1)
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Below 2^62. Most are small, and some lie just under a power of two.
    pub(crate) fn number(&mut self) -> u64 {
        match self.byte() {
            first @ ..0x80 => u64::from(first % 8),
            0x80..0xb0 => self.byte().into(),
            0xb0..0xe0 => u16::from_be_bytes(self.array()).into(),
            0xe0..0xf8 => (1u64 << self.below(63)).saturating_sub(1 + self.below(4) as u64),
            _ => u64::from_be_bytes(self.array()) >> 2,
        }
    }

    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    /// Fewer than `end` bytes.
    pub(crate) fn bytes(&mut self, end: usize) -> &'a [u8] {
        let len = self.below(end).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }
}

/// Runs a `target` on its inputs in `fuzz/inputs`, and on `count` seeded random ones.
#[cfg(test)]
pub(crate) fn replay(name: &str, target: fn(&[u8]), count: u64) {
    let kept = format!("{}/../../fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
    for file in std::fs::read_dir(kept).into_iter().flatten() {
        let path = file.unwrap().path();
        println!("{}", path.display());
        target(&std::fs::read(path).unwrap());
    }
    for seed in 0..count {
        let mut state = seed;
        let random = |_| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
            (state >> 56) as u8
        };
        println!("seed {seed}");
        target(&(0..seed * 37 % 500).map(random).collect::<Vec<_>>());
    }
}
