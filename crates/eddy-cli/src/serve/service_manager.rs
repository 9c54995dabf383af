//! What passes between the server and whoever runs it: SIGHUP, and systemd's notifications.

use std::ffi::OsString;
use std::time::Duration;

/// The flags that name something to read again or to reopen.
const FILE_FLAGS: [&str; 7] = [
    "--config",
    "--cert",
    "--client-ca",
    "--secret-file",
    "--lb-key-file",
    "--access-log",
    "--plugin",
];

/// Catches SIGHUP if the command line starts a server that has a file or a service manager. Any
/// other process ends with its terminal. Parsing the flags properly would take too long.
pub(crate) fn catch_hangups(words: &[OsString]) -> Option<Hangups> {
    let words = words.iter().skip(1).map(|word| word.to_string_lossy());
    let words: Vec<_> =
        words.flat_map(|it| it.splitn(2, '=').map(String::from).collect::<Vec<_>>()).collect();
    let is_server =
        words.iter().find(|word| !word.starts_with('-')).is_some_and(|it| it == "serve");
    let names_file = |pair: &[String]| FILE_FLAGS.contains(&&*pair[0]) && pair[1] != "-";
    let is_managed = std::env::var_os("NOTIFY_SOCKET").is_some();
    (is_server && (is_managed || words.windows(2).any(names_file))).then(Hangups::catch).flatten()
}

pub(crate) use system::*;

#[cfg(unix)]
mod system {
    use sd_notify::NotifyState;
    use tokio::runtime::{Builder, Runtime};
    use tokio::signal::unix::{Signal, SignalKind, signal};

    use super::Duration;

    pub(crate) struct Hangups {
        signal: Signal,
        runtime: Runtime,
    }

    impl Hangups {
        pub(super) fn catch() -> Option<Self> {
            let runtime = Builder::new_current_thread().enable_all().build().ok()?;
            let signal = runtime.block_on(async { signal(SignalKind::hangup()) }).ok()?;
            Some(Self { signal, runtime })
        }

        /// Whether SIGHUP has come since the last call, or comes within `time`. This blocks.
        pub(crate) fn wait(&mut self, time: Duration) -> bool {
            self.runtime
                .block_on(async { tokio::time::timeout(time, self.signal.recv()).await.is_ok() })
        }
    }

    pub(crate) fn announce_ready() {
        _ = sd_notify::notify(&[NotifyState::Ready]);
    }

    pub(crate) fn announce_stopping() {
        _ = sd_notify::notify(&[NotifyState::Stopping]);
    }
}

#[cfg(not(unix))]
mod system {
    pub(crate) enum Hangups {}

    impl Hangups {
        pub(super) fn catch() -> Option<Self> {
            None
        }

        pub(crate) fn wait(&mut self, _: super::Duration) -> bool {
            match *self {}
        }
    }

    pub(crate) fn announce_ready() {}

    pub(crate) fn announce_stopping() {}
}
