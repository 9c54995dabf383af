//! One connection's plugins, as its extension.

use std::time::{Duration, Instant};

use eddy_core::extension::{
    Arrival, Extension, ExtensionError, Flow, Interest, Outgoing, Position, Verdict, View,
};
use eddy_core::multipath::PathId;
use eddy_core::observe::Frame;
use eddy_plugin::abi::{self, Routine, Timestamp, Value};
use eddy_plugin::{Fault, Inputs, PluginSet, Session, Stack};

use crate::clock::Clock;
use crate::fields::{Fields, Printer};
use crate::frames::{convert, header, packet_type, path_of, routine_number};
use crate::sending::{Awaited, Sender, trace};

type Result<T> = std::result::Result<T, ExtensionError>;

/// What one connection is given.
pub(crate) struct Setup {
    pub(crate) set: PluginSet,
    /// The controls that have yet to be called, with their inputs.
    pub(crate) controls: Vec<(u64, Vec<Value>)>,
    pub(crate) printer: Printer,
    /// The time of day at the start, if the system's clock is not to be used.
    pub(crate) origin: Option<Timestamp>,
}

pub(crate) struct Attached {
    setup: Setup,
    /// `None` until the connection starts it.
    running: Option<(Session, Clock)>,
    interest: Interest,
    awaited: Awaited,
}

/// The application may never look at a server's connection, so the log has the error too.
pub(crate) fn failure(fault: Fault) -> ExtensionError {
    // That is the peer's doing, which must not fill the log.
    if fault.is_malformed_frame() {
        return ExtensionError::malformed_frame(fault);
    }
    tracing::warn!("closed a connection: {fault}");
    ExtensionError::new(fault)
}

impl Attached {
    pub(crate) fn new(setup: Setup) -> Self {
        Self { setup, running: None, interest: Interest::default(), awaited: Awaited::default() }
    }

    fn sender<'a, 'b>(&'a mut self, view: &'a mut View<'b>) -> Result<Sender<'a, 'b>> {
        let unstarted = || ExtensionError::new("the plugins have not been started");
        let (session, clock) = self.running.as_mut().ok_or_else(unstarted)?;
        let stack = Fields { view, clock: *clock, printer: &self.setup.printer };
        Ok(Sender { session, stack, awaited: &mut self.awaited })
    }

    pub(crate) fn parts<'a, 'b>(
        &'a mut self,
        view: &'a mut View<'b>,
    ) -> Result<(&'a mut Session, Fields<'a, 'b>)> {
        self.sender(view).map(|sender| (sender.session, sender.stack))
    }

    /// Follows a change in which plugins are enabled.
    fn on_enabled(&mut self, view: &mut View<'_>) -> Result<()> {
        let controls = std::mem::take(&mut self.setup.controls);
        let (session, mut stack) = self.parts(view)?;
        let (due, later): (Vec<_>, _) =
            controls.into_iter().partition(|(id, _)| session.defines(Routine::Control(*id)));
        for (id, values) in due {
            let inputs = |inputs: &mut Inputs<'_>| inputs.extend(values);
            session.enter(&mut stack, Routine::Control(id), inputs).map_err(failure)?;
            stack.view.want_packet();
        }
        (self.interest, self.setup.controls) = (interest_of(session), later);
        Ok(())
    }
}

fn interest_of(session: &Session) -> Interest {
    use Routine::*;
    let mut interest = Interest::default();
    for routine in session.routines() {
        match routine {
            ShouldSendFrame(_) | PrepareFrame(_) | WireLen(_) | WriteFrame(_)
            | OnFrameReserved(_) | NotifyFrame(_) => interest.sending = true,
            ParseFrame(_) | ProcessFrame(_) => interest.receiving = true,
            UpdateRtt => interest.rtt = true,
            _ => {}
        }
    }
    interest
}

/// The inputs of `process_frame` that follow the frame: quiche's four, then the three of quinn.
fn circumstances(stack: &Fields<'_, '_>, packet: &Arrival, path: PathId) -> [Value; 7] {
    [
        header(packet, stack.view.version()).into(),
        Value::Usize(path.into()),
        packet_type(packet.kind).space().into(),
        stack.now().into(),
        packet.route.remote.into(),
        packet.payload_len.into(),
        packet.number.into(),
    ]
}

/// Makes the inputs of `process_frame` for one of Eddy's frames.
fn process_inputs<'f>(
    stack: &Fields<'_, '_>,
    packet: &Arrival,
    frame: Frame<'f>,
    parsed: Option<abi::Frame>,
) -> impl FnOnce(&mut Inputs<'_>) + use<'f> {
    let rest = circumstances(stack, packet, path_of(&frame, stack.view.path()));
    move |inputs| {
        let frame = parsed.unwrap_or_else(|| convert(frame, |bytes| inputs.lend(bytes)));
        inputs.push(frame).extend(rest);
    }
}

/// Runs `parse_frame` for one of Eddy's frames. A plugin that defines it gets that frame alone,
/// written forwards.
fn parse_known(
    session: &mut Session,
    stack: &mut Fields<'_, '_>,
    packet: &Arrival,
    frame: Frame<'_>,
) -> std::result::Result<Option<abi::Frame>, Fault> {
    let (ty, packet) = (routine_number(&frame), packet_type(packet.kind));
    if !session.defines(Routine::ParseFrame(ty)) {
        session.observe(stack, Routine::ParseFrame(ty), |inputs| _ = inputs.push(packet))?;
        return Ok(None);
    }
    let encoded = frame.to_vec();
    let type_len = encoded.first().map_or(0, |first| 1 << (first >> 6));
    Ok(session.parse(stack, ty, packet, &encoded[type_len..])?.map(|(frame, _)| frame))
}

impl Extension for Attached {
    fn start(&mut self, view: &mut View<'_>) -> Result<()> {
        let timestamp = self.setup.origin.unwrap_or_else(Timestamp::now);
        let clock = Clock { instant: view.now(), timestamp };
        let mut stack = Fields { view, clock, printer: &self.setup.printer };
        let mut session = self.setup.set.attach(&mut stack).map_err(failure)?;
        for id in session.parameters().to_vec() {
            let written = session.write_parameter(&mut stack, id).map_err(failure)?;
            if let Err(what) = stack.view.add_parameter(written) {
                let routine = Routine::WriteTransportParameter(id);
                return Err(failure(session.blame(format_args!("{routine} wrote {what}"))));
            }
        }
        self.running = Some((session, clock));
        self.on_enabled(view)
    }

    fn interest(&self) -> Interest {
        self.interest
    }

    fn on_peer_parameters(&mut self, view: &mut View<'_>, all: &[(u64, &[u8])]) -> Result<()> {
        let (session, mut stack) = self.parts(view)?;
        session.read_parameters(&mut stack, all.iter().copied()).map_err(failure)?;
        self.on_enabled(view)
    }

    fn deadline(&self) -> Option<Instant> {
        let (session, clock) = self.running.as_ref()?;
        clock.instant(session.deadline()?)
    }

    fn on_timeout(&mut self, view: &mut View<'_>) -> Result<()> {
        view.want_packet();
        let (session, mut stack) = self.parts(view)?;
        session.on_timeout(&mut stack).map_err(failure)
    }

    fn write(
        &mut self,
        view: &mut View<'_>,
        at: Position,
        to: &mut Outgoing<'_, '_>,
    ) -> Result<Flow> {
        self.sender(view)?.write(at, to).map_err(failure)
    }

    fn allows_ack(&mut self, view: &mut View<'_>, packet: &Outgoing<'_, '_>) -> Result<bool> {
        self.sender(view)?.allows_ack(packet).map_err(failure)
    }

    fn on_frame_sent(
        &mut self,
        view: &mut View<'_>,
        packet: &Outgoing<'_, '_>,
        frame: Frame<'_>,
    ) -> Result<Option<u64>> {
        self.sender(view)?.observe(packet, frame).map_err(failure)
    }

    fn on_fate(&mut self, view: &mut View<'_>, token: u64, lost: bool) -> Result<()> {
        self.sender(view)?.notify(token, lost).map_err(failure)
    }

    fn on_unknown_frame(
        &mut self,
        view: &mut View<'_>,
        packet: &Arrival,
        ty: u64,
        rest: &[u8],
    ) -> Result<Option<usize>> {
        let (session, mut stack) = self.parts(view)?;
        let parsed = session.parse(&mut stack, ty, packet_type(packet.kind), rest);
        let Some((frame, len)) = parsed.map_err(failure)? else {
            return Ok(None);
        };
        trace(session, &mut stack, "received", ty, frame).map_err(failure)?;
        let (routine, rest) =
            (Routine::ProcessFrame(ty), circumstances(&stack, packet, stack.view.path()));
        let inputs = |inputs: &mut Inputs<'_>| inputs.push(frame).extend(rest);
        if !session.enter(&mut stack, routine, inputs).map_err(failure)? {
            session.leave(&mut stack, routine, inputs).map_err(failure)?;
        }
        Ok(Some(len))
    }

    fn before_frame(
        &mut self,
        view: &mut View<'_>,
        packet: &Arrival,
        frame: Frame<'_>,
    ) -> Result<Verdict> {
        let (session, mut stack) = self.parts(view)?;
        let parsed = parse_known(session, &mut stack, packet, frame).map_err(failure)?;
        let routine = Routine::ProcessFrame(routine_number(&frame));
        if session.exports(routine) {
            let inputs = process_inputs(&stack, packet, frame, parsed);
            if session.enter(&mut stack, routine, inputs).map_err(failure)? {
                return Ok(Verdict::Skip);
            }
        }
        let Some(parsed) = parsed else { return Ok(Verdict::Process) };
        parsed.to_wire().map(Verdict::Replace).ok_or_else(|| {
            let parser = Routine::ParseFrame(routine_number(&frame));
            failure(session.blame_definer(parser, "gave a frame that Eddy cannot act on"))
        })
    }

    fn after_frame(
        &mut self,
        view: &mut View<'_>,
        packet: &Arrival,
        frame: Frame<'_>,
    ) -> Result<()> {
        let (session, mut stack) = self.parts(view)?;
        let routine = Routine::ProcessFrame(routine_number(&frame));
        if !session.exports(routine) {
            return Ok(());
        }
        let inputs = process_inputs(&stack, packet, frame, None);
        session.leave(&mut stack, routine, inputs).map_err(failure)
    }

    fn before_rtt(
        &mut self,
        view: &mut View<'_>,
        sample: Duration,
        delay: Duration,
    ) -> Result<bool> {
        let (session, mut stack) = self.parts(view)?;
        let inputs = [sample.into(), delay.into(), stack.now().into()];
        session.enter(&mut stack, Routine::UpdateRtt, |it| it.extend(inputs)).map_err(failure)
    }

    fn after_rtt(&mut self, view: &mut View<'_>, sample: Duration, delay: Duration) -> Result<()> {
        let (session, mut stack) = self.parts(view)?;
        let inputs = [sample.into(), delay.into(), stack.now().into()];
        session.leave(&mut stack, Routine::UpdateRtt, |it| it.extend(inputs)).map_err(failure)
    }
}
