//! The Capsule Protocol (RFC 9297 §3), with the capsules that WebTransport adds.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, header};

use crate::Error;
use crate::frame::{self, FrameReader};

const DATAGRAM: u64 = 0x00;
const WT_CLOSE_SESSION: u64 = 0x2843;
const WT_DRAIN_SESSION: u64 = 0x78ae;
/// Only WebTransport over HTTP/2 has these (draft-ietf-webtrans-http3 §5.4).
const WT_MAX_STREAM_DATA: u64 = 0x190b_4d3e;
const WT_STREAM_DATA_BLOCKED: u64 = 0x190b_4d42;

/// The largest UDP payload, and the longest context ID (RFC 9298 §5).
const MAX_DATAGRAM: u64 = 65_527 + 8;
/// The longest message in WT_CLOSE_SESSION.
const MAX_REASON: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Capsule {
    Datagram(Bytes),
    CloseSession { code: u32, reason: String },
    DrainSession,
}

impl Capsule {
    /// Cuts a `reason` that is too long, between two characters.
    pub(crate) fn close_session(code: u32, reason: &str) -> Self {
        let fitting = (0..=MAX_REASON.min(reason.len())).rev().find_map(|end| reason.get(..end));
        Self::CloseSession { code, reason: fitting.unwrap_or_default().into() }
    }

    /// A capsule is laid out as a frame is.
    pub(crate) fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        match self {
            Self::Datagram(payload) => frame::put(&mut out, DATAGRAM, payload),
            Self::CloseSession { code, reason } => {
                frame::put_header(&mut out, WT_CLOSE_SESSION, 4 + reason.len() as u64);
                out.put_u32(*code);
                out.put_slice(reason.as_bytes());
            }
            Self::DrainSession => frame::put(&mut out, WT_DRAIN_SESSION, &[]),
        }
        out.into()
    }

    fn decode(kind: u64, mut value: Bytes) -> Result<Self, Error> {
        Ok(match kind {
            WT_CLOSE_SESSION => {
                let invalid = Error::malformed("WT_CLOSE_SESSION lacks its code, or is not UTF-8");
                let code = value.try_get_u32().or(Err(invalid))?;
                Self::CloseSession { code, reason: str::from_utf8(&value).or(Err(invalid))?.into() }
            }
            WT_DRAIN_SESSION => Self::DrainSession,
            // A slice would keep its whole block of the stream alive while it is queued.
            _ => Self::Datagram(Bytes::copy_from_slice(&value)),
        })
    }
}

/// Reads the capsules of one data stream, which may be split anywhere.
#[derive(Debug)]
pub(crate) struct CapsuleReader {
    is_webtransport: bool,
    capsules: FrameReader,
    /// The type of the capsule whose value is being collected.
    collecting: Option<u64>,
    /// Whether WT_CLOSE_SESSION has come, which nothing may follow.
    is_closed: bool,
}

impl CapsuleReader {
    pub(crate) fn new(is_webtransport: bool) -> Self {
        let capsules = FrameReader::default();
        Self { is_webtransport, capsules, collecting: None, is_closed: false }
    }

    /// Takes the next capsule off `input`, and skips unknown ones. `None` if `input` is used up.
    pub(crate) fn read(&mut self, input: &mut Bytes) -> Result<Option<Capsule>, Error> {
        if self.is_closed && !input.is_empty() {
            return Err(Error::malformed("data follows WT_CLOSE_SESSION"));
        }
        loop {
            if let Some(kind) = self.collecting {
                let Some(value) = self.capsules.collect(input) else { return Ok(None) };
                (self.collecting, self.is_closed) = (None, kind == WT_CLOSE_SESSION);
                return Capsule::decode(kind, value).map(Some);
            }
            let Some((kind, length)) = self.capsules.next_header(input) else { return Ok(None) };
            self.collecting = self.wants(kind, length)?.then_some(kind);
        }
    }

    /// Judges a capsule by its header, so that none is buffered that is too long.
    fn wants(&self, kind: u64, length: u64) -> Result<bool, Error> {
        let limit = match kind {
            DATAGRAM => MAX_DATAGRAM,
            _ if !self.is_webtransport => return Ok(false),
            WT_CLOSE_SESSION => 4 + MAX_REASON as u64,
            WT_DRAIN_SESSION => 0,
            WT_MAX_STREAM_DATA | WT_STREAM_DATA_BLOCKED => {
                return Err(Error::malformed("a capsule of WebTransport over HTTP/2"));
            }
            _ => return Ok(false),
        };
        if length > limit { Err(Error::malformed("a capsule is too long")) } else { Ok(true) }
    }

    /// The size of the incomplete capsule that it holds.
    pub(crate) fn buffered(&self) -> usize {
        self.capsules.collected_len()
    }

    /// Checks that the data stream has ended between two capsules (§3.3).
    pub(crate) fn finish(&self) -> Result<(), Error> {
        let is_whole = self.capsules.is_between_frames();
        is_whole.then_some(()).ok_or(Error::malformed("the stream ends within a capsule"))
    }
}

/// §3.2: a message whose data stream holds capsules has no content to describe.
pub(crate) fn check_fields(headers: &HeaderMap) -> Result<(), Error> {
    match headers.contains_key(header::CONTENT_LENGTH) || headers.contains_key(header::CONTENT_TYPE)
    {
        true => Err(Error::malformed("the head of a tunnel describes content")),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(is_webtransport: bool, wire: &[u8]) -> Result<Vec<Capsule>, Error> {
        let (mut reader, mut input) = (CapsuleReader::new(is_webtransport), wire.to_vec().into());
        let capsules: Result<_, _> =
            std::iter::from_fn(|| reader.read(&mut input).transpose()).collect();
        capsules.and_then(|capsules| reader.finish().map(|()| capsules))
    }

    #[test]
    fn known_capsules_are_read_and_others_are_skipped() {
        let wire = b"\x17\x03abc\x00\x02hi\x80\x00\x78\xae\x00\x68\x43\x07\x00\x00\x01\x02bye";
        let capsules = [
            Capsule::Datagram("hi".into()),
            Capsule::DrainSession,
            Capsule::close_session(258, "bye"),
        ];
        assert_eq!(read_all(true, wire).unwrap(), capsules);
        assert_eq!(capsules.each_ref().map(Capsule::encode).concat(), wire[5..]);
        assert_eq!(read_all(false, wire).unwrap(), capsules[..1]);
    }

    #[test]
    fn malformed_capsules_are_refused() {
        let cases: [(&str, &[u8]); 8] = [
            ("the stream ends within a capsule", b"\x00\x02h"),
            ("the stream ends within a capsule", b"\x17\x02h"),
            ("a capsule is too long", b"\x00\x80\x01\x00\x00"),
            ("a capsule is too long", b"\x68\x43\x44\x05"),
            ("a capsule is too long", b"\x80\x00\x78\xae\x01x"),
            ("WT_CLOSE_SESSION lacks its code, or is not UTF-8", b"\x68\x43\x03abc"),
            ("WT_CLOSE_SESSION lacks its code, or is not UTF-8", b"\x68\x43\x05abcd\xff"),
            ("data follows WT_CLOSE_SESSION", b"\x68\x43\x04abcd\x00"),
        ];
        for (reason, wire) in cases {
            assert_eq!(read_all(true, wire), Err(Error::malformed(reason)), "{wire:?}");
        }
    }

    #[test]
    fn a_long_reason_is_cut_between_characters() {
        let capsule = Capsule::close_session(1, &"€".repeat(400));
        assert_eq!(capsule, Capsule::CloseSession { code: 1, reason: "€".repeat(341) });
    }
}
