//! What the host keeps for the plugins of one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wasmtime::{Memory, ResourceLimiter, TypedFunc, bail};

use super::buffers::{Buffers, Inputs, Tags};
use super::files::Files;
use super::timers::Timers;
use crate::abi::{FrameRegistration, Routine, Value};
use crate::budget::Share;
use crate::error::Fault;
use crate::policy::Permissions;
use crate::roster::Roster;

/// Each instance takes 4 GiB of address space and a few mappings. Running out of either would
/// bring down the process.
const MAX_INSTANCES: usize = 20_000;
const MAX_TABLE: usize = 1 << 16;

static INSTANCES: AtomicUsize = AtomicUsize::new(0);

/// An entry point of an instance.
pub(super) type Function = TypedFunc<u32, i64>;

/// The data of a connection's one store. All its plugins live there, so that they can call each
/// other.
pub(crate) struct Context {
    pub(super) roster: Arc<Roster>,
    /// The entry points of all the guests. `None` until every plugin has its instance.
    pub(super) functions: Option<Arc<[Function]>>,
    pub(crate) guests: Vec<Guest>,
    pub(crate) call: Call,
    pub(crate) buffers: Buffers,
    pub(crate) frames: Vec<FrameRegistration>,
    pub(crate) parameters: Vec<u64>,
    /// What imports have cost, in instructions, and has not been taken from the fuel.
    pub(super) debt: u64,
    pub(super) fault: Option<Fault>,
    memory: Share,
}

/// One plugin's instance.
pub(crate) struct Guest {
    pub(super) memory: Option<Memory>,
    pub(crate) enabled: bool,
    pub(super) timers: Timers,
    /// The permission that it last lacked, to explain its failure.
    pub(super) denied: Option<&'static str>,
    pub(super) files: Files,
    pub(super) registrations: usize,
    pub(super) printed: u64,
}

/// The innermost call under way.
#[derive(Default)]
pub(crate) struct Call {
    /// The one that runs, or ran last.
    pub(crate) plugin: usize,
    pub(crate) outputs: Vec<Value>,
    pub(super) inputs: Vec<Value>,
    pub(super) depth: usize,
    /// Whether this is a hook, or was called by one.
    pub(super) read_only: bool,
    /// The buffers that it was given.
    pub(super) tags: Tags,
}

impl Context {
    pub(super) fn new(roster: Arc<Roster>) -> Self {
        Self {
            guests: Vec::with_capacity(roster.members.len()),
            memory: Share::new(roster.limits.shared_memory.clone()),
            roster,
            functions: None,
            call: Call::default(),
            buffers: Buffers::default(),
            frames: Vec::new(),
            parameters: Vec::new(),
            debt: 0,
            fault: None,
        }
    }

    /// Forgets the last call from the stack, and begins the next.
    #[inline]
    pub(super) fn begin(&mut self) -> Inputs<'_> {
        self.call.inputs.clear();
        self.call.outputs.clear();
        self.buffers.clear();
        (self.call.depth, self.call.read_only, self.call.tags) = (0, false, Tags::MAX);
        Inputs { values: &mut self.call.inputs, buffers: &mut self.buffers }
    }

    /// Those of the plugin that runs.
    #[inline]
    pub(super) fn permissions(&self) -> &Permissions {
        &self.roster.members[self.call.plugin].permissions
    }

    /// The instance of the plugin that runs.
    #[inline]
    pub(super) fn guest(&mut self) -> &mut Guest {
        &mut self.guests[self.call.plugin]
    }

    /// The name of the plugin that runs or ran last.
    pub(super) fn name(&self) -> &str {
        self.roster.members.get(self.call.plugin).map_or("host", |member| &member.name)
    }

    #[inline]
    pub(crate) fn is_enabled(&self, routine: Routine, plugin: usize) -> bool {
        self.guests[plugin].enabled || routine.is_always_enabled()
    }

    /// Blames the plugin that runs or ran last, unless another has failed before.
    #[cold]
    pub(crate) fn blame(&mut self, problem: impl std::fmt::Display) -> Fault {
        let fault = self.fault.take().unwrap_or_else(|| Fault::new(self.name(), problem));
        self.fault.insert(fault).clone()
    }
}

impl Guest {
    /// `None` if the process has too many.
    pub(super) fn new() -> Option<Self> {
        let others = INSTANCES.fetch_add(1, Ordering::Relaxed);
        let guest = Self {
            memory: None,
            enabled: false,
            timers: Timers::default(),
            denied: None,
            files: Files::default(),
            registrations: 0,
            printed: 0,
        };
        (others < MAX_INSTANCES).then_some(guest)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        INSTANCES.fetch_sub(1, Ordering::Relaxed);
    }
}

impl ResourceLimiter for Context {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let limit = self.roster.limits.memory;
        if to > limit {
            bail!("exceeded its {limit} bytes of memory");
        }
        // That would fail anyway, and must not be charged.
        if maximum.is_some_and(|maximum| to > maximum) {
            return Ok(false);
        }
        if !self.memory.take(to.saturating_sub(from)) {
            bail!("exceeded the memory that all connections share");
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, to: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(to <= MAX_TABLE)
    }

    fn tables(&self) -> usize {
        4 * self.roster.members.len()
    }
}
