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
        if self.kind.is_none() && self.read_type(&mut input, connection)?.is_some() {
            return Err(Error::stream(Code::H3_STREAM_CREATION_ERROR, "an unknown stream type"));
        }
        let Some(kind) = self.kind else { return Ok(()) };
        match kind {
            CriticalStream::Control => connection.control.read(input),
            CriticalStream::Encoder => connection.decoder.read_encoder_stream(&input),
            CriticalStream::Decoder => connection.encoder.read_decoder_stream(&input),
        }
    }

    pub(crate) fn has_type(&self) -> bool {
        self.kind.is_some()
    }

    /// Takes the stream's type off `input`, and returns it if it is whole and unknown.
    pub(crate) fn read_type(
        &mut self,
        input: &mut Bytes,
        connection: &mut Connection,
    ) -> Result<Option<u64>, Error> {
        let Some(stream_type) = self.stream_type.read(input) else { return Ok(None) };
        let Some(kind) = classify(stream_type, connection.role)? else {
            return Ok(Some(stream_type));
        };
        connection.claim(kind)?;
        self.kind = Some(kind);
        Ok(None)
    }

    /// Reports that the peer finished or reset the stream.
    pub fn finish(self) -> Result<(), Error> {
        self.kind.map_or(Ok(()), |_| Err(CriticalStream::CLOSED))
    }
}

fn classify(stream_type: u64, role: Role) -> Result<Option<CriticalStream>, Error> {
    match (stream_type, role) {
        // §4.6
        (PUSH_STREAM, Role::Client) => {
            Err(Error::connection(Code::H3_ID_ERROR, "push is not allowed"))
        }
        // §6.2.2
        (PUSH_STREAM, Role::Server) => {
            Err(Error::connection(Code::H3_STREAM_CREATION_ERROR, "a push stream from a client"))
        }
        _ => {
            Ok(CriticalStream::ALL.into_iter().find(|s| u64::from(s.stream_type()) == stream_type))
        }
    }
}
