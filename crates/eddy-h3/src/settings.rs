//! This end's limits, and the SETTINGS frame that announces them (RFC 9114 §7.2.4).

use std::hash::{BuildHasher, RandomState};

use crate::webtransport::Draft;
use crate::{Code, Error, varint};

const QPACK_MAX_TABLE_CAPACITY: u64 = 0x01;
const MAX_FIELD_SECTION_SIZE: u64 = 0x06;
const QPACK_BLOCKED_STREAMS: u64 = 0x07;
/// RFC 9220 §3.
pub(crate) const ENABLE_CONNECT_PROTOCOL: u64 = 0x08;
/// RFC 9297 §2.1.1.
pub(crate) const H3_DATAGRAM: u64 = 0x33;

/// The settings that can only be 0 or 1.
const FLAGS: [u64; 3] = [ENABLE_CONNECT_PROTOCOL, H3_DATAGRAM, Draft::Current.setting()];

/// What this end accepts from its peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The largest header or trailer section, both as sent and as decoded, where each field
    /// counts 32 bytes more than its name and value. The default is 64 KiB.
    pub max_field_section_size: u32,
    /// The most bytes in the QPACK dynamic table of each direction. The default is 4096.
    pub qpack_table_capacity: u32,
    /// The most streams that may wait for QPACK table entries at once. The default is 0:
    /// the peer then refers only to entries that have arrived, so no message waits for another
    /// stream. curl 8.14 sometimes never sends its entries, and such a wait would not end.
    pub qpack_blocked_streams: u16,
    /// Whether to offer HTTP datagrams (RFC 9297), which CONNECT-UDP uses. QUIC's datagrams are
    /// then no longer the application's. The default is false.
    pub datagrams: bool,
    /// Whether a server takes CONNECT requests with a [`ConnectProtocol`](crate::ConnectProtocol)
    /// (RFC 9220). The default is false.
    pub extended_connect: bool,
    /// Whether to offer WebTransport, which implies both of the above. The default is false.
    pub webtransport: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_field_section_size: 64 * 1024,
            qpack_table_capacity: 4096,
            qpack_blocked_streams: 0,
            datagrams: false,
            extended_connect: false,
            webtransport: false,
        }
    }
}

impl Config {
    pub(crate) fn offers_datagrams(&self) -> bool {
        self.datagrams || self.webtransport
    }

    pub(crate) fn offers_extended_connect(&self) -> bool {
        self.extended_connect || self.webtransport
    }

    /// The IDs and values of the settings to send.
    pub(crate) fn settings(&self) -> impl Iterator<Item = (u64, u64)> {
        [
            (QPACK_MAX_TABLE_CAPACITY, self.qpack_table_capacity.into()),
            (MAX_FIELD_SECTION_SIZE, self.max_field_section_size.into()),
            (QPACK_BLOCKED_STREAMS, self.qpack_blocked_streams.into()),
        ]
        .into_iter()
        .chain(self.offers_datagrams().then_some((H3_DATAGRAM, 1)))
        .chain(self.offers_extended_connect().then_some((ENABLE_CONNECT_PROTOCOL, 1)))
        .chain(Draft::ALL.into_iter().filter(|_| self.webtransport).map(|it| (it.setting(), 1)))
    }

    /// The payload of a SETTINGS frame, with a random reserved setting that keeps peers tolerant
    /// of unknown ones (§7.2.4.1).
    pub(crate) fn to_settings(&self) -> Vec<u8> {
        let random = RandomState::new().hash_one(());
        let mut payload = Vec::new();
        for (id, value) in self.settings().chain([(0x1f * (random & 0xffff) + 0x21, random >> 48)])
        {
            varint::put(&mut payload, id);
            varint::put(&mut payload, value);
        }
        payload
    }
}

/// The settings in the peer's SETTINGS frame, each with its ID.
#[derive(Debug)]
pub(crate) struct PeerSettings(pub(crate) Box<[(u64, u64)]>);

impl PeerSettings {
    pub(crate) fn get(&self, id: u64) -> Option<u64> {
        self.0.iter().find(|setting| setting.0 == id).map(|setting| setting.1)
    }

    pub(crate) fn max_field_section_size(&self) -> u64 {
        self.get(MAX_FIELD_SECTION_SIZE).unwrap_or(u64::MAX)
    }

    /// The capacity of QPACK's table, and how many streams may wait for it.
    pub(crate) fn qpack_limits(&self) -> [u64; 2] {
        [QPACK_MAX_TABLE_CAPACITY, QPACK_BLOCKED_STREAMS].map(|id| self.get(id).unwrap_or(0))
    }

    pub(crate) fn decode(mut payload: &[u8]) -> Result<Self, Error> {
        let invalid = |reason| Err(Error::connection(Code::H3_SETTINGS_ERROR, reason));
        let mut settings: Vec<(u64, u64)> = Vec::new();
        while !payload.is_empty() {
            let (id, value) = varint::get(&mut payload)
                .zip(varint::get(&mut payload))
                .ok_or(Error::connection(Code::H3_FRAME_ERROR, "a setting is cut off"))?;
            match id {
                _ if settings.iter().any(|setting| setting.0 == id) => {
                    return invalid("a setting is repeated");
                }
                0x00 | 0x02..=0x05 => return invalid("a setting belongs to HTTP/2"),
                _ if value > 1 && FLAGS.contains(&id) => {
                    return invalid("a setting that is a flag is neither 0 nor 1");
                }
                _ => settings.push((id, value)),
            }
        }
        Ok(Self(settings.into()))
    }
}
