//! The state that the streams of a connection share.

use bytes::{Bytes, BytesMut};

use crate::control::ControlReader;
use crate::qpack::{Decoder, Encoder, FieldRef};
use crate::{Code, Config, Error, Priority, Role, frame, varint};

/// A unidirectional stream that each end opens once and never closes (RFC 9114 §6.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CriticalStream {
    /// SETTINGS and GOAWAY.
    Control,
    /// Updates of the QPACK dynamic table.
    Encoder,
    /// Acknowledgements of those updates.
    Decoder,
}

impl CriticalStream {
    /// The three streams, in the order in which to open them.
    pub const ALL: [Self; 3] = [Self::Control, Self::Encoder, Self::Decoder];

    /// The error for such a stream that is finished, reset or stopped.
    pub const CLOSED: Error =
        Error::connection(Code::H3_CLOSED_CRITICAL_STREAM, "a critical stream was closed");

    pub(crate) fn stream_type(self) -> u8 {
        match self {
            Self::Control => 0x00,
            Self::Encoder => 0x02,
            Self::Decoder => 0x03,
        }
    }
}

/// Something that input from a unidirectional stream has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The [`MessageReader`](crate::MessageReader) of this stream can go on.
    Unblocked(u64),
    /// The peer is shutting down. A server processes no request with this stream ID or a higher
    /// one, and a client must start no more.
    GoAway(u64),
    /// The client has changed the priority of this stream, which may not be open yet.
    Reprioritized(u64, Priority),
}

/// The control streams and QPACK state of one HTTP/3 connection.
#[derive(Debug)]
pub struct Connection {
    pub(crate) role: Role,
    pub(crate) control: ControlReader,
    pub(crate) encoder: Encoder,
    pub(crate) decoder: Decoder,
    pub(crate) takes_extended_connect: bool,
    /// Unsent bytes, indexed by [`CriticalStream`].
    outgoing: [BytesMut; 3],
    opened_by_peer: [bool; 3],
    goaway_reported: Option<u64>,
    goaway_sent: Option<u64>,
    /// The stream ID after that of the last request accepted.
    next_request: u64,
}

impl Connection {
    /// Starts a connection, with its SETTINGS ready to send.
    pub fn new(role: Role, config: &Config) -> Self {
        let mut outgoing = CriticalStream::ALL.map(|s| BytesMut::from(&[s.stream_type()][..]));
        let control = &mut outgoing[CriticalStream::Control as usize];
        frame::put(control, frame::SETTINGS, &config.to_settings());
        Self {
            role,
            control: ControlReader::new(role, config.webtransport),
            encoder: Encoder::new(config),
            decoder: Decoder::new(config),
            takes_extended_connect: config.offers_extended_connect(),
            outgoing,
            opened_by_peer: [false; 3],
            goaway_reported: None,
            goaway_sent: None,
            next_request: 0,
        }
    }

    /// Whether [`poll_transmit`](Self::poll_transmit) has bytes for `stream`.
    pub fn wants_transmit(&self, stream: CriticalStream) -> bool {
        !self.outgoing[stream as usize].is_empty()
            || (stream == CriticalStream::Encoder && self.encoder.has_instructions())
            || (stream == CriticalStream::Decoder && self.decoder.has_instructions())
    }

    /// Whether this end has put anything in the QPACK dynamic table.
    pub fn uses_table(&self) -> bool {
        self.encoder.inserts() > 0
    }

    /// Takes the next bytes to write to one of this end's unidirectional streams.
    pub fn poll_transmit(&mut self, stream: CriticalStream) -> Option<Bytes> {
        let out = &mut self.outgoing[stream as usize];
        match stream {
            CriticalStream::Control => {}
            CriticalStream::Encoder => self.encoder.take_instructions(out),
            CriticalStream::Decoder => self.decoder.take_instructions(out),
        }
        (!out.is_empty()).then(|| out.split().freeze())
    }

    /// Takes the next event. Call it after each [`UniReader::read`](crate::UniReader::read).
    pub fn poll_event(&mut self) -> Option<Event> {
        if self.goaway_reported != self.control.goaway {
            self.goaway_reported = self.control.goaway;
            return self.control.goaway.map(Event::GoAway);
        }
        if let Some((stream, priority)) = self.control.priorities.poll() {
            return Some(Event::Reprioritized(stream, priority));
        }
        self.decoder.poll_unblocked().map(Event::Unblocked)
    }

    /// What the client's last PRIORITY_UPDATE for `stream` said. It overrides the request's
    /// `priority` field (RFC 9218 §7).
    pub fn priority_update(&self, stream: u64) -> Option<Priority> {
        self.control.priorities.get(stream)
    }

    /// Admits a bidirectional stream that the peer opened. It fails on a client (RFC 9114 §6.1),
    /// and for a request that GOAWAY has excluded (§5.2).
    pub fn accept_request(&mut self, stream: u64) -> Result<(), Error> {
        if self.role == Role::Client {
            let reason = "the server opened a bidirectional stream";
            return Err(Error::connection(Code::H3_STREAM_CREATION_ERROR, reason));
        }
        if self.goaway_sent.is_some_and(|limit| stream >= limit) {
            return Err(Error::stream(Code::H3_REQUEST_REJECTED, "the server is shutting down"));
        }
        self.next_request = self.next_request.max(stream.saturating_add(4));
        Ok(())
    }

    /// Tells the client to start no more requests, while those on their way are still accepted.
    /// [`go_away`](Self::go_away) should follow after at least a round trip (RFC 9114 §5.2).
    pub fn announce_shutdown(&mut self) {
        self.send_goaway(varint::MAX - 3);
    }

    /// Sends a GOAWAY that excludes every request not yet accepted.
    pub fn go_away(&mut self) {
        self.send_goaway(self.next_request.min(varint::MAX - 3));
    }

    /// Whether either end has sent a GOAWAY.
    pub(crate) fn is_shutting_down(&self) -> bool {
        self.goaway_sent.or(self.control.goaway).is_some()
    }

    /// The stream ID after that of the last request accepted.
    pub(crate) fn next_request(&self) -> u64 {
        self.next_request
    }

    fn send_goaway(&mut self, id: u64) {
        if self.goaway_sent.is_none_or(|earlier| id < earlier) {
            self.goaway_sent = Some(id);
            let mut payload = Vec::new();
            varint::put(&mut payload, id);
            let control = &mut self.outgoing[CriticalStream::Control as usize];
            frame::put(control, frame::GOAWAY, &payload);
        }
    }

    /// Appends a field section, unless the peer has said that it would refuse it (RFC 9114 §4.2.2).
    pub(crate) fn encode<'a>(
        &mut self,
        stream: u64,
        fields: impl Iterator<Item = FieldRef<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let mut max_size = u64::MAX;
        if let Some(peer) = &self.control.settings {
            let [capacity, blocked_streams] = peer.qpack_limits();
            self.encoder.set_peer_limits(capacity, blocked_streams);
            max_size = peer.max_field_section_size();
        }
        self.encoder.encode(stream, fields, max_size, out)
    }

    pub(crate) fn claim(&mut self, stream: CriticalStream) -> Result<(), Error> {
        if std::mem::replace(&mut self.opened_by_peer[stream as usize], true) {
            let reason = "a critical stream was opened twice";
            return Err(Error::connection(Code::H3_STREAM_CREATION_ERROR, reason));
        }
        Ok(())
    }
}
