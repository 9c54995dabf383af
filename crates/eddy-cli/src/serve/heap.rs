//! Gives freed memory back to the system.
//!
//! glibc releases memory only from the top of each arena, so one long-lived allocation keeps the
//! memory of many closed connections resident: 1.7 GB after 50,000. The heap belongs to the whole
//! process, which is why the libraries leave it alone.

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

pub(super) use allocator::{configure, trim};

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod allocator {
    use std::ffi::c_int;

    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;

    // SAFETY: these are glibc's signatures. Any argument is valid, and both take the heap's locks.
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> c_int;
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }

    /// Has large blocks returned as they are freed. glibc would learn to keep up to 32 MiB of
    /// them in each thread's heap, such as the names of a long listing.
    pub(crate) fn configure() {
        mallopt(M_MMAP_THRESHOLD, 1 << 20);
        mallopt(M_TRIM_THRESHOLD, 2 << 20);
    }

    pub(crate) fn trim() {
        malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod allocator {
    pub(crate) fn configure() {}

    pub(crate) fn trim() {}
}
