//! Spreads the connections over threads that share no sockets, and starts and stops them together.

use std::cell::RefCell;
use std::future::pending;
use std::iter::StepBy;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, timeout};

use super::connection::BusyConnection;
use super::counters::Counters;
use super::load::Load;
use crate::client::explain;
use crate::failure::{Exit, Failure};
use crate::network;

/// For each thread. All at once would overflow the server's socket or its limit on handshakes.
const HANDSHAKES_AT_ONCE: usize = 32;
/// How long the server is given to learn that the connections are closed.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub(super) counters: Counters,
    /// From when every connection was open until the last thread stopped counting.
    pub(super) elapsed: Duration,
    pub(super) was_interrupted: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Connecting,
    Running,
    /// The time is up, and requests in flight fail if their server has gone.
    Confirming,
    Stopped,
}

enum News {
    Connected,
    Counted(Box<Counters>, Instant),
    Failed(Failure),
}

pub(super) async fn run(
    load: &Arc<Load>,
    interrupted: impl Future<Output = ()>,
) -> Result<Run, Failure> {
    let phase = watch::Sender::new(Phase::Connecting);
    let mut news = spawn(load, &phase)?;
    let result = conduct(load, &phase, &mut news, interrupted).await;
    phase.send_replace(Phase::Stopped);
    // The channel ends when every thread has closed its connections.
    while news.recv().await.is_some() {}
    result
}

fn spawn(
    load: &Arc<Load>,
    phase: &watch::Sender<Phase>,
) -> Result<mpsc::UnboundedReceiver<News>, Failure> {
    let (sender, receiver) = mpsc::unbounded_channel();
    for index in 0..load.threads {
        let worker = Worker {
            load: load.clone(),
            connections: (index..load.connections).step_by(load.threads),
            phase: phase.subscribe(),
            news: sender.clone(),
        };
        thread::Builder::new().spawn(|| worker.run()).map_err(|error| {
            Exit::Local
                .with(format_args!("cannot start a thread: {error}"))
                .advise("lower --threads")
        })?;
    }
    Ok(receiver)
}

async fn conduct(
    load: &Load,
    phase: &watch::Sender<Phase>,
    news: &mut mpsc::UnboundedReceiver<News>,
    interrupted: impl Future<Output = ()>,
) -> Result<Run, Failure> {
    let mut interrupted = pin!(interrupted);
    let mut next = async || match news.recv().await {
        Some(News::Failed(failure)) => Err(failure),
        other => other.ok_or_else(|| Exit::Local.with("a thread has crashed")),
    };
    for _ in 0..load.threads {
        tokio::select! {
            connected = next() => drop(connected?),
            () = &mut interrupted => return Err(Exit::Interrupted.with("interrupted")),
        }
    }

    let start = Instant::now();
    phase.send_replace(Phase::Running);
    let (mut counters, mut end, mut was_interrupted) = (Counters::new(), start, false);
    let stop = async {
        let time_up = async {
            sleep(load.duration.unwrap_or(Duration::MAX)).await;
            phase.send_replace(Phase::Confirming);
            pending().await
        };
        tokio::select! {
            () = time_up => {}
            () = interrupted => was_interrupted = true,
        }
        phase.send_replace(Phase::Stopped);
        pending().await
    };
    let collect = async {
        for _ in 0..load.threads {
            if let News::Counted(counted, at) = next().await? {
                counters.merge(*counted);
                end = end.max(at);
            }
        }
        Ok::<_, Failure>(())
    };
    tokio::select! {
        result = collect => result?,
        () = stop => {}
    }
    Ok(Run { counters, elapsed: end - start, was_interrupted })
}

/// One thread's part of the load.
struct Worker {
    load: Arc<Load>,
    /// Their numbers.
    connections: StepBy<Range<usize>>,
    phase: watch::Receiver<Phase>,
    news: mpsc::UnboundedSender<News>,
}

impl Worker {
    fn run(self) {
        if let Err(failure) = network::block_on(LocalSet::new().run_until(self.work())) {
            _ = self.news.send(News::Failed(failure));
        }
    }

    async fn work(&self) -> Result<(), Failure> {
        let counters = Rc::new(RefCell::new(Counters::new()));
        let connections = tokio::select! {
            connections = self.connect(&counters) => connections?,
            () = self.reached(Phase::Stopped) => return Ok(()),
        };
        _ = self.news.send(News::Connected);
        self.reached(Phase::Running).await;

        let mut busy = JoinSet::new();
        for (connection, number) in connections.iter().zip(self.connections.clone()) {
            busy.spawn_local(connection.clone().run(self.load.budget.streams_of(number)));
        }
        tokio::select! {
            biased;
            () = self.reached(Phase::Confirming) => {}
            _ = busy.join_all() => {}
        }
        let (mut counted, end) = (Box::new(counters.borrow().clone()), Instant::now());
        counted.unfinished = connections.iter().map(|connection| connection.in_flight()).sum();
        counted.silence = connections.iter().map(|it| it.silence()).max().unwrap_or_default();
        tokio::select! {
            biased;
            () = self.reached(Phase::Stopped) => {}
            () = fail_orphans(&connections, &mut counted) => {}
        }
        _ = self.news.send(News::Counted(counted, end));
        _ = timeout(FAREWELL, join_all(connections.iter().map(|it| it.close()))).await;
        Ok(())
    }

    async fn connect(
        &self,
        counters: &Rc<RefCell<Counters>>,
    ) -> Result<Vec<Rc<BusyConnection>>, Failure> {
        let open = |_| BusyConnection::open(self.load.clone(), counters.clone());
        let opening =
            stream::iter(self.connections.clone()).map(open).buffer_unordered(HANDSHAKES_AT_ONCE);
        let connections = opening.map_ok(Rc::new).try_collect().await;
        connections.map_err(|error| explain::no_response(&self.load.url, &error))
    }

    async fn reached(&self, wanted: Phase) {
        _ = self.phase.clone().wait_for(|phase| *phase >= wanted).await;
    }
}

/// Counts the unfinished requests of a server that has gone as failed. On UDP its death looks like
/// a pause until `--timeout`, which may lie beyond the end of the run.
async fn fail_orphans(connections: &[Rc<BusyConnection>], counters: &mut Counters) {
    let waiting = connections.iter().map(|it| (it, it.in_flight())).filter(|&(_, count)| count > 0);
    let mut checks: FuturesUnordered<_> =
        waiting.map(async |(it, requests)| (it.confirm_server().await, requests)).collect();
    while let Some((result, requests)) = checks.next().await {
        if let Err(error) = result {
            counters.unfinished -= requests;
            counters.break_off(&error, requests);
        }
    }
}
