//! The transport parameters that we send, and the connection IDs that they vouch for.

use crate::cid::ACTIVE_ID_LIMIT;
use crate::config::TransportConfig;
use crate::error::{ErrorCode, TransportError};
use crate::space::received::MIN_ACK_DELAY;
use crate::types::{ConnectionId, Side, VarInt};
use crate::wire::params::{Limits, TransportParameters};

/// The connection IDs in long headers, which the handshake authenticates (RFC 9000 §7.3).
#[derive(Clone, Copy, Debug)]
pub(crate) struct HandshakeIds {
    pub(crate) local: ConnectionId,
    /// `None` until a client has heard from the server.
    pub(crate) remote: Option<ConnectionId>,
    pub(crate) original_destination: ConnectionId,
    pub(crate) retry_source: Option<ConnectionId>,
}

impl HandshakeIds {
    /// The ID from which the Initial keys are derived (RFC 9001 §5.2).
    pub(crate) fn initial_key_id(&self) -> ConnectionId {
        self.retry_source.unwrap_or(self.original_destination)
    }

    pub(super) fn check(
        &self,
        params: &TransportParameters,
        sender: Side,
    ) -> Result<(), TransportError> {
        let fail = |reason| Err(ErrorCode::TRANSPORT_PARAMETER_ERROR.because(reason));
        let echoed = (params.original_destination_id, params.retry_source_id);
        if params.initial_source_id.is_none() || params.initial_source_id != self.remote {
            fail("initial_source_connection_id is missing or wrong")
        } else if sender == Side::Server
            && echoed != (Some(self.original_destination), self.retry_source)
        {
            fail("the server saw other connection IDs than were sent")
        } else if params.preferred_address.is_some() && self.remote.is_some_and(|id| id.is_empty())
        {
            fail("a preferred address beside an empty connection ID")
        } else {
            Ok(())
        }
    }
}

/// Our parameters, except for the versions and what only some servers add.
pub(crate) fn local(
    side: Side,
    config: &TransportConfig,
    ids: &HandshakeIds,
    random: u16,
) -> TransportParameters {
    let stream_window = config.stream_window.clamped().initial;
    let idle_ms =
        config.idle_timeout.map_or(0, |idle| idle.as_millis().clamp(1, VarInt::MAX.0.into()));
    let limits = Limits {
        max_idle_timeout: idle_ms as u64,
        max_udp_payload_size: config.max_datagram() as u64,
        max_data: config.connection_window.clamped().initial,
        max_stream_data_bidi_local: stream_window,
        max_stream_data_bidi_remote: stream_window,
        max_stream_data_uni: stream_window,
        max_streams_bidi: config.max_bidi_streams.into(),
        max_streams_uni: config.max_uni_streams.into(),
        active_connection_id_limit: ACTIVE_ID_LIMIT,
        max_datagram_frame_size: if config.datagram_buffer > 0 { 65_535 } else { 0 },
        ..Limits::default()
    };
    TransportParameters {
        limits,
        initial_source_id: Some(ids.local),
        original_destination_id: (side == Side::Server).then_some(ids.original_destination),
        retry_source_id: ids.retry_source,
        min_ack_delay: Some(MIN_ACK_DELAY.as_micros() as u64),
        max_path_id: config.multipath.max_path_id(),
        shared_numbers: config.multipath.shares_numbers(),
        grease_quic_bit: config.grease,
        reset_stream_at: true,
        reverso_conforming: true,
        grease: config.grease.then_some(random),
        ..TransportParameters::default()
    }
}
