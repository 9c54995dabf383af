//! `--plugin` and the flags that go with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use clap::ValueEnum;
use eddy_quic::extension::ExtensionFactory;
use eddy_quic::plugin::abi::{Routine, Timestamp, Value};
use eddy_quic::plugin::{BUNDLED, Limits, Plugin, PluginSet, Plugins};

use crate::failure::{Exit, Failure, note};
use crate::serve::{self, Keys};
use crate::units;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct PluginArgs {
    /// Run a Core QUIC plugin on each connection: a .wasm file, or ack-logger, bdp-frame,
    /// dummy-frame, newreno, privacy-padding, probe-path or round-robin. Repeatable
    #[arg(long = "plugin", value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    /// Let plugins create and replace files in this folder
    #[arg(long, value_name = "DIR", requires = "plugins")]
    plugin_dir: Option<PathBuf>,
    /// Take away some of read, write, send, receive and files, from one plugin or from all
    #[arg(long, value_name = "[PLUGIN=]A,B", requires = "plugins", value_parser = parse_denial)]
    plugin_deny: Vec<Denial>,
    /// The largest congestion window that a plugin can set [default: 16MiB]
    #[arg(long, value_name = "SIZE", requires = "plugins", value_parser = units::size)]
    plugin_max_window: Option<u64>,
    /// Call a plugin's control as each connection starts: a hexadecimal ID, then numbers, true or
    /// false
    #[arg(long, value_name = "ID[=A,B]", requires = "plugins", value_parser = parse_control)]
    plugin_control: Vec<(u64, Vec<Value>)>,
    #[arg(skip)]
    loaded: OnceLock<Arc<Plugins>>,
}

#[derive(Clone, Debug)]
struct Denial {
    plugin: Option<PathBuf>,
    permissions: Vec<Permission>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Permission {
    Read,
    Write,
    Send,
    Receive,
    Files,
}

fn parse_denial(text: &str) -> Result<Denial, String> {
    let (plugin, list) = text.rsplit_once('=').map_or((None, text), |(it, list)| (Some(it), list));
    let permission = |name: &str| {
        let unknown = |_| format!("{name:?} is not one of read, write, send, receive and files");
        Permission::from_str(name.trim(), true).map_err(unknown)
    };
    let permissions = list.split(',').map(permission).collect::<Result<_, _>>()?;
    Ok(Denial { plugin: plugin.map(PathBuf::from), permissions })
}

fn parse_control(text: &str) -> Result<(u64, Vec<Value>), String> {
    let (id, list) = text.split_once('=').unwrap_or((text, ""));
    let id = u64::from_str_radix(id.trim_start_matches("0x"), 16)
        .map_err(|_| format!("{id:?} is not a hexadecimal number"))?;
    let value = |text: &str| {
        let value = text.parse().map(Value::U64).or_else(|_| text.parse().map(Value::Bool));
        value.map_err(|_| format!("{text:?} is not a whole number, true or false"))
    };
    Ok((id, list.split_terminator(',').map(str::trim).map(value).collect::<Result<_, _>>()?))
}

type Factory = Option<Arc<dyn ExtensionFactory>>;

impl Keys for PluginArgs {
    fn set(&mut self, value: serve::Value<'_>) -> Result<bool, Failure> {
        let plugin = |item: serve::Value<'_>| match item.text()? {
            name if is_bundled(&name) => Ok(name.into()),
            _ => item.path(),
        };
        let denial = |item: serve::Value<'_>| {
            let mut denial = item.parse(parse_denial)?;
            let name = denial.plugin.as_deref().and_then(Path::to_str).filter(|it| !is_bundled(it));
            denial.plugin = name.map(|path| item.resolve(path)).or(denial.plugin);
            Ok(denial)
        };
        match value.key() {
            "plugin" => self.plugins = value.list(plugin)?,
            "plugin-dir" => self.plugin_dir = Some(value.path()?),
            "plugin-deny" => self.plugin_deny = value.list(denial)?,
            "plugin-max-window" => self.plugin_max_window = Some(value.parse(units::size)?),
            "plugin-control" => self.plugin_control = value.list(|it| it.parse(parse_control))?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn is_bundled(name: &str) -> bool {
    BUNDLED.iter().any(|&(bundled, _)| bundled == name)
}

impl PluginArgs {
    pub(crate) const KEYS: &[&str] =
        &["plugin", "plugin-dir", "plugin-deny", "plugin-max-window", "plugin-control"];

    /// What goes in the transport settings.
    pub(crate) fn factory(&self) -> Result<Factory, Failure> {
        let loaded = match (self.loaded.get(), self.plugins.is_empty()) {
            (_, true) => return Ok(None),
            (Some(loaded), _) => loaded,
            (None, _) => {
                let plugins = Arc::new(self.load()?);
                self.loaded.get_or_init(|| plugins)
            }
        };
        Ok(Some(loaded.clone()))
    }

    pub(crate) fn is_used(&self) -> bool {
        !self.plugins.is_empty()
    }

    /// Whether a plugin protects the traffic, so that none may go over TCP unless the user allows it.
    pub(crate) fn protects_traffic(&self) -> Result<bool, Failure> {
        let any = |set: PluginSet| set.plugins().iter().any(Plugin::protects_traffic);
        match self.loaded.get() {
            Some(loaded) => Ok(loaded.protects_traffic()),
            None => Ok(self.is_used() && any(self.compile()?)),
        }
    }

    /// Compiles the plugins for simulations: those of the flags, and the `others` that a scenario names.
    pub(crate) fn for_simulation(&self, others: &[&PathBuf]) -> Result<Simulated, Failure> {
        let mut compiled = BTreeMap::new();
        for name in self.plugins.iter().chain(others.iter().copied()) {
            if !compiled.contains_key(name) {
                compiled.insert(name.clone(), self.plugin(name)?);
            }
        }
        self.check_names(&compiled.iter().collect::<Vec<_>>())?;
        self.create_folder()?;
        Ok(Simulated { args: self.clone(), compiled })
    }

    /// Whether the plugins can be loaded. Their folder is not created for this.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match &self.plugin_dir {
            Some(file) if file.is_file() => Err(Failure::file("create", file, "it is a file")),
            _ if self.is_used() => self.compile().map(drop),
            _ => Ok(()),
        }
    }

    fn create_folder(&self) -> Result<(), Failure> {
        let create = |folder| {
            std::fs::create_dir_all(folder).map_err(|e| Failure::file("create", folder, e))
        };
        self.plugin_dir.as_deref().map_or(Ok(()), create)
    }

    fn load(&self) -> Result<Plugins, Failure> {
        self.create_folder()?;
        Ok(self.with_controls(self.compile()?))
    }

    fn with_controls(&self, set: PluginSet) -> Plugins {
        let plugins =
            Plugins::new(set).with_printer(|plugin, text| note(format_args!("{plugin}: {text}")));
        self.plugin_control
            .iter()
            .fold(plugins, |it, (id, inputs)| it.with_control(*id, &inputs[..]))
    }

    fn compile(&self) -> Result<PluginSet, Failure> {
        let plugins: Vec<_> =
            self.plugins.iter().map(|it| self.plugin(it)).collect::<Result<_, _>>()?;
        self.check_names(&self.plugins.iter().zip(&plugins).collect::<Vec<_>>())?;
        self.set_of(plugins)
    }

    /// Whether the denials and the controls are meant for some of these `plugins`.
    fn check_names(&self, plugins: &[(&PathBuf, &Plugin)]) -> Result<(), Failure> {
        let mut named = self.plugin_deny.iter().filter_map(|denial| denial.plugin.as_ref());
        if let Some(stranger) = named.find(|name| plugins.iter().all(|it| it.0 != *name)) {
            let message =
                format!("--plugin-deny names {}, but no --plugin does", stranger.display());
            return Err(Exit::Usage.with(message));
        }
        let mut controls = self.plugin_control.iter().map(|(id, _)| Routine::Control(*id));
        match controls.find(|&routine| !plugins.iter().any(|it| it.1.defines(routine))) {
            Some(routine) => Err(Exit::Usage.with(format_args!("no plugin defines {routine}"))),
            None => Ok(()),
        }
    }

    fn set_of(&self, plugins: Vec<Plugin>) -> Result<PluginSet, Failure> {
        let mut limits = Limits::default();
        limits.window = self.plugin_max_window.unwrap_or(limits.window);
        Ok(PluginSet::new(plugins, limits)?)
    }

    fn plugin(&self, name: &Path) -> Result<Plugin, Failure> {
        let mut plugin = Plugin::load(name)?;
        let granted = &mut plugin.permissions;
        granted.folder = self.plugin_dir.clone();
        let denials =
            self.plugin_deny.iter().filter(|it| it.plugin.as_ref().is_none_or(|it| it == name));
        for permission in denials.flat_map(|denial| &denial.permissions) {
            match permission {
                Permission::Read => granted.read = false,
                Permission::Write => granted.write = false,
                Permission::Send => granted.send = false,
                Permission::Receive => granted.receive = false,
                Permission::Files => granted.folder = None,
            }
        }
        Ok(plugin)
    }
}

/// Plugins that have been compiled once for any number of simulations.
pub(crate) struct Simulated {
    args: PluginArgs,
    compiled: BTreeMap<PathBuf, Plugin>,
}

impl Simulated {
    /// For an end that has its `own` plugins after those of the flags. Its time of day depends only on
    /// the run's `seed` and the end's `number`.
    pub(crate) fn end(&self, own: &[PathBuf], seed: u64, number: u64) -> Result<End, Failure> {
        let names =
            self.args.plugins.iter().chain(own.iter().filter(|it| !self.args.plugins.contains(it)));
        let plugins: Vec<_> = names.filter_map(|name| self.compiled.get(name).cloned()).collect();
        if plugins.is_empty() {
            return Ok(End::default());
        }
        let controller = plugins.iter().find(|it| it.is_controller()).map(|it| it.name().into());
        let origin =
            std::time::Duration::new(1_700_000_000 + 10 * number, (seed % 1_000_000_000) as u32);
        let plugins = self.args.with_controls(self.args.set_of(plugins)?);
        Ok(End {
            plugins: Some(plugins.with_simulated_clock(Timestamp(origin)).into()),
            controller,
        })
    }
}

/// The plugins of one end of a flow in one run.
#[derive(Default)]
pub(crate) struct End {
    plugins: Option<Arc<Plugins>>,
    /// The name of the one that is its congestion controller.
    pub(crate) controller: Option<String>,
}

impl End {
    pub(crate) fn factory(&self) -> Factory {
        self.plugins.clone().map(|it| it as _)
    }

    /// Whether a built-in controller or scheduler has taken over from a plugin.
    pub(crate) fn has_fallen_back(&self) -> bool {
        self.plugins.as_ref().is_some_and(|it| it.fallbacks() > 0)
    }
}
