//! The requests of one connection, from their arrival until their responses are acknowledged.

use std::future::poll_fn;
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use eddy_quic::Connection;
use tokio::runtime::{self, RuntimeFlavor};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::reply::{respond, unless_stalled};
use crate::Error;
use crate::server::exchange::HttpService;
use crate::server::peer::Peer;
use crate::server::settings::Settings;
use crate::session::{Handle, RequestStream};

/// A client that reads this many bytes a second finishes a response before the server closes.
const SLOW_READER: f64 = 100_000.0;
/// The longest wait for such a client.
const MAX_READING: Duration = Duration::from_secs(60);
/// After so many new requests, the tasks that have ended are collected.
const BATCH: usize = 64;

pub(super) struct Requests<S> {
    handle: Handle,
    settings: Arc<Settings>,
    peer: Peer,
    service: S,
    /// Whether other threads could work on requests meanwhile. Then each gets a task at once.
    is_parallel: bool,
    /// QUIC's limit on streams bounds this set.
    tasks: JoinSet<Option<u64>>,
    delivery: Option<Delivery>,
    read_by: Instant,
}

/// The responses that QUIC has whole, and the client has yet to acknowledge.
struct Delivery {
    /// The length of the longest.
    longest: u64,
    outcome: Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>,
}

impl<S: HttpService> Requests<S> {
    pub(super) fn new(handle: Handle, settings: Arc<Settings>, peer: Peer, service: S) -> Self {
        Self {
            peer,
            handle,
            settings,
            service,
            is_parallel: runtime::Handle::current().runtime_flavor()
                != RuntimeFlavor::CurrentThread,
            tasks: JoinSet::new(),
            delivery: None,
            read_by: Instant::now(),
        }
    }

    /// Whether nothing is left to answer or to deliver.
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.delivery.is_none()
    }

    /// When a slow client will have read what it has acknowledged.
    pub(super) fn read_by(&self) -> Instant {
        self.read_by
    }

    /// Takes up the `first` request, and those that wait behind it. One that can be answered on
    /// the spot needs no task, and leaves its memory to the next.
    pub(super) fn start(&mut self, first: (Arc<RequestStream>, bool)) {
        let (handle, cx) = (self.handle.clone(), Context::from_waker(Waker::noop()));
        let (address, mut spare) = (handle.quic().remote_address(), None);
        let waiting = iter::from_fn(|| {
            if let Poll::Ready(next) = handle.poll_request(&cx) { next } else { None }
        });
        for (stream, is_early) in iter::once(first).chain(waiting).take(BATCH) {
            let (peer, service) = (self.peer.at(address), self.service.clone());
            let reply = respond(stream, is_early, self.settings.clone(), peer, service);
            let mut reply = match spare.take() {
                Some(mut memory) => {
                    Pin::set(&mut memory, reply);
                    memory
                }
                None => Box::pin(reply),
            };
            let polled = if self.is_parallel { Poll::Pending } else { try_at_once(reply.as_mut()) };
            if let Poll::Ready(sent) = polled {
                self.on_answered(sent);
                spare = Some(reply);
            } else {
                self.tasks.spawn(reply);
            }
        }
    }

    /// Waits until a task has ended, or all that was sent is delivered or given up. Cancel-safe.
    pub(super) async fn advance(&mut self) {
        poll_fn(|cx| match self.tasks.poll_join_next(cx) {
            Poll::Ready(Some(sent)) => {
                self.on_answered(sent.unwrap_or(None));
                Poll::Ready(())
            }
            _ => self.poll_delivery(cx),
        })
        .await;
    }

    fn on_answered(&mut self, sent: Option<u64>) {
        let Some(length) = sent else { return };
        let delivery = self.delivery.get_or_insert_with(|| {
            let outcome = deliver(self.handle.quic().clone(), self.settings.clone());
            Delivery { longest: 0, outcome: Box::pin(outcome) }
        });
        delivery.longest = delivery.longest.max(length);
    }

    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(Delivery { longest, outcome }) = &mut self.delivery else { return Poll::Pending };
        if ready!(outcome.as_mut().poll(cx)).is_ok() {
            let reading = Duration::from_secs_f64(*longest as f64 / SLOW_READER);
            self.read_by = self.read_by.max(Instant::now() + reading.min(MAX_READING));
        }
        self.delivery = None;
        Poll::Ready(())
    }
}

/// Polls a reply once. As in a task, a panic ends only that request.
fn try_at_once(reply: Pin<&mut impl Future<Output = Option<u64>>>) -> Poll<Option<u64>> {
    let poll = || reply.poll(&mut Context::from_waker(Waker::noop()));
    catch_unwind(AssertUnwindSafe(poll)).unwrap_or(Poll::Ready(None))
}

async fn deliver(quic: Connection, settings: Arc<Settings>) -> Result<(), Error> {
    let delivered = pin!(async { quic.delivered().await.map_err(Error::Connection) });
    unless_stalled(delivered, &settings, &quic, &AtomicBool::new(false)).await
}
