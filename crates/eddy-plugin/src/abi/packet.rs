//! Packets as plugins see them.

use serde::{Deserialize, Serialize};

use super::bytes::Bytes;

/// A packet number space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    /// That of Initial packets.
    Initial,
    /// That of Handshake packets.
    Handshake,
    /// That of 0-RTT and 1-RTT packets.
    Application,
}

/// The type of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PacketType {
    /// Initial.
    Initial,
    /// Retry.
    Retry,
    /// Handshake.
    Handshake,
    /// 0-RTT.
    ZeroRtt,
    /// Version Negotiation.
    VersionNegotiation,
    /// 1-RTT, which has a short header.
    Short,
}

impl PacketType {
    /// The space of its numbers. The types without numbers count as Initial.
    pub fn space(self) -> Space {
        match self {
            Self::Initial | Self::Retry | Self::VersionNegotiation => Space::Initial,
            Self::Handshake => Space::Handshake,
            Self::ZeroRtt | Self::Short => Space::Application,
        }
    }
}

/// A packet's header (RFC 8999 §5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The first byte, without header protection.
    pub first: u8,
    /// A long header's version.
    pub version: Option<u32>,
    /// The destination connection ID.
    pub destination: Bytes,
    /// A long header's source connection ID.
    pub source: Option<Bytes>,
    /// The list in a Version Negotiation packet.
    pub supported_versions: Option<Bytes>,
    /// What depends on the version.
    pub extras: Option<HeaderExtras>,
}

/// The parts of a header that depend on the version (RFC 9000 §17).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeaderExtras {
    /// The packet number.
    pub packet_number: Option<u64>,
    /// Its bytes on the wire.
    pub packet_number_len: Option<u8>,
    /// An Initial or Retry packet's token.
    pub token: Option<Bytes>,
    /// A short header's key phase.
    pub key_phase: Option<bool>,
}
