//! The tasks that wait for one request, or for the tunnel that it has become.

use std::sync::Arc;
use std::task::Waker;

use eddy_h3::Code;
use eddy_h3::session::Event;
use tokio::sync::Notify;

use crate::error::Error;

/// The tasks of one request, and what has happened while they were not looking.
#[derive(Debug, Default)]
pub(crate) struct Waiters {
    pub(crate) reader: Option<Waker>,
    pub(crate) sender: Option<Waker>,
    /// Whether QUIC has taken all that the sender last waited for.
    pub(crate) was_writable: bool,
    /// Set once this end's message has been stopped or acknowledged.
    pub(crate) send_end: Option<Code>,
    /// The failure of a request's body, for whoever reads the response.
    pub(crate) upload_failure: Option<Box<Error>>,
    pub(crate) tunnel: Option<Arc<TunnelSignals>>,
}

/// Any number of tasks may wait for a tunnel. Its end signals all.
#[derive(Debug, Default)]
pub(crate) struct TunnelSignals {
    pub(crate) datagram: Notify,
    pub(crate) datagram_space: Notify,
    pub(crate) incoming_stream: Notify,
    pub(crate) openable: Notify,
    pub(crate) delivered: Notify,
    /// It has begun to drain, or has ended.
    pub(crate) state: Notify,
}

impl TunnelSignals {
    fn notify_all(&self) {
        let Self { datagram, datagram_space, incoming_stream, openable, delivered, state } = self;
        for signal in [datagram, datagram_space, incoming_stream, openable, delivered, state] {
            signal.notify_waiters();
        }
    }
}

impl Waiters {
    pub(crate) fn wake_tunnel(&mut self, event: Event, wakers: &mut Vec<Waker>) {
        let Some(signals) = &self.tunnel else { return };
        match event {
            Event::Datagram(_) => {
                signals.datagram.notify_waiters();
                wakers.extend(self.reader.take());
            }
            Event::DatagramSpace | Event::Writable(_) => {
                signals.datagram_space.notify_waiters();
                wakers.extend(self.sender.take());
            }
            Event::IncomingStream(_) => signals.incoming_stream.notify_waiters(),
            Event::Openable => signals.openable.notify_waiters(),
            Event::Finished(_) | Event::Stopped(..) => signals.delivered.notify_waiters(),
            Event::Draining(_) => signals.state.notify_waiters(),
            _ => {
                signals.notify_all();
                wakers.extend(self.reader.take().into_iter().chain(self.sender.take()));
            }
        }
    }
}
