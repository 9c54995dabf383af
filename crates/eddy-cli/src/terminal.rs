//! Standard error during a transfer. There is one terminal, and any task may have to print on it.

use std::fmt::Display;
use std::sync::OnceLock;

use indicatif::ProgressBar;

use crate::failure::note;

/// It appears with the first response.
pub(crate) static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Prints a line on standard error.
pub(crate) fn warn(message: impl Display) {
    above_bar(|| note(message));
}

/// The bar would otherwise be drawn over what `print` writes.
pub(crate) fn above_bar<T>(print: impl FnOnce() -> T) -> T {
    match BAR.get().filter(|bar| !bar.is_finished()) {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}
