//! Gives freed memory back to the system.
//!
//! By itself glibc returns only the top of each heap, so one survivor keeps the memory of a whole
//! crowd resident: 1.7 GB after 50,000 connections. The heap is the process's, which is why the
//! libraries leave it alone.

use eddy_quic::MemoryBudget;

/// Less is not worth a walk through the heap, which holds up other threads' allocations.
const WORTH_IT: usize = 8 << 20;

pub(super) struct Heap {
    memory: MemoryBudget,
    peak: usize,
    last: usize,
}

impl Heap {
    pub(super) fn new(memory: MemoryBudget) -> Self {
        Self { memory, peak: 0, last: 0 }
    }

    /// Trims the heap if the load has fallen to half of its peak, and has stopped falling since the
    /// last call. This blocks.
    pub(super) fn review(&mut self) {
        let usage = self.memory.usage();
        let load = usage.connections + usage.buffers;
        self.peak = load.max(self.peak);
        if self.peak >= WORTH_IT + 2 * load && self.last <= load + load / 8 {
            self.peak = load;
            trim();
        }
        self.last = load;
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(super) fn trim() {
    // SAFETY: this is glibc's signature. Any argument is valid, and it takes the heap's own locks.
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn trim() {}
