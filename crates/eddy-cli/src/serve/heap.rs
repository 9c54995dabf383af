//! Gives freed memory back to the system.
//!
//! By itself glibc returns only the top of each heap, so one survivor keeps the memory of a whole
//! crowd resident: 1.7 GB after 50,000 connections. The heap is the process's, which is why the
//! libraries leave it alone.

use std::time::Duration;

use eddy_quic::Endpoint;

const INTERVAL: Duration = Duration::from_secs(2);
/// About what a connection takes without its buffers.
const CONNECTION: usize = 16 << 10;
/// Less is not worth a walk through the heap, which holds up other threads' allocations.
const WORTH_IT: usize = 8 << 20;

/// Trims the heap whenever the load has fallen to half of its peak, and then stopped falling.
pub(super) async fn follow(endpoint: Endpoint) {
    let (mut peak, mut last) = (0, 0);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let stats = endpoint.stats();
        let load = stats.connections * CONNECTION + stats.buffer_memory;
        peak = load.max(peak);
        if peak >= WORTH_IT + 2 * load && last <= load + load / 8 {
            peak = load;
            _ = tokio::task::spawn_blocking(trim).await;
        }
        last = load;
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
