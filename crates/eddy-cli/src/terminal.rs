//! Standard error during a transfer. There is one terminal, and any task may have to print on it.

use std::fmt::Display;
use std::sync::OnceLock;

use indicatif::ProgressBar;

use crate::failure::note;

/// It appears with the first response.
pub(crate) static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Prints a line above the bar, which would otherwise be drawn over it.
pub(crate) fn warn(message: impl Display) {
    match BAR.get().filter(|bar| !bar.is_finished()) {
        Some(bar) => bar.suspend(|| note(message)),
        None => note(message),
    }
}
