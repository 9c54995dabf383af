//! Receives a request or a response (RFC 9114 §4.1).

use std::time::Instant;

use bytes::Bytes;
use eddy_core::{Connection as Quic, ReadError, RecvStream, StreamId};
use http::HeaderMap;

use super::record::{self, Item};
use super::{Event, RequestError, Session, Upgrade, wire};
use crate::{Code, Connection, MessageReader, Part, Priority, Role};

/// Receiving.
impl Session {
    /// The next part of the peer's message. `None` at its end, and only if it is whole. Content is
    /// a slice of the memory that QUIC has decrypted to.
    ///
    /// # Errors
    ///
    /// After any but [`RequestError::Blocked`] the request is aborted. A server can still answer
    /// one whose head is [too large](crate::Error::is_fields_too_large).
    pub fn read(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
    ) -> Result<Option<Part>, RequestError> {
        self.read_gathered(quic, now, id, 0)
    }

    /// Like [`read`](Self::read), but if the next `len` bytes of content lie in one DATA frame, it
    /// has them [arrive in one piece](RecvStream::gather), and gives them together.
    pub fn read_gathered(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        len: usize,
    ) -> Result<Option<Part>, RequestError> {
        let reader = self.requests.get_mut(&id).and_then(|request| request.reader.as_mut());
        let reader = reader.ok_or(RequestError::ClosedStream)?;
        let awaits_response = self.h3.role == Role::Client && !reader.has_head();
        let awaits_request = self.h3.role == Role::Server && !reader.has_head();
        let mut result = match self.h3.control.goaway {
            // §5.2
            Some(limit) if awaits_response && u64::from(id) >= limit => Err(RequestError::Rejected),
            _ => next_part(reader, quic.recv_stream(id), &mut self.h3, len),
        };
        if let Ok(Some(part)) = &result {
            record::received(quic, || Item::of(id, part));
        }
        match &result {
            Ok(Some(Part::Data(_))) => return result,
            Err(RequestError::Blocked) => match self.error(quic) {
                Some(error) => result = Err(error),
                None => return result,
            },
            Err(RequestError::Aborted(Code::H3_REQUEST_REJECTED)) if awaits_response => {
                result = Err(RequestError::Rejected)
            }
            _ => {}
        }
        self.after_read(quic, now, id, &result, awaits_request);
        result
    }

    /// Acts on a head, on the end of a message, or on a failure.
    fn after_read(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        result: &Result<Option<Part>, RequestError>,
        awaited_request: bool,
    ) {
        match result {
            Ok(Some(Part::Request(head))) => self.on_request_head(quic, id, head),
            Ok(Some(_)) => {}
            Ok(None) => _ = self.end(id, |request| request.reader.take()),
            Err(_) if quic.error().is_some() => self.stop(quic, now, id, Code::H3_NO_ERROR),
            Err(RequestError::Protocol(error)) if error.closes_connection => {
                self.fail(quic, now, *error)
            }
            // §4.2.2
            Err(RequestError::Protocol(error))
                if error.is_fields_too_large() && awaited_request =>
            {
                self.stop(quic, now, id, error.code);
            }
            Err(RequestError::Protocol(error)) => self.abort(quic, now, id, error.code),
            Err(_) => self.abort(quic, now, id, Code::H3_REQUEST_CANCELLED),
        }
        self.flush_critical(quic);
    }

    fn on_request_head(&mut self, quic: &mut Quic, id: StreamId, head: &http::request::Parts) {
        if let Some(request) = self.requests.get_mut(&id) {
            request.method = head.method.clone();
            request.upgrade = Upgrade::of(head);
            request.priority = Priority::default().merge_headers(&head.headers);
        }
        self.prioritize(quic, id, &HeaderMap::new());
    }

    /// Whether the stream has no more bytes, so that the next read gives its end or an error.
    pub fn is_at_end(&self, quic: &mut Quic, id: StreamId) -> bool {
        let stream = quic.recv_stream(id);
        !stream.has_data()
            && stream.received_reset() == Ok(None)
            && self.reader(id).is_some_and(|it| !it.is_blocked())
    }

    /// How many bytes of content are still to come, if the head says so.
    pub fn remaining_content(&self, id: StreamId) -> Option<u64> {
        self.reader(id)?.remaining_content()
    }

    /// How many bytes of an incomplete head or trailer section the session holds.
    pub fn buffered(&self, id: StreamId) -> usize {
        self.reader(id).map_or(0, MessageReader::buffered)
    }

    /// Whether the peer's message has yet to be read to its end, or stopped.
    pub fn is_receiving(&self, id: StreamId) -> bool {
        self.reader(id).is_some()
    }

    fn reader(&self, id: StreamId) -> Option<&MessageReader> {
        self.requests.get(&id)?.reader.as_ref()
    }

    /// Drops what has arrived of the peer's message, unchecked. Returns whether that was all. In
    /// either case [`stop`](Self::stop) is to follow in the end.
    pub fn discard(&mut self, quic: &mut Quic, id: StreamId) -> bool {
        loop {
            match quic.recv_stream(id).read(usize::MAX) {
                Ok(Some(_)) => {}
                outcome => return outcome != Err(ReadError::Blocked) || quic.error().is_some(),
            }
        }
    }

    /// Stops reading the peer's message. A server may answer without reading all of a request, and
    /// then stops it with `H3_NO_ERROR` (§4.1).
    pub fn stop(&mut self, quic: &mut Quic, now: Instant, id: StreamId, code: Code) {
        let Some(reader) = self.end(id, |request| request.reader.take()) else { return };
        quic.recv_stream(id).stop(wire(code));
        if let Err(error) = reader.abandon(&mut self.h3) {
            self.fail(quic, now, error);
        }
        self.flush_critical(quic);
    }

    /// Ends both directions of a request (§4.1.1). A response that QUIC has whole is still delivered.
    pub fn abort(&mut self, quic: &mut Quic, now: Instant, id: StreamId, code: Code) {
        self.stop(quic, now, id, code);
        if self.h3.role == Role::Client {
            quic.send_stream(id).reset(wire(code));
        } else if !self.requests.contains_key(&id) {
            return;
        }
        self.reset(quic, id, code);
        self.events.push_back(Event::Stopped(id, code));
    }
}

/// Takes from the `stream` only what the `reader` uses, so that content can still be gathered.
#[inline]
fn next_part(
    reader: &mut MessageReader,
    mut stream: RecvStream<'_>,
    h3: &mut Connection,
    gathered: usize,
) -> Result<Option<Part>, RequestError> {
    loop {
        let data_left = usize::try_from(reader.data_left()).unwrap_or(usize::MAX);
        let input = match data_left {
            0 if reader.is_blocked() => Ok(Some(Bytes::new())),
            0 => stream.peek(),
            _ if !(1..=data_left).contains(&gathered) => stream.read(data_left),
            _ => match stream.gather(gathered) {
                Ok(()) => stream.read(gathered),
                Err(ReadError::OutOfMemory(_)) => stream.read(data_left),
                Err(error) => Err(error),
            },
        };
        let mut input = match input {
            Ok(Some(input)) => input,
            Ok(None) => return reader.finish().map(|()| None).map_err(RequestError::Protocol),
            Err(ReadError::Blocked) => return Err(RequestError::Blocked),
            Err(ReadError::Reset(code)) => {
                return Err(RequestError::Aborted(Code(code.into_inner())));
            }
            Err(_) => return Err(RequestError::ClosedStream),
        };
        if data_left > 0 {
            return Ok(Some(reader.take_data(input)));
        }
        let shown = input.len();
        let part = reader.read_until_data(&mut input, h3).map_err(RequestError::Protocol)?;
        stream.consume(shown - input.len());
        if part.is_some() {
            return Ok(part);
        } else if reader.is_blocked() {
            return Err(RequestError::Blocked);
        }
    }
}
