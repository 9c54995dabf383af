//! The plugins' part in 1-RTT packets that are sent.
//!
//! quinn cannot give up a packet that it has begun, and a plugin may halt sending. So the frames
//! that go ahead of quinn's are written before the packet is begun, and wait in the outbox.

use std::collections::BTreeMap;

use eddy_plugin::abi::{Frame, PacketType, Position, Repetition};
use eddy_plugin::{Fault, Offer, Opening};
use tracing::debug;

use super::{fields::Fields, Host};
use crate::connection::SentFrames;
use crate::{packet::SpaceId, Connection, Instant};

/// The most that goes ahead of quinn's frames.
const ROOM: usize = 512;
/// quinn writes its frames of one byte without looking for room.
const MARGIN: usize = 8;
/// The frames that one registration can put in a packet.
const MAX_REPEATS: usize = 32;

#[derive(Default)]
pub(super) struct Outbox {
    /// Set by a control, a timer or a loss: the plugins may have something to send.
    pub(super) wants_packet: bool,
    bytes: Vec<u8>,
    /// The ack-eliciting frames among the bytes, with their types.
    frames: Vec<(u64, Frame)>,
    /// Those that have been sent, by packet number.
    awaited: BTreeMap<u64, Vec<(u64, Frame)>>,
}

impl Outbox {
    fn move_to(&mut self, packet: &mut Vec<u8>, number: u64, sent: &mut SentFrames) {
        packet.append(&mut self.bytes);
        if !self.frames.is_empty() {
            sent.non_retransmits = true;
            self.awaited.entry(number).or_default().append(&mut self.frames);
        }
    }
}

impl Host {
    /// Fills the outbox with up to `room` bytes. Returns whether a plugin halts sending.
    fn offer(
        &mut self,
        stack: &mut Fields<'_>,
        position: Position,
        room: usize,
        may_elicit: bool,
    ) -> Result<bool, Fault> {
        let Self { session, outbox, .. } = self;
        let mut registered = session.frames().to_vec();
        registered.retain(|it| it.position == position && (may_elicit || !it.ack_eliciting));
        for it in registered {
            for _ in 0..if it.repetition == Repetition::Many { MAX_REPEATS } else { 1 } {
                let opening = Opening::new(PacketType::Short, room - outbox.bytes.len());
                let frame = match session.offer(stack, it.ty, opening)? {
                    Offer::Written(frame) => frame,
                    Offer::Halt => return Ok(true),
                    _ => break,
                };
                outbox.bytes.extend(session.written());
                outbox.frames.extend(it.ack_eliciting.then_some((it.ty, frame)));
                if let Some(text) = session.describe(stack, it.ty, frame)? {
                    debug!("sent a plugin's frame: {text}");
                }
                session.reserved(stack, it.ty, frame)?;
            }
        }
        Ok(false)
    }
}

impl Connection {
    /// Comes before quinn asks whether it has anything to send. Returns whether it must not.
    pub(in crate::connection) fn plugins_halt(
        &mut self,
        now: Instant,
        space: SpaceId,
        room: usize,
    ) -> bool {
        if space != SpaceId::Data || self.spaces[space].crypto.is_none() || self.is_closed() {
            return false;
        }
        let has_packet = !self.space_can_send(space, room).is_empty();
        self.run_plugins(now, |host, stack| {
            let is_due = std::mem::take(&mut host.outbox.wants_packet) || has_packet;
            if is_due && host.outbox.bytes.is_empty() {
                for position in [Position::First, Position::AfterAck, Position::BeforeStream] {
                    if host.offer(stack, position, ROOM, true)? {
                        return Ok(true);
                    }
                }
            }
            Ok(false)
        })
    }

    /// Whether the outbox has ack-eliciting frames that fit.
    pub(in crate::connection) fn has_plugin_frames(&self, room: usize) -> bool {
        let mut outbox = self.plugins.iter().map(|host| &host.outbox);
        outbox.any(|it| !it.frames.is_empty() && it.bytes.len() + MARGIN <= room)
    }

    /// Fills a packet up to the offset `end`, with the plugins' frames around those of quinn.
    pub(in crate::connection) fn populate_with_plugins(
        &mut self,
        now: Instant,
        space: SpaceId,
        packet: &mut Vec<u8>,
        (end, number): (usize, u64),
    ) -> SentFrames {
        let is_offered = space == SpaceId::Data && self.spaces[space].crypto.is_some();
        let fits = |host: &&mut Host| packet.len() + host.outbox.bytes.len() + MARGIN <= end;
        let Some(host) = self.plugins.as_deref_mut().filter(|_| is_offered).filter(fits) else {
            return self.populate_packet(now, space, packet, end, number);
        };
        let mut ahead = SentFrames::default();
        host.outbox.move_to(packet, number, &mut ahead);
        let mut sent = self.populate_packet(now, space, packet, end, number);
        sent.non_retransmits |= ahead.non_retransmits;
        let may_elicit = !sent.is_ack_only(&self.streams);
        self.run_plugins(now, |host, stack| {
            host.offer(stack, Position::End, end.saturating_sub(packet.len()), may_elicit)?;
            host.outbox.move_to(packet, number, &mut sent);
            Ok(())
        });
        sent
    }

    /// A packet was acknowledged, or `lost`.
    pub(in crate::connection) fn notify_plugins(
        &mut self,
        now: Instant,
        (space, number): (SpaceId, u64),
        lost: bool,
    ) {
        let host = self.plugins.as_mut().filter(|_| space == SpaceId::Data);
        let Some(frames) = host.and_then(|it| it.outbox.awaited.remove(&number)) else { return };
        self.run_plugins(now, |host, stack| {
            host.outbox.wants_packet |= lost;
            frames.into_iter().try_for_each(|(ty, it)| host.session.notify(stack, ty, it, lost))
        });
    }
}
