//! The plugins that run together, and which of them each routine goes to.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::abi::{Anchor, Routine};
use crate::error::LoadError;
use crate::plugin::Plugin;
use crate::policy::Limits;

/// Plugins that are known to fit together. Clones are cheap.
#[derive(Clone, Debug)]
pub struct PluginSet(Arc<Members>);

#[derive(Debug)]
struct Members {
    plugins: Vec<Plugin>,
    limits: Limits,
    routes: FxHashMap<Routine, Route>,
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

impl PluginSet {
    /// Hooks will run in the order of `plugins`. No two may define the same routine.
    pub fn new(
        plugins: impl IntoIterator<Item = Plugin>,
        limits: Limits,
    ) -> Result<Self, LoadError> {
        let plugins: Vec<_> = plugins.into_iter().collect();
        if let Some(large) = plugins.iter().find(|it| it.initial_memory() > limits.memory as u64) {
            let (plugin, needed) = (large.name().to_owned(), large.initial_memory());
            return Err(LoadError::Memory { plugin, needed, limit: limits.memory });
        }
        Ok(Self(Arc::new(Members { routes: routes(&plugins)?, plugins, limits })))
    }

    /// The plugins, in load order.
    #[inline]
    pub fn plugins(&self) -> &[Plugin] {
        &self.0.plugins
    }

    /// What they may use on each connection.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    #[inline(always)]
    pub(crate) fn route(&self, routine: Routine) -> Option<&Route> {
        self.0.routes.get(&routine)
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = (Routine, &Route)> {
        self.0.routes.iter().map(|(&routine, route)| (routine, route))
    }
}

fn routes(plugins: &[Plugin]) -> Result<FxHashMap<Routine, Route>, LoadError> {
    let mut routes = FxHashMap::<Routine, Route>::default();
    let entry_points = (plugins.iter().enumerate())
        .flat_map(|(index, plugin)| plugin.entry_points().iter().map(move |it| (index, it)));
    for (function, (index, entry_point)) in entry_points.enumerate() {
        let (plugin, routine) = (&plugins[index], entry_point.routine);
        let (route, name) = (routes.entry(routine).or_default(), || plugin.name().to_owned());
        let target = Target { plugin: index, function };
        match (entry_point.anchor, route.define.first()) {
            (Anchor::Before, _) => route.before.push(target),
            (Anchor::After, _) => route.after.push(target),
            // It learns of that from the error code of `register`.
            _ if routine.sends() && !plugin.permissions.send => {}
            _ if routine.receives() && !plugin.permissions.receive => {
                return Err(LoadError::Denied { plugin: name(), routine });
            }
            _ if routine.is_irreplaceable() => {
                return Err(LoadError::Irreplaceable { plugin: name(), routine });
            }
            (_, Some(earlier)) if !routine.is_private() => {
                let first = plugins[earlier.plugin].name().to_owned();
                return Err(LoadError::Conflict { first, second: name(), routine });
            }
            _ => route.define.push(target),
        }
    }
    Ok(routes)
}
