//! The plugins that new connections get.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use eddy_core::extension::{Extension, ExtensionFactory};
use eddy_plugin::abi::{Timestamp, Value};
use eddy_plugin::{Plugin, PluginSet};

use crate::attached::{Attached, Setup};
use crate::fields::Printer;

/// Gives each new connection instances of a [`PluginSet`].
///
/// It goes in [`TransportConfig::extension`](eddy_core::TransportConfig::extension).
pub struct Plugins {
    set: RwLock<PluginSet>,
    controls: Vec<(u64, Vec<Value>)>,
    printer: Printer,
    /// The first connection's time of day, and how many have begun.
    simulated: Option<(Timestamp, AtomicU32)>,
}

impl Plugins {
    /// What the plugins print goes to `tracing`, at the info level.
    pub fn new(set: PluginSet) -> Self {
        let printer = Arc::new(|plugin: &str, text: &str| tracing::info!(plugin, "{text}"));
        Self { set: RwLock::new(set), controls: Vec::new(), printer, simulated: None }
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

    fn current(&self) -> PluginSet {
        self.set.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Changes what new connections get. The others keep their plugins.
    pub fn replace(&self, set: PluginSet) {
        *self.set.write().unwrap_or_else(PoisonError::into_inner) = set;
    }
}

impl ExtensionFactory for Plugins {
    fn extension(&self) -> Option<Box<dyn Extension>> {
        let set = Some(self.current()).filter(|set| !set.plugins().is_empty())?;
        let origin = self.simulated.as_ref().map(|(first, count)| {
            let later = Duration::from_secs(count.fetch_add(1, Ordering::Relaxed).into());
            Timestamp(first.0.saturating_add(later))
        });
        let (controls, printer) = (self.controls.clone(), self.printer.clone());
        Some(Box::new(Attached::new(Setup { set, controls, printer, origin })))
    }

    fn protects_traffic(&self) -> bool {
        self.current().plugins().iter().any(Plugin::protects_traffic)
    }
}

impl fmt::Debug for Plugins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugins").field(&self.current().plugins()).finish()
    }
}
