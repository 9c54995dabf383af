//! Plugins as congestion controllers and path schedulers.
//!
//! Each has an instance apart from the connection's other plugins, so that its failure ends only
//! itself. The configured controller or scheduler then takes over.

mod controller;
mod scheduler;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use eddy_plugin::abi::{Routine, Value};
use eddy_plugin::{CallError, Plugin, PluginSet, Session, Stack};

pub(crate) use controller::PluginController;
pub(crate) use scheduler::PluginScheduler;

/// A set of plugins, divided by what they do. Each part may be empty.
pub(crate) struct Roles {
    pub(crate) all: PluginSet,
    pub(crate) extension: PluginSet,
    pub(crate) controller: PluginSet,
    pub(crate) scheduler: PluginSet,
}

impl Roles {
    pub(crate) fn of(all: PluginSet) -> Self {
        let is_only_algorithm = |plugin: &Plugin| {
            let routines = || plugin.entry_points().iter().map(|it| it.routine);
            routines().any(Routine::is_of_algorithm)
                && routines().all(|it| it.is_of_algorithm() || it == Routine::Init)
        };
        Self {
            extension: all.subset(|it| !is_only_algorithm(it)),
            controller: all.subset(Plugin::is_controller).without_timers(),
            scheduler: all
                .subset(|it| it.defines(Routine::ChoosePath) && it.permissions.send)
                .without_timers(),
            all,
        }
    }
}

/// One plugin, which is instantiated at its first call.
pub(crate) struct Instance {
    state: State,
    /// Its failure is counted there.
    fallbacks: Arc<AtomicU64>,
}

enum State {
    Unstarted(PluginSet),
    Running(Session),
    Failed,
}

impl Instance {
    pub(crate) fn new(plugin: PluginSet, fallbacks: Arc<AtomicU64>) -> Self {
        Self { state: State::Unstarted(plugin), fallbacks }
    }

    fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed)
    }

    /// Runs a routine, and has `read` judge its first output. `None` if the plugin lacks the routine
    /// or has failed, now or before.
    fn call<T>(
        &mut self,
        stack: &mut dyn Stack,
        routine: Routine,
        inputs: impl IntoIterator<Item = Value>,
        read: impl FnOnce(Option<Value>) -> Result<T, &'static str>,
    ) -> Option<T> {
        if let State::Unstarted(set) = &self.state {
            match set.attach(stack) {
                Ok(session) => self.state = State::Running(session),
                Err(fault) => self.fail(fault),
            }
        }
        let State::Running(session) = &mut self.state else { return None };
        let is_defined = session.exports(routine);
        let output = session.call(stack, routine, |it| it.extend(inputs));
        let fault = match output.map(|all| read(all.first().copied())) {
            Ok(Ok(result)) => return Some(result),
            Err(CallError::Undefined) if !is_defined => return None,
            Err(CallError::Fault(fault)) => fault,
            Ok(Err(problem)) => session.blame_definer(routine, problem),
            Err(CallError::Code(code)) => {
                session.blame_definer(routine, format_args!("returned {code}"))
            }
            Err(_) => {
                session.blame_definer(routine, "cannot run, since init has not called enable")
            }
        };
        self.fail(fault);
        None
    }

    fn fail(&mut self, fault: impl fmt::Display) {
        tracing::warn!("{fault}; the built-in algorithm takes over");
        self.fallbacks.fetch_add(1, Ordering::Relaxed);
        self.state = State::Failed;
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.state {
            State::Unstarted(set) => set.plugins().fmt(f),
            State::Running(session) => session.fmt(f),
            State::Failed => f.write_str("Failed"),
        }
    }
}
