//! The plugins' part in the packets that are sent.

use std::collections::BTreeMap;

use eddy_core::extension::{Flow, Outgoing, Position};
use eddy_core::observe::Frame;
use eddy_plugin::abi::{self, Bytes, FrameRegistration, Repetition, Routine};
use eddy_plugin::{Fault, Offer, Opening, Session, Stack};

use crate::fields::Fields;
use crate::frames::{ACK, convert, packet_type, routine_number};

/// The frames that one registration can put in a packet.
const MAX_REPEATS: usize = 32;
/// The frames whose fate plugins can wait for. Beyond that, the oldest is forgotten.
const MAX_AWAITED: usize = 1 << 14;

/// The frames on their way that some plugin wants to hear of.
#[derive(Default)]
pub(crate) struct Awaited {
    frames: BTreeMap<u64, Sent>,
    next_token: u64,
}

struct Sent {
    ty: u64,
    frame: abi::Frame,
    /// Whether a plugin wrote it. The connection's own frames reach only hooks.
    by_plugin: bool,
}

impl Awaited {
    /// The token that the next frame to be added will have, if a plugin wants to hear of it.
    fn token_for(&self, session: &Session, ty: u64) -> Option<u64> {
        session.exports(Routine::NotifyFrame(ty)).then_some(self.next_token)
    }

    fn add(&mut self, sent: Sent) {
        self.frames.insert(self.next_token, sent);
        self.next_token += 1;
        if self.frames.len() > MAX_AWAITED {
            self.frames.pop_first();
        }
    }
}

/// The plugins and their connection, while it fills a packet or learns of one's fate.
pub(crate) struct Sender<'a, 'b> {
    pub(crate) session: &'a mut Session,
    pub(crate) stack: Fields<'a, 'b>,
    pub(crate) awaited: &'a mut Awaited,
}

fn opening(packet: &Outgoing<'_, '_>, ty: u64) -> Opening {
    let mut opening = Opening::new(packet_type(packet.kind()), packet.room(ty));
    opening.closing = packet.is_closing();
    opening
}

impl Sender<'_, '_> {
    pub(crate) fn write(&mut self, at: Position, to: &mut Outgoing<'_, '_>) -> Result<Flow, Fault> {
        let position = match at {
            Position::First => abi::Position::First,
            Position::AfterAck => abi::Position::AfterAck,
            Position::BeforeStream => abi::Position::BeforeStream,
            Position::End => abi::Position::End,
            _ => return Ok(Flow::Continue),
        };
        for index in 0..self.session.frames().len() {
            let registration = self.session.frames()[index];
            if registration.position == position
                && (to.may_elicit() || !registration.ack_eliciting)
                && self.serve(registration, to)? == Flow::Halt
            {
                return Ok(Flow::Halt);
            }
        }
        Ok(Flow::Continue)
    }

    fn serve(&mut self, it: FrameRegistration, to: &mut Outgoing<'_, '_>) -> Result<Flow, Fault> {
        let (Self { session, stack, awaited }, ty) = (self, it.ty);
        for _ in 0..if it.repetition == Repetition::Many { MAX_REPEATS } else { 1 } {
            let frame = match session.offer(stack, ty, opening(to, ty))? {
                Offer::Written(frame) => frame,
                Offer::Halt => return Ok(Flow::Halt),
                _ => break,
            };
            let token = awaited.token_for(session, ty);
            match to.push(session.written(), it.ack_eliciting, token) {
                Ok(true) => {}
                Ok(false) => break,
                Err(what) => {
                    let routine = Routine::WriteFrame(ty);
                    return Err(session.blame(format_args!("{routine} wrote {what}")));
                }
            }
            if token.is_some() {
                awaited.add(Sent { ty, frame, by_plugin: true });
            }
            trace(session, stack, "sent", ty, frame)?;
            session.reserved(stack, ty, frame)?;
        }
        Ok(Flow::Continue)
    }

    /// As on quiche, `should_send_frame_2` also gets the path and whether it is in use.
    pub(crate) fn allows_ack(&mut self, packet: &Outgoing<'_, '_>) -> Result<bool, Fault> {
        if !self.session.defines(Routine::ShouldSendFrame(ACK)) {
            return Ok(true);
        }
        let more = [abi::Value::Usize(self.stack.view.path().into()), true.into()];
        let answer = self.session.should_send(&mut self.stack, ACK, opening(packet, ACK), &more)?;
        Ok(answer != Some(false))
    }

    /// Runs the hooks of all that the connection has done to send `frame`.
    pub(crate) fn observe(
        &mut self,
        packet: &Outgoing<'_, '_>,
        frame: Frame<'_>,
    ) -> Result<Option<u64>, Fault> {
        let (Self { session, stack, awaited }, ty) = (self, routine_number(&frame));
        let (Opening { packet, closing, room, .. }, now) = (opening(packet, ty), stack.now());
        if !session.defines(Routine::ShouldSendFrame(ACK)) || ty != ACK {
            session.observe(stack, Routine::ShouldSendFrame(ty), |inputs| {
                inputs.push(packet).push(packet.space()).push(closing).push(room).push(now);
            })?;
        }
        let prepare = Routine::PrepareFrame(ty);
        session.observe(stack, prepare, |inputs| _ = inputs.push(packet.space()).push(room))?;
        for routine in [Routine::WireLen, Routine::WriteFrame, Routine::OnFrameReserved] {
            session.observe(stack, routine(ty), |inputs| {
                let frame = convert(frame, |bytes| inputs.lend(bytes));
                inputs.push(frame);
            })?;
        }
        Ok(awaited.token_for(session, ty).inspect(|_| {
            awaited.add(Sent { ty, frame: convert(frame, |_| Bytes::NONE), by_plugin: false });
        }))
    }

    /// Only the first report counts.
    pub(crate) fn notify(&mut self, token: u64, lost: bool) -> Result<(), Fault> {
        let Self { session, stack, awaited } = self;
        let Some(Sent { ty, frame, by_plugin }) = awaited.frames.remove(&token) else {
            return Ok(());
        };
        if !by_plugin {
            let routine = Routine::NotifyFrame(ty);
            return session.observe(stack, routine, |inputs| _ = inputs.push(frame).push(lost));
        }
        if lost {
            stack.view.want_packet();
        }
        session.notify(stack, ty, frame, lost)
    }
}

/// Logs a plugin's frame in that plugin's words.
pub(crate) fn trace(
    session: &mut Session,
    stack: &mut Fields<'_, '_>,
    event: &str,
    ty: u64,
    frame: abi::Frame,
) -> Result<(), Fault> {
    if tracing::enabled!(tracing::Level::TRACE)
        && let Some(text) = session.describe(stack, ty, frame)?
    {
        tracing::trace!("{event} a plugin's frame: {text}");
    }
    Ok(())
}
