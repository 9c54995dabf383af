//! Where the bytes of a message come from, and where they go.

use crate::simd::{Isa, Vector};

/// The input is the first `held` bytes of `out`, then `data`, then `trailer`: as many as `out` has.
pub(crate) struct Text<'a> {
    held: usize,
    data: &'a [u8],
    trailer: &'a [u8],
    pub(crate) out: &'a mut [u8],
}

impl<'a> Text<'a> {
    /// Panics if `data` and `trailer` do not fit into `out`.
    #[inline]
    pub(crate) fn new(data: &'a [u8], trailer: &'a [u8], out: &'a mut [u8]) -> Self {
        let held = out.len().checked_sub(data.len() + trailer.len());
        Self { held: held.expect("the output is shorter than the input"), data, trailer, out }
    }

    /// The rest of the piece that `at` lies in.
    #[inline(always)]
    pub(crate) fn piece(&mut self, at: usize) -> Piece<'_> {
        let Some(past_held) = at.checked_sub(self.held) else {
            return Piece { source: None, out: &mut self.out[at..self.held] };
        };
        let source = match past_held.checked_sub(self.data.len()) {
            Some(past_data) => &self.trailer[past_data..],
            None => &self.data[past_held..],
        };
        Piece { source: Some(source), out: &mut self.out[at..][..source.len()] }
    }

    /// A vector of input from `at` on, with zeros after the end.
    #[inline(always)]
    pub(crate) fn gather<I: Isa>(&self, isa: I, at: usize) -> I::Vector {
        let vector = place::<I>(isa.number(0), at, &self.out[..self.held], 0);
        let vector = place::<I>(vector, at, self.data, self.held);
        place::<I>(vector, at, self.trailer, self.held + self.data.len())
    }
}

/// Input that lies side by side, and the place for its output.
pub(crate) struct Piece<'a> {
    /// As long as `out`, or `None` if that holds the input.
    source: Option<&'a [u8]>,
    pub(crate) out: &'a mut [u8],
}

impl Piece<'_> {
    #[inline(always)]
    pub(crate) fn input(&self) -> &[u8] {
        self.source.unwrap_or(self.out)
    }

    /// Takes `len` bytes off the front. Panics if there are fewer.
    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Self {
        let (out, rest) = std::mem::take(&mut self.out).split_at_mut(len);
        let (source, later) = self.source.map(|source| source.split_at(len)).unzip();
        *self = Self { source: later, out: rest };
        Self { source, out }
    }
}

/// Puts into the `vector` that begins at `at` its share of the `part` that begins at `start`.
#[inline(always)]
fn place<I: Isa>(vector: I::Vector, at: usize, part: &[u8], start: usize) -> I::Vector {
    let (skipped, position) = (at.saturating_sub(start), start.saturating_sub(at));
    if skipped < part.len() && position < I::WIDTH {
        vector.overlay(position, &part[skipped..])
    } else {
        vector
    }
}
