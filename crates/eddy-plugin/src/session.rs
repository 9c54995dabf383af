//! The plugins of one connection.

use std::fmt;

use crate::abi::{FrameRegistration, Routine, Timestamp, Value};
use crate::error::{CallError, Fault};
use crate::runtime::{Inputs, Instances, Origin, Phase};
use crate::stack::Stack;

/// The room for each transport parameter that a plugin writes.
const MAX_PARAMETER: usize = 1024;

/// Instances of a [`PluginSet`](crate::PluginSet), attached to one connection.
///
/// # Errors
/// A call gives a [`Fault`] if a plugin traps or exceeds a limit, or if its error code or its
/// outputs break the interface. After that no plugin runs again, and every call that would run one
/// returns the same fault.
pub struct Session {
    pub(crate) instances: Instances,
    /// Which plugins were enabled before any transport parameter was read. `None` until then.
    unconditional: Option<Vec<bool>>,
}

/// Calling routines.
impl Session {
    /// Runs each plugin's `init`.
    pub(crate) fn start(mut instances: Instances, stack: &mut dyn Stack) -> Result<Self, Fault> {
        for plugin in 0..instances.roster().members.len() {
            instances.run_own(stack, plugin, Routine::Init)?;
        }
        Ok(Self { instances, unconditional: None })
    }

    /// Runs a routine's hooks and its definition, and returns the outputs. `inputs` is called only
    /// if some plugin exports the routine.
    #[inline]
    pub fn call(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<&[Value], CallError> {
        self.instances.run(stack, Origin::Application, routine, Phase::Whole, inputs)?;
        Ok(&self.instances.context().call.outputs)
    }

    /// Calls `plugin_control_<id>`.
    pub fn control(
        &mut self,
        stack: &mut dyn Stack,
        id: u64,
        values: &[Value],
    ) -> Result<&[Value], CallError> {
        self.call(stack, Routine::Control(id), |inputs| inputs.extend(values.iter().copied()))
    }

    /// The stack is about to perform `routine` itself. Returns true if a plugin has done that
    /// instead. Otherwise the hooks before it have run, and [`leave`](Self::leave) must follow.
    #[inline]
    pub fn enter(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<bool, Fault> {
        self.perform(stack, routine, Phase::Enter, inputs)
    }

    /// The stack has performed `routine`: runs the hooks after it.
    pub fn leave(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<(), Fault> {
        self.perform(stack, routine, Phase::Leave, inputs).map(drop)
    }

    /// Runs the hooks of a routine that the stack has performed and no plugin could have replaced.
    pub fn observe(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<(), Fault> {
        self.perform(stack, routine, Phase::Hooks, inputs).map(drop)
    }

    /// A call from the stack that must not fail. Returns whether a plugin defines the routine.
    #[inline]
    pub(crate) fn perform(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        phase: Phase,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<bool, Fault> {
        let result = self.instances.run(stack, Origin::Stack, routine, phase, inputs);
        self.instances.insist(routine, result)
    }

    /// Ends the session for a `problem` with what the last call produced, and names its plugin.
    pub fn blame(&mut self, problem: impl fmt::Display) -> Fault {
        self.instances.context_mut().blame(problem)
    }

    /// Like [`blame`](Self::blame), for what `routine` produced before other calls.
    pub fn blame_definer(&mut self, routine: Routine, problem: impl fmt::Display) -> Fault {
        if let Some(plugin) = self.instances.roster().definer(routine) {
            self.instances.context_mut().call.plugin = plugin;
        }
        self.blame(format_args!("{routine} {problem}"))
    }
}

/// What the plugins take part in.
impl Session {
    /// Whether any plugin, enabled or not, defines or hooks `routine`.
    #[inline]
    pub fn exports(&self, routine: Routine) -> bool {
        self.instances.roster().route(routine).is_some()
    }

    /// The routines that an enabled plugin defines or hooks, in no order.
    pub fn routines(&self) -> impl Iterator<Item = Routine> {
        self.instances.roster().routes().filter_map(|(routine, route)| {
            let mut targets = route.before.iter().chain(&route.define).chain(&route.after);
            targets
                .any(|it| self.instances.context().is_enabled(routine, it.plugin))
                .then_some(routine)
        })
    }

    /// Whether an enabled plugin defines `routine`.
    pub fn defines(&self, routine: Routine) -> bool {
        let mut targets =
            self.instances.roster().route(routine).into_iter().flat_map(|route| &route.define);
        targets.any(|target| self.instances.context().is_enabled(routine, target.plugin))
    }

    /// The frames that the plugins have registered, in order. The list only grows.
    pub fn frames(&self) -> &[FrameRegistration] {
        &self.instances.context().frames
    }
}

/// Transport parameters.
impl Session {
    /// The IDs of those that the plugins have registered.
    pub fn parameters(&self) -> &[u64] {
        &self.instances.context().parameters
    }

    /// Has a plugin write a registered parameter: its ID, a length and the value, or nothing.
    pub fn write_parameter(&mut self, stack: &mut dyn Stack, id: u64) -> Result<&[u8], Fault> {
        let buffer = |inputs: &mut Inputs<'_>| _ = inputs.push_writable(MAX_PARAMETER);
        let routine = Routine::WriteTransportParameter(id);
        Ok(if self.perform(stack, routine, Phase::Whole, buffer)? { self.written() } else { &[] })
    }

    /// Shows the plugins the peer's parameters, as IDs and values.
    ///
    /// For 0-RTT, call this first with the remembered ones. A plugin that those enabled is disabled
    /// again if the real ones do not.
    pub fn read_parameters<'a>(
        &mut self,
        stack: &mut dyn Stack,
        parameters: impl IntoIterator<Item = (u64, &'a [u8])>,
    ) -> Result<(), Fault> {
        let guests = &mut self.instances.context_mut().guests;
        let before =
            self.unconditional.get_or_insert_with(|| guests.iter().map(|it| it.enabled).collect());
        guests.iter_mut().zip(before).for_each(|(guest, enabled)| guest.enabled = *enabled);
        for (id, value) in parameters {
            let routine = Routine::DecodeTransportParameter(id);
            let result = self.call(stack, routine, |inputs| _ = inputs.push_readable(value));
            if let Err(CallError::Fault(fault)) = result {
                return Err(fault);
            }
        }
        Ok(())
    }

    /// What the last call wrote to its buffer.
    pub fn written(&self) -> &[u8] {
        self.instances.context().buffers.written()
    }
}

/// Timers.
impl Session {
    /// When [`on_timeout`](Self::on_timeout) is due. Any call may change it.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.instances.deadline()
    }

    /// Runs the timers that have expired, each once.
    pub fn on_timeout(&mut self, stack: &mut dyn Stack) -> Result<(), Fault> {
        self.instances.expire_timers(stack)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.instances.roster().members).finish()
    }
}
