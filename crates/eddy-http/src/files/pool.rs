//! Read buffers that come back once QUIC has no more use for them.

use std::sync::{Arc, Mutex};

use crate::budget::MAX_PIECE;

/// The most idle buffers that are kept.
const MAX_IDLE: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Pool {
    idle: Mutex<Vec<Vec<u8>>>,
}

impl Pool {
    /// A buffer of `length` bytes, with old contents. Only the largest are reused, so that a small
    /// piece does not hold a large buffer.
    pub(super) fn take(self: &Arc<Self>, length: usize) -> Buffer {
        let reused = (length == MAX_PIECE).then(|| self.idle.lock().ok()?.pop()).flatten();
        Buffer { bytes: reused.unwrap_or_else(|| vec![0; length]), pool: self.clone() }
    }
}

#[derive(Debug)]
pub(super) struct Buffer {
    pub(super) bytes: Vec<u8>,
    pool: Arc<Pool>,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.len() == MAX_PIECE
            && let Ok(mut idle) = self.pool.idle.lock()
            && idle.len() < MAX_IDLE
        {
            idle.push(std::mem::take(&mut self.bytes));
        }
    }
}
