//! Runs one routine: its hooks and its definition.

use wasmtime::{StoreContextMut, Trap};

use super::context::{Context, Function};
use crate::abi::{Routine, Value};
use crate::error::CallError;
use crate::roster::{Route, Target};

/// The argument of every entry point. The SDK takes it for a reference that it never follows.
const ARGUMENT: u32 = 8;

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

/// One run of a routine. It takes the inputs of the context's call, and leaves the outputs there.
pub(super) struct Invocation<'a> {
    pub(super) store: StoreContextMut<'a, Context>,
    pub(super) functions: &'a [Function],
    pub(super) routine: Routine,
}

impl Invocation<'_> {
    #[inline]
    pub(super) fn run(mut self, route: &Route, phase: Phase) -> Result<(), CallError> {
        let definition = route.define.iter().find(|target| match phase {
            Phase::Own(plugin) if plugin != target.plugin => false,
            Phase::Leave | Phase::Hooks => false,
            _ => self.store.data().is_enabled(self.routine, target.plugin),
        });
        let Some(&definition) = definition else { return self.hook_stack(route, phase) };
        for &hook in &route.before {
            self.hook_plugin(hook, definition)?;
        }
        self.invoke(definition)?;
        for &hook in &route.after {
            self.hook_plugin(hook, definition)?;
        }
        self.store.data_mut().call.plugin = definition.plugin;
        Ok(())
    }

    /// An error code aborts the `definition`, unless that would overrule a plugin that may do more.
    fn hook_plugin(&mut self, hook: Target, definition: Target) -> Result<(), CallError> {
        let result = self.hook(hook);
        let may_abort = || self.store.data().roster.covers(hook.plugin, definition.plugin);
        match result {
            Err(CallError::Code(_)) if !may_abort() => Ok(()),
            result => result,
        }
    }

    /// Hooks around the stack's own work get no buffer as an input, and cannot abort it.
    fn hook_stack(&mut self, route: &Route, phase: Phase) -> Result<(), CallError> {
        self.store.data_mut().call.inputs.retain(|input| !matches!(input, Value::Bytes(_)));
        let before = route.before.iter().filter(|_| phase != Phase::Leave);
        for &hook in before.chain(route.after.iter().filter(|_| phase != Phase::Enter)) {
            if let Err(fault @ CallError::Fault(_)) = self.hook(hook) {
                return Err(fault);
            }
        }
        Err(CallError::Undefined)
    }

    /// Leaves the buffers and the outputs as they were.
    fn hook(&mut self, hook: Target) -> Result<(), CallError> {
        let context = self.store.data_mut();
        if !context.is_enabled(self.routine, hook.plugin) {
            return Ok(());
        }
        let checkpoint = context.buffers.checkpoint();
        let was_read_only = std::mem::replace(&mut context.call.read_only, true);
        let outputs = std::mem::take(&mut context.call.outputs);
        let result = self.invoke(hook);
        let context = self.store.data_mut();
        context.buffers.rewind(checkpoint);
        (context.call.read_only, context.call.outputs) = (was_read_only, outputs);
        result
    }

    #[inline]
    fn invoke(&mut self, target: Target) -> Result<(), CallError> {
        self.store.data_mut().call.plugin = target.plugin;
        match self.functions[target.function].call(&mut self.store, ARGUMENT) {
            Ok(0) => Ok(()),
            Ok(code) => Err(CallError::Code(code)),
            Err(trap) => {
                let problem = format!("{} {}", self.routine, describe_trap(&trap));
                Err(self.store.data_mut().blame(problem).into())
            }
        }
    }
}

#[cold]
pub(super) fn describe_trap(error: &wasmtime::Error) -> String {
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "ran out of instructions".into(),
        Some(Trap::UnreachableCodeReached) => "trapped: it panicked or aborted".into(),
        Some(trap) => format!("trapped: {}", trap.to_string().trim_start_matches("wasm trap: ")),
        None => error.root_cause().to_string(),
    }
}
