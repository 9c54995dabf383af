//! A module that has been checked, compiled and linked.

use wasmtime::{
    ExternType, FuncType, InstancePre, Module, ModuleExport, Store, UnknownImportError, format_err,
};

use super::context::{Context, Function, Guest};
use super::engine::linker;
use crate::abi::Routine;
use crate::error::LoadError;
use crate::roster::EntryPoint;

/// The largest module. Compiling takes time and memory in proportion.
pub(crate) const MAX_MODULE: usize = 4 << 20;
const MAX_ENTRY_POINTS: usize = 1024;

pub(crate) struct Code {
    linked: InstancePre<Context>,
    memory: ModuleExport,
    /// One for each of the `entry_points`.
    functions: Vec<ModuleExport>,
    pub(crate) entry_points: Vec<EntryPoint>,
    pub(crate) initial_memory: u64,
}

impl Code {
    pub(crate) fn compile(name: &str, wasm: &[u8]) -> Result<Self, LoadError> {
        let refuse = |reason: String| LoadError::NotAPlugin { plugin: name.to_owned(), reason };
        if !wasm.starts_with(b"\0asm") {
            return Err(refuse("it is not a WebAssembly module in binary form".into()));
        } else if wasm.len() > MAX_MODULE {
            return Err(refuse("it is larger than 4 MiB; build it with --release".into()));
        }
        let linker = linker().map_err(LoadError::Engine)?;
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
        Self::find_exports(linked).map_err(refuse)
    }

    fn find_exports(linked: InstancePre<Context>) -> Result<Self, String> {
        let module = linked.module();
        let (Some(ExternType::Memory(ty)), Some(memory)) =
            (module.get_export("memory"), module.get_export_index("memory"))
        else {
            return Err("it exports no memory".into());
        };
        let (mut entry_points, mut functions) = (Vec::new(), Vec::new());
        for export in module.exports().filter(|it| it.ty().func().is_some_and(is_entry_point)) {
            let name = export.name();
            let ((anchor, routine), function) = Routine::from_export(name)
                .zip(module.get_export_index(name))
                .ok_or_else(|| format!("{name:?} lacks a hexadecimal number or is too long"))?;
            entry_points.push(EntryPoint { anchor, routine });
            functions.push(function);
        }
        match entry_points.len() {
            0 => Err("it exports no function of type (i32) -> i64".into()),
            1..=MAX_ENTRY_POINTS => {
                let initial_memory = ty.minimum().saturating_mul(ty.page_size());
                Ok(Self { linked, memory, functions, entry_points, initial_memory })
            }
            _ => Err(format!("it exports more than {MAX_ENTRY_POINTS} routines")),
        }
    }

    pub(crate) fn imports(&self) -> impl Iterator<Item = &str> {
        self.linked.module().imports().map(|import| import.name())
    }

    /// Adds a guest to `store`, and its entry points to `table`.
    pub(super) fn instantiate(
        &self,
        store: &mut Store<Context>,
        table: &mut Vec<Function>,
    ) -> wasmtime::Result<()> {
        let guest = Guest::new().ok_or_else(|| format_err!("too many instances"))?;
        store.data_mut().guests.push(guest);
        let instance = self.linked.instantiate(&mut *store)?;
        let memory = instance.get_module_export(&mut *store, &self.memory);
        store.data_mut().guest().memory = memory.and_then(|memory| memory.into_memory());
        for export in &self.functions {
            let function = instance.get_module_export(&mut *store, export);
            let function = function.and_then(|export| export.into_func());
            table.push(function.ok_or_else(|| format_err!("lost an export"))?.typed(&*store)?);
        }
        Ok(())
    }
}

fn is_entry_point(ty: &FuncType) -> bool {
    ty.params().map(|it| it.is_i32()).eq([true]) && ty.results().map(|it| it.is_i64()).eq([true])
}
