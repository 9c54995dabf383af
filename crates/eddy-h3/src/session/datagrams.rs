//! HTTP datagrams (RFC 9297 §2.1).

use std::time::Instant;

use bytes::Bytes;
use eddy_core::{Connection as Quic, SendDatagramError, StreamId, VarInt};

use super::Session;
use crate::settings::H3_DATAGRAM;
use crate::{Code, Error, varint};

/// Datagrams, if [`Config::datagrams`](crate::Config::datagrams) offers them.
impl Session {
    /// Sends an unreliable datagram that belongs to the request on stream `id`.
    ///
    /// # Errors
    ///
    /// `Unsupported` unless both ends' settings have offered them, and this end's message on that
    /// stream is unfinished. Otherwise as for [QUIC's](Quic::send_datagram).
    pub fn send_datagram(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        payload: &[u8],
    ) -> Result<(), SendDatagramError> {
        let is_open = self.requests.get(&id).is_some_and(|request| request.sending.is_some());
        if !(is_open && self.offers_datagrams && self.peer_setting(H3_DATAGRAM) == Some(1)) {
            return Err(SendDatagramError::Unsupported);
        }
        let mut datagram = Vec::with_capacity(8 + payload.len());
        varint::put(&mut datagram, u64::from(id) / 4);
        let prefix = datagram.len();
        datagram.extend_from_slice(payload);
        quic.send_datagram(datagram.into()).map_err(|error| match error {
            SendDatagramError::TooLarge(limit) => {
                SendDatagramError::TooLarge(limit.saturating_sub(prefix))
            }
            other => other,
        })
    }

    /// The next datagram, with its request's stream. Those of requests that are not being received
    /// are dropped. The application aborts a request that has no use for datagrams.
    pub fn recv_datagram(&mut self, quic: &mut Quic, now: Instant) -> Option<(StreamId, Bytes)> {
        while let Some(mut datagram) = self.offers_datagrams.then(|| quic.recv_datagram())? {
            let id =
                varint::get(&mut datagram).and_then(|quarter| VarInt::from_u64(4 * quarter).ok());
            let Some(id) = id.map(StreamId::from) else {
                let reason = "a datagram names no stream";
                self.fail(quic, now, Error::connection(Code::H3_DATAGRAM_ERROR, reason));
                break;
            };
            if self.requests.get(&id).is_some_and(|request| request.reader.is_some()) {
                return Some((id, datagram));
            }
        }
        None
    }
}
