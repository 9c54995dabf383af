//! Runs `eddy_h3`'s session on a QUIC connection, and wakes the tasks that wait for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use eddy_h3::session::{Event, RequestError, Session};
use eddy_h3::{Code, Config};
use eddy_quic::proto::{self, Connection as Quic};
use eddy_quic::{Attached, Connection, Protocol, StreamId};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::error::{Error, wire};
use crate::waiters::Waiters;

/// The session, and who waits for it. It lives under the QUIC connection's lock.
#[derive(Debug)]
pub(crate) struct Http3 {
    pub(crate) session: Session,
    /// There is an entry while a request's [`RequestStream`] lives, or is in `requests`.
    pub(crate) waiters: FxHashMap<StreamId, Waiters>,
    /// The requests that a server has yet to take.
    requests: VecDeque<StreamId>,
    acceptor: Option<Waker>,
    /// Wakes those that wait for a new stream, or for the peer's settings.
    openable: Option<Arc<Notify>>,
    pub(crate) has_had_tunnel: bool,
}

impl Protocol for Http3 {
    fn handle_event(&mut self, quic: &mut Quic, now: Instant, event: proto::Event) {
        self.session.handle_event(quic, now, event);
    }

    fn resume(&mut self, quic: &mut Quic, now: Instant, wakers: &mut Vec<Waker>) -> bool {
        let has_more = self.session.resume(quic, now);
        self.collect_wakers(quic, wakers);
        has_more
    }

    fn shrink_to_fit(&mut self) {
        self.session.shrink_to_fit();
        self.waiters.shrink_to_fit();
        self.requests.shrink_to_fit();
    }
}

impl Http3 {
    fn collect_wakers(&mut self, quic: &mut Quic, wakers: &mut Vec<Waker>) {
        while let Some(event) = self.session.poll_event() {
            if self.has_had_tunnel {
                self.wake_tunnels(event, wakers);
            }
            match event {
                Event::Request(id) => {
                    self.waiters.insert(id, Waiters::default());
                    self.requests.push_back(id);
                    wakers.extend(self.acceptor.take());
                }
                Event::Readable(id) => {
                    wakers.extend(self.waiters.get_mut(&id).and_then(|it| it.reader.take()))
                }
                Event::Writable(id) => wakers.extend(self.waiters.get_mut(&id).and_then(|it| {
                    it.was_writable = true;
                    it.sender.take()
                })),
                Event::Finished(id) => wakers.extend(self.end_sending(id, Code::H3_NO_ERROR)),
                Event::Stopped(id, code) => wakers.extend(self.end_sending(id, code)),
                Event::UnknownStream(id, _) => {
                    quic.recv_stream(id).stop(wire(Code::H3_STREAM_CREATION_ERROR))
                }
                Event::Openable | Event::Settings | Event::GoAway(_) => {
                    self.openable.iter().for_each(|it| it.notify_waiters())
                }
                Event::Closed => {
                    let all = self
                        .waiters
                        .values_mut()
                        .flat_map(|it| [it.reader.take(), it.sender.take()]);
                    wakers.extend(all.chain([self.acceptor.take()]).flatten());
                    self.openable.iter().for_each(|it| it.notify_waiters());
                }
                _ => {}
            }
        }
    }

    fn wake_tunnels(&mut self, event: Event, wakers: &mut Vec<Waker>) {
        let id = match event {
            Event::Datagram(id)
            | Event::IncomingStream(id)
            | Event::Draining(id)
            | Event::TunnelClosed(id)
            | Event::Writable(id) => Some(id),
            Event::Finished(id) | Event::Stopped(id, _) if self.waiters.contains_key(&id) => {
                Some(id)
            }
            Event::Openable | Event::Finished(_) => self.session.webtransport_session(),
            Event::DatagramSpace | Event::Closed => {
                return self.waiters.values_mut().for_each(|it| it.wake_tunnel(event, wakers));
            }
            _ => None,
        };
        if let Some(waiters) = id.and_then(|id| self.waiters.get_mut(&id)) {
            waiters.wake_tunnel(event, wakers);
        }
    }

    fn end_sending(&mut self, id: StreamId, code: Code) -> Option<Waker> {
        let waiters = self.waiters.get_mut(&id)?;
        waiters.send_end.get_or_insert(code);
        waiters.sender.take()
    }
}

/// A session in use. The connection closes when the last clone and the last request are gone.
#[derive(Clone, Debug)]
pub(crate) struct Handle(Arc<CloseOnDrop>);

#[derive(Debug)]
struct CloseOnDrop(Attached<Http3>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.with(|http3, quic| http3.session.close(quic));
    }
}

impl Handle {
    /// Starts HTTP/3 on an established connection.
    pub(crate) fn new(connection: Connection, config: &Config) -> Self {
        Self(Arc::new(CloseOnDrop(connection.attach(|quic, now| Http3 {
            session: Session::new(quic, now, config),
            waiters: FxHashMap::default(),
            requests: VecDeque::new(),
            acceptor: None,
            openable: None,
            has_had_tunnel: false,
        }))))
    }

    pub(crate) fn quic(&self) -> &Connection {
        self.0.0.connection()
    }

    pub(crate) fn attached(&self) -> &Attached<Http3> {
        &self.0.0
    }

    pub(crate) fn now(&self) -> Instant {
        self.0.0.now()
    }

    /// Runs `action` under the connection's lock, and then wakes the tasks that can go on.
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Http3, &mut Quic) -> T) -> T {
        let mut wakers = Vec::new();
        let result = self.0.0.with(|http3, quic| {
            let result = action(http3, quic);
            http3.collect_wakers(quic, &mut wakers);
            result
        });
        wakers.into_iter().for_each(Waker::wake);
        result
    }

    /// A server's next request, and whether it came as early data. `None` once the connection has
    /// ended.
    pub(crate) fn poll_request(
        &self,
        cx: &Context<'_>,
    ) -> Poll<Option<(Arc<RequestStream>, bool)>> {
        let next = self.with(|http3, quic| match http3.requests.pop_front() {
            None if quic.error().is_none() => {
                http3.acceptor = Some(cx.waker().clone());
                Poll::Pending
            }
            next => Poll::Ready(next.map(|id| (id, quic.recv_stream(id).is_early_data()))),
        });
        next.map(|next| next.map(|(id, is_early)| (self.stream(id), is_early)))
    }

    /// Whether [`poll_request`](Self::poll_request) has a request.
    pub(crate) fn has_requests(&self) -> bool {
        self.with(|http3, _| !http3.requests.is_empty())
    }

    /// Sends the head of a request, once the server allows another stream.
    pub(crate) async fn send_request(
        &self,
        head: &http::request::Parts,
    ) -> Result<Arc<RequestStream>, Error> {
        let sent = self.unless_blocked(|http3, quic| {
            let sent = http3.session.send_request(quic, head);
            sent.inspect(|&id| _ = http3.waiters.insert(id, Waiters::default()))
        });
        sent.await.map(|id| self.stream(id))
    }

    /// Repeats an `attempt` while it is blocked by the peer's limit on streams, or by its settings.
    pub(crate) async fn unless_blocked<T>(
        &self,
        mut attempt: impl FnMut(&mut Http3, &mut Quic) -> Result<T, RequestError>,
    ) -> Result<T, Error> {
        let openable = self.with(|http3, _| http3.openable.get_or_insert_default().clone());
        loop {
            let changed = openable.notified();
            match Error::unless_blocked(self.with(&mut attempt)) {
                Poll::Ready(result) => return result,
                Poll::Pending => changed.await,
            }
        }
    }

    fn stream(&self, id: StreamId) -> Arc<RequestStream> {
        Arc::new(RequestStream { handle: self.clone(), id })
    }
}

/// What the sending and the receiving half of a request share.
#[derive(Debug)]
pub(crate) struct RequestStream {
    pub(crate) handle: Handle,
    pub(crate) id: StreamId,
}

impl RequestStream {
    pub(crate) fn with<T>(
        &self,
        action: impl FnOnce(&mut Session, &mut Quic, &mut Waiters) -> T,
    ) -> T {
        self.handle.with(|http3, quic| {
            action(&mut http3.session, quic, http3.waiters.entry(self.id).or_default())
        })
    }
}

impl Drop for RequestStream {
    fn drop(&mut self) {
        // Its wakers are dropped outside of the lock.
        drop(self.handle.with(|http3, _| http3.waiters.remove(&self.id)));
    }
}
