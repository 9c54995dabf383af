//! The order in which the frame routines run (Algorithm 1 of the Core QUIC paper).

use crate::abi::{Frame, PacketType, Quic, Routine, Value};
use crate::error::{CallError, Fault};
use crate::runtime::{Inputs, Origin, Phase, printable};
use crate::session::Session;
use crate::stack::Stack;

/// What `prepare_frame` returns to end the batch of packets, and to send nothing this time.
const HALT: i64 = -1000;
const SKIP: i64 = -1;
/// The longest frame that a plugin can parse. So much is copied for each frame.
const MAX_PARSED: usize = 16 << 10;
const MAX_DESCRIPTION: usize = 1024;

/// A place in a packet that is being filled.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Opening {
    /// The type of the packet.
    pub packet: PacketType,
    /// Whether the packet closes the connection.
    pub closing: bool,
    /// How many bytes still fit.
    pub room: usize,
}

impl Opening {
    /// So much `room` in a packet that does not close the connection.
    pub fn new(packet: PacketType, room: usize) -> Self {
        Self { packet, closing: false, room }
    }
}

/// What came of offering an [`Opening`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offer {
    /// There is no frame, or it does not fit.
    Declined,
    /// The stack is to send no more packets for now.
    Halt,
    /// This frame is in [`Session::written`]. Once it is in the packet, call
    /// [`Session::reserved`].
    Written(Frame),
}

/// Sending.
impl Session {
    /// Offers an opening to the [registered](Self::frames) frame type `ty`.
    #[inline]
    pub fn offer(
        &mut self,
        stack: &mut dyn Stack,
        ty: u64,
        opening: Opening,
    ) -> Result<Offer, Fault> {
        if self.should_send(stack, ty, opening, &[])? != Some(true) {
            return Ok(Offer::Declined);
        }
        let (routine, Opening { packet, room, .. }) = (Routine::PrepareFrame(ty), opening);
        let inputs = |inputs: &mut Inputs<'_>| _ = inputs.push(packet.space()).push(room);
        match self.instances.run(stack, Origin::Host, routine, Phase::Whole, inputs) {
            Err(CallError::Code(HALT)) => return Ok(Offer::Halt),
            Err(CallError::Code(SKIP) | CallError::Undefined) => return Ok(Offer::Declined),
            result => self.instances.insist(routine, result)?,
        };
        let frame = self.output(routine, "Frame", as_frame)?;
        let fits = self.wire_len(stack, ty, frame)? <= room as u64;
        Ok(match fits && self.write(stack, ty, frame, room)? {
            true => Offer::Written(frame),
            false => Offer::Declined,
        })
    }

    /// Runs `should_send_frame`, with `more` inputs after the usual five. `None` if no plugin
    /// defines it.
    #[inline]
    pub fn should_send(
        &mut self,
        stack: &mut dyn Stack,
        ty: u64,
        Opening { packet, closing, room }: Opening,
        more: &[Value],
    ) -> Result<Option<bool>, Fault> {
        let (routine, now) = (Routine::ShouldSendFrame(ty), stack.now());
        let defined = self.perform(stack, routine, Phase::Whole, |inputs| {
            inputs.push(packet).push(packet.space()).push(closing).push(room).push(now);
            inputs.extend(more.iter().copied());
        })?;
        defined.then(|| self.output(routine, "Bool", as_bool)).transpose()
    }

    #[inline]
    fn wire_len(&mut self, stack: &mut dyn Stack, ty: u64, frame: Frame) -> Result<u64, Fault> {
        let routine = Routine::WireLen(ty);
        let inputs = |inputs: &mut Inputs<'_>| _ = inputs.push(frame);
        let result = self.instances.run(stack, Origin::Host, routine, Phase::Whole, inputs);
        match self.instances.insist(routine, result)? {
            true => self.output(routine, "Usize", as_size),
            false => Ok(frame.to_wire().map_or(0, |wire| wire.len() as u64)),
        }
    }

    /// Returns whether the frame was written. Without a `write_frame`, a standard frame is written
    /// for the plugin that prepared it.
    #[inline]
    fn write(
        &mut self,
        stack: &mut dyn Stack,
        ty: u64,
        frame: Frame,
        room: usize,
    ) -> Result<bool, Fault> {
        let (routine, author) = (Routine::WriteFrame(ty), self.instances.context().call.plugin);
        let inputs = |inputs: &mut Inputs<'_>| _ = inputs.push(frame).push_writable(room);
        match self.instances.run(stack, Origin::Host, routine, Phase::Whole, inputs) {
            Ok(()) => {}
            Err(CallError::Code(_)) => return Ok(false),
            Err(CallError::Fault(fault)) => return Err(fault),
            Err(CallError::Undefined) => {
                self.instances.context_mut().call.plugin = author;
                let wire = frame.to_wire();
                let wire = wire.ok_or_else(|| self.blame(format_args!("{routine} is missing")))?;
                self.instances.context_mut().buffers.replace_written(&wire);
                return Ok((1..=room).contains(&wire.len()));
            }
        }
        let (claimed, written) = (self.output(routine, "Usize", as_size)?, self.written().len());
        if claimed != written as u64 {
            return Err(self.blame(format_args!("{routine} wrote {written} bytes, not {claimed}")));
        }
        Ok(written > 0)
    }

    /// A frame of type `ty` is in a packet.
    #[inline]
    pub fn reserved(&mut self, stack: &mut dyn Stack, ty: u64, frame: Frame) -> Result<(), Fault> {
        let routine = Routine::OnFrameReserved(ty);
        self.perform(stack, routine, Phase::Whole, |inputs| _ = inputs.push(frame)).map(drop)
    }

    /// A frame of type `ty` was acknowledged, or `lost`. Sending it again is up to its plugin.
    #[inline]
    pub fn notify(
        &mut self,
        stack: &mut dyn Stack,
        ty: u64,
        frame: Frame,
        lost: bool,
    ) -> Result<(), Fault> {
        let inputs = |inputs: &mut Inputs<'_>| _ = inputs.push(frame).push(lost);
        self.perform(stack, Routine::NotifyFrame(ty), Phase::Whole, inputs).map(drop)
    }

    #[inline]
    fn output<T>(
        &mut self,
        routine: Routine,
        expected: &str,
        pick: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T, Fault> {
        let output = self.instances.context().call.outputs.first().and_then(pick);
        output.ok_or_else(|| self.blame(format_args!("{routine} gave no {expected}")))
    }
}

/// Receiving. To process a frame, [`enter`](Self::enter) [`Routine::ProcessFrame`].
impl Session {
    /// Has a plugin parse a frame of type `ty`, from the `bytes` that follow the type. Returns the
    /// frame and how many of them it took, or `None` if no plugin knows the type.
    ///
    /// The parser's error code is a fault that [blames the frame](Fault::is_malformed_frame).
    #[inline]
    pub fn parse(
        &mut self,
        stack: &mut dyn Stack,
        ty: u64,
        packet: PacketType,
        bytes: &[u8],
    ) -> Result<Option<(Frame, usize)>, Fault> {
        let (routine, bytes) = (Routine::ParseFrame(ty), &bytes[..bytes.len().min(MAX_PARSED)]);
        let inputs = |inputs: &mut Inputs<'_>| _ = inputs.push_readable(bytes).push(packet);
        let result = self.instances.run(stack, Origin::Stack, routine, Phase::Whole, inputs);
        let refused = matches!(result, Err(CallError::Code(_)));
        let classify = |fault: Fault| if refused { fault.of_malformed_frame() } else { fault };
        if !self.instances.insist(routine, result).map_err(classify)? {
            return Ok(None);
        }
        let frame = self.output(routine, "Frame", as_frame)?;
        Ok(Some((frame, self.instances.context().buffers.consumed())))
    }

    /// What a plugin's `log_frame` says of a frame, without control characters.
    pub fn describe(
        &mut self,
        stack: &mut dyn Stack,
        ty: u64,
        frame: Frame,
    ) -> Result<Option<String>, Fault> {
        let inputs = |it: &mut Inputs<'_>| _ = it.push(frame).push_writable(MAX_DESCRIPTION);
        match self.instances.run(stack, Origin::Stack, Routine::LogFrame(ty), Phase::Whole, inputs)
        {
            Ok(()) => Ok(Some(printable(self.written()))),
            Err(CallError::Fault(fault)) => Err(fault),
            Err(_) => Ok(None),
        }
    }
}

fn as_bool(value: &Value) -> Option<bool> {
    if let Value::Bool(flag) = *value { Some(flag) } else { None }
}

fn as_size(value: &Value) -> Option<u64> {
    if let Value::Usize(size) = *value { Some(size) } else { None }
}

fn as_frame(value: &Value) -> Option<Frame> {
    if let Value::Quic(Quic::Frame(frame)) = *value { Some(frame) } else { None }
}
