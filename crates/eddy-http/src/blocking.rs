//! Threads for work that blocks: the file system, and looking up names.
//!
//! tokio's `spawn_blocking` panics when the system refuses a thread. Here one thread stays for
//! good, so the work waits for it instead.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::sync::lock;

/// How many threads may wait for a disk, beside one for each core.
const WAITING_THREADS: usize = 16;
/// How long a thread without work stays, unless it is the last.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| WAITING_THREADS + thread::available_parallelism().map_or(1, usize::from));
static POOL: Mutex<Pool> = Mutex::new(Pool { queue: VecDeque::new(), threads: 0, idle: 0 });
static HAS_WORK: Condvar = Condvar::new();

type Job = Box<dyn FnOnce() + Send>;
/// Holds a job until a thread takes it, or its caller gives up.
type Slot = Mutex<Option<Job>>;

struct Pool {
    queue: VecDeque<Queued>,
    threads: usize,
    idle: usize,
}

enum Queued {
    Awaited(Weak<Slot>),
    Detached(Job),
}

impl Queued {
    fn is_cancelled(&self) -> bool {
        matches!(self, Self::Awaited(slot) if slot.strong_count() == 0)
    }

    fn run(self) {
        let job = match self {
            Self::Awaited(slot) => slot.upgrade().and_then(|slot| lock(&slot).take()),
            Self::Detached(job) => Some(job),
        };
        // The caller learns of a panic from its closed channel.
        _ = job.map(|job| catch_unwind(AssertUnwindSafe(job)));
    }
}

impl Pool {
    /// Fails only if there is no thread at all.
    fn add_thread(&mut self) -> io::Result<()> {
        match thread::Builder::new().name("eddy-blocking".into()).spawn(work) {
            Ok(_) => self.threads += 1,
            Err(error) if self.threads == 0 => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    fn push(&mut self, job: Queued) -> io::Result<()> {
        if self.queue.len() >= self.idle && self.threads < *MAX_THREADS {
            self.add_thread()?;
        }
        // A client may cancel requests faster than a disk works.
        if self.queue.len() == self.queue.capacity() {
            self.queue.retain(|job| !job.is_cancelled());
            self.queue.reserve(self.queue.len());
        }
        self.queue.push_back(job);
        HAS_WORK.notify_one();
        Ok(())
    }
}

fn work() {
    let mut pool = lock(&POOL);
    loop {
        if let Some(job) = pool.queue.pop_front() {
            drop(pool);
            job.run();
            pool = lock(&POOL);
            continue;
        }
        pool.idle += 1;
        let wait;
        (pool, wait) =
            HAS_WORK.wait_timeout(pool, KEEP_ALIVE).unwrap_or_else(PoisonError::into_inner);
        pool.idle -= 1;
        if wait.timed_out() && pool.queue.is_empty() && pool.threads > 1 {
            pool.threads -= 1;
            return;
        }
    }
}

/// Starts the thread that stays, while the system still has one to give.
pub(crate) fn prepare() -> io::Result<()> {
    let mut pool = lock(&POOL);
    if pool.threads == 0 { pool.add_thread() } else { Ok(()) }
}

/// Runs `job` on one of the threads, whether or not anybody waits for it.
#[cfg_attr(not(any(target_os = "linux", feature = "proxy")), allow(dead_code))]
pub(crate) fn detach(job: impl FnOnce() + Send + 'static) {
    _ = lock(&POOL).push(Queued::Detached(Box::new(job)));
}

/// The result of a job on one of the threads. The job does not start once this is dropped.
pub(crate) struct Blocking<T> {
    result: oneshot::Receiver<io::Result<T>>,
    _slot: Arc<Slot>,
}

impl<T: Send + 'static> Blocking<T> {
    pub(crate) fn spawn(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        let (sender, result) = oneshot::channel();
        let slot = Arc::new(Mutex::new(Some(Box::new(move || _ = sender.send(job())) as Job)));
        if let Err(error) = lock(&POOL).push(Queued::Awaited(Arc::downgrade(&slot))) {
            let (sender, result) = oneshot::channel();
            _ = sender.send(Err(error));
            return Self { result, _slot: slot };
        }
        Self { result, _slot: slot }
    }
}

impl<T> Future for Blocking<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.result).poll(cx).map_err(|_| io::Error::other("the job panicked"))?
    }
}

impl<T> std::fmt::Debug for Blocking<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Blocking")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_job_that_is_dropped_while_it_waits_never_runs() {
        let (gate, (report, ran)) = (Arc::new(std::sync::RwLock::new(())), mpsc::channel());
        let busy: Vec<_> = {
            let _closed = gate.write().unwrap();
            let occupy =
                |gate: Arc<std::sync::RwLock<()>>| Blocking::spawn(move || Ok(gate.read().is_ok()));
            let busy = (0..*MAX_THREADS).map(|_| occupy(gate.clone())).collect();
            drop(Blocking::spawn(move || report.send(()).map_err(io::Error::other)));
            busy
        };
        for job in busy {
            assert!(job.await.unwrap());
        }
        assert!(ran.recv().is_err());
    }
}
