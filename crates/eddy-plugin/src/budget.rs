//! The memory that the plugins of many connections share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

/// Bytes of memory for the plugins of any number of connections. Clones draw on the same bytes.
///
/// The default is one budget of 2 GiB for the whole process.
#[derive(Clone, Debug)]
pub struct MemoryBudget {
    left: Arc<AtomicUsize>,
}

impl MemoryBudget {
    /// A budget that is apart from all others.
    pub fn new(bytes: usize) -> Self {
        Self { left: Arc::new(AtomicUsize::new(bytes)) }
    }
}

impl Default for MemoryBudget {
    fn default() -> Self {
        static PROCESS: LazyLock<MemoryBudget> = LazyLock::new(|| MemoryBudget::new(2 << 30));
        PROCESS.clone()
    }
}

/// What one connection has taken from a budget, and returns when it is dropped.
pub(crate) struct Share {
    budget: MemoryBudget,
    taken: usize,
}

impl Share {
    pub(crate) fn new(budget: MemoryBudget) -> Self {
        Self { budget, taken: 0 }
    }

    /// Returns false, and takes nothing, if fewer `bytes` are left.
    pub(crate) fn take(&mut self, bytes: usize) -> bool {
        let (left, order) = (&self.budget.left, Ordering::Relaxed);
        let mut seen = left.load(order);
        while let Some(rest) = seen.checked_sub(bytes) {
            match left.compare_exchange_weak(seen, rest, order, order) {
                Ok(_) => {
                    self.taken += bytes;
                    return true;
                }
                Err(actual) => seen = actual,
            }
        }
        false
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.taken, Ordering::Relaxed);
    }
}
