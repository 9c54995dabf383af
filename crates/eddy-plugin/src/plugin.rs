//! One compiled plugin.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::abi::{Anchor, Routine};
use crate::bundled::BUNDLED;
use crate::error::LoadError;
use crate::policy::Permissions;
use crate::roster::{EntryPoint, Member};
use crate::runtime::{Code, MAX_MODULE};

/// The frame type (RFC 9000 §19.1).
const PADDING: u64 = 0;

/// A plugin, compiled and ready to be instantiated for any number of connections.
///
/// Clones share the code.
///
/// ```
/// let mut plugin = eddy_plugin::Plugin::load("ack-logger")?;
/// plugin.permissions.write = false;
/// assert!(plugin.imports().any(|import| import == "create_file"));
/// # Ok::<(), eddy_plugin::LoadError>(())
/// ```
#[derive(Clone)]
pub struct Plugin {
    name: Arc<str>,
    code: Arc<Code>,
    /// What it may do.
    pub permissions: Permissions,
}

impl Plugin {
    /// Compiles the [bundled](BUNDLED) plugin of this name or, if there is none, the file.
    ///
    /// # Errors
    /// If the file cannot be read, and as for [`new`](Self::new).
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = name_or_path.as_ref();
        if let Some((name, wasm)) = BUNDLED.iter().find(|(name, _)| path.as_os_str() == *name) {
            return Self::new(name, wasm);
        }
        let (plugin, mut wasm) = (path.display().to_string(), Vec::new());
        match File::open(path).and_then(|f| f.take(MAX_MODULE as u64 + 1).read_to_end(&mut wasm)) {
            Ok(_) => Self::new(&plugin, &wasm),
            Err(e) if e.kind() == io::ErrorKind::NotFound => Err(LoadError::NotFound { plugin }),
            Err(cause) => Err(LoadError::Read { plugin, cause }),
        }
    }

    /// Compiles a module of up to 4 MiB. Errors and logs call it `name`.
    ///
    /// # Errors
    /// If it is larger, is invalid, or does not have a plugin's imports and exports.
    pub fn new(name: &str, wasm: &[u8]) -> Result<Self, LoadError> {
        let code = Arc::new(Code::compile(name, wasm)?);
        Ok(Self { name: name.into(), code, permissions: Permissions::default() })
    }

    /// Its name, or the path that it was loaded from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The routines that it defines or hooks.
    pub fn entry_points(&self) -> &[EntryPoint] {
        &self.code.entry_points
    }

    /// Whether it defines `routine`.
    pub fn defines(&self, routine: Routine) -> bool {
        self.entry_points().iter().any(|it| (it.anchor, it.routine) == (Anchor::Define, routine))
    }

    /// Whether it defines any routine of a congestion controller.
    pub fn is_controller(&self) -> bool {
        self.entry_points()
            .iter()
            .any(|it| it.routine.is_of_controller() && self.defines(it.routine))
    }

    /// Whether traffic should not go round it: it sends PADDING frames, or says so by exporting a
    /// routine named `protects_traffic`, which is never called.
    pub fn protects_traffic(&self) -> bool {
        self.entry_points().iter().any(|it| match (it.anchor, it.routine) {
            (Anchor::Define, Routine::PrepareFrame(PADDING)) => true,
            (Anchor::Define, Routine::Custom(name)) => name.to_string() == "protects_traffic",
            _ => false,
        })
    }

    /// The host functions that it calls, without the `_from_plugin` that ends each name.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.code.imports().map(|name| name.trim_end_matches("_from_plugin"))
    }

    /// The bytes of memory with which an instance starts. Only the pages that it touches are real.
    pub fn initial_memory(&self) -> u64 {
        self.code.initial_memory
    }

    pub(crate) fn code(&self) -> &Code {
        &self.code
    }

    pub(crate) fn member(&self) -> Member {
        Member { name: self.name.clone(), permissions: self.permissions.clone() }
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.name).field(&self.permissions).finish()
    }
}
