//! The plugins that new connections get.

use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use eddy_core::congestion::Controller;
use eddy_core::extension::{Extension, ExtensionFactory};
use eddy_core::multipath::Scheduler;
use eddy_plugin::abi::{Timestamp, Value};
use eddy_plugin::{Plugin, PluginSet};

use crate::algorithms::{Instance, PluginController, PluginScheduler, Roles};
use crate::attached::{Attached, Setup};
use crate::fields::Printer;

/// Gives each new connection instances of a [`PluginSet`].
///
/// It goes in [`TransportConfig::extension`](eddy_core::TransportConfig::extension).
pub struct Plugins {
    roles: RwLock<Roles>,
    controls: Vec<(u64, Vec<Value>)>,
    printer: Printer,
    fallbacks: Arc<AtomicU64>,
    /// The first connection's time of day, and how many have begun.
    simulated: Option<(Timestamp, AtomicU32)>,
}

impl Plugins {
    /// What the plugins print goes to `tracing`, at the info level.
    pub fn new(set: PluginSet) -> Self {
        let printer = Arc::new(|plugin: &str, text: &str| tracing::info!(plugin, "{text}"));
        let (roles, fallbacks) = (RwLock::new(Roles::of(set)), Arc::default());
        Self { roles, controls: Vec::new(), printer, fallbacks, simulated: None }
    }

    /// Has each connection call `plugin_control_<id>` once, as soon as its plugin is enabled.
    /// An error code ends the connection.
    pub fn with_control(mut self, id: u64, inputs: impl Into<Vec<Value>>) -> Self {
        self.controls.push((id, inputs.into()));
        self
    }

    /// Has `printer` take each line that a plugin prints, after the plugin's name.
    pub fn with_printer(self, printer: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        Self { printer: Arc::new(printer), ..self }
    }

    /// Makes a simulation repeatable. The first connection's clock starts at `origin` and each
    /// other's a second later, so that plugins that draw random numbers from it draw different ones.
    pub fn with_simulated_clock(self, origin: Timestamp) -> Self {
        Self { simulated: Some((origin, AtomicU32::new(0))), ..self }
    }

    /// How often a controller or a scheduler has failed, so that the configured one took over.
    pub fn fallbacks(&self) -> u64 {
        self.fallbacks.load(Ordering::Relaxed)
    }

    fn instance(&self, plugin: PluginSet) -> Instance {
        Instance::new(plugin, self.fallbacks.clone())
    }

    /// The plugins of one role, if there are any.
    fn current(&self, role: fn(&Roles) -> &PluginSet) -> Option<PluginSet> {
        let roles = self.roles.read().unwrap_or_else(PoisonError::into_inner);
        Some(role(&roles)).filter(|set| !set.plugins().is_empty()).cloned()
    }

    /// The time of day at which a controller or a scheduler starts, and where it prints.
    fn surroundings(&self) -> (Timestamp, Printer) {
        let now = self.simulated.as_ref().map_or_else(Timestamp::now, |(first, _)| *first);
        (now, self.printer.clone())
    }

    /// Changes what new connections get. The others keep their plugins.
    pub fn replace(&self, set: PluginSet) {
        *self.roles.write().unwrap_or_else(PoisonError::into_inner) = Roles::of(set);
    }
}

impl ExtensionFactory for Plugins {
    fn extension(&self) -> Option<Box<dyn Extension>> {
        let set = self.current(|it| &it.extension)?;
        let origin = self.simulated.as_ref().map(|(first, count)| {
            let later = Duration::from_secs(count.fetch_add(1, Ordering::Relaxed).into());
            Timestamp(first.0.saturating_add(later))
        });
        let (controls, printer) = (self.controls.clone(), self.printer.clone());
        Some(Box::new(Attached::new(Setup { set, controls, printer, origin })))
    }

    fn controller(
        &self,
        configured: Box<dyn Controller>,
        datagram_size: u64,
    ) -> Box<dyn Controller> {
        let Some(plugin) = self.current(|it| &it.controller) else { return configured };
        Box::new(PluginController::new(
            self.instance(plugin),
            configured,
            datagram_size,
            self.surroundings(),
        ))
    }

    fn scheduler(&self, configured: Box<dyn Scheduler>) -> Box<dyn Scheduler> {
        let Some(plugin) = self.current(|it| &it.scheduler) else { return configured };
        Box::new(PluginScheduler::new(self.instance(plugin), configured, self.surroundings()))
    }

    fn protects_traffic(&self) -> bool {
        self.current(|it| &it.all)
            .is_some_and(|set| set.plugins().iter().any(Plugin::protects_traffic))
    }
}

impl fmt::Debug for Plugins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugins")
            .field(&self.current(|it| &it.all).as_ref().map(PluginSet::plugins))
            .finish()
    }
}
