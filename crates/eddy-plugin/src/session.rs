//! The plugins of one connection.

use std::fmt;
use std::sync::Arc;

use wasmtime::{AsContextMut, Store, TypedFunc};

use crate::abi::{FrameRegistration, Routine, Timestamp, Value};
use crate::error::{CallError, Fault};
use crate::plugin::Plugin;
use crate::runtime::{self, Context, Functions, Guest, Inputs, Phase, describe_trap};
use crate::set::PluginSet;
use crate::stack::Stack;

/// The room for each transport parameter that a plugin writes.
const MAX_PARAMETER: usize = 1024;
/// What waking the stack for a timer counts as, in instructions.
const WAKE_UP: u64 = 10_000;

/// Instances of a [`PluginSet`], attached to one connection.
///
/// After a [`Fault`], no plugin runs again, and every call that would run one returns it.
pub struct Session {
    pub(crate) store: Store<Context>,
    functions: Arc<Functions>,
    /// Which plugins were enabled before any transport parameter was read. `None` until then.
    unconditional: Option<Vec<bool>>,
    last_expiry: Timestamp,
    /// Who calls the next routine.
    caller: Caller,
    /// The stack's [occasions](Stack::occasions) that have refilled the reserve.
    credited: u64,
}

/// Decides whether a call refills the reserve of instructions.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Caller {
    /// A timer, or a later step of an earlier call. It does not.
    #[default]
    Host,
    /// It does unless the stack counts its occasions.
    Stack,
    /// It does.
    Application,
}

impl PluginSet {
    /// Instantiates the plugins for a connection, and runs their `init`. Do that before the
    /// connection's transport parameters are encoded.
    pub fn attach(&self, stack: &mut dyn Stack) -> Result<Session, Fault> {
        let mut store = runtime::new_store(self)?;
        let mut table = Vec::new();
        for (index, plugin) in self.plugins().iter().enumerate() {
            store.data_mut().call.plugin = index;
            let result = runtime::lend(stack, || instantiate(&mut store, plugin, &mut table));
            result.map_err(|error| {
                store.data_mut().blame(format_args!("cannot start: {}", describe_trap(&error)))
            })?;
        }
        let functions = Arc::new(Functions { set: self.clone(), table });
        store.data_mut().functions = Some(functions.clone());
        let mut session = Session {
            store,
            functions,
            unconditional: None,
            last_expiry: stack.now(),
            caller: Caller::Host,
            credited: 0,
        };
        for plugin in 0..self.plugins().len() {
            let result = session.run(stack, Routine::Init, Phase::Own(plugin), |_| {});
            session.insist(Routine::Init, result)?;
        }
        Ok(session)
    }
}

fn instantiate(
    store: &mut Store<Context>,
    plugin: &Plugin,
    table: &mut Vec<TypedFunc<u32, i64>>,
) -> wasmtime::Result<()> {
    let guest = Guest::new().ok_or_else(|| wasmtime::format_err!("too many instances"))?;
    store.data_mut().guests.push(guest);
    let instance = plugin.code.linked.instantiate(&mut *store)?;
    let memory = instance.get_module_export(&mut *store, &plugin.code.memory);
    store.data_mut().guest().memory = memory.and_then(|memory| memory.into_memory());
    for entry_point in plugin.entry_points() {
        let export = instance.get_module_export(&mut *store, &entry_point.export);
        let function = export.and_then(|export| export.into_func());
        table
            .push(function.ok_or_else(|| wasmtime::format_err!("lost an export"))?.typed(&*store)?);
    }
    Ok(())
}

#[inline]
fn refuel(store: &mut Store<Context>, instructions: u64) {
    let fuel = store.get_fuel().unwrap_or(0).saturating_add(instructions);
    _ = store.set_fuel(fuel.min(store.data().set.limits().instructions));
}

/// Calling routines.
impl Session {
    /// Runs a routine's hooks and its definition, and returns the outputs. `inputs` is called only
    /// if some plugin exports the routine.
    #[inline]
    pub fn call(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<&[Value], CallError> {
        self.caller = Caller::Application;
        self.run(stack, routine, Phase::Whole, inputs)?;
        Ok(&self.store.data().call.outputs)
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

    /// Returns whether a plugin defines the routine.
    #[inline]
    pub(crate) fn perform(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        phase: Phase,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<bool, Fault> {
        let result = self.attempt(stack, routine, phase, inputs);
        self.insist(routine, result)
    }

    /// Like [`perform`](Self::perform), but leaves an error code to the caller.
    #[inline]
    pub(crate) fn attempt(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        phase: Phase,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<(), CallError> {
        self.caller = Caller::Stack;
        self.run(stack, routine, phase, inputs)
    }

    #[inline]
    pub(crate) fn run(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        phase: Phase,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<(), CallError> {
        let caller = std::mem::take(&mut self.caller);
        let Self { store, functions, credited, .. } = self;
        let route = functions.set.route(routine).ok_or(CallError::Undefined)?;
        if let Some(fault) = &store.data().fault {
            return Err(fault.clone().into());
        }
        let refills = match (caller, stack.occasions()) {
            (Caller::Application, _) | (Caller::Stack, None) => 1,
            (_, Some(count)) => count.saturating_sub(std::mem::replace(credited, count)),
            (Caller::Host, None) => 0,
        };
        if refills > 0 {
            refuel(store, refills.saturating_mul(functions.set.limits().instructions_per_call));
        }
        inputs(&mut store.data_mut().begin());
        runtime::lend(stack, || functions.run(&mut store.as_context_mut(), routine, route, phase))
    }

    /// Makes a fault of an error code. Returns whether a plugin defines the routine.
    #[inline]
    pub(crate) fn insist(
        &mut self,
        routine: Routine,
        result: Result<(), CallError>,
    ) -> Result<bool, Fault> {
        match result {
            Ok(()) => Ok(true),
            Err(CallError::Undefined) => Ok(false),
            Err(CallError::Fault(fault)) => Err(fault),
            Err(CallError::Code(code)) => Err(match self.store.data_mut().guest().denied {
                Some(action) => {
                    self.blame(format_args!("{routine} returned {code}; it may not {action}"))
                }
                None => self.blame(format_args!("{routine} returned {code}")),
            }),
        }
    }

    /// Ends the session for a `problem` with what the last call produced, and names its plugin.
    pub fn blame(&mut self, problem: impl fmt::Display) -> Fault {
        self.store.data_mut().blame(problem)
    }

    /// Like [`blame`](Self::blame), for what `routine` produced before other calls.
    pub fn blame_definer(&mut self, routine: Routine, problem: impl fmt::Display) -> Fault {
        if let Some(target) = self.functions.set.route(routine).and_then(|it| it.define.first()) {
            self.store.data_mut().call.plugin = target.plugin;
        }
        self.blame(format_args!("{routine} {problem}"))
    }
}

/// What the plugins take part in.
impl Session {
    /// The plugins that were attached.
    pub fn set(&self) -> &PluginSet {
        &self.functions.set
    }

    fn guests(&self) -> &[Guest] {
        &self.store.data().guests
    }

    /// Whether any plugin, enabled or not, defines or hooks `routine`.
    #[inline]
    pub fn exports(&self, routine: Routine) -> bool {
        self.set().route(routine).is_some()
    }

    /// The routines that an enabled plugin defines or hooks, in no order.
    pub fn routines(&self) -> impl Iterator<Item = Routine> {
        self.set().routes().filter_map(|(routine, route)| {
            let mut targets = route.before.iter().chain(&route.define).chain(&route.after);
            targets.any(|it| self.store.data().is_enabled(routine, it.plugin)).then_some(routine)
        })
    }

    /// Whether an enabled plugin defines `routine`.
    pub fn defines(&self, routine: Routine) -> bool {
        let mut targets = self.set().route(routine).into_iter().flat_map(|route| &route.define);
        targets.any(|target| self.store.data().is_enabled(routine, target.plugin))
    }

    /// The frames that the plugins have registered, in order. The list only grows.
    pub fn frames(&self) -> &[FrameRegistration] {
        &self.store.data().frames
    }
}

/// Transport parameters.
impl Session {
    /// The IDs of those that the plugins have registered.
    pub fn parameters(&self) -> &[u64] {
        &self.store.data().parameters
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
        let guests = &mut self.store.data_mut().guests;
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
        self.store.data().buffers.written()
    }
}

/// Timers.
impl Session {
    /// When [`on_timeout`](Self::on_timeout) is due. Any call may change it.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.guests().iter().filter_map(|guest| guest.timers.deadline()).min()
    }

    /// Runs the timers that have expired, each once.
    pub fn on_timeout(&mut self, stack: &mut dyn Stack) -> Result<(), Fault> {
        let (now, rate) = (stack.now(), self.set().limits().instructions_per_second);
        let elapsed = now.0.saturating_sub(std::mem::replace(&mut self.last_expiry, now).0);
        refuel(&mut self.store, (elapsed.as_secs_f64() * rate as f64) as u64);
        for plugin in 0..self.guests().len() {
            while let Some(callback) = self.store.data_mut().guests[plugin].timers.pop_expired(now)
            {
                let (routine, fuel) = (Routine::OnTimeout(callback), self.store.get_fuel());
                _ = self.store.set_fuel(fuel.unwrap_or(0).saturating_sub(WAKE_UP));
                let result = self.run(stack, routine, Phase::Own(plugin), |_| {});
                self.insist(routine, result)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.set().plugins()).finish()
    }
}
