//! The QUIC versions and the constants in which they differ.

use std::fmt;
use std::str::FromStr;

use crate::types::{Epoch, PacketKind};

/// A version of QUIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Version {
    /// RFC 9000.
    V1,
    /// RFC 9369.
    V2,
    /// VReverso: version 1 with frames written backwards, so that a receiver can decrypt
    /// stream data straight to its place.
    Reverso,
}

/// What a version's keys are derived from.
#[derive(Debug, PartialEq)]
pub(crate) struct VersionKeyParams {
    pub(crate) initial_salt: [u8; 20],
    /// Precedes "key", "iv", "hp" and "ku" in HKDF labels.
    pub(crate) label_prefix: &'static [u8],
    pub(crate) retry_key: [u8; 16],
    pub(crate) retry_nonce: [u8; 12],
}

/// RFC 9001 §5.2 and §5.8.
const V1_RECIPE: VersionKeyParams = VersionKeyParams {
    initial_salt:
        *b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
    label_prefix: b"quic ",
    retry_key: *b"\xbe\x0c\x69\x0b\x9f\x66\x57\x5a\x1d\x76\x6b\x54\xe3\x68\xc8\x4e",
    retry_nonce: *b"\x46\x15\x99\xd3\x5d\x63\x2b\xf2\x23\x98\x25\xbb",
};

/// RFC 9369 §3.3.
const V2_RECIPE: VersionKeyParams = VersionKeyParams {
    initial_salt:
        *b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
    label_prefix: b"quicv2 ",
    retry_key: *b"\x8f\xb4\xb0\x1b\x56\xac\x48\xe2\x60\xfb\xcb\xce\xad\x7c\xcc\x92",
    retry_nonce: *b"\xd8\x69\x69\xbc\x2d\x7c\x6d\x99\x90\xef\xb0\x4a",
};

impl Version {
    /// Every version, in Eddy's default order of preference.
    pub(crate) const ALL: [Self; 3] = [Self::Reverso, Self::V1, Self::V2];

    /// The number that stands for this version on the wire.
    pub const fn number(self) -> u32 {
        match self {
            Self::V1 => 1,
            Self::V2 => 0x6b33_43cf,
            Self::Reverso => 0x0079_1097,
        }
    }

    pub(crate) fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.number() == number)
    }

    /// Whether frames are written from the end of the packet towards its start.
    pub(crate) fn is_reversed(self) -> bool {
        self == Self::Reverso
    }

    /// Whether packets of this kind name a stream and an offset in their header.
    pub(crate) fn extends_header(self, kind: PacketKind) -> bool {
        self.is_reversed() && kind.epoch() == Epoch::Data
    }

    /// How far the long-header type codes are rotated from version 1's (RFC 9369 §3.2).
    pub(crate) fn type_rotation(self) -> u8 {
        u8::from(self == Self::V2)
    }

    pub(crate) fn key_params(self) -> &'static VersionKeyParams {
        match self {
            Self::V1 | Self::Reverso => &V1_RECIPE,
            Self::V2 => &V2_RECIPE,
        }
    }
}

/// A version number of the form that is reserved to exercise negotiation (RFC 9000 §15).
pub(crate) fn reserved_version(random: u32) -> u32 {
    random & 0xf0f0_f0f0 | 0x0a0a_0a0a
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
            Self::Reverso => "reverso",
        })
    }
}

/// The text does not name a [`Version`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown QUIC version: use v1, v2 or reverso")]
#[non_exhaustive]
pub struct UnknownVersion;

impl FromStr for Version {
    type Err = UnknownVersion;

    fn from_str(name: &str) -> Result<Self, UnknownVersion> {
        let named = |version: &Self| version.to_string().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(named).ok_or(UnknownVersion)
    }
}
