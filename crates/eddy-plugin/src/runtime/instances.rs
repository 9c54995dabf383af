//! The instances of one connection's plugins, and the way into them.

use std::sync::Arc;

use wasmtime::{AsContextMut, Store};

use super::buffers::Inputs;
use super::call::{Invocation, Phase, describe_trap};
use super::code::Code;
use super::context::{Context, Function};
use super::engine::linker;
use super::lent::lend_stack;
use super::reserve::{Origin, Refills};
use crate::abi::{Routine, Timestamp};
use crate::error::{CallError, Fault};
use crate::roster::Roster;
use crate::stack::Stack;

/// What waking the stack for a timer counts as, in instructions.
const WAKE_UP: u64 = 10_000;

pub(crate) struct Instances {
    store: Store<Context>,
    /// The context has these two as well, but a call borrows all of it.
    roster: Arc<Roster>,
    functions: Arc<[Function]>,
    refills: Refills,
}

impl Instances {
    /// Instantiates the `code` of each of the roster's members, with a full reserve.
    pub(crate) fn new<'a>(
        roster: Arc<Roster>,
        code: impl Iterator<Item = &'a Code>,
        stack: &mut dyn Stack,
    ) -> Result<Self, Fault> {
        let engine = linker().map_err(|error| Fault::new("host", error))?.engine();
        let mut store = Store::new(engine, Context::new(roster.clone()));
        store.limiter(|context| context);
        store.set_fuel(roster.limits.instructions).map_err(|error| Fault::new("host", error))?;
        let mut table = Vec::new();
        for (plugin, code) in code.enumerate() {
            store.data_mut().call.plugin = plugin;
            lend_stack(stack, || code.instantiate(&mut store, &mut table)).map_err(|error| {
                store.data_mut().blame(format_args!("cannot start: {}", describe_trap(&error)))
            })?;
        }
        let functions: Arc<[Function]> = table.into();
        store.data_mut().functions = Some(functions.clone());
        Ok(Self { store, roster, functions, refills: Refills::new(stack.now()) })
    }

    #[inline]
    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        self.store.data()
    }

    #[inline]
    pub(crate) fn context_mut(&mut self) -> &mut Context {
        self.store.data_mut()
    }

    /// Runs a routine, and leaves its outputs in the context. `inputs` is called only if some
    /// plugin exports it.
    #[inline]
    pub(crate) fn run(
        &mut self,
        stack: &mut dyn Stack,
        origin: Origin,
        routine: Routine,
        phase: Phase,
        inputs: impl FnOnce(&mut Inputs<'_>),
    ) -> Result<(), CallError> {
        let Self { store, roster, functions, refills } = self;
        let route = roster.route(routine).ok_or(CallError::Undefined)?;
        if let Some(fault) = &store.data().fault {
            return Err(fault.clone().into());
        }
        refuel(store, refills.on_call(origin, stack.occasions(), &roster.limits));
        inputs(&mut store.data_mut().begin());
        let invocation = Invocation { store: store.as_context_mut(), functions, routine };
        lend_stack(stack, || invocation.run(route, phase))
    }

    /// Runs one plugin's own definition of `init` or of a timeout, which must not fail.
    pub(crate) fn run_own(
        &mut self,
        stack: &mut dyn Stack,
        plugin: usize,
        routine: Routine,
    ) -> Result<(), Fault> {
        let result = self.run(stack, Origin::Host, routine, Phase::Own(plugin), |_| {});
        self.insist(routine, result).map(drop)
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
            Err(CallError::Code(code)) => Err(self.blame_for_code(routine, code)),
        }
    }

    #[cold]
    fn blame_for_code(&mut self, routine: Routine, code: i64) -> Fault {
        let context = self.context_mut();
        let hint = context.guest().denied.map(|action| format!("; it may not {action}"));
        context.blame(format_args!("{routine} returned {code}{}", hint.unwrap_or_default()))
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.context().guests.iter().filter_map(|guest| guest.timers.deadline()).min()
    }

    pub(crate) fn expire_timers(&mut self, stack: &mut dyn Stack) -> Result<(), Fault> {
        let now = stack.now();
        refuel(&mut self.store, self.refills.on_timeout(now, &self.roster.limits));
        for plugin in 0..self.roster.members.len() {
            while let Some(callback) = self.context_mut().guests[plugin].timers.pop_expired(now) {
                let fuel = self.store.get_fuel().unwrap_or(0);
                _ = self.store.set_fuel(fuel.saturating_sub(WAKE_UP));
                self.run_own(stack, plugin, Routine::OnTimeout(callback))?;
            }
        }
        Ok(())
    }
}

#[inline]
fn refuel(store: &mut Store<Context>, instructions: u64) {
    if instructions > 0 {
        let fuel = store.get_fuel().unwrap_or(0).saturating_add(instructions);
        _ = store.set_fuel(fuel.min(store.data().roster.limits.instructions));
    }
}
