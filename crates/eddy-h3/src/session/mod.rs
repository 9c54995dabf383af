//! All of HTTP/3's connection logic, on a connection of `eddy-core`.
//!
//! The caller gives a [`Session`] each of the connection's events with
//! [`handle_event`](Session::handle_event), then calls [`resume`](Session::resume), and takes the
//! session's own [`Event`]s. Requests are named by their stream IDs. The session answers every
//! violation itself, by aborting the request or by closing the connection.
//!
//! An extended CONNECT request that succeeds can become a [tunnel](Session::accept_tunnel), with
//! datagrams and, for WebTransport, streams.
//!
//! `eddy_sim::http3` has a whole client and a whole server.

mod connect;
mod critical;
mod datagrams;
mod event;
mod peer_streams;
#[cfg(any(test, fuzzing))]
pub(crate) mod raw_peer;
pub mod record;
mod recv;
mod send;
#[cfg(test)]
mod tests;
mod tunnel;
mod webtransport;

use std::collections::VecDeque;
use std::time::Instant;

use eddy_core::{
    Connection as Quic, ConnectionError, Dir, Event as QuicEvent, Side, StreamId, VarInt,
};
use http::Method;
use rustc_hash::FxHashMap;

use crate::{Code, Config, Connection, CriticalStream, Error, MessageReader, Priority, Role};
use connect::Upgrade;
use critical::CriticalStreams;
use datagrams::Datagrams;
pub use event::{Event, RequestError, TunnelEnd};
use peer_streams::PeerStream;
use send::Sending;
use tunnel::Tunnel;
use webtransport::WebTransport;

/// One end of an HTTP/3 connection.
///
/// It keeps a request until both directions have ended: the one by being [read](Self::read) to its
/// end or [stopped](Self::stop), the other by being [finished](Self::finish) or
/// [reset](Self::reset).
#[derive(Debug)]
pub struct Session {
    h3: Connection,
    critical: CriticalStreams,
    /// The peer's unidirectional streams. QUIC's limit on streams bounds this list.
    peer_streams: Vec<PeerStream>,
    requests: FxHashMap<StreamId, Box<Request>>,
    /// The requests whose fields wait for the encoder stream.
    awaiting_encoder: Vec<StreamId>,
    events: VecDeque<Event>,
    /// Why this end closed the connection, if the peer was at fault.
    violation: Option<Error>,
    /// The code and the reason of a close that waits for QUIC to take all that has been sent.
    closing: Option<Box<(VarInt, Vec<u8>)>>,
    tunnels: FxHashMap<StreamId, Tunnel>,
    datagrams: Datagrams,
    webtransport: WebTransport,
}

/// The state of a request stream. Each direction is `None` once it has ended.
#[derive(Debug)]
struct Request {
    reader: Option<MessageReader>,
    sending: Option<Sending>,
    /// On a server, what the request's head has said.
    method: Method,
    priority: Option<Priority>,
    /// What an extended CONNECT asks for, on either end.
    upgrade: Option<Upgrade>,
}

/// The form in which QUIC carries a code. Of a value that is too large it carries the low bits.
fn wire(code: Code) -> VarInt {
    VarInt::from_u64(code.0 & crate::varint::MAX).unwrap_or_default()
}

/// Driving it.
impl Session {
    /// Starts HTTP/3 on a connection that has negotiated `h3`, or that may send early data. Events
    /// that the connection has given earlier need not be passed on.
    pub fn new(quic: &mut Quic, now: Instant, config: &Config) -> Self {
        let role = if quic.side() == Side::Client { Role::Client } else { Role::Server };
        let mut config = config.clone();
        if quic.datagram_buffer() == 0 {
            (config.datagrams, config.webtransport) = (false, false);
        }
        record::sent(quic, || record::Item::Settings(config.settings().collect()));
        let mut session = Self {
            h3: Connection::new(role, &config),
            critical: CriticalStreams::default(),
            peer_streams: Vec::with_capacity(CriticalStream::ALL.len()),
            requests: FxHashMap::default(),
            awaiting_encoder: Vec::new(),
            events: VecDeque::new(),
            violation: None,
            closing: None,
            tunnels: FxHashMap::default(),
            datagrams: Datagrams::new(config.offers_datagrams()),
            webtransport: WebTransport::default(),
        };
        for event in [
            QuicEvent::Incoming(Dir::Uni),
            QuicEvent::Incoming(Dir::Bi),
            QuicEvent::DatagramReceived,
        ] {
            session.handle_event(quic, now, event);
        }
        session.flush_critical(quic);
        session
    }

    /// Acts on one of the connection's events.
    pub fn handle_event(&mut self, quic: &mut Quic, now: Instant, event: QuicEvent) {
        if self.offers_webtransport() && self.handle_webtransport_event(quic, now, event) {
            return;
        }
        match event {
            QuicEvent::Incoming(Dir::Bi) => {
                while let Some(id) = quic.accept(Dir::Bi) {
                    self.accept_request(quic, now, id);
                }
            }
            QuicEvent::Incoming(Dir::Uni) => {
                self.peer_streams
                    .extend(std::iter::from_fn(|| quic.accept(Dir::Uni)).map(PeerStream::new));
            }
            QuicEvent::Openable(Dir::Bi) => self.events.push_back(Event::Openable),
            QuicEvent::Readable(id) if id.dir() == Dir::Uni => self.on_peer_stream_readable(id),
            QuicEvent::Readable(id) if self.requests.contains_key(&id) => {
                match self.tunnels.get_mut(&id) {
                    Some(tunnel) => tunnel.is_readable = true,
                    None => self.events.push_back(Event::Readable(id)),
                }
            }
            QuicEvent::Writable(id) => self.continue_sending(quic, id),
            QuicEvent::Stopped(id, _) if self.critical.contains(id) => {
                self.fail(quic, now, CriticalStream::CLOSED);
            }
            QuicEvent::Stopped(id, code) if id.dir() == Dir::Bi => {
                let code = Code(code.into_inner());
                self.reset(quic, id, code);
                self.events.push_back(Event::Stopped(id, code));
                self.on_tunnel_stopped(quic, now, id, code);
            }
            QuicEvent::Finished(id) if id.dir() == Dir::Bi => {
                self.events.push_back(Event::Finished(id))
            }
            QuicEvent::DatagramReceived => self.sort_datagrams(quic, now),
            QuicEvent::DatagramSpace => self.events.push_back(Event::DatagramSpace),
            QuicEvent::Closed => {
                self.tunnels.values_mut().for_each(|tunnel| tunnel.is_readable = true);
                self.events.push_back(Event::Closed);
            }
            _ => {}
        }
    }

    /// Reads and writes the control and QPACK streams, and reads the tunnels' capsules. Returns
    /// whether there is more to read: the work is bounded, so that a flood on one of those streams
    /// does not hold up anything else.
    pub fn resume(&mut self, quic: &mut Quic, now: Instant) -> bool {
        let has_more = self.read_peer_streams(quic, now) | self.read_tunnels(quic, now);
        self.reject_orphaned_streams(quic, now);
        self.flush_critical(quic);
        self.close_if_unblocked(quic);
        has_more
    }

    /// The next thing that the application should know. Any call may add one.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Frees the memory that a busy connection keeps so as not to allocate.
    pub fn shrink_to_fit(&mut self) {
        self.requests.shrink_to_fit();
        self.awaiting_encoder.shrink_to_fit();
        self.events.shrink_to_fit();
        self.tunnels.values_mut().for_each(Tunnel::shrink_to_fit);
        self.webtransport.shrink_to_fit();
    }

    fn accept_request(&mut self, quic: &mut Quic, now: Instant, id: StreamId) {
        self.insert(id, MessageReader::request(id.into()));
        match self.h3.accept_request(id.into()) {
            Ok(()) => self.events.push_back(Event::Request(id)),
            Err(error) if error.closes_connection => self.fail(quic, now, error),
            Err(error) => self.abort(quic, now, id, error.code),
        }
    }

    fn insert(&mut self, id: StreamId, reader: MessageReader) {
        let (reader, sending) = (Some(reader), Some(Sending::new(id)));
        let request =
            Request { reader, sending, method: Method::GET, priority: None, upgrade: None };
        self.requests.insert(id, Box::new(request));
    }

    /// Takes a direction out of a request, and forgets the request if that was the last.
    fn end<T>(&mut self, id: StreamId, take: impl FnOnce(&mut Request) -> Option<T>) -> Option<T> {
        let request = self.requests.get_mut(&id)?;
        let taken = take(request);
        if request.reader.is_none() && request.sending.is_none() {
            self.requests.remove(&id);
        }
        taken
    }

    /// Closes the connection because of the peer's violation.
    fn fail(&mut self, quic: &mut Quic, now: Instant, error: Error) {
        if quic.error().is_none() {
            self.violation = Some(error);
            quic.close(now, wire(error.code), error.reason.as_bytes());
        }
    }
}

/// The connection as a whole.
impl Session {
    /// Why the connection has ended, if it has.
    pub fn error(&self, quic: &Quic) -> Option<RequestError> {
        quic.error().map(|error: &ConnectionError| {
            self.violation
                .map_or_else(|| RequestError::ConnectionLost(error.clone()), RequestError::Protocol)
        })
    }

    /// The value of one of the peer's settings, once [`Event::Settings`] has come.
    pub fn peer_setting(&self, id: u64) -> Option<u64> {
        self.h3.control.settings.as_ref()?.get(id)
    }

    /// The ID in the peer's last GOAWAY.
    pub fn goaway(&self) -> Option<u64> {
        self.h3.control.goaway
    }

    /// Tells the client to start no more requests, while those on their way are still accepted.
    /// [`go_away`](Self::go_away) should follow after at least a round trip (RFC 9114 §5.2).
    pub fn announce_shutdown(&mut self, quic: &mut Quic) {
        self.h3.announce_shutdown();
        self.drain_tunnels();
        self.flush_critical(quic);
    }

    /// Sends a GOAWAY, and rejects every request that has not had its [`Event::Request`].
    pub fn go_away(&mut self, quic: &mut Quic, now: Instant) {
        self.accept_unidentified_as_requests(quic, now);
        self.h3.go_away();
        self.drain_tunnels();
        self.flush_critical(quic);
    }

    /// Closes the connection without an error, once the peer has all that was sent.
    pub fn close(&mut self, quic: &mut Quic) {
        self.close_with(quic, Code::H3_NO_ERROR, b"");
    }

    /// Like [`close`](Self::close), with any `code` and `reason`.
    pub fn close_with(&mut self, quic: &mut Quic, code: Code, reason: &[u8]) {
        self.closing = Some(Box::new((wire(code), reason.into())));
        self.close_if_unblocked(quic);
    }

    /// QUIC knows nothing of what a blocked message has yet to give it.
    fn close_if_unblocked(&mut self, quic: &mut Quic) {
        if self.closing.is_some() && !self.requests.keys().any(|&id| self.is_blocked(id)) {
            self.closing.take().into_iter().for_each(|it| quic.close_when_flushed(it.0, &it.1));
        }
    }
}
