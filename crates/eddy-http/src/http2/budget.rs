//! The memory by which the windows of a server's or a client's HTTP/2 connections may grow.

use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// Shared by clones.
#[derive(Clone, Debug)]
pub(crate) struct WindowBudget {
    free: Arc<Mutex<u64>>,
}

impl WindowBudget {
    /// A quarter of the limit on buffers, since QUIC's windows may take half.
    pub(crate) fn within(max_buffer_memory: usize) -> Self {
        Self { free: Arc::new(Mutex::new(max_buffer_memory as u64 / 4)) }
    }

    pub(super) fn share(&self) -> Share {
        Share { budget: self.clone(), held: 0 }
    }
}

/// One connection's part. It goes back when this is dropped.
#[derive(Debug)]
pub(super) struct Share {
    budget: WindowBudget,
    held: u64,
}

impl Share {
    /// Returns how much of `wanted` is granted: up to three quarters of what the others leave, so
    /// that connections converge on equal shares. The credit that is still `outstanding` stays
    /// counted, since it cannot be taken back.
    pub(super) fn request(&mut self, wanted: u64, outstanding: u64) -> u64 {
        let mut free = lock(&self.budget.free);
        let available = *free + self.held;
        let granted = wanted.min(available / 4 * 3);
        self.held = granted.max(outstanding.min(self.held));
        *free = available - self.held;
        granted
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.held > 0 {
            self.request(0, 0);
        }
    }
}
