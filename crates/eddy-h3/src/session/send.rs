//! Sends a request or a response (RFC 9114 §4.1).

use bytes::Bytes;
use eddy_core::{Connection as Quic, Dir, StreamId, WriteError};
use http::{HeaderMap, Method, request, response};

use super::record::{self, Item};
use super::{Event, RequestError, Session, Upgrade, wire};
use crate::{Code, Connection, Error, MessageReader, MessageWriter, Role};

/// This end's message on a request stream.
#[derive(Debug)]
pub(super) struct Sending {
    writer: MessageWriter,
    /// What QUIC has not taken yet.
    backlog: Vec<Bytes>,
    /// The backlog waits for this batch of QPACK instructions. The peer may not read this stream
    /// until it has them, so they must get their flow-control credit first (RFC 9204 §2.1.3).
    encoder_batch: u64,
    is_finished: bool,
}

impl Sending {
    pub(super) fn new(id: StreamId) -> Self {
        let writer = MessageWriter::new(id.into());
        Self { writer, backlog: Vec::new(), encoder_batch: 0, is_finished: false }
    }

    fn write(&mut self, mut stream: eddy_core::SendStream<'_>) -> Result<(), WriteError> {
        while !self.backlog.is_empty() {
            stream.write_chunks(&mut self.backlog)?;
            self.backlog.retain(|chunk| !chunk.is_empty());
        }
        match self.is_finished.then(|| stream.finish()) {
            // The peer has had all that it wants.
            None | Some(Err(WriteError::Stopped(_))) => Ok(()),
            Some(finished) => finished,
        }
    }
}

/// Sending. Each call takes all that it is given, and keeps what QUIC has no room for. So a caller
/// with much to send waits while the stream [is blocked](Self::is_blocked).
impl Session {
    /// Starts a request. Content, trailers and [`finish`](Self::finish) follow on its stream.
    ///
    /// # Errors
    ///
    /// `Blocked` while the server allows no more streams, and `Rejected` after its GOAWAY (§5.2).
    /// An extended CONNECT is also `Blocked` until [`Event::Settings`], and `Unsendable` unless
    /// those allow it.
    pub fn send_request(
        &mut self,
        quic: &mut Quic,
        head: &request::Parts,
    ) -> Result<StreamId, RequestError> {
        if self.h3.role == Role::Server {
            return Err(RequestError::Unsendable(Error::malformed("a server sends no request")));
        } else if self.goaway().is_some() {
            return Err(RequestError::Rejected);
        }
        self.error(quic).map_or(Ok(()), Err)?;
        let upgrade = Upgrade::of(head);
        upgrade.map_or(Ok(()), |upgrade| self.check_upgrade(quic, upgrade))?;
        let id = quic.open(Dir::Bi).ok_or(RequestError::Blocked)?;
        self.insert(id, MessageReader::response(id.into(), head.method.clone()));
        upgrade.into_iter().for_each(|upgrade| self.begin_upgrade(id, upgrade));
        let sent = self.send_fields(quic, id, |writer, _, h3| writer.request(head, h3));
        if sent.is_err() {
            self.requests.remove(&id);
            quic.send_stream(id).reset(wire(Code::H3_REQUEST_CANCELLED));
            quic.recv_stream(id).stop(wire(Code::H3_REQUEST_CANCELLED));
        }
        sent.map(|()| record::sent(quic, || Item::request(id, head))).map(|()| id)
    }

    /// Sends the head of an interim or the final response.
    pub fn send_response(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        head: &response::Parts,
    ) -> Result<(), RequestError> {
        if !head.status.is_informational() {
            self.prioritize(quic, id, &head.headers);
        }
        self.send_fields(quic, id, |writer, method, h3| writer.response(head, method, h3))?;
        record::sent(quic, || Item::response(id, head));
        Ok(())
    }

    /// Sends content, without copying it.
    pub fn send_data(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        data: Bytes,
    ) -> Result<(), RequestError> {
        let sending = self.sending(quic, id)?;
        if let len @ 1.. = data.len() {
            let chunks =
                sending.writer.data_in_one_frame(data).map_err(RequestError::Unsendable)?;
            sending.backlog.extend(chunks.into_iter().filter(|chunk| !chunk.is_empty()));
            record::sent(quic, || Item::Data(id, len));
        }
        self.flush(quic, id)
    }

    /// Sends the trailer section.
    pub fn send_trailers(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        trailers: &HeaderMap,
    ) -> Result<(), RequestError> {
        self.send_fields(quic, id, |writer, _, h3| writer.trailers(trailers, h3))?;
        record::sent(quic, || Item::trailers(id, trailers));
        Ok(())
    }

    /// Ends this end's message.
    ///
    /// # Errors
    ///
    /// `Unsendable` if it is not whole. It is then to be [reset](Self::reset).
    pub fn finish(&mut self, quic: &mut Quic, id: StreamId) -> Result<(), RequestError> {
        let sending = self.sending(quic, id)?;
        sending.writer.finish().map_err(RequestError::Unsendable)?;
        sending.is_finished = true;
        self.flush(quic, id)
    }

    /// Abandons this end's message, unless QUIC has it whole.
    pub fn reset(&mut self, quic: &mut Quic, id: StreamId, code: Code) {
        if self.end(id, |request| request.sending.take()).is_some() {
            quic.send_stream(id).reset(wire(code));
        }
    }

    /// Whether something waits for QUIC to take it. [`Event::Writable`] or [`Event::Stopped`] will
    /// follow.
    pub fn is_blocked(&self, id: StreamId) -> bool {
        self.message(id).is_some_and(|sending| !sending.backlog.is_empty())
    }

    /// Whether QUIC has yet to get this end's message whole, and it has not been reset.
    pub fn is_sending(&self, id: StreamId) -> bool {
        self.message(id).is_some()
    }

    fn message(&self, id: StreamId) -> Option<&Sending> {
        self.requests.get(&id)?.sending.as_ref()
    }

    fn sending(&mut self, quic: &Quic, id: StreamId) -> Result<&mut Sending, RequestError> {
        self.error(quic).map_or(Ok(()), Err)?;
        let sending = self.requests.get_mut(&id).and_then(|request| request.sending.as_mut());
        sending.filter(|sending| !sending.is_finished).ok_or(RequestError::ClosedStream)
    }

    fn send_fields(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        encode: impl FnOnce(&mut MessageWriter, &Method, &mut Connection) -> Result<Bytes, Error>,
    ) -> Result<(), RequestError> {
        self.sending(quic, id)?;
        if let Some(request) = self.requests.get_mut(&id)
            && let Some(sending) = &mut request.sending
        {
            let frame = encode(&mut sending.writer, &request.method, &mut self.h3);
            sending.backlog.push(frame.map_err(RequestError::Unsendable)?);
            sending.encoder_batch = self.critical.latest_encoder_batch(&self.h3);
        }
        self.flush_critical(quic);
        self.flush(quic, id)
    }

    /// Gives QUIC as much of a backlog as it takes.
    fn flush(&mut self, quic: &mut Quic, id: StreamId) -> Result<(), RequestError> {
        let sending = self.requests.get_mut(&id).and_then(|request| request.sending.as_mut());
        let Some(sending) = sending else { return Ok(()) };
        if !self.critical.has_written_encoder_batch(sending.encoder_batch) {
            if !self.awaiting_encoder.contains(&id) {
                self.awaiting_encoder.push(id);
            }
            return Ok(());
        }
        let result = match sending.write(quic.send_stream(id)) {
            Ok(()) if sending.is_finished => Ok(()),
            Ok(()) | Err(WriteError::Blocked) => return Ok(()),
            Err(WriteError::Stopped(code)) => Err(RequestError::Aborted(Code(code.into_inner()))),
            Err(_) => Err(RequestError::ClosedStream),
        };
        self.end(id, |request| request.sending.take());
        result
    }

    /// Goes on with a message that was blocked.
    pub(super) fn continue_sending(&mut self, quic: &mut Quic, id: StreamId) {
        if self.is_blocked(id) {
            match self.flush(quic, id) {
                Ok(()) if !self.is_blocked(id) => self.events.push_back(Event::Writable(id)),
                Err(RequestError::Aborted(code)) => self.events.push_back(Event::Stopped(id, code)),
                _ => {}
            }
        }
    }

    /// RFC 9218 §7, §8. Without any signal a response keeps rank 0 and takes turns, so that a
    /// client that knows no priorities gets a small one while a large one is under way.
    pub(super) fn prioritize(&self, quic: &mut Quic, id: StreamId, response: &HeaderMap) {
        let asked = self.h3.priority_update(id.into()).or_else(|| self.requests.get(&id)?.priority);
        if let Some(priority) = asked.unwrap_or_default().merge_headers(response).or(asked) {
            quic.send_stream(id).set_priority(priority.rank(id.into()));
        }
    }
}
