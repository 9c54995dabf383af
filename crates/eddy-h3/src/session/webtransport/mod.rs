//! The streams of a WebTransport session. Sections are those of draft-ietf-webtrans-http3-16.

mod incoming;
mod streams;

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use eddy_core::{
    Connection as Quic, Dir, Event as QuicEvent, ExportKeyingMaterialError, StreamId, WriteError,
};

use super::{Event, RequestError, Session};
use crate::frame::WT_STREAM;
use crate::webtransport::{UNI_STREAM, stream_header};
pub(super) use streams::SessionStreams;

/// What concerns a connection rather than a session. QUIC's limits on streams bound the maps.
#[derive(Debug, Default)]
pub(super) struct WebTransport {
    /// The last request for a session that was sent or admitted.
    pub(super) latest_session: Option<StreamId>,
    /// The peer's streams whose header has yet to come, and whether only the session's ID is missing.
    unidentified: BTreeMap<StreamId, bool>,
    /// The ID after that of the last bidirectional stream that the peer has opened.
    pub(super) next_peer_stream: u64,
    /// The peer's streams that wait for their session, each after that session's ID.
    buffered: Vec<(StreamId, StreamId)>,
    /// What QUIC has yet to take of the headers of this end's streams.
    unwritten: BTreeMap<StreamId, Bytes>,
}

impl WebTransport {
    pub(super) fn is_unidentified(&self, id: StreamId) -> bool {
        self.unidentified.contains_key(&id)
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.buffered.shrink_to_fit();
    }
}

/// WebTransport's streams. The application reads and writes them on the QUIC connection, takes
/// their events from there, and [translates](crate::webtransport::to_http3_code) their codes.
impl Session {
    /// The connection's one WebTransport session, from its request to its end.
    pub fn webtransport_session(&self) -> Option<StreamId> {
        let is_alive = |&id: &StreamId| self.is_webtransport(id) || self.may_become_tunnel(id);
        self.webtransport.latest_session.filter(is_alive)
    }

    /// Opens a stream in a `session`. Nothing may be written to it while it
    /// [is opening](Self::is_opening).
    ///
    /// # Errors
    ///
    /// `Blocked` until [`Event::Openable`], and `ClosedStream` once the session has ended.
    pub fn open_stream(
        &mut self,
        quic: &mut Quic,
        session: StreamId,
        dir: Dir,
    ) -> Result<StreamId, RequestError> {
        self.error(quic).map_or(Ok(()), Err)?;
        let streams = self.open_session(session).ok_or(RequestError::ClosedStream)?;
        let id = quic.open(dir).ok_or(RequestError::Blocked)?;
        streams.add(quic, id);
        let signal = if dir == Dir::Bi { WT_STREAM } else { UNI_STREAM };
        self.write_header(quic, id, stream_header(signal, session.into()));
        Ok(id)
    }

    /// Whether QUIC has yet to take the header of a new stream. [`Event::Openable`] will follow.
    pub fn is_opening(&self, id: StreamId) -> bool {
        self.webtransport.unwritten.contains_key(&id)
    }

    /// The next stream that the peer has opened in a `session`.
    pub fn accept_stream(&mut self, session: StreamId, dir: Dir) -> Option<StreamId> {
        self.tunnels.get_mut(&session)?.streams.as_mut()?.accept(dir)
    }

    /// Whether the peer has yet to acknowledge, or stop, a finished stream of a `session`. If the
    /// session ends before that, this stays true.
    pub fn is_delivering(&self, quic: &mut Quic, session: StreamId) -> bool {
        let streams = self.tunnels.get(&session).and_then(|tunnel| tunnel.streams.as_ref());
        streams.is_some_and(|streams| streams.is_delivering(quic))
    }

    /// Fills `output` with secret bytes that only the peer's end of a `session` gets too (§4.8).
    ///
    /// # Errors
    ///
    /// If the label or the context has more than 255 bytes, or as [QUIC's](Quic::export_keying_material).
    pub fn export_keying_material(
        &self,
        quic: &Quic,
        session: StreamId,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        let mut scoped = u64::from(session).to_be_bytes().to_vec();
        for part in [label, context] {
            scoped.push(part.len().try_into().or(Err(ExportKeyingMaterialError::InvalidLength))?);
            scoped.extend_from_slice(part);
        }
        quic.export_keying_material(output, b"EXPORTER-WebTransport", &scoped)
    }

    pub(super) fn offers_webtransport(&self) -> bool {
        self.h3.control.webtransport
    }

    fn open_session(&mut self, id: StreamId) -> Option<&mut SessionStreams> {
        self.tunnels.get_mut(&id).filter(|tunnel| tunnel.end.is_none())?.streams.as_mut()
    }

    /// Returns whether the `event` is of no concern to the rest of HTTP/3.
    pub(super) fn handle_webtransport_event(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        event: QuicEvent,
    ) -> bool {
        match event {
            QuicEvent::Incoming(Dir::Bi) => {
                while let Some(id) = quic.accept(Dir::Bi) {
                    self.webtransport.next_peer_stream = u64::from(id) + 4;
                    self.identify(quic, now, id, false);
                }
            }
            QuicEvent::Readable(id) => match self.webtransport.unidentified.remove(&id) {
                Some(has_signal) => self.identify(quic, now, id, has_signal),
                None => return false,
            },
            QuicEvent::Openable(Dir::Uni) => self.events.push_back(Event::Openable),
            QuicEvent::Writable(id) | QuicEvent::Stopped(id, _) | QuicEvent::Finished(id) => {
                if let Some(header) = self.webtransport.unwritten.remove(&id) {
                    self.write_header(quic, id, header);
                    self.events.push_back(Event::Openable);
                }
                if id.dir() == Dir::Uni && matches!(event, QuicEvent::Finished(_)) {
                    self.events.push_back(Event::Finished(id));
                }
                return false;
            }
            _ => return false,
        }
        true
    }

    /// §4.4: the header arrives even if the stream is reset, so the peer knows its session.
    fn write_header(&mut self, quic: &mut Quic, id: StreamId, mut header: Bytes) {
        let mut stream = quic.send_stream(id);
        while !header.is_empty() {
            match stream.write_chunks(std::slice::from_mut(&mut header)) {
                Ok(_) => {}
                Err(WriteError::Blocked) => {
                    self.webtransport.unwritten.insert(id, header);
                    return;
                }
                Err(_) => return,
            }
        }
        stream.set_reliable_boundary();
    }
}
