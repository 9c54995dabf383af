//! GHASH (NIST SP 800-38D §6.4) as a sum of independent products, each block times its power of H.
//!
//! Blocks are reversed and multiplied in POLYVAL's field, whose order of bits suits the
//! instructions (RFC 8452 Appendix A). A product there carries the factor x⁻¹²⁸.

use crate::aes::Schedule;
use crate::simd::{Isa, Job, MAX_LANES, Vector};
use crate::{BLOCK_LEN, Block};

/// The terms x¹²⁷ + x¹²⁶ + x¹²¹ of the field's polynomial, divided by x⁶⁴.
const MIDDLE_TERMS: u128 = 0xc2 << 56;

/// x¹²⁹ in the field. A product with it multiplies by x, with no branch on the top bit.
const X_129: u128 = 0x46 << 120 | 3;

/// Blocks that follow H¹, so that a whole vector can be loaded from any power.
const PADDING: usize = MAX_LANES - 1;

/// Enough for any packet in an Ethernet frame.
const TABLE_LEN: usize = 96 + PADDING;

/// Hⁿ down to H¹, and padding. They are wiped when dropped.
#[repr(align(16))]
pub(crate) struct Powers(pub(crate) [Block; TABLE_LEN]);

impl Default for Powers {
    fn default() -> Self {
        Self([[0; BLOCK_LEN]; TABLE_LEN])
    }
}

impl Drop for Powers {
    fn drop(&mut self) {
        zeroize::zeroize_bytes(self.0.as_flattened_mut());
    }
}

/// The highest exponent in the blocks of a [`Powers`].
#[inline(always)]
pub(crate) fn highest_power(table: &[Block]) -> usize {
    table.len() - PADDING
}

/// Fills the blocks of a [`Powers`].
pub(crate) struct Tabulate<'a> {
    pub(crate) schedule: &'a Schedule,
    pub(crate) into: &'a mut [Block],
}

impl Job for Tabulate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Self { schedule, into: table } = self;
        let top = highest_power(table);
        let h = schedule.encrypt_one(isa, isa.number(0));
        table[top - 1] = Product::of(h.reverse(), isa.number(X_129)).reduce(isa).first_lane();
        for n in 2..=top {
            // From two halves, so that few products wait for each other.
            let (a, b) = (&table[top - n / 2], &table[top - n.div_ceil(2)]);
            table[top - n] = Product::of(isa.splat(a), isa.splat(b)).reduce(isa).first_lane();
        }
    }
}

/// A sum of products in each lane, not yet reduced, as Karatsuba's three terms.
#[derive(Clone, Copy)]
struct Product<V> {
    low: V,
    mixed: V,
    high: V,
}

impl<V: Vector> Product<V> {
    #[inline(always)]
    fn of(a: V, b: V) -> Self {
        let sums = a.low_halves(b) ^ a.high_halves(b);
        Self { low: a.mul_low(b), mixed: sums.mul_halves(), high: a.mul_high(b) }
    }

    #[inline(always)]
    fn add(&mut self, Self { low, mixed, high }: Self) {
        *self = Self { low: self.low ^ low, mixed: self.mixed ^ mixed, high: self.high ^ high };
    }

    /// Montgomery's reduction, which divides by x⁶⁴ twice.
    #[inline(always)]
    fn reduce<I: Isa<Vector = V>>(self, isa: I) -> V {
        let (Self { low, mixed, high }, terms) = (self, isa.number(MIDDLE_TERMS));
        let middle = mixed ^ low ^ high ^ low.swap_halves() ^ low.mul_low(terms);
        high ^ middle.swap_halves() ^ middle.mul_low(terms)
    }
}

/// The hash of a known number of blocks.
///
/// The first of n blocks needs Hⁿ. If the table does not reach so high, blocks take lower powers,
/// and the sum is multiplied by what it is owed whenever those run out. `FITS` promises that
/// it does reach, which takes those checks out of the code for ordinary packets.
pub(crate) struct Hasher<'a, I: Isa, const FITS: bool> {
    isa: I,
    table: &'a [Block],
    /// The end of `table`, from the power for the next block on.
    unused: &'a [Block],
    /// By how much the exponents fall short.
    owed: usize,
    sum: Product<I::Vector>,
}

impl<'a, I: Isa, const FITS: bool> Hasher<'a, I, FITS> {
    #[inline(always)]
    pub(crate) fn new(isa: I, table: &'a [Block], blocks: usize) -> Self {
        let (top, zero) = (highest_power(table), isa.number(0));
        let sum = Product { low: zero, mixed: zero, high: zero };
        let unused = &table[top.saturating_sub(blocks)..];
        Self { isa, table, unused, owed: blocks.saturating_sub(top), sum }
    }

    /// Hashes a vector with its own of the powers that were taken.
    #[inline(always)]
    pub(crate) fn add_with(&mut self, vector: I::Vector, powers: &[u8]) {
        self.sum.add(Product::of(vector.reverse(), self.isa.load(powers)));
    }

    /// Hashes the blocks that hold the first `len` bytes of `vector`. The other bytes must be zero.
    #[inline(always)]
    pub(crate) fn add(&mut self, vector: I::Vector, len: usize) {
        let powers = self.take_powers(len.div_ceil(BLOCK_LEN));
        self.add_with(vector, powers);
    }

    /// The hash is the sum of these lanes.
    #[inline(always)]
    pub(crate) fn finish(self) -> I::Vector {
        debug_assert!(self.owed == 0 && self.unused.len() == PADDING);
        self.sum.reduce(self.isa).reverse()
    }

    /// The powers for the next `blocks`, and all that follow them. Use them before taking more.
    #[inline(always)]
    pub(crate) fn take_powers(&mut self, blocks: usize) -> &'a [u8] {
        if !FITS && self.unused.len() < blocks + PADDING {
            self.rewind();
        }
        let powers = self.unused;
        self.unused = &powers[blocks..];
        powers.as_flattened()
    }

    /// Goes back up the table, and raises the exponents in the sum by as much.
    #[inline(always)]
    fn rewind(&mut self) {
        let used = self.table.len() - self.unused.len();
        let steps = used.min(self.owed);
        let power = self.isa.splat(&self.table[highest_power(self.table) - steps]);
        self.sum = Product::of(self.sum.reduce(self.isa), power);
        self.unused = &self.table[used - steps..];
        self.owed -= steps;
    }
}
