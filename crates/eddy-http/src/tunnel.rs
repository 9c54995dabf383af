//! An extended CONNECT request that has succeeded. WebTransport and CONNECT-UDP are built on it.

use std::sync::Arc;

use eddy_h3::Code;
use eddy_h3::session::{RequestError, Session, TunnelEnd};
use eddy_quic::proto::{self, Connection as Quic};
use eddy_quic::{Connection, StreamId};
use tokio::sync::Notify;

use crate::error::Error;
use crate::session::RequestStream;
use crate::waiters::TunnelSignals;

/// Why a datagram was not queued.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SendDatagramError {
    /// It does not fit in a packet.
    #[error("the datagram exceeds the present limit of {0} bytes")]
    TooLarge(usize),
    /// The session or tunnel has ended.
    #[error(transparent)]
    Closed(#[from] TunnelEnd),
}

impl SendDatagramError {
    /// The outcome of a call of the `session`, or `None` if that is blocked.
    pub(crate) fn unless_blocked(
        result: Result<(), proto::SendDatagramError>,
        session: &Session,
        id: StreamId,
    ) -> Option<Result<(), Self>> {
        Some(match result {
            Ok(()) => Ok(()),
            Err(proto::SendDatagramError::Blocked) => return None,
            Err(proto::SendDatagramError::TooLarge(limit)) => Err(Self::TooLarge(limit)),
            // While the peer's close is on its way, or no path is open, the datagram is lost.
            Err(_) => session.tunnel_end(id).map_or(Ok(()), |end| Err(end.into())),
        })
    }
}

/// Dropping it closes the tunnel.
#[derive(Debug)]
pub(crate) struct Tunnel {
    pub(crate) stream: Arc<RequestStream>,
    pub(crate) signals: Arc<TunnelSignals>,
}

impl Tunnel {
    /// `start` makes a tunnel of the request on `stream`.
    pub(crate) fn new(
        stream: Arc<RequestStream>,
        start: impl FnOnce(&mut Session, &mut Quic) -> Result<(), RequestError>,
    ) -> Result<Self, Error> {
        let signals = Arc::<TunnelSignals>::default();
        let started = stream.handle.with(|http3, quic| {
            http3.has_had_tunnel = true;
            http3.waiters.entry(stream.id).or_default().tunnel = Some(signals.clone());
            start(&mut http3.session, quic)
        });
        started.map(|()| Self { stream, signals }).map_err(Error::of_session)
    }

    pub(crate) fn id(&self) -> StreamId {
        self.stream.id
    }

    pub(crate) fn quic(&self) -> &Connection {
        self.stream.handle.quic()
    }

    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Session, &mut Quic) -> T) -> T {
        self.stream.handle.with(|http3, quic| action(&mut http3.session, quic))
    }

    /// Makes an `attempt` now and after each `signal`, until one gives something or the tunnel has
    /// ended. What arrived before the end is still given.
    pub(crate) async fn next<T>(
        &self,
        signal: &Notify,
        attempt: impl FnMut(&mut Session, &mut Quic) -> Option<T>,
    ) -> Result<T, TunnelEnd> {
        next(&self.stream, signal, attempt).await
    }

    /// Waits until the tunnel has ended. The future does not keep it open.
    pub(crate) fn closed(&self) -> impl Future<Output = TunnelEnd> + use<> {
        let (stream, signals) = (self.stream.clone(), self.signals.clone());
        async move {
            let Err(end) =
                next(&stream, &signals.state, |_, _| None::<std::convert::Infallible>).await;
            end
        }
    }

    /// Ends it so that the peer sees a failure.
    pub(crate) fn abort(&self, code: Code) {
        let now = self.stream.handle.now();
        self.with(|session, quic| session.abort_tunnel(quic, now, self.id(), code));
    }

    /// Waits until the peer has ended its side of the stream too, or has gone.
    pub(crate) async fn peer_finished(&self) {
        loop {
            let signalled = self.signals.state.notified();
            if self.with(|it, quic| !it.is_receiving(self.id()) || quic.error().is_some()) {
                return;
            }
            signalled.await;
        }
    }

    /// Waits until the peer has acknowledged that this end has closed the tunnel, or has gone.
    pub(crate) async fn close_acknowledged(&self) {
        loop {
            let signalled = self.signals.delivered.notified();
            if self.stream.with(|_, quic, it| it.send_end.is_some() || quic.error().is_some()) {
                return;
            }
            signalled.await;
        }
    }
}

async fn next<T>(
    stream: &RequestStream,
    signal: &Notify,
    mut attempt: impl FnMut(&mut Session, &mut Quic) -> Option<T>,
) -> Result<T, TunnelEnd> {
    loop {
        let signalled = signal.notified();
        let outcome = stream.handle.with(|http3, quic| {
            let found = attempt(&mut http3.session, quic);
            found.map(Ok).or_else(|| http3.session.tunnel_end(stream.id).map(Err))
        });
        match outcome {
            Some(outcome) => return outcome,
            None => signalled.await,
        }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abort(Code::H3_INTERNAL_ERROR);
        }
        self.with(|session, quic| session.release_tunnel(quic, self.stream.id));
    }
}
