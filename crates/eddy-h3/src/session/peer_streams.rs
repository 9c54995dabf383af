//! Reads the peer's unidirectional streams (RFC 9114 §6.2).

use std::time::Instant;

use eddy_core::{Connection as Quic, ReadError, StreamId, VarInt};

use super::record::{self, Item};
use super::{Event, Session};
use crate::webtransport::UNI_STREAM;
use crate::{Connection, Error, Role, UniReader};

/// How many bytes of one stream are read in one call.
pub(super) const READ_BUDGET: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct PeerStream {
    id: StreamId,
    reader: UniReader,
    is_readable: bool,
}

/// What has become of a stream in its turn.
enum Progress {
    Open,
    /// It has ended before it had a type.
    Ended,
    UnknownType(u64),
}

impl PeerStream {
    pub(super) fn new(id: StreamId) -> Self {
        Self { id, reader: UniReader::default(), is_readable: true }
    }

    fn read(
        &mut self,
        quic: &mut Quic,
        h3: &mut Connection,
        mut budget: usize,
    ) -> Result<Progress, Error> {
        while self.is_readable && budget > 0 {
            // What follows an unknown type is left in QUIC.
            let max = if self.reader.has_type() { budget } else { 1 };
            match quic.recv_stream(self.id).read(max) {
                Ok(Some(input)) if self.reader.has_type() => {
                    budget -= input.len();
                    self.reader.read(input, h3)?;
                }
                Ok(Some(mut input)) => {
                    if let Some(unknown) = self.reader.read_type(&mut input, h3)? {
                        return Ok(Progress::UnknownType(unknown));
                    }
                }
                Err(ReadError::Blocked) => self.is_readable = false,
                Ok(None) | Err(_) => {
                    return std::mem::take(&mut self.reader).finish().map(|()| Progress::Ended);
                }
            }
        }
        Ok(Progress::Open)
    }
}

impl Session {
    pub(super) fn on_peer_stream_readable(&mut self, id: StreamId) {
        let stream = self.peer_streams.iter_mut().find(|stream| stream.id == id);
        stream.into_iter().for_each(|stream| stream.is_readable = true);
    }

    /// Gives each readable stream a turn. Returns whether one has more.
    pub(super) fn read_peer_streams(&mut self, quic: &mut Quic, now: Instant) -> bool {
        let (had_settings, mut violation) = (self.h3.control.settings.is_some(), None);
        // Table entries that came before a close still serve the messages that did.
        let is_blocked =
            || self.requests.values().flat_map(|it| &it.reader).any(|it| it.is_blocked());
        let budget = if quic.error().is_some() && is_blocked() { usize::MAX } else { READ_BUDGET };
        let (offers_webtransport, mut of_webtransport) = (self.offers_webtransport(), Vec::new());
        self.peer_streams.retain_mut(|stream| {
            match stream.read(quic, &mut self.h3, budget) {
                Ok(Progress::Open) => return true,
                Ok(Progress::Ended) => {}
                Ok(Progress::UnknownType(UNI_STREAM)) if offers_webtransport => {
                    of_webtransport.push(stream.id)
                }
                Ok(Progress::UnknownType(kind)) => {
                    self.events.push_back(Event::UnknownStream(stream.id, kind))
                }
                Err(error) => violation = violation.or(Some(error)),
            }
            false
        });
        of_webtransport.into_iter().for_each(|id| self.identify(quic, now, id, true));
        if let Some(settings) = self.h3.control.settings.as_ref().filter(|_| !had_settings) {
            record::received(quic, || Item::Settings(settings.0.to_vec()));
            self.events.push_back(Event::Settings);
        }
        violation.into_iter().for_each(|error| self.fail(quic, now, error));
        while let Some(event) = self.h3.poll_event() {
            self.on_h3_event(quic, event);
        }
        self.peer_streams.iter().any(|stream| stream.is_readable)
    }

    fn on_h3_event(&mut self, quic: &mut Quic, event: crate::Event) {
        let stream_id = |id| StreamId::from(VarInt::from_u64(id).unwrap_or_default());
        match event {
            crate::Event::Unblocked(id) => self.events.push_back(Event::Readable(stream_id(id))),
            crate::Event::Reprioritized(id, priority) => {
                quic.send_stream(stream_id(id)).set_priority(priority.rank(id));
            }
            crate::Event::GoAway(limit) => {
                self.events.push_back(Event::GoAway(limit));
                self.drain_tunnels();
                // Reading tells the client that these are rejected.
                let excluded = self.requests.keys().filter(|&&id| u64::from(id) >= limit);
                let excluded = excluded.filter(|_| self.h3.role == Role::Client);
                self.events.extend(excluded.map(|&id| Event::Readable(id)));
            }
        }
    }
}
