//! Threads for a server that uses several cores.

use std::io;
use std::sync::{Arc, mpsc};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// How many threads a worker may have for `spawn_blocking`.
const BLOCKING_THREADS: usize = 16;

/// Threads that each run a tokio runtime of their own, so that a task never changes cores.
///
/// Each has up to 16 more for blocking work.
///
/// Clones are the same threads. They end when the last clone, and the last endpoint on them, is
/// gone.
#[derive(Clone, Debug)]
pub struct Workers(Arc<Threads>);

#[derive(Debug)]
struct Threads {
    runtimes: Vec<Handle>,
    /// Dropping these ends the threads.
    _leashes: Vec<oneshot::Sender<()>>,
}

impl Workers {
    /// The most threads that there can be.
    pub const MAX: usize = eddy_core::Endpoint::MAX_SHARDS;

    /// Starts `count` threads, from 1 to [`MAX`](Self::MAX).
    ///
    /// # Errors
    ///
    /// For any other count, and if the system refuses a thread or a runtime.
    pub fn new(count: usize) -> io::Result<Self> {
        if !(1..=Self::MAX).contains(&count) {
            let problem = format!("there must be from 1 to {} workers", Self::MAX);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let (runtimes, _leashes) = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Self(Arc::new(Threads { runtimes, _leashes })))
    }

    /// Each thread's runtime.
    pub fn runtimes(&self) -> &[Handle] {
        &self.0.runtimes
    }
}

fn start(index: usize) -> io::Result<(Handle, oneshot::Sender<()>)> {
    let ((report, started), (leash, released)) = (mpsc::channel(), oneshot::channel());
    let mut builder = Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(BLOCKING_THREADS);
    let run = move || match builder.build() {
        Ok(runtime) => {
            _ = report.send(Ok(runtime.handle().clone()));
            _ = runtime.block_on(released);
        }
        Err(error) => _ = report.send(Err(error)),
    };
    std::thread::Builder::new().name(format!("eddy-worker-{index}")).spawn(run)?;
    Ok((started.recv().map_err(io::Error::other)??, leash))
}
