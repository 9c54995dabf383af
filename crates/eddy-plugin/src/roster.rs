//! Who is in a set of plugins, and which of them each routine goes to. It holds no code.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::abi::{Anchor, Routine};
use crate::error::LoadError;
use crate::policy::{Limits, Permissions};

/// A function of a plugin that the host calls.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct EntryPoint {
    /// Whether it defines the routine or hooks it.
    pub anchor: Anchor,
    /// The routine.
    pub routine: Routine,
}

impl fmt::Debug for EntryPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.anchor, self.routine)
    }
}

#[derive(Debug)]
pub(crate) struct Roster {
    /// In load order. A plugin is known by its index here.
    pub(crate) members: Vec<Member>,
    pub(crate) limits: Limits,
    routes: FxHashMap<Routine, Route>,
    /// How many entry points the members have together.
    functions: usize,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) name: Arc<str>,
    pub(crate) permissions: Permissions,
}

/// The code for one routine, in load order.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub(crate) before: Vec<Target>,
    /// Only a private routine has more than one.
    pub(crate) define: Vec<Target>,
    pub(crate) after: Vec<Target>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) plugin: usize,
    /// Among the entry points of all the plugins.
    pub(crate) function: usize,
}

impl Roster {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { members: Vec::new(), limits, routes: FxHashMap::default(), functions: 0 }
    }

    /// Adds the next plugin, unless it defines what it may not, or what an earlier one does.
    pub(crate) fn admit(
        mut self,
        member: Member,
        entry_points: &[EntryPoint],
    ) -> Result<Self, LoadError> {
        let plugin = self.members.len();
        self.members.push(member);
        for &entry_point in entry_points {
            self.add_route(entry_point, Target { plugin, function: self.functions })?;
            self.functions += 1;
        }
        Ok(self)
    }

    fn add_route(&mut self, entry_point: EntryPoint, target: Target) -> Result<(), LoadError> {
        let (routine, permissions) =
            (entry_point.routine, &self.members[target.plugin].permissions);
        let name = |target: Target| self.members[target.plugin].name.to_string();
        let route = self.routes.entry(routine).or_default();
        match (entry_point.anchor, route.define.first()) {
            (Anchor::Before, _) => route.before.push(target),
            (Anchor::After, _) => route.after.push(target),
            // It learns of that from the error code of `register`.
            _ if routine.sends() && !permissions.send => {}
            _ if routine.receives() && !permissions.receive => {
                return Err(LoadError::Denied { plugin: name(target), routine });
            }
            _ if routine.is_irreplaceable() => {
                return Err(LoadError::Irreplaceable { plugin: name(target), routine });
            }
            (_, Some(&earlier)) if !routine.is_private() => {
                let (first, second) = (name(earlier), name(target));
                return Err(LoadError::Conflict { first, second, routine });
            }
            _ => route.define.push(target),
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn route(&self, routine: Routine) -> Option<&Route> {
        self.routes.get(&routine)
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = (Routine, &Route)> {
        self.routes.iter().map(|(&routine, route)| (routine, route))
    }

    /// The first plugin that defines `routine`, enabled or not.
    pub(crate) fn definer(&self, routine: Routine) -> Option<usize> {
        Some(self.route(routine)?.define.first()?.plugin)
    }

    /// Whether `plugin` may do all that `other` may.
    pub(crate) fn covers(&self, plugin: usize, other: usize) -> bool {
        self.members[plugin].permissions.cover(&self.members[other].permissions)
    }
}
