//! Transport parameters (RFC 9000 §18).

use std::net::{SocketAddrV4, SocketAddrV6};

use super::cursor::{Forward, Malformed, Reader, Writer};
use super::frame::MAX_STREAM_COUNT;
use super::header::decode_versions;
use crate::error::{ErrorCode, TransportError};
use crate::types::{ConnectionId, PathId, ResetToken, Side, VarInt};

const ORIGINAL_DESTINATION_ID: u64 = 0x00;
const STATELESS_RESET_TOKEN: u64 = 0x02;
const DISABLE_ACTIVE_MIGRATION: u64 = 0x0c;
const PREFERRED_ADDRESS: u64 = 0x0d;
const INITIAL_SOURCE_ID: u64 = 0x0f;
const RETRY_SOURCE_ID: u64 = 0x10;
const VERSION_INFORMATION: u64 = 0x11;
/// draft-ietf-quic-reliable-stream-reset §3.
const RESET_STREAM_AT: u64 = 0x1d;
const INITIAL_MAX_PATH_ID: u64 = 0x3e;
const GREASE_QUIC_BIT: u64 = 0x2ab2;
const MIN_ACK_DELAY: u64 = 0xff04_de1b;
/// Eddy's own: the sender needs none of the workarounds for quiceh. See docs/vreverso.md.
const REVERSO_CONFORMING: u64 = 0x0079_1097;
/// Eddy's own: the sender wants all paths to share one number space. See docs/multipath.md.
const SHARED_NUMBERS: u64 = 0x0079_1098;

/// Declares the integer parameters, each with its ID, default and valid range.
macro_rules! limits {
    ($($name:ident = $id:literal, $default:literal, $valid:expr;)*) => {
        /// The parameters that are plain integers. Times are in milliseconds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct Limits {
            $(pub(crate) $name: u64,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Limits {
            pub(crate) fn encode(&self, w: &mut Vec<u8>) {
                $(if self.$name != $default {
                    write_integer(w, $id, self.$name);
                })*
            }

            /// Ignores an unknown ID (RFC 9000 §7.4.2).
            fn decode(&mut self, id: u64, r: &mut Forward<'_>) -> Result<(), Malformed> {
                match id {
                    $($id => {
                        self.$name = Some(r.varint()?)
                            .filter(|value| ($valid).contains(value))
                            .ok_or(Malformed)?;
                    })*
                    _ => _ = r.take_rest(),
                }
                Ok(())
            }
        }
    };
}

limits! {
    max_idle_timeout = 0x01, 0, 0..=VarInt::MAX.0;
    max_udp_payload_size = 0x03, 65527, 1200..=VarInt::MAX.0;
    max_data = 0x04, 0, 0..=VarInt::MAX.0;
    max_stream_data_bidi_local = 0x05, 0, 0..=VarInt::MAX.0;
    max_stream_data_bidi_remote = 0x06, 0, 0..=VarInt::MAX.0;
    max_stream_data_uni = 0x07, 0, 0..=VarInt::MAX.0;
    max_streams_bidi = 0x08, 0, 0..=MAX_STREAM_COUNT;
    max_streams_uni = 0x09, 0, 0..=MAX_STREAM_COUNT;
    ack_delay_exponent = 0x0a, 3, 0..=20;
    max_ack_delay = 0x0b, 25, 0..1 << 14;
    active_connection_id_limit = 0x0e, 2, 2..=VarInt::MAX.0;
    max_datagram_frame_size = 0x20, 0, 0..=VarInt::MAX.0;
}

impl Limits {
    /// Whether any limit that early data relies on has fallen since `before` (RFC 9000 §7.4.1).
    pub(crate) fn is_below(&self, before: &Self) -> bool {
        let relied_on = |limits: &Self| {
            [
                limits.max_data,
                limits.max_stream_data_bidi_local,
                limits.max_stream_data_bidi_remote,
                limits.max_stream_data_uni,
                limits.max_streams_bidi,
                limits.max_streams_uni,
                limits.active_connection_id_limit,
                limits.max_datagram_frame_size,
            ]
        };
        relied_on(self).into_iter().zip(relied_on(before)).any(|(now, before)| now < before)
    }
}

/// RFC 9368 §3.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VersionInformation {
    pub(crate) chosen: u32,
    pub(crate) available: Vec<u32>,
}

impl VersionInformation {
    fn decode(value: &[u8], sender: Side) -> Result<Self, Malformed> {
        let versions = decode_versions(value)?;
        let (&chosen, available) = versions.split_first().ok_or(Malformed)?;
        if versions.contains(&0) || (sender == Side::Client && !available.contains(&chosen)) {
            return Err(Malformed);
        }
        Ok(Self { chosen, available: available.to_vec() })
    }

    fn encode(&self) -> Vec<u8> {
        [self.chosen].iter().chain(&self.available).flat_map(|v| v.to_be_bytes()).collect()
    }
}

/// Where a server would rather be reached after the handshake (RFC 9000 §9.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PreferredAddress {
    pub(crate) v4: Option<SocketAddrV4>,
    pub(crate) v6: Option<SocketAddrV6>,
    pub(crate) id: ConnectionId,
    pub(crate) reset_token: ResetToken,
}

impl PreferredAddress {
    fn decode(r: &mut Forward<'_>) -> Result<Self, Malformed> {
        let v4 = SocketAddrV4::new(r.array::<4>()?.into(), u16::from_be_bytes(r.array()?));
        let v6 = SocketAddrV6::new(r.array::<16>()?.into(), u16::from_be_bytes(r.array()?), 0, 0);
        Ok(Self {
            v4: Some(v4).filter(|v4| !v4.ip().is_unspecified() && v4.port() != 0),
            v6: Some(v6).filter(|v6| !v6.ip().is_unspecified() && v6.port() != 0),
            id: ConnectionId::new(r.short_counted()?)
                .filter(|id| !id.is_empty())
                .ok_or(Malformed)?,
            reset_token: r.array()?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut w = Vec::new();
        w.bytes(&self.v4.map_or([0; 4], |v4| v4.ip().octets()));
        w.bytes(&self.v4.map_or(0, |v4| v4.port()).to_be_bytes());
        w.bytes(&self.v6.map_or([0; 16], |v6| v6.ip().octets()));
        w.bytes(&self.v6.map_or(0, |v6| v6.port()).to_be_bytes());
        w.short_counted(&self.id);
        w.bytes(&self.reset_token);
        w
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TransportParameters {
    pub(crate) limits: Limits,
    pub(crate) initial_source_id: Option<ConnectionId>,
    pub(crate) original_destination_id: Option<ConnectionId>,
    pub(crate) retry_source_id: Option<ConnectionId>,
    pub(crate) reset_token: Option<ResetToken>,
    pub(crate) preferred_address: Option<PreferredAddress>,
    pub(crate) versions: Option<VersionInformation>,
    /// In microseconds. Its presence allows ACK_FREQUENCY.
    pub(crate) min_ack_delay: Option<u64>,
    /// Its presence offers multipath.
    pub(crate) max_path_id: Option<u64>,
    pub(crate) shared_numbers: bool,
    pub(crate) disable_active_migration: bool,
    pub(crate) grease_quic_bit: bool,
    pub(crate) reset_stream_at: bool,
    pub(crate) reverso_conforming: bool,
    /// Picks a reserved parameter to send (RFC 9000 §18.1).
    pub(crate) grease: Option<u16>,
}

fn write_integer(w: &mut Vec<u8>, id: u64, value: u64) {
    w.varints([id, super::cursor::varint_len(value) as u64, value]);
}

impl TransportParameters {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut w = Vec::with_capacity(192);
        self.limits.encode(&mut w);
        for (id, value) in
            [(MIN_ACK_DELAY, self.min_ack_delay), (INITIAL_MAX_PATH_ID, self.max_path_id)]
        {
            value.into_iter().for_each(|value| write_integer(&mut w, id, value));
        }
        let mut optional = |id: u64, value: Option<&[u8]>| {
            if let Some(value) = value {
                w.varint(id);
                w.counted(value);
            }
        };
        if let Some(random) = self.grease {
            optional(31 * u64::from(random) + 27, Some(&random.to_be_bytes()));
        }
        optional(INITIAL_SOURCE_ID, self.initial_source_id.as_deref());
        optional(ORIGINAL_DESTINATION_ID, self.original_destination_id.as_deref());
        optional(RETRY_SOURCE_ID, self.retry_source_id.as_deref());
        optional(STATELESS_RESET_TOKEN, self.reset_token.as_ref().map(|token| &token[..]));
        optional(PREFERRED_ADDRESS, self.preferred_address.map(|p| p.encode()).as_deref());
        optional(VERSION_INFORMATION, self.versions.as_ref().map(|v| v.encode()).as_deref());
        optional(DISABLE_ACTIVE_MIGRATION, self.disable_active_migration.then_some(&[]));
        optional(GREASE_QUIC_BIT, self.grease_quic_bit.then_some(&[]));
        optional(RESET_STREAM_AT, self.reset_stream_at.then_some(&[]));
        optional(REVERSO_CONFORMING, self.reverso_conforming.then_some(&[]));
        optional(SHARED_NUMBERS, self.shared_numbers.then_some(&[]));
        w
    }

    pub(crate) fn decode(encoded: &[u8], sender: Side) -> Result<Self, TransportError> {
        let fail = |reason| Err(ErrorCode::TRANSPORT_PARAMETER_ERROR.because(reason));
        let (mut params, mut r, mut ids) = (Self::default(), Forward::new(encoded), Vec::new());
        while !r.rest().is_empty() {
            match params.decode_next(&mut r, sender) {
                Ok(id) => ids.push(id),
                Err(Malformed) => return fail("invalid transport parameter"),
            }
        }
        ids.sort_unstable();
        let server_only =
            [ORIGINAL_DESTINATION_ID, STATELESS_RESET_TOKEN, PREFERRED_ADDRESS, RETRY_SOURCE_ID];
        if ids.windows(2).any(|pair| pair[0] == pair[1]) {
            fail("repeated transport parameter")
        } else if sender == Side::Client && server_only.iter().any(|id| ids.contains(id)) {
            fail("a client sent a server's transport parameter")
        } else if params.min_ack_delay > Some(params.limits.max_ack_delay * 1000) {
            fail("min_ack_delay exceeds max_ack_delay")
        } else if params.max_path_id > Some(PathId::MAX.0) {
            fail("initial_max_path_id exceeds 32 bits")
        } else {
            Ok(params)
        }
    }

    /// Reads one parameter and returns its ID.
    fn decode_next(&mut self, list: &mut Forward<'_>, sender: Side) -> Result<u64, Malformed> {
        let id = list.varint()?;
        let r = &mut Forward::new(list.counted()?);
        let cid = |r: &mut Forward<'_>| ConnectionId::new(r.take_rest()?).ok_or(Malformed);
        match id {
            INITIAL_SOURCE_ID => self.initial_source_id = Some(cid(r)?),
            ORIGINAL_DESTINATION_ID => self.original_destination_id = Some(cid(r)?),
            RETRY_SOURCE_ID => self.retry_source_id = Some(cid(r)?),
            STATELESS_RESET_TOKEN => self.reset_token = Some(r.array()?),
            PREFERRED_ADDRESS => self.preferred_address = Some(PreferredAddress::decode(r)?),
            VERSION_INFORMATION => {
                self.versions = Some(VersionInformation::decode(r.take_rest()?, sender)?);
            }
            MIN_ACK_DELAY => self.min_ack_delay = Some(r.varint()?),
            INITIAL_MAX_PATH_ID => self.max_path_id = Some(r.varint()?),
            SHARED_NUMBERS => self.shared_numbers = true,
            DISABLE_ACTIVE_MIGRATION => self.disable_active_migration = true,
            GREASE_QUIC_BIT => self.grease_quic_bit = true,
            RESET_STREAM_AT => self.reset_stream_at = true,
            REVERSO_CONFORMING => self.reverso_conforming = true,
            _ => self.limits.decode(id, r)?,
        }
        if r.rest().is_empty() { Ok(id) } else { Err(Malformed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hex_literal::hex;
    use proptest::prelude::*;

    #[test]
    fn every_parameter_survives_a_round_trip() {
        let id = Some(ConnectionId::from([7; 8]));
        let params = TransportParameters {
            max_path_id: Some(3),
            shared_numbers: true,
            limits: Limits { max_data: 1 << 40, max_ack_delay: 0, ..Limits::default() },
            initial_source_id: Some(ConnectionId::default()),
            original_destination_id: id,
            retry_source_id: id,
            reset_token: Some([9; 16]),
            preferred_address: Some(PreferredAddress {
                v4: None,
                v6: Some("[::1]:7".parse().unwrap()),
                id: [3; 8].into(),
                reset_token: [4; 16],
            }),
            versions: Some(VersionInformation { chosen: 1, available: vec![2, 3] }),
            min_ack_delay: Some(0),
            disable_active_migration: true,
            grease_quic_bit: true,
            reset_stream_at: true,
            reverso_conforming: true,
            grease: None,
        };
        let greased = TransportParameters { grease: Some(999), ..params.clone() };
        assert_eq!(TransportParameters::decode(&greased.encode(), Side::Server), Ok(params));
    }

    #[test]
    fn invalid_parameters_from_a_client_are_refused() {
        let cases: [(&str, &[u8]); 15] = [
            ("original_destination_connection_id", &hex!("00 00")),
            ("stateless_reset_token", &hex!("02 10 00000000000000000000000000000000")),
            ("retry_source_connection_id", &hex!("10 00")),
            ("max_udp_payload_size of 1199", &hex!("03 02 44af")),
            ("ack_delay_exponent of 21", &hex!("0a 01 15")),
            ("max_ack_delay of 2^14", &hex!("0b 04 80004000")),
            ("active_connection_id_limit of 1", &hex!("0e 01 01")),
            ("more than 2^60 streams", &hex!("08 08 d000000000000001")),
            ("a repeat", &hex!("04 01 01 04 01 01")),
            ("bytes after an integer", &hex!("04 02 0101")),
            ("a flag with a value", &hex!("0c 01 00")),
            ("reset_stream_at with a value", &hex!("1d 01 00")),
            ("a cut-off value", &hex!("04 04 80")),
            ("a chosen version that is not available", &hex!("11 08 00000001 00000002")),
            ("min_ack_delay above max_ack_delay", &hex!("c0000000ff04de1b 04 80010000")),
        ];
        for (case, wire) in cases {
            let error = TransportParameters::decode(wire, Side::Client).expect_err(case);
            assert_eq!(error.code(), ErrorCode::TRANSPORT_PARAMETER_ERROR, "{case}");
        }
    }

    proptest! {
        #[test]
        fn whatever_decodes_encodes_to_the_same(wire in prop::collection::vec(0..20u8, 0..24)) {
            if let Ok(params) = TransportParameters::decode(&wire, Side::Server) {
                prop_assert_eq!(TransportParameters::decode(&params.encode(), Side::Server), Ok(params));
            }
        }
    }
}
