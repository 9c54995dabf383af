//! The answers that an endpoint gives without keeping any state.

use std::time::{Duration, Instant};

use crate::connection::setup::InitialPacketInfo;
use crate::crypto::keys::{PacketId, Secret};
use crate::crypto::retry;
use crate::error::ErrorCode;
use crate::packet::builder::PacketBuilder;
use crate::registry::Registry;
use crate::token::TokenContext;
use crate::types::{MIN_STATELESS_RESET, PacketKind, Side};
use crate::version::{Version, reserved_version};
use crate::wire::frame::Frame;
use crate::wire::header::{self, FIXED_BIT, HeaderTemplate, Invariant, LONG_FORM};

/// RFC 9000 §10.3: long enough to pass for a packet with any connection ID.
const RESET_LEN: usize = 43;

/// How many stateless resets and Version Negotiation packets are sent in a second, at most.
const ANSWERS_PER_SECOND: u32 = 10_000;

/// Keeps an endpoint from answering a flood in kind.
#[derive(Default)]
pub(super) struct RateLimit {
    second: Option<(Instant, u32)>,
}

impl RateLimit {
    pub(super) fn allows(&mut self, now: Instant) -> bool {
        let ongoing = self.second.filter(|&(start, _)| now < start + Duration::from_secs(1));
        let (start, count) = ongoing.unwrap_or((now, 0));
        self.second = Some((start, count.saturating_add(1)));
        count < ANSWERS_PER_SECOND
    }
}

/// RFC 9000 §6.1.
pub(super) fn version_negotiation(
    registry: &Registry,
    offer: &Invariant<'_>,
    versions: &[Version],
) -> Vec<u8> {
    // The list must not hold the offered version, or the client would ignore it.
    let grease = Some(reserved_version(u32::from_le_bytes(registry.random())))
        .filter(|&v| v != offer.version);
    header::version_negotiation(
        offer,
        versions.iter().map(|version| version.number()).chain(grease),
    )
}

/// RFC 9000 §10.3.3: always shorter than what it answers, so two endpoints cannot loop.
pub(super) fn reset(
    registry: &Registry,
    destination: &[u8],
    datagram_len: usize,
) -> Option<Vec<u8>> {
    let len = Some(RESET_LEN.min(datagram_len - 1)).filter(|&len| len >= MIN_STATELESS_RESET)?;
    let token = registry.guess_reset_token(destination);
    let mut packet = [&registry.random::<RESET_LEN>()[..len - token.len()], &token].concat();
    packet[0] = packet[0] & !LONG_FORM | FIXED_BIT;
    Some(packet)
}

/// RFC 9000 §8.1.2.
pub(super) fn retry(
    registry: &Registry,
    initial: &InitialPacketInfo,
    token_context: TokenContext,
) -> Vec<u8> {
    let source = registry.issue_id();
    let keys = registry.secrets.current();
    let token = keys.token.retry(registry.random(), token_context, &initial.destination(), &source);
    let mut packet = header::retry(initial.version, &initial.source, &source, &token);
    packet.extend(retry::tag(initial.version, &initial.destination(), &packet));
    packet
}

/// An Initial packet that closes the connection which `initial` would begin.
pub(super) fn refusal(initial: &InitialPacketInfo, code: ErrorCode) -> Vec<u8> {
    let template = HeaderTemplate {
        version: initial.version,
        kind: PacketKind::Initial,
        destination: &initial.source,
        source: &initial.destination(),
        token: &[],
        flags: FIXED_BIT,
    };
    let (mut buf, mut records) = (vec![0; PacketBuilder::MIN_BUFFER], Vec::new());
    let mut packet =
        PacketBuilder::new(&mut buf, &template, PacketId { space: 0, number: 0 }, 1, &mut records);
    packet.push(Frame::TransportClose { code, frame_type: 0, reason: b"" });
    packet.pad_to(0, None);
    let len = packet
        .seal(&Secret::initial(initial.version, &initial.destination(), Side::Server).keys(), None);
    buf.truncate(len);
    buf
}
