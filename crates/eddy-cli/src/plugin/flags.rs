//! `--plugin` and the flags that go with it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use clap::ValueEnum;
use eddy_quic::extension::ExtensionFactory;
use eddy_quic::plugin::abi::{Anchor, Routine, Timestamp, Value};
use eddy_quic::plugin::{Limits, Plugin, PluginSet, Plugins};

use crate::failure::{Exit, Failure, note};
use crate::units;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct PluginArgs {
    /// Run a Core QUIC plugin on each connection: a .wasm file, or ack-logger, bdp-frame,
    /// dummy-frame, privacy-padding or probe-path. Repeatable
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

impl PluginArgs {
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

    /// Like [`factory`](Self::factory), with a time of day that depends only on `seed`.
    pub(crate) fn simulated(&self, seed: u64) -> Result<Factory, Failure> {
        let origin = std::time::Duration::new(1_700_000_000, (seed % 1_000_000_000) as u32);
        let plugins = self.is_used().then(|| self.load()).transpose()?;
        Ok(plugins.map(|it| Arc::new(it.with_simulated_clock(Timestamp(origin))) as _))
    }

    /// Whether the plugins can be loaded. Their folder is not created for this.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match &self.plugin_dir {
            Some(file) if file.is_file() => Err(Failure::file("create", file, "it is a file")),
            _ if self.is_used() => self.compile().map(drop),
            _ => Ok(()),
        }
    }

    fn load(&self) -> Result<Plugins, Failure> {
        if let Some(folder) = &self.plugin_dir {
            std::fs::create_dir_all(folder).map_err(|e| Failure::file("create", folder, e))?;
        }
        let plugins = Plugins::new(self.compile()?)
            .with_printer(|plugin, text| note(format_args!("{plugin}: {text}")));
        Ok(self
            .plugin_control
            .iter()
            .fold(plugins, |it, (id, inputs)| it.with_control(*id, &inputs[..])))
    }

    fn compile(&self) -> Result<PluginSet, Failure> {
        let mut named = self.plugin_deny.iter().filter_map(|denial| denial.plugin.as_ref());
        if let Some(stranger) = named.find(|it| !self.plugins.contains(it)) {
            let message =
                format!("--plugin-deny names {}, but no --plugin does", stranger.display());
            return Err(Exit::Usage.with(message));
        }
        let plugins: Vec<_> =
            self.plugins.iter().map(|it| self.plugin(it)).collect::<Result<_, _>>()?;
        for (id, _) in &self.plugin_control {
            let (routine, mut entry_points) =
                (Routine::Control(*id), plugins.iter().flat_map(Plugin::entry_points));
            if !entry_points.any(|it| (it.anchor, it.routine) == (Anchor::Define, routine)) {
                return Err(Exit::Usage.with(format_args!("no plugin defines {routine}")));
            }
        }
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
