//! Keeps one connection busy, and replaces it when the server ends it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_http::{ClientConnection, ClientError, Error};
use eddy_quic::ConnectionError;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::counters::Counters;
use super::load::Load;

/// How often a request is sent if the server does not process it. Servers that end a connection
/// after so many requests reject those that cross their GOAWAY (RFC 9114 §5.2).
const MAX_ATTEMPTS: usize = 10;
/// How often the check at the end looks whether a packet has come.
const LISTEN_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct BusyConnection {
    load: Arc<Load>,
    /// That of the thread.
    counters: Rc<RefCell<Counters>>,
    /// Locked while it is being replaced.
    http: Mutex<ClientConnection>,
    /// When a response last made progress, or failed. It is the whole connection's, because one
    /// response may rightly wait for the others.
    heard: Cell<Instant>,
    in_flight: Cell<u64>,
}

impl BusyConnection {
    pub(super) async fn open(
        load: Arc<Load>,
        counters: Rc<RefCell<Counters>>,
    ) -> Result<Self, ClientError> {
        let http = load.connect().await?;
        counters.borrow_mut().quic_versions.insert(http.quic().version().to_string());
        let (heard, in_flight) = (Cell::new(Instant::now()), Cell::new(0));
        Ok(Self { load, counters, http: Mutex::new(http), heard, in_flight })
    }

    /// Returns when the budget is spent, or the server has fallen silent or cannot be reached again.
    pub(super) async fn run(self: Rc<Self>, stream_count: usize) {
        self.heard.set(Instant::now());
        let mut streams = JoinSet::new();
        for _ in 0..stream_count {
            streams.spawn_local(self.clone().repeat());
        }
        let all = async {
            while let Some(ended) = streams.join_next().await {
                ended.expect("a request's task panicked")?;
            }
            Ok(())
        };
        let result = tokio::select! {
            result = all => result,
            () = self.stalled() => Err(ClientError::TimedOut),
        };
        if let Err(error) = result {
            self.counters.borrow_mut().break_off(&error, self.in_flight.take());
        }
    }

    pub(super) fn in_flight(&self) -> u64 {
        self.in_flight.get()
    }

    /// For how long its requests have stood still.
    pub(super) fn silence(&self) -> Duration {
        if self.in_flight() > 0 { self.heard.get().elapsed() } else { Duration::ZERO }
    }

    /// Waits for a sign that the server is still there: any packet, or else a new connection.
    /// Keep-alives provoke one, and the idle time-out ends the wait.
    pub(super) async fn confirm_server(&self) -> Result<(), ClientError> {
        let mut http = self.http.lock().await;
        if !http.is_open() {
            *http = Box::pin(self.load.connect()).await?;
            return Ok(());
        }
        let received = || http.quic().paths().iter().map(|path| path.bytes_received).sum::<u64>();
        let before = received();
        while received() == before {
            if let Some(reason) = http.quic().close_reason() {
                return Err(ClientError::Http3(Error::Connection(reason)));
            }
            sleep(LISTEN_INTERVAL).await;
        }
        Ok(())
    }

    /// Tells the server, so that it need not wait for its idle time-out.
    pub(super) async fn close(&self) {
        self.http.lock().await.close().await;
    }

    async fn stalled(&self) {
        while let Some(left) = self.load.timeout.checked_sub(self.heard.get().elapsed()) {
            sleep(left).await;
        }
    }

    /// Makes one request after the other. Fails only if no connection can be had.
    async fn repeat(self: Rc<Self>) -> Result<(), ClientError> {
        loop {
            self.in_flight.update(|count| count + 1);
            let start = Instant::now();
            let outcome = self.request().await?;
            self.in_flight.update(|count| count - 1);
            if !matches!(outcome, Err(Error::Connection(ConnectionError::TimedOut))) {
                self.heard.set(Instant::now());
            }
            let mut counters = self.counters.borrow_mut();
            match outcome {
                Ok(status) if status.is_success() => counters.succeed(start.elapsed()),
                Ok(status) => counters.refuse(status),
                Err(error) => counters.break_off(&ClientError::Http3(error), 1),
            }
            if !self.load.budget.take() {
                return Ok(());
            }
        }
    }

    async fn request(&self) -> Result<Result<StatusCode, Error>, ClientError> {
        for _ in 0..MAX_ATTEMPTS {
            match self.exchange(&self.usable().await?).await {
                Err(Error::Rejected) => {}
                outcome => return Ok(outcome),
            }
        }
        Ok(Err(Error::Rejected))
    }

    async fn usable(&self) -> Result<ClientConnection, ClientError> {
        let mut http = self.http.lock().await;
        if !http.is_open() {
            // Boxed, so that every stream's task need not have room for a handshake.
            *http = Box::pin(self.load.connect()).await?;
            self.counters.borrow_mut().reconnections += 1;
        }
        Ok(http.clone())
    }

    async fn exchange(&self, http: &ClientConnection) -> Result<StatusCode, Error> {
        let mut response = http.send(self.load.request()).await?;
        loop {
            self.heard.set(Instant::now());
            let Some(frame) = response.frame().await else { return Ok(response.status()) };
            if let Some(data) = frame?.data_ref().filter(|_| response.status().is_success()) {
                self.counters.borrow_mut().bytes += data.len() as u64;
            }
        }
    }
}
