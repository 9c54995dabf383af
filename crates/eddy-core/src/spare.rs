//! Lists that a peer can make long give their room back.
//!
//! Limits are on a connection's total. Without this, each stream in turn could reach them and keep
//! the allocation.

use std::collections::VecDeque;

/// Room for so many entries is always kept, so that a steady transfer allocates nothing.
const KEPT: usize = 128;

/// Call it after removing entries. It leaves room for at most four times as many as remain.
#[inline]
pub(crate) fn shrink_excess_capacity<T>(list: &mut VecDeque<T>) {
    if list.capacity() > KEPT.max(4 * list.len()) {
        list.shrink_to(KEPT.max(2 * list.len()));
    }
}
