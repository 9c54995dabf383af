//! What comes of a packet: its plaintext, or the reason why it is not processed.

use crate::crypto::keys::{BadTag, PacketId, PacketKey};
use crate::error::TransportError;
use crate::observe::Packet;
use crate::packet::numbering::Unmasked;
use crate::packet::open::{Plaintext, Sealed};
use crate::stream::RecvStreams;
use crate::types::{PacketKind, PathId};
use crate::version::Version;

/// Why a packet was not processed.
pub(super) enum PacketDropReason {
    Drop(&'static str),
    /// Its keys may still come.
    TooEarly,
    Fault(TransportError),
}

impl From<TransportError> for PacketDropReason {
    fn from(error: TransportError) -> Self {
        Self::Fault(error)
    }
}

pub(super) const TOO_SHORT: PacketDropReason = PacketDropReason::Drop("too short");
pub(super) const FORGED: PacketDropReason = PacketDropReason::Drop("not authentic");

/// An authentic packet.
pub(super) struct Opened<'a> {
    pub(super) kind: PacketKind,
    pub(super) version: Version,
    pub(super) header: Unmasked,
    pub(super) number: u64,
    pub(super) size: usize,
    pub(super) plaintext: Plaintext<'a>,
    /// Whether the stream has been told of the data that is in place.
    pub(super) is_committed: bool,
}

impl Opened<'_> {
    pub(super) fn observed(&self, path: PathId) -> Packet<'_> {
        let Self { kind, number, size, plaintext: Plaintext { placed, frames }, .. } = *self;
        Packet {
            path,
            kind,
            number,
            size,
            reversed: self.version.is_reversed(),
            frames,
            tail: placed,
            extension_lens: &[],
        }
    }
}

/// Decrypts a packet to the place that its header names if that is usable, and otherwise in place.
#[inline(always)]
pub(super) fn open<'p>(
    packet: &'p mut [u8],
    header: &Unmasked,
    id: PacketId,
    key: &PacketKey,
    recv_streams: &mut RecvStreams,
) -> Result<Plaintext<'p>, BadTag> {
    let (associated, payload) = packet.split_at_mut(header.header_len);
    let sealed = Sealed { id, header: associated, payload };
    if let Some((stream, offset)) = header.hint
        && let Some(place) = recv_streams.destination(stream, offset, sealed.plaintext_len())
    {
        return sealed.open_at(key, place.decrypt_target, (stream, place.offset), place.copied);
    }
    sealed.open(key)
}
