//! Runs a protocol without I/O, such as HTTP/3's session, on a connection.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::task::Waker;
use std::time::Instant;

use eddy_core::{Event, StreamId};

use crate::connection::Connection;
use crate::recv_stream::RecvStream;
use crate::send_stream::SendStream;
use crate::shared::State;
use crate::stream_context::StreamContext;

/// A state machine on top of a [core connection](eddy_core::Connection).
///
/// It lives under the connection's lock, and the endpoint's task gives it the events. So it needs
/// no task or lock of its own. It must not block, or use any handle of its endpoint.
pub trait Protocol: Any + Send {
    /// Acts on one of the connection's events. The connection's handles get the event too.
    fn handle_event(&mut self, quic: &mut eddy_core::Connection, now: Instant, event: Event);

    /// Follows a run of events, and adds to `wakers` the tasks that can go on. Returns whether it
    /// has left work for another call, so as not to hold up other connections.
    fn resume(
        &mut self,
        quic: &mut eddy_core::Connection,
        now: Instant,
        wakers: &mut Vec<Waker>,
    ) -> bool;

    /// Frees spare memory, since the connection is idle.
    fn shrink_to_fit(&mut self) {}
}

/// A connection with its [`Protocol`]. Like any handle, it keeps the connection open.
pub struct Attached<P> {
    connection: Connection,
    protocol: PhantomData<fn() -> P>,
}

impl Connection {
    /// Gives the connection the protocol that `make` makes, unless it has a `P` already. The
    /// protocol is not told of earlier events.
    ///
    /// # Panics
    ///
    /// If the connection has another protocol.
    pub fn attach<P: Protocol>(
        self,
        make: impl FnOnce(&mut eddy_core::Connection, Instant) -> P,
    ) -> Attached<P> {
        let now = self.shared().now();
        self.shared()
            .update_and_wake(|State { core, protocol, .. }| {
                protocol.protocol.get_or_insert_with(|| Box::new(make(core, now)));
                protocol.get::<P>();
                // A turn has it resumed.
                protocol.needs_resume = true;
                core.schedule_now()
            })
            .into_iter()
            .for_each(Waker::wake);
        Attached { connection: self, protocol: PhantomData }
    }
}

impl<P: Protocol> Attached<P> {
    /// The connection.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// The time, for the core's methods that take one.
    pub fn now(&self) -> Instant {
        self.connection.shared().now()
    }

    /// A handle for the application, of a stream that the protocol has opened or accepted. Make at
    /// most one for each stream.
    pub fn send_stream(&self, id: StreamId, context: StreamContext) -> SendStream {
        self.connection.send_half(id, context)
    }

    /// Like [`send_stream`](Self::send_stream), for the receiving half.
    pub fn recv_stream(&self, id: StreamId, context: StreamContext) -> RecvStream {
        self.connection.recv_half(id, context)
    }

    /// Runs `action` under the connection's lock, and has what it writes sent.
    pub fn with<T>(&self, action: impl FnOnce(&mut P, &mut eddy_core::Connection) -> T) -> T {
        self.connection
            .shared()
            .update_and_wake(|state| action(state.protocol.get(), &mut state.core))
    }
}

impl<P> fmt::Debug for Attached<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attached").field(&self.connection.stable_id()).finish()
    }
}

/// A connection's protocol, if it has one.
#[derive(Default)]
pub(crate) struct ProtocolSlot {
    protocol: Option<Box<dyn Protocol>>,
    needs_resume: bool,
}

impl ProtocolSlot {
    fn get<P: Protocol>(&mut self) -> &mut P {
        let protocol =
            self.protocol.as_deref_mut().and_then(|it| (it as &mut dyn Any).downcast_mut());
        protocol.expect("a connection has only one protocol")
    }

    pub(crate) fn handle_event(
        &mut self,
        quic: &mut eddy_core::Connection,
        now: Instant,
        event: Event,
    ) {
        if let Some(protocol) = &mut self.protocol {
            protocol.handle_event(quic, now, event);
            self.needs_resume = true;
        }
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.protocol.iter_mut().for_each(|protocol| protocol.shrink_to_fit());
    }

    /// Returns whether the protocol has work left.
    pub(crate) fn resume(
        &mut self,
        quic: &mut eddy_core::Connection,
        now: Instant,
        wakers: &mut Vec<Waker>,
    ) -> bool {
        if let Some(protocol) = self.protocol.as_mut().filter(|_| self.needs_resume) {
            self.needs_resume = protocol.resume(quic, now, wakers);
            wakers.extend(quic.schedule());
        }
        self.needs_resume
    }
}

impl fmt::Debug for ProtocolSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProtocolSlot").finish_non_exhaustive()
    }
}
