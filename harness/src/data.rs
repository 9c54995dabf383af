//! Seeded data, and the two ways of checking that it arrived.

use std::collections::VecDeque;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;

/// `len` bytes that depend only on `seed`.
pub fn seeded(seed: u64, len: usize) -> Bytes {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data.into()
}

/// Takes the bytes of one stream, in order.
pub trait Sink: Default + Send + 'static {
    fn put(&mut self, data: &[u8]);
    /// Called when the stream has ended.
    fn end(&mut self) {}
}

impl Sink for Vec<u8> {
    fn put(&mut self, data: &[u8]) {
        self.extend_from_slice(data);
    }
}

/// The length and SHA-256 of what it is given.
pub struct Hasher {
    len: usize,
    context: Context,
}

impl Hasher {
    /// The summary of `data` as a whole.
    pub fn of(data: &[u8]) -> String {
        let mut hasher = Self::default();
        hasher.put(data);
        hasher.finish()
    }

    pub fn finish(self) -> String {
        format!("{} bytes, {:?}", self.len, self.context.finish())
    }
}

impl Default for Hasher {
    fn default() -> Self {
        Self { len: 0, context: Context::new(&SHA256) }
    }
}

impl Sink for Hasher {
    fn put(&mut self, data: &[u8]) {
        self.len += data.len();
        self.context.update(data);
    }
}

/// A prime, so that bytes misplaced by whole packets or buffers do not match by accident.
pub const PERIOD: usize = 262_147;

static PATTERN: LazyLock<Bytes> = LazyLock::new(|| seeded(0, PERIOD));

/// One period of the benchmarks' endless data, which is cheap to send and to compare.
pub fn pattern_period() -> Bytes {
    PATTERN.clone()
}

/// The first `len` bytes of the pattern.
pub fn pattern(len: u64) -> VecDeque<Bytes> {
    let chunk = |start: u64| PATTERN.slice(..(len - start).min(PERIOD as u64) as usize);
    (0..len).step_by(PERIOD).map(chunk).collect()
}

/// Compares every byte that it is given with the pattern.
#[derive(Default)]
pub struct PatternCheck {
    len: u64,
    first_mismatch: Option<u64>,
}

impl PatternCheck {
    /// How many bytes arrived, if all were right.
    pub fn verified(&self) -> Result<u64> {
        match self.first_mismatch {
            Some(offset) => anyhow::bail!("wrong bytes were delivered at or after offset {offset}"),
            None => Ok(self.len),
        }
    }

    /// Fails unless exactly the first `len` bytes of the pattern arrived.
    pub fn expect(&self, len: u64) -> Result<()> {
        ensure!(self.verified()? == len, "{} of {len} bytes were delivered", self.len);
        Ok(())
    }
}

impl Sink for PatternCheck {
    fn put(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let expected = &PATTERN[(self.len % PERIOD as u64) as usize..];
            let (head, rest) = data.split_at(data.len().min(expected.len()));
            if !expected.starts_with(head) {
                self.first_mismatch.get_or_insert(self.len);
            }
            self.len += head.len() as u64;
            data = rest;
        }
    }
}
