//! Unidirectional streams from the peer (RFC 9114 §6.2).

use bytes::Bytes;

use crate::{Code, Connection, CriticalStream, Error, Role, varint};

const PUSH_STREAM: u64 = 0x01;

/// Reads one unidirectional stream that the peer opened.
#[derive(Debug, Default)]
pub struct UniReader {
    stream_type: varint::Reader,
    kind: Option<CriticalStream>,
}

impl UniReader {
    /// Processes the stream's next bytes. A stream of an unknown type gives an error that does
    /// not close the connection: the caller stops reading it.
    pub fn read(&mut self, mut input: Bytes, connection: &mut Connection) -> Result<(), Error> {
        let kind = match self.kind {
            Some(kind) => kind,
            None => {
                let Some(stream_type) = self.stream_type.read(&mut input) else { return Ok(()) };
                let kind = classify(stream_type, connection.role)?;
                connection.claim(kind)?;
                *self.kind.insert(kind)
            }
        };
        match kind {
            CriticalStream::Control => connection.control.read(input),
            CriticalStream::Encoder => connection.decoder.read_encoder_stream(&input),
            CriticalStream::Decoder => connection.encoder.read_decoder_stream(&input),
        }
    }

    /// Reports that the peer finished or reset the stream.
    pub fn finish(self) -> Result<(), Error> {
        self.kind.map_or(Ok(()), |_| Err(CriticalStream::CLOSED))
    }
}

fn classify(stream_type: u64, role: Role) -> Result<CriticalStream, Error> {
    let known = CriticalStream::ALL.into_iter().find(|s| u64::from(s.stream_type()) == stream_type);
    known.ok_or(match (stream_type, role) {
        // §4.6
        (PUSH_STREAM, Role::Client) => Error::connection(Code::H3_ID_ERROR, "push is not allowed"),
        // §6.2.2
        (PUSH_STREAM, Role::Server) => {
            Error::connection(Code::H3_STREAM_CREATION_ERROR, "a push stream from a client")
        }
        _ => Error::stream(Code::H3_STREAM_CREATION_ERROR, "an unknown stream type"),
    })
}
