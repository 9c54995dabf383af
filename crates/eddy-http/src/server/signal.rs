//! The system's request to shut down.

use std::future::pending;

/// Completes at the next SIGINT or SIGTERM, or at Ctrl-C or Ctrl-Break on Windows. It is meant for
/// [`Server::serve_until`](super::Server::serve_until).
///
/// From this call on, those signals no longer end the process.
///
/// # Panics
///
/// Outside a tokio runtime with I/O.
pub fn shutdown_signal() -> impl Future<Output = ()> + Send {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    };
    #[cfg(windows)]
    let signals = (tokio::signal::windows::ctrl_c(), tokio::signal::windows::ctrl_break());
    async {
        let (Ok(mut interrupt), Ok(mut terminate)) = signals else { return pending().await };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
