//! One compiled plugin.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use wasmtime::{ExternType, FuncType, InstancePre, Module, ModuleExport, UnknownImportError};

use crate::abi::{Anchor, Routine};
use crate::bundled::BUNDLED;
use crate::error::LoadError;
use crate::policy::Permissions;
use crate::runtime::{self, Context};

/// The largest module. Compiling takes time and memory in proportion.
const MAX_MODULE: usize = 4 << 20;
const MAX_ENTRY_POINTS: usize = 1024;

/// A plugin, compiled and ready to be instantiated for any number of connections.
///
/// Clones share the code.
#[derive(Clone)]
pub struct Plugin {
    name: Arc<str>,
    pub(crate) code: Arc<Compiled>,
    /// What it may do.
    pub permissions: Permissions,
}

pub(crate) struct Compiled {
    pub(crate) linked: InstancePre<Context>,
    pub(crate) memory: ModuleExport,
    initial_memory: u64,
    entry_points: Vec<EntryPoint>,
}

/// A function of a plugin that the host calls.
#[derive(Clone, Copy)]
pub struct EntryPoint {
    /// Whether it defines the routine or hooks it.
    pub anchor: Anchor,
    /// The routine.
    pub routine: Routine,
    pub(crate) export: ModuleExport,
}

impl Plugin {
    /// Compiles the [bundled](BUNDLED) plugin of this name or, if there is none, the file.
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
    pub fn new(name: &str, wasm: &[u8]) -> Result<Self, LoadError> {
        let refuse = |reason: String| LoadError::NotAPlugin { plugin: name.to_owned(), reason };
        if !wasm.starts_with(b"\0asm") {
            return Err(refuse("it is not a WebAssembly module in binary form".into()));
        } else if wasm.len() > MAX_MODULE {
            return Err(refuse("it is larger than 4 MiB; build it with --release".into()));
        }
        let linker = runtime::linker().map_err(LoadError::Engine)?;
        let module = Module::from_binary(linker.engine(), wasm)
            .map_err(|error| refuse(format!("its code is invalid ({})", error.root_cause())))?;
        let linked = linker.instantiate_pre(&module).map_err(|error| {
            match error.downcast_ref::<UnknownImportError>() {
                Some(missing) => LoadError::MissingImport {
                    plugin: name.to_owned(),
                    import: format!("{}.{}", missing.module(), missing.name()),
                },
                None => refuse(error.to_string()),
            }
        })?;
        let code = Compiled::new(linked).map_err(refuse)?;
        Ok(Self { name: name.into(), code: Arc::new(code), permissions: Permissions::default() })
    }

    /// Its name, or the path that it was loaded from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The routines that it defines or hooks.
    pub fn entry_points(&self) -> &[EntryPoint] {
        &self.code.entry_points
    }

    /// The host functions that it calls, without the `_from_plugin` that ends each name.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        let imports = self.code.linked.module().imports();
        imports.map(|import| import.name().trim_end_matches("_from_plugin"))
    }

    /// The bytes of memory with which an instance starts. Only the pages that it touches are real.
    pub fn initial_memory(&self) -> u64 {
        self.code.initial_memory
    }
}

impl Compiled {
    fn new(linked: InstancePre<Context>) -> Result<Self, String> {
        let module = linked.module();
        let (Some(ExternType::Memory(ty)), Some(memory)) =
            (module.get_export("memory"), module.get_export_index("memory"))
        else {
            return Err("it exports no memory".into());
        };
        let mut entry_points = Vec::new();
        for export in module.exports().filter(|it| it.ty().func().is_some_and(is_entry_point)) {
            let name = export.name();
            let ((anchor, routine), export) = Routine::from_export(name)
                .zip(module.get_export_index(name))
                .ok_or_else(|| format!("{name:?} lacks a hexadecimal number or is too long"))?;
            entry_points.push(EntryPoint { anchor, routine, export });
        }
        match entry_points.len() {
            0 => Err("it exports no function of type (i32) -> i64".into()),
            1..=MAX_ENTRY_POINTS => {
                let initial_memory = ty.minimum().saturating_mul(ty.page_size());
                Ok(Self { linked, memory, initial_memory, entry_points })
            }
            _ => Err(format!("it exports more than {MAX_ENTRY_POINTS} routines")),
        }
    }
}

fn is_entry_point(ty: &FuncType) -> bool {
    ty.params().map(|it| it.is_i32()).eq([true]) && ty.results().map(|it| it.is_i64()).eq([true])
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.name).field(&self.permissions).finish()
    }
}

impl fmt::Debug for EntryPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.anchor, self.routine)
    }
}
