//! Installs Eddy's C library, and builds programs with it as a user would: outside the checkout, with
//! the system's compiler and pkg-config.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/eddy-capi/examples");
const OWN_PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/c");

#[derive(Clone, Copy, PartialEq)]
pub enum Linking {
    Shared,
    Static,
}

/// A prefix with the library, and copies of the programs' sources.
pub struct CLibrary(TempDir);

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

impl CLibrary {
    pub fn install() -> Result<Self> {
        let is_built = env::var_os("EDDY_LIBS").is_some_and(|path| !path.is_empty());
        ensure!(is_built, "EDDY_LIBS is not set: use harness/run, which builds the C library");
        let prefix = tempfile::tempdir()?;
        output(Command::new(Path::new(EXAMPLES).join("../install")).arg(prefix.path()))?;
        for source in fs::read_dir(EXAMPLES)?.chain(fs::read_dir(OWN_PROGRAMS)?) {
            let source = source?;
            fs::copy(source.path(), prefix.path().join(source.file_name()))?;
        }
        Ok(Self(prefix))
    }

    /// Compiles `NAME.c` with these `flags` and without a warning, and gives the program.
    pub fn build(&self, name: &str, linking: Linking, flags: &[&str]) -> Result<PathBuf> {
        let (prefix, lib) = (self.0.path(), self.0.path().join("lib"));
        let mut query = Command::new("pkg-config");
        query.env("PKG_CONFIG_PATH", lib.join("pkgconfig")).args(["--cflags", "--libs", "eddy"]);
        let options = match linking {
            Linking::Shared => output(&mut query)? + &format!(" -Wl,-rpath,{}", lib.display()),
            Linking::Static => output(query.arg("--static"))?.replace("-leddy", "-l:libeddy.a"),
        };
        let mut compiler = Command::new("cc");
        compiler.current_dir(prefix).args(["-Wall", "-Wextra", "-Werror", "-o", name]).args(flags);
        output(compiler.arg(format!("{name}.c")).args(options.split_whitespace()))?;
        Ok(prefix.join(name))
    }
}
