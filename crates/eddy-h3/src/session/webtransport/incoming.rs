//! Tells the peer's WebTransport streams from its requests, and finds their sessions (§4.2 to §4.6).

use std::time::Instant;

use eddy_core::{Connection as Quic, Dir, ReadError, RecvStream, Side, StreamId, VarInt};

use super::streams::reject;
use crate::frame::WT_STREAM;
use crate::session::{Event, Session};
use crate::{Code, Error, MessageReader, Role, varint};

/// How many streams may wait for their sessions. QUIC's default limits let 200 be open.
const MAX_BUFFERED: usize = 256;

/// The stream's next integer and its length, which are left unread. `None` if the stream ends first.
fn peek_integer(mut stream: RecvStream<'_>) -> Result<Option<(u64, usize)>, ReadError> {
    let Some(mut shown) = stream.peek()? else { return Ok(None) };
    let len = 1 << (shown[0] >> 6);
    if shown.len() < len {
        stream.gather(len)?;
        shown = stream.peek()?.unwrap_or_default();
    }
    Ok(varint::get(&mut shown).map(|value| (value, len)))
}

impl Session {
    /// Reads as much of the header as has arrived. With `has_signal`, the session's ID is next.
    pub(in crate::session) fn identify(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        has_signal: bool,
    ) {
        match peek_integer(quic.recv_stream(id)) {
            Err(ReadError::Blocked) => _ = self.webtransport.unidentified.insert(id, has_signal),
            Ok(Some((session, len))) if has_signal => {
                quic.recv_stream(id).consume(len);
                self.route(quic, now, id, session);
            }
            Ok(Some((WT_STREAM, len))) => {
                quic.recv_stream(id).consume(len);
                self.identify(quic, now, id, true);
            }
            Ok(Some(_)) => self.accept_request(quic, now, id),
            _ if has_signal || self.h3.role == Role::Client => {
                reject(quic, id, Code::WT_BUFFERED_STREAM_REJECTED);
            }
            // It may have been a request, of whose end QPACK's encoder must learn.
            ended => {
                let code = if ended.is_ok() {
                    Code::H3_REQUEST_INCOMPLETE
                } else {
                    Code::H3_REQUEST_CANCELLED
                };
                self.insert(id, MessageReader::request(id.into()));
                self.abort(quic, now, id, code);
            }
        }
    }

    fn route(&mut self, quic: &mut Quic, now: Instant, id: StreamId, session: u64) {
        let session = StreamId::from(VarInt::from_u64(session).unwrap_or_default());
        if (session.initiator(), session.dir()) != (Side::Client, Dir::Bi) {
            let reason = "a stream's session is not a request";
            self.fail(quic, now, Error::connection(Code::H3_ID_ERROR, reason));
        } else if let Some(streams) = self.open_session(session) {
            streams.add(quic, id);
            if streams.offer(id) {
                self.events.push_back(Event::IncomingStream(session));
            }
        } else if !self.may_become_tunnel(session) {
            reject(quic, id, Code::WT_SESSION_GONE);
        } else if self.webtransport.buffered.len() < MAX_BUFFERED {
            self.webtransport.buffered.push((session, id));
        } else {
            reject(quic, id, Code::WT_BUFFERED_STREAM_REJECTED);
        }
    }

    pub(in crate::session) fn deliver_buffered_streams(&mut self, quic: &mut Quic, now: Instant) {
        for (session, id) in std::mem::take(&mut self.webtransport.buffered) {
            self.route(quic, now, id, session.into());
        }
    }

    /// Rejects the streams that wait for a session which has been refused.
    pub(in crate::session) fn reject_orphaned_streams(&mut self, quic: &mut Quic, now: Instant) {
        if self.webtransport.buffered.iter().any(|&(session, _)| !self.may_become_tunnel(session)) {
            self.deliver_buffered_streams(quic, now);
        }
    }

    /// A GOAWAY promises to serve the requests below its ID, though their first bytes may be late.
    /// While there is a session, such a stream may be one of its own, and the connection stays.
    pub(in crate::session) fn accept_unidentified_as_requests(
        &mut self,
        quic: &mut Quic,
        now: Instant,
    ) {
        if self.h3.role == Role::Server && self.webtransport_session().is_none() {
            for (id, has_signal) in std::mem::take(&mut self.webtransport.unidentified) {
                match has_signal {
                    true => _ = self.webtransport.unidentified.insert(id, true),
                    false => self.accept_request(quic, now, id),
                }
            }
        }
    }
}
