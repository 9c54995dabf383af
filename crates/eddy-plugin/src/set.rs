//! The plugins that run together.

use std::sync::Arc;

use crate::error::{Fault, LoadError};
use crate::plugin::Plugin;
use crate::policy::Limits;
use crate::roster::Roster;
use crate::runtime::Instances;
use crate::session::Session;
use crate::stack::Stack;

/// Plugins that are known to fit together. Clones are cheap.
#[derive(Clone, Debug)]
pub struct PluginSet {
    plugins: Arc<[Plugin]>,
    roster: Arc<Roster>,
}

impl PluginSet {
    /// Hooks will run in the order of `plugins`. The `limits` apply to each connection.
    ///
    /// # Errors
    /// If two plugins define the same routine, one defines a routine that it may not, or one starts
    /// with more memory than the limit.
    pub fn new(
        plugins: impl IntoIterator<Item = Plugin>,
        limits: Limits,
    ) -> Result<Self, LoadError> {
        let plugins: Arc<[Plugin]> = plugins.into_iter().collect();
        if let Some(large) = plugins.iter().find(|it| it.initial_memory() > limits.memory as u64) {
            let (plugin, needed) = (large.name().to_owned(), large.initial_memory());
            return Err(LoadError::Memory { plugin, needed, limit: limits.memory });
        }
        let mut roster = Roster::new(limits);
        for plugin in plugins.iter() {
            roster = roster.admit(plugin.member(), plugin.entry_points())?;
        }
        Ok(Self { plugins, roster: Arc::new(roster) })
    }

    /// The plugins, in load order.
    pub fn plugins(&self) -> &[Plugin] {
        &self.plugins
    }

    /// Those of the plugins that are `wanted`, under the same limits.
    pub fn subset(&self, wanted: impl Fn(&Plugin) -> bool) -> Self {
        let plugins = self.plugins.iter().filter(|it| wanted(it)).cloned();
        Self::new(plugins, self.roster.limits.clone()).expect("a part of a set fits together too")
    }

    /// The same plugins for a host that runs no timers. One that sets a timer gets an error code.
    pub fn without_timers(&self) -> Self {
        let limits = Limits { timers: 0, ..self.roster.limits.clone() };
        Self::new(self.plugins.iter().cloned(), limits).expect("they have fitted together before")
    }

    /// Instantiates the plugins for a connection, and runs their `init`. Do that before the
    /// connection's transport parameters are encoded.
    ///
    /// # Errors
    /// If an `init` fails, or the process has no room for more instances.
    pub fn attach(&self, stack: &mut dyn Stack) -> Result<Session, Fault> {
        let code = self.plugins.iter().map(Plugin::code);
        Session::start(Instances::new(self.roster.clone(), code, stack)?, stack)
    }
}
