//! The unprotected part of packet headers (RFC 8999 and RFC 9000 §17).

use super::cursor::{Forward, Malformed, Reader, Writer};
use crate::types::{ConnectionId, PacketKind};
use crate::version::Version;

pub(crate) const LONG_FORM: u8 = 0x80;
pub(crate) const FIXED_BIT: u8 = 0x40;
pub(crate) const KEY_PHASE: u8 = 0x04;

/// Long-header types in the order of their version 1 codes. The fourth is Retry.
const LONG_TYPES: [PacketKind; 3] =
    [PacketKind::Initial, PacketKind::ZeroRtt, PacketKind::Handshake];
const RETRY_TYPE: u8 = 3;

pub(crate) fn is_long(packet: &[u8]) -> bool {
    packet.first().is_some_and(|first| first & LONG_FORM != 0)
}

/// The destination of a short-header packet sent to an endpoint whose IDs have `id_len` bytes.
pub(crate) fn short_destination(packet: &[u8], id_len: usize) -> Option<&[u8]> {
    packet.get(1..1 + id_len).filter(|_| !is_long(packet))
}

/// What long headers of all versions have in common (RFC 8999 §5.1).
#[derive(Debug)]
pub(crate) struct Invariant<'a> {
    first: u8,
    pub(crate) version: u32,
    pub(crate) destination: &'a [u8],
    pub(crate) source: &'a [u8],
    pub(crate) rest: &'a [u8],
}

impl<'a> Invariant<'a> {
    pub(crate) fn decode(packet: &'a [u8]) -> Result<Self, Malformed> {
        let mut r = Forward::new(packet);
        Ok(Self {
            first: r.u8()?,
            version: u32::from_be_bytes(r.array()?),
            destination: r.short_counted()?,
            source: r.short_counted()?,
            rest: r.rest(),
        })
    }

    pub(crate) fn is_version_negotiation(&self) -> bool {
        self.version == 0
    }
}

/// A long header of a known version.
#[derive(Debug)]
pub(crate) struct LongHeader<'a> {
    pub(crate) version: Version,
    /// `None` for Retry.
    pub(crate) kind: Option<PacketKind>,
    pub(crate) destination: ConnectionId,
    pub(crate) source: ConnectionId,
    /// For Retry this includes the integrity tag.
    pub(crate) token: &'a [u8],
    pub(crate) number_offset: usize,
    /// The length of the whole packet. Another may follow it in the datagram.
    pub(crate) packet_len: usize,
}

impl<'a> LongHeader<'a> {
    pub(crate) fn decode(datagram: &'a [u8]) -> Result<Self, Malformed> {
        let invariant = Invariant::decode(datagram)?;
        let version = Version::from_number(invariant.version).ok_or(Malformed)?;
        let code = (invariant.first >> 4).wrapping_sub(version.type_rotation()) & 3;
        let kind = LONG_TYPES.get(usize::from(code)).copied();
        let mut r = Forward::new(invariant.rest);
        let (token, protected) = match kind {
            None => (r.take_rest()?, r.rest()),
            Some(PacketKind::Initial) => (r.counted()?, r.counted()?),
            Some(_) => (&[][..], r.counted()?),
        };
        let packet_len = datagram.len() - r.rest().len();
        Ok(Self {
            version,
            kind,
            destination: ConnectionId::new(invariant.destination).ok_or(Malformed)?,
            source: ConnectionId::new(invariant.source).ok_or(Malformed)?,
            token,
            number_offset: packet_len - protected.len(),
            packet_len,
        })
    }
}

/// The header of a packet to send, up to its packet number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeaderTemplate<'a> {
    pub(crate) version: Version,
    pub(crate) kind: PacketKind,
    pub(crate) destination: &'a [u8],
    pub(crate) source: &'a [u8],
    pub(crate) token: &'a [u8],
    /// The fixed bit and, in a short header, the key phase.
    pub(crate) flags: u8,
}

impl HeaderTemplate<'_> {
    /// A long header's Length field is written with this size and filled in last.
    pub(crate) const LENGTH_FIELD: usize = 2;

    #[inline]
    pub(crate) fn write(&self, w: &mut impl Writer) {
        let Some(code) = LONG_TYPES.iter().position(|&kind| kind == self.kind) else {
            w.bytes(&[self.flags]);
            return w.bytes(self.destination);
        };
        write_long(w, self.version, code as u8, self.flags, self.destination, self.source);
        if self.kind == PacketKind::Initial {
            w.counted(self.token);
        }
        w.bytes(&[0; Self::LENGTH_FIELD]);
    }
}

fn write_long(w: &mut impl Writer, version: Version, code: u8, flags: u8, to: &[u8], from: &[u8]) {
    let code = (code + version.type_rotation()) & 3;
    write_invariant(w, code << 4 | flags, version.number(), to, from);
}

fn write_invariant(w: &mut impl Writer, first: u8, version: u32, to: &[u8], from: &[u8]) {
    w.bytes(&[LONG_FORM | first]);
    w.bytes(&version.to_be_bytes());
    w.short_counted(to);
    w.short_counted(from);
}

/// A Retry packet, still without its integrity tag (RFC 9000 §17.2.5).
pub(crate) fn retry(version: Version, destination: &[u8], source: &[u8], token: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    // The low bits are unused. All ones gives the packet of RFC 9001 A.4.
    write_long(&mut packet, version, RETRY_TYPE, FIXED_BIT | 0x0f, destination, source);
    packet.bytes(token);
    packet
}

/// The Version Negotiation packet that answers `offer` (RFC 9000 §17.2.1).
pub(crate) fn version_negotiation(
    offer: &Invariant<'_>,
    versions: impl Iterator<Item = u32>,
) -> Vec<u8> {
    let mut packet = Vec::new();
    write_invariant(&mut packet, FIXED_BIT, 0, offer.source, offer.destination);
    packet.extend(versions.flat_map(u32::to_be_bytes));
    packet
}

/// A list of version numbers.
pub(crate) fn decode_versions(list: &[u8]) -> Result<Vec<u32>, Malformed> {
    match list.as_chunks() {
        (versions, []) => Ok(versions.iter().copied().map(u32::from_be_bytes).collect()),
        _ => Err(Malformed),
    }
}
