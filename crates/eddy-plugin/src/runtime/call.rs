//! Runs one routine: its hooks and its definition.

use wasmtime::{StoreContextMut, Trap, TypedFunc};

use super::context::Context;
use crate::abi::{Routine, Value};
use crate::error::CallError;
use crate::set::{PluginSet, Route, Target};

/// The argument of every entry point. The SDK takes it for a reference that it never follows.
const ARGUMENT: u32 = 8;

/// The entry points of one connection's instances.
pub(crate) struct Functions {
    pub(crate) set: PluginSet,
    pub(crate) table: Vec<TypedFunc<u32, i64>>,
}

/// Which of a routine's code runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// All of it.
    Whole,
    /// All of it, with this plugin's own definition.
    Own(usize),
    /// All of it if a plugin defines it. Otherwise the stack is about to act: the hooks before.
    Enter,
    /// The stack has acted: the hooks after.
    Leave,
    /// Both kinds of hooks, and no definition.
    Hooks,
}

type Store<'a, 'b> = &'a mut StoreContextMut<'b, Context>;

impl Functions {
    /// Runs with the inputs of the context's call, and leaves the outputs there.
    #[inline]
    pub(crate) fn run(
        &self,
        store: Store<'_, '_>,
        routine: Routine,
        route: &Route,
        phase: Phase,
    ) -> Result<(), CallError> {
        let definition = route.define.iter().find(|target| match phase {
            Phase::Own(plugin) if plugin != target.plugin => false,
            Phase::Leave | Phase::Hooks => false,
            _ => store.data().is_enabled(routine, target.plugin),
        });
        let Some(&definition) = definition else {
            return self.run_around_stack(store, routine, route, phase);
        };
        for &hook in &route.before {
            self.hook_plugin(store, routine, hook, definition)?;
        }
        self.invoke(store, routine, definition)?;
        for &hook in &route.after {
            self.hook_plugin(store, routine, hook, definition)?;
        }
        store.data_mut().call.plugin = definition.plugin;
        Ok(())
    }

    /// An error code aborts the `definition`, unless that would overrule a plugin that may do more.
    fn hook_plugin(
        &self,
        store: Store<'_, '_>,
        routine: Routine,
        hook: Target,
        definition: Target,
    ) -> Result<(), CallError> {
        match self.hook(store, routine, hook) {
            Err(CallError::Code(_)) if !store.data().covers(hook.plugin, definition.plugin) => {
                Ok(())
            }
            result => result,
        }
    }

    /// These hooks get no buffer as an input, and their error codes are ignored.
    fn run_around_stack(
        &self,
        store: Store<'_, '_>,
        routine: Routine,
        route: &Route,
        phase: Phase,
    ) -> Result<(), CallError> {
        store.data_mut().call.inputs.retain(|input| !matches!(input, Value::Bytes(_)));
        let before = route.before.iter().filter(|_| phase != Phase::Leave);
        for &hook in before.chain(route.after.iter().filter(|_| phase != Phase::Enter)) {
            if let Err(fault @ CallError::Fault(_)) = self.hook(store, routine, hook) {
                return Err(fault);
            }
        }
        Err(CallError::Undefined)
    }

    fn hook(&self, store: Store<'_, '_>, routine: Routine, hook: Target) -> Result<(), CallError> {
        let context = store.data_mut();
        if !context.is_enabled(routine, hook.plugin) {
            return Ok(());
        }
        let checkpoint = context.buffers.checkpoint();
        let was_read_only = std::mem::replace(&mut context.call.read_only, true);
        let outputs = std::mem::take(&mut context.call.outputs);
        let result = self.invoke(store, routine, hook);
        let context = store.data_mut();
        context.buffers.rewind(checkpoint);
        (context.call.read_only, context.call.outputs) = (was_read_only, outputs);
        result
    }

    #[inline]
    fn invoke(&self, store: Store<'_, '_>, routine: Routine, to: Target) -> Result<(), CallError> {
        store.data_mut().call.plugin = to.plugin;
        match self.table[to.function].call(&mut *store, ARGUMENT) {
            Ok(0) => Ok(()),
            Ok(code) => Err(CallError::Code(code)),
            Err(trap) => {
                let problem = format!("{routine} {}", describe_trap(&trap));
                Err(store.data_mut().blame(problem).into())
            }
        }
    }
}

impl Context {
    #[inline]
    pub(crate) fn is_enabled(&self, routine: Routine, plugin: usize) -> bool {
        self.guests[plugin].enabled || routine.is_always_enabled()
    }
}

#[cold]
pub(crate) fn describe_trap(error: &wasmtime::Error) -> String {
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "ran out of instructions".into(),
        Some(Trap::UnreachableCodeReached) => "trapped: it panicked or aborted".into(),
        Some(trap) => format!("trapped: {}", trap.to_string().trim_start_matches("wasm trap: ")),
        None => error.root_cause().to_string(),
    }
}
