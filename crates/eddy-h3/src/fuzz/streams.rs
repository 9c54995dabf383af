//! All the streams of an HTTP/3 connection, in either role.

use std::fmt::Write;

use bytes::Bytes;
use http::Method;

use super::compression::{config, fields};
use super::input::Input;
use crate::qpack::Encoder;
use crate::*;

const FRAME_TYPES: [u64; 11] = [0, 0, 1, 3, 4, 5, 7, 0x0d, frame::PRIORITY_UPDATE, 0x21, 0x41];

/// Nothing may panic, and it makes no difference where the bytes of a stream are cut.
pub fn http3(data: &[u8]) {
    assert_eq!(transcript(Input(data), usize::MAX), transcript(Input(data), 1));
}

/// All that a connection reports, if it gets its input in pieces of `piece_len`.
fn transcript(mut input: Input<'_>, piece_len: usize) -> String {
    let role = input.pick(&[Role::Server, Role::Client]);
    let method = [Method::GET, Method::HEAD, Method::CONNECT][input.below(3)].clone();
    let request = |id| match role {
        Role::Server => Some((MessageReader::request(id), Bytes::new())),
        Role::Client => Some((MessageReader::response(id, method.clone()), Bytes::new())),
    };
    let mut run = Run {
        connection: Connection::new(role, &config(&mut input)),
        unidirectional: std::array::from_fn(|_| Some(UniReader::default())),
        requests: [0, 4, 8].map(request),
        piece_len,
        log: String::new(),
    };
    if !input.rarely() {
        for (index, stream) in CriticalStream::ALL.into_iter().enumerate() {
            run.feed_unidirectional(index, &[stream.stream_type()]).unwrap();
        }
    }
    while !input.is_empty() {
        if let Err(error) = run.step(&mut input) {
            _ = write!(run.log, "{error:?}");
            if error.closes_connection {
                break;
            }
        }
    }
    run.log
}

struct Run {
    connection: Connection,
    unidirectional: [Option<UniReader>; 4],
    /// Each with the input that it has yet to take. A reader that has failed is gone.
    requests: [Option<(MessageReader, Bytes)>; 3],
    piece_len: usize,
    log: String,
}

impl Run {
    fn step(&mut self, input: &mut Input<'_>) -> Result<(), Error> {
        match input.below(8) {
            0..3 => self.feed_unidirectional(input.below(4), &wire(input))?,
            3..7 => self.feed_request(input.below(3), &wire(input))?,
            _ => self.finish(input.below(4))?,
        }
        while let Some(event) = self.connection.poll_event() {
            _ = write!(self.log, "{event:?}");
            if let Event::Unblocked(stream) = event {
                self.feed_request(stream as usize / 4, &[])?;
            }
        }
        _ = write!(self.log, "{:?}", self.connection.poll_transmit(CriticalStream::Decoder));
        Ok(())
    }

    fn feed_unidirectional(&mut self, index: usize, bytes: &[u8]) -> Result<(), Error> {
        let Some(mut reader) = self.unidirectional[index].take() else { return Ok(()) };
        for piece in bytes.chunks(self.piece_len) {
            reader.read(Bytes::copy_from_slice(piece), &mut self.connection)?;
        }
        self.unidirectional[index] = Some(reader);
        Ok(())
    }

    fn feed_request(&mut self, index: usize, bytes: &[u8]) -> Result<(), Error> {
        let Some((mut reader, held)) = self.requests[index].take() else { return Ok(()) };
        let mut rest = Bytes::from([&held, bytes].concat());
        loop {
            let mut piece = rest.slice(..rest.len().min(self.piece_len));
            let len = piece.len();
            while let Some(part) = reader.read(&mut piece, &mut self.connection)? {
                self.on_part(4 * index as u64, part);
            }
            rest = rest.slice(len - piece.len()..);
            if rest.is_empty() || reader.is_blocked() {
                self.requests[index] = Some((reader, rest));
                return Ok(());
            }
        }
    }

    /// A head is written out again, as a proxy would, so that the encoder has work too.
    fn on_part(&mut self, stream: u64, part: Part) {
        let (mut writer, connection) = (MessageWriter::new(stream), &mut self.connection);
        let written = match &part {
            Part::Data(data) => return self.log.extend(data.iter().map(|&byte| char::from(byte))),
            Part::Request(head) => {
                _ = Priority::default().merge_headers(&head.headers);
                writer.request(head, connection)
            }
            Part::Interim(head) | Part::Response(head) => {
                writer.response(head, &Method::GET, connection)
            }
            Part::Trailers(_) => Ok(Bytes::new()),
        };
        _ = write!(self.log, "{part:?}{written:?}");
    }

    fn finish(&mut self, index: usize) -> Result<(), Error> {
        match self.requests.get_mut(index).map(Option::take) {
            Some(Some((reader, _))) if reader.is_blocked() => reader.abandon(&mut self.connection),
            Some(request) => request.map_or(Ok(()), |(reader, _)| reader.finish()),
            None => self.unidirectional[index].take().map_or(Ok(()), UniReader::finish),
        }
    }
}

/// Any bytes, a frame with any payload, or a HEADERS frame with any fields.
fn wire(input: &mut Input<'_>) -> Vec<u8> {
    let (mut wire, mut section) = (Vec::new(), Vec::new());
    match input.below(3) {
        0 => wire.extend(input.bytes(64)),
        1 => frame::put(&mut wire, input.pick(&FRAME_TYPES), input.bytes(64)),
        _ => {
            let mut encoder = Encoder::new(&Config::default());
            encoder.encode(0, fields(input), u64::MAX, &mut section).unwrap();
            frame::put(&mut wire, frame::HEADERS, &section);
        }
    }
    wire
}
