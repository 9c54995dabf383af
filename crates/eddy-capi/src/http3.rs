//! The HTTP/3 session of a connection: heads become events, and content is read as a stream.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use eddy_core::{Connection as Quic, StreamId};
use eddy_h3::session::{Event, RequestError, Session};
use eddy_h3::{Code, Config, Part};
use http::{Response, StatusCode, request};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::EventKind::*;
use crate::event::Queued;
use crate::status::{Error, Result, Status};

#[derive(Debug)]
pub(crate) struct Http3 {
    pub(crate) session: Session,
    awaiting_head: FxHashSet<StreamId>,
    /// What has been read towards a contiguous piece that spans DATA frames. An empty one stands
    /// for the end of the content, which the last piece has run into.
    partial: FxHashMap<StreamId, BytesMut>,
}

impl Http3 {
    pub(crate) fn new(quic: &mut Quic, now: Instant) -> Self {
        let session = Session::new(quic, now, &Config::default());
        Self { session, awaiting_head: FxHashSet::default(), partial: FxHashMap::default() }
    }

    /// Follows a run of QUIC's events.
    pub(crate) fn collect_events(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        out: &mut VecDeque<Queued>,
    ) {
        while self.session.resume(quic, now) {}
        while let Some(event) = self.session.poll_event() {
            match event {
                Event::Request(id) => self.read_head(quic, now, id, out),
                Event::Readable(id) if self.awaiting_head.remove(&id) => {
                    self.read_head(quic, now, id, out)
                }
                Event::Readable(id) if self.session.is_receiving(id) => {
                    out.push_back(Queued::new(EddyEventReadable, id))
                }
                Event::Writable(id) => out.push_back(Queued::new(EddyEventWritable, id)),
                Event::Finished(id) => out.push_back(Queued::new(EddyEventFinished, id)),
                Event::Stopped(id, code) => out.push_back(Queued::stopped(id, code.0)),
                Event::Openable => out.push_back(Queued::of_connection(EddyEventOpenable)),
                Event::GoAway(_) => out.push_back(Queued::of_connection(EddyEventGoaway)),
                Event::UnknownStream(id, _) => {
                    quic.recv_stream(id).stop((Code::H3_STREAM_CREATION_ERROR.0 as u32).into());
                }
                Event::Closed => {
                    let waiting = std::mem::take(&mut self.awaiting_head);
                    waiting.into_iter().for_each(|id| self.read_head(quic, now, id, out));
                }
                _ => {}
            }
        }
    }

    fn read_head(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        out: &mut VecDeque<Queued>,
    ) {
        let event = Queued::new(EddyEventHeaders, id);
        let event = loop {
            match self.session.read(quic, now, id) {
                Ok(Some(Part::Request(request::Parts { method, uri, headers, .. }))) => {
                    let authority = uri.authority().map_or("", |it| it.as_str());
                    let path = uri.path_and_query().map_or("", |it| it.as_str());
                    break event.with([method.as_str(), authority, path], 0, &headers);
                }
                Ok(Some(Part::Response(head))) => {
                    break event.with([""; 3], head.status.as_u16(), &head.headers);
                }
                // Interim responses are skipped. The end cannot come before the head.
                Ok(_) => {}
                Err(RequestError::Blocked) => return self.awaiting_head.extend([id]),
                Err(error) if quic.side().is_client() => {
                    return out.push_back(Queued::failed(EddyEventRequestFailed, id, error.into()));
                }
                Err(error) => return self.refuse(quic, id, &error),
            }
        };
        out.extend([event, Queued::new(EddyEventReadable, id)]);
    }

    /// The session has aborted a bad request, unless its head was only too large (RFC 9114 §4.2.2).
    fn refuse(&mut self, quic: &mut Quic, id: StreamId, error: &RequestError) {
        if matches!(error, RequestError::Protocol(error) if error.is_fields_too_large()) {
            let (mut head, ()) = Response::new(()).into_parts();
            head.status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            let sent = self.session.send_response(quic, id, &head);
            if sent.and_then(|()| self.session.finish(quic, id)).is_err() {
                self.session.reset(quic, id, Code::H3_EXCESSIVE_LOAD);
            }
        }
    }

    pub(crate) fn send_request(
        &mut self,
        quic: &mut Quic,
        head: &request::Parts,
    ) -> Result<StreamId> {
        let id = self.session.send_request(quic, head)?;
        self.awaiting_head.insert(id);
        Ok(id)
    }

    /// The next `len` bytes of content in one piece, or with 0 whatever has arrived.
    pub(crate) fn read(
        &mut self,
        (quic, now): (&mut Quic, Instant),
        id: StreamId,
        len: usize,
        out: &mut VecDeque<Queued>,
    ) -> Result<Bytes> {
        if self.awaiting_head.contains(&id) {
            return Err(Error::AGAIN);
        }
        let mut piece = match self.partial.remove(&id) {
            Some(end) if end.is_empty() => return Err(Error::END),
            piece => piece.unwrap_or_default(),
        };
        while piece.len() < len.max(1) {
            match self.session.read_gathered(quic, now, id, len.saturating_sub(piece.len())) {
                Ok(Some(Part::Data(data)))
                    if piece.is_empty() && (len == 0 || data.len() == len) =>
                {
                    return Ok(data);
                }
                Ok(Some(Part::Data(data))) => piece.extend_from_slice(&data),
                Ok(Some(Part::Trailers(trailers))) => {
                    out.push_back(Queued::new(EddyEventTrailers, id).with([""; 3], 0, &trailers));
                }
                Ok(Some(_)) => {}
                Ok(None) if piece.is_empty() => return Err(Error::END),
                Ok(None) => {
                    self.partial.insert(id, BytesMut::new());
                    return Ok(piece.freeze());
                }
                Err(error) => {
                    let is_kept = error == RequestError::Blocked && !piece.is_empty();
                    self.partial.extend(is_kept.then_some((id, piece)));
                    return Err(error.into());
                }
            }
        }
        let rest = piece.split_off(if len == 0 { piece.len() } else { len });
        self.partial.extend((!rest.is_empty()).then_some((id, rest)));
        Ok(piece.freeze())
    }

    pub(crate) fn stop(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        code: Code,
    ) -> Result {
        self.awaiting_head.remove(&id);
        let is_known = self.partial.remove(&id).is_some() || self.session.is_receiving(id);
        self.session.stop(quic, now, id, code);
        is_known.then_some(()).ok_or_else(|| Error::unknown("stream"))
    }

    /// The peer's fault, if this end has closed the connection for one.
    pub(crate) fn violation(&self, quic: &Quic) -> Option<Error> {
        self.session.error(quic).map(Error::from).filter(|it| it.status == Status::EddyErrProtocol)
    }
}
