//! The sending half of a request stream (RFC 9114 §4.1).

use bytes::Bytes;
use http::{HeaderMap, Method, request, response};

use crate::message::{self, Content};
use crate::qpack::FieldRef;
use crate::{Connection, Error, frame, varint};

const OUT_OF_ORDER: Error = Error::malformed("the parts of the message are out of order");

#[derive(Debug)]
enum Phase {
    Head,
    Content(Content),
    Done,
}

/// Turns a request or response into the bytes of a request stream, and refuses a malformed one.
///
/// Fields that belong to an HTTP/1.1 connection, such as `transfer-encoding`, are left out.
///
/// Before a head or trailers, write what [`Connection::poll_transmit`] has for the encoder stream.
/// Otherwise content can use up the flow-control credit that it needs (RFC 9204 §2.1.3).
#[derive(Debug)]
pub struct MessageWriter {
    stream: u64,
    phase: Phase,
    /// Whether a DATA frame for all of the content has begun.
    is_in_frame: bool,
}

impl MessageWriter {
    /// Writes the message on `stream`.
    pub fn new(stream: u64) -> Self {
        Self { stream, phase: Phase::Head, is_in_frame: false }
    }

    /// Encodes the head of a request. A `host` field takes the place of the URI's authority.
    pub fn request(
        &mut self,
        head: &request::Parts,
        connection: &mut Connection,
    ) -> Result<Bytes, Error> {
        let Phase::Head = self.phase else { return Err(OUT_OF_ORDER) };
        let mut path = String::new();
        let bytes = encode(self.stream, message::request_fields(head, &mut path)?, connection)?;
        self.phase = Phase::Content(Content::of_request(head)?);
        Ok(bytes)
    }

    /// Encodes the head of an interim or final response to a request with `method`.
    pub fn response(
        &mut self,
        head: &response::Parts,
        method: &Method,
        connection: &mut Connection,
    ) -> Result<Bytes, Error> {
        let Phase::Head = self.phase else { return Err(OUT_OF_ORDER) };
        let bytes = encode(self.stream, message::response_fields(head)?, connection)?;
        if !head.status.is_informational() {
            self.phase = Phase::Content(Content::of_response(head, method)?);
        }
        Ok(bytes)
    }

    /// Whether content may follow the head. It may not after a response to HEAD, a 204 or a 304.
    pub fn allows_content(&self) -> bool {
        matches!(&self.phase, Phase::Content(content) if !matches!(content, Content::Forbidden))
    }

    /// Frames content without copying it: the frame's header, then `data` itself.
    pub fn data(&mut self, data: Bytes) -> Result<[Bytes; 2], Error> {
        let Phase::Content(content) = &mut self.phase else { return Err(OUT_OF_ORDER) };
        content.add(data.len() as u64)?;
        let (header, length) = frame::header(frame::DATA, data.len() as u64);
        Ok([Bytes::copy_from_slice(&header[..length]), data])
    }

    /// Like [`data`](Self::data), but content of a known length is all one frame. It then lies in
    /// one piece in the stream, and the receiver can take any length of it without a copy.
    pub(crate) fn data_in_one_frame(&mut self, data: Bytes) -> Result<[Bytes; 2], Error> {
        let Phase::Content(content) = &mut self.phase else { return Err(OUT_OF_ORDER) };
        let Content::Remaining(total) = *content else { return self.data(data) };
        content.add(data.len() as u64)?;
        let (header, length) = frame::header(frame::DATA, total.min(varint::MAX));
        let length = if std::mem::replace(&mut self.is_in_frame, true) { 0 } else { length };
        Ok([Bytes::copy_from_slice(&header[..length]), data])
    }

    /// Encodes the trailer section, which ends the message.
    pub fn trailers(
        &mut self,
        trailers: &HeaderMap,
        connection: &mut Connection,
    ) -> Result<Bytes, Error> {
        let Phase::Content(content) = &self.phase else { return Err(OUT_OF_ORDER) };
        content.finish()?;
        self.phase = Phase::Done;
        encode(self.stream, message::regular_fields(trailers), connection)
    }

    /// Checks that the message is whole. If it is not, the stream must be reset, not finished.
    pub fn finish(&self) -> Result<(), Error> {
        match &self.phase {
            Phase::Head => Err(OUT_OF_ORDER),
            Phase::Content(content) => content.finish(),
            Phase::Done => Ok(()),
        }
    }
}

/// Builds a HEADERS frame.
fn encode<'a>(
    stream: u64,
    fields: impl Iterator<Item = FieldRef<'a>>,
    connection: &mut Connection,
) -> Result<Bytes, Error> {
    // The frame header goes into this gap once the length is known.
    let mut out = Vec::with_capacity(256);
    out.resize(frame::MAX_HEADER, 0);
    connection.encode(stream, fields, &mut out)?;
    let (header, length) = frame::header(frame::HEADERS, (out.len() - frame::MAX_HEADER) as u64);
    let bytes = &mut out[frame::MAX_HEADER - length..];
    bytes[..length].copy_from_slice(&header[..length]);
    // It is kept until it is acknowledged, and is mostly far smaller than `out`.
    Ok(Bytes::copy_from_slice(bytes))
}
