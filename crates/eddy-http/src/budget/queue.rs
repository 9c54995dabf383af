//! Requests that wait for memory or for a descriptor, first come, first served.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;

/// How often the first in a queue looks for room. Freeing then needs to wake nobody.
const INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Queue {
    length: AtomicUsize,
    /// Held by the first. tokio's mutex is fair.
    front: Mutex<()>,
}

struct Place<'a>(&'a Queue);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.length.fetch_sub(1, Relaxed);
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.length.load(Relaxed) == 0
    }

    /// Waits for its turn, and then until an `attempt` gives something.
    pub(super) async fn wait<T>(&self, attempt: impl Fn() -> Option<T>) -> T {
        self.length.fetch_add(1, Relaxed);
        let _place = Place(self);
        let _front = self.front.lock().await;
        loop {
            match attempt() {
                Some(result) => return result,
                None => sleep(INTERVAL).await,
            }
        }
    }
}
