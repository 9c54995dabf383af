//! Locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The state under this crate's locks stays consistent even if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
