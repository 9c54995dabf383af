//! Work on the file system that a request may give up on.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::JoinHandle;

/// A job for the blocking threads that does not start once this is dropped. Otherwise a client
/// that cancels requests faster than the disk works would make their queue grow without end.
#[derive(Debug)]
pub(super) struct Blocking<T>(JoinHandle<io::Result<T>>);

impl<T: Send + 'static> Blocking<T> {
    pub(super) fn spawn(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        Self(tokio::task::spawn_blocking(job))
    }
}

impl<T> Future for Blocking<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)?
    }
}

impl<T> Drop for Blocking<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_job_that_is_dropped_while_it_waits_never_runs() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build();
        runtime.unwrap().block_on(async {
            let ((release, released), (report, ran)) = (mpsc::channel::<()>(), mpsc::channel());
            let first = Blocking::spawn(move || released.recv().map_err(io::Error::other));
            drop(Blocking::spawn(move || report.send(()).map_err(io::Error::other)));
            release.send(()).unwrap();
            first.await.unwrap();
            assert!(ran.recv().is_err());
        });
    }
}
