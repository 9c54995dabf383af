//! The receiving half of a request stream (RFC 9114 §4.1).

use bytes::Bytes;
use http::{HeaderMap, Method, request, response};

use crate::frame::{self, FrameReader};
use crate::message::{self, Content};
use crate::qpack::Field;
use crate::{Code, Connection, Error, Role};

/// A piece of a request or response.
#[derive(Debug)]
#[non_exhaustive]
pub enum Part {
    /// The head of a request.
    Request(request::Parts),
    /// A 1xx response. Another response follows.
    Interim(response::Parts),
    /// The head of the final response.
    Response(response::Parts),
    /// Content: a slice of the input, never empty.
    Data(Bytes),
    /// The trailer section.
    Trailers(HeaderMap),
}

#[derive(Debug)]
enum Phase {
    Request,
    Response(Method),
    Content(Content),
    Done,
}

#[derive(Debug)]
enum Payload {
    /// None, or that of an unknown frame.
    Skipped,
    Data,
    Fields,
    /// A whole field section that waits for QPACK table entries.
    Blocked(Bytes),
}

/// Turns the bytes of a request stream into a validated request or response.
#[derive(Debug)]
pub struct MessageReader {
    stream: u64,
    frames: FrameReader,
    payload: Payload,
    phase: Phase,
}

impl MessageReader {
    /// Reads the request on `stream`.
    pub fn request(stream: u64) -> Self {
        Self::new(stream, Phase::Request)
    }

    /// Reads the response to the request that was sent on `stream` with `method`.
    pub fn response(stream: u64, method: Method) -> Self {
        Self::new(stream, Phase::Response(method))
    }

    fn new(stream: u64, phase: Phase) -> Self {
        Self { stream, frames: FrameReader::default(), payload: Payload::Skipped, phase }
    }

    /// Takes the next part from the front of `input`. `None` means that `input` is used up, or
    /// that the reader [is blocked](Self::is_blocked).
    pub fn read(
        &mut self,
        input: &mut Bytes,
        connection: &mut Connection,
    ) -> Result<Option<Part>, Error> {
        let part = self.read_until_data(input, connection)?;
        let has_data = self.data_left() > 0 && !input.is_empty();
        Ok(part.or_else(|| has_data.then(|| Part::Data(self.frames.slice(input)))))
    }

    /// How much of the present DATA frame is still to be read.
    pub(crate) fn data_left(&self) -> u64 {
        if let Payload::Data = self.payload { self.frames.remaining() } else { 0 }
    }

    /// Counts `data`, which is no more than is [left](Self::data_left), as read.
    pub(crate) fn take_data(&mut self, data: Bytes) -> Part {
        self.frames.claim(&data);
        Part::Data(data)
    }

    /// Whether it has given the request, or the final response.
    pub(crate) fn has_head(&self) -> bool {
        matches!(self.phase, Phase::Content(_) | Phase::Done)
    }

    /// The size of the incomplete field section that it holds.
    pub(crate) fn buffered(&self) -> usize {
        self.frames.collected_len()
    }

    /// Like [`read`](Self::read), but it leaves content in `input`.
    pub(crate) fn read_until_data(
        &mut self,
        input: &mut Bytes,
        connection: &mut Connection,
    ) -> Result<Option<Part>, Error> {
        loop {
            match &mut self.payload {
                Payload::Data if !self.frames.is_between_frames() => return Ok(None),
                Payload::Data => self.payload = Payload::Skipped,
                Payload::Skipped => {
                    let Some((kind, length)) = self.frames.next_header(input) else {
                        return Ok(None);
                    };
                    self.payload = self.begin_frame(kind, length, connection)?;
                }
                Payload::Fields => {
                    let Some(section) = self.frames.collect(input) else { return Ok(None) };
                    return self.decode(section, connection);
                }
                Payload::Blocked(section) => {
                    let section = std::mem::take(section);
                    return self.decode(section, connection);
                }
            }
        }
    }

    /// Whether the reader takes no input until [`Event::Unblocked`](crate::Event::Unblocked).
    pub fn is_blocked(&self) -> bool {
        matches!(self.payload, Payload::Blocked(_))
    }

    /// How many bytes of content are still to come, if the head says so.
    pub fn remaining_content(&self) -> Option<u64> {
        match &self.phase {
            Phase::Content(content) => Some(content.remaining()? + self.data_left()),
            Phase::Done => Some(0),
            Phase::Request | Phase::Response(_) => None,
        }
    }

    /// Checks that the message is whole, once the stream has ended and all input is read.
    pub fn finish(&self) -> Result<(), Error> {
        if !self.frames.is_between_frames() {
            // §7.1
            return Err(Error::connection(Code::H3_FRAME_ERROR, "the stream ends within a frame"));
        }
        match &self.phase {
            Phase::Request => {
                Err(Error::stream(Code::H3_REQUEST_INCOMPLETE, "the stream ends without a request"))
            }
            Phase::Response(_) => Err(Error::malformed("the stream ends without a response")),
            Phase::Content(content) => content.finish(),
            Phase::Done => Ok(()),
        }
    }

    /// Reports that the stream will not be read to its end, because of a reset, an error or a
    /// loss of interest. The peer's QPACK encoder needs to know (RFC 9204 §2.2.2.2).
    pub fn abandon(&self, connection: &mut Connection) -> Result<(), Error> {
        connection.decoder.cancel(self.stream)
    }

    fn begin_frame(
        &mut self,
        kind: u64,
        length: u64,
        connection: &Connection,
    ) -> Result<Payload, Error> {
        match (kind, &mut self.phase) {
            (frame::DATA, Phase::Content(content)) => content.add(length).map(|()| Payload::Data),
            (frame::DATA | frame::HEADERS, Phase::Done) => {
                Err(Error::unexpected("a frame after the trailers"))
            }
            (frame::DATA, _) => Err(Error::unexpected("DATA before HEADERS")),
            (frame::HEADERS, _) if length > connection.decoder.max_section_size() as u64 => {
                Err(Error::FIELDS_TOO_LARGE)
            }
            (frame::HEADERS, _) => Ok(Payload::Fields),
            // §7.2.5
            (frame::PUSH_PROMISE, _) if connection.role == Role::Client => {
                Err(Error::connection(Code::H3_ID_ERROR, "push is not allowed"))
            }
            (frame::WT_STREAM, _) if connection.control.webtransport => {
                Err(frame::MISPLACED_WT_STREAM)
            }
            _ if frame::is_known(kind) => {
                Err(Error::unexpected("a frame that a request stream cannot carry"))
            }
            _ => Ok(Payload::Skipped),
        }
    }

    fn decode(
        &mut self,
        section: Bytes,
        connection: &mut Connection,
    ) -> Result<Option<Part>, Error> {
        let Some(fields) = connection.decoder.decode(self.stream, &section)? else {
            self.payload = Payload::Blocked(section);
            return Ok(None);
        };
        self.payload = Payload::Skipped;
        self.interpret(fields, connection).map(Some)
    }

    fn interpret(&mut self, fields: Vec<Field>, connection: &Connection) -> Result<Part, Error> {
        match &self.phase {
            Phase::Request => {
                let head = message::parse_request(fields, connection.takes_extended_connect)?;
                self.phase = Phase::Content(Content::of_request(&head)?);
                Ok(Part::Request(head))
            }
            Phase::Response(method) => {
                let head = message::parse_response(fields)?;
                if head.status.is_informational() {
                    return Ok(Part::Interim(head));
                }
                self.phase = Phase::Content(Content::of_response(&head, method)?);
                Ok(Part::Response(head))
            }
            Phase::Content(_) | Phase::Done => {
                self.finish()?;
                self.phase = Phase::Done;
                message::parse_trailers(fields).map(Part::Trailers)
            }
        }
    }
}
