//! The contenders, and how each one's server and client are started.

use std::env;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use harness::credentials::Credentials;
use harness::emulated::Host;
use harness::programs::{self, Process};
use tempfile::TempDir;

use crate::contender::name_of;
use crate::transfer::write_pattern_to;

const PORT: u16 = 4433;
/// The most flows in one run.
const MAX_FLOWS: usize = 2;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    /// `eddy get` from `eddy serve`, with default settings
    Eddy,
    /// curl from nginx, over the kernel's TCP with BBR
    LinuxBbr,
    /// The same with Cubic
    LinuxCubic,
    /// quinn with its BBR
    Quinn,
    /// quiche with its BBRv2
    Quiche,
    /// Eddy with its built-in NewReno
    EddyNewreno,
    /// Eddy with NewReno as a plugin
    EddyPlugin,
}

impl Program {
    /// Each stack with its usual settings.
    pub const STACKS: &[Self] =
        &[Self::Eddy, Self::LinuxBbr, Self::LinuxCubic, Self::Quinn, Self::Quiche];

    /// Should `eddy get` fall back to TCP, it gets the kernel's usual controller.
    pub fn tcp_controller(self) -> &'static str {
        if self == Self::LinuxBbr { "bbr" } else { "cubic" }
    }
}

/// What all runs share: a certificate, and files of the pattern that are named by their size.
pub struct Site {
    folder: TempDir,
    credentials: Credentials,
}

impl Site {
    pub fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("files"))?;
        let servers = (0..MAX_FLOWS).map(|flow| Host::Server.address(flow).to_string());
        Ok(Self { credentials: Credentials::generate_for(folder.path(), servers)?, folder })
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    fn files(&self) -> PathBuf {
        self.folder.path().join("files")
    }

    pub fn provide(&self, bytes: u64) -> Result<()> {
        let path = self.files().join(bytes.to_string());
        if path.exists() { Ok(()) } else { write_pattern_to(&path, bytes) }
    }
}

/// One program's server and client in one run.
pub struct Flow<'a> {
    pub program: Program,
    pub index: usize,
    pub bytes: u64,
    pub site: &'a Site,
    /// An empty folder, so that no program finds what an earlier run has saved.
    pub home: &'a Path,
}

impl Flow<'_> {
    /// Starts the server in this thread's namespace, and returns when it listens.
    pub fn serve(&self) -> Result<(Process, SocketAddr)> {
        match self.program {
            Program::EddyNewreno => self.serve_with(&["--cc=newreno".into()], ""),
            Program::EddyPlugin => self.serve_with(&["--plugin=newreno".into()], ""),
            _ => self.serve_with(&[], ""),
        }
    }

    /// The same with more `flags` for Eddy, or more `directives` for nginx.
    pub fn serve_with(&self, flags: &[String], directives: &str) -> Result<(Process, SocketAddr)> {
        let address = SocketAddr::from((Host::Server.address(self.index), PORT));
        let (files, credentials) = (self.site.files(), &self.site.credentials);
        match self.program {
            Program::Eddy | Program::EddyNewreno | Program::EddyPlugin => {
                let mut command = self.confine(Command::new(programs::eddy()?));
                command.arg("serve").arg(files).args(["--listen", &address.to_string()]);
                command.arg("--cert").arg(&credentials.cert).arg("--key").arg(&credentials.key);
                let mut server = Process::start(command.args(flags))?;
                server.line(|line| line.contains(&format!("https://{address}")))?;
                Ok((server, address))
            }
            Program::LinuxBbr | Program::LinuxCubic => {
                let server = format!("listen {address} ssl; root {files:?}; {directives}");
                let command = programs::nginx_command(self.home, credentials, &server)?;
                Ok((programs::start_nginx(&mut self.confine(command))?, address))
            }
            Program::Quinn | Program::Quiche => {
                let mut server = Process::start(&mut self.peer(Host::Server)?)?;
                let line = server.line(|line| line.starts_with("listening on"))?;
                Ok((server, line.rsplit(' ').next().context("no address")?.parse()?))
            }
        }
    }

    /// The client, which writes the download to standard output.
    pub fn client(&self, server: SocketAddr) -> Result<Command> {
        let mut command;
        match self.program {
            Program::Eddy | Program::EddyNewreno | Program::EddyPlugin => {
                command = self.confine(Command::new(programs::eddy()?));
                command.arg("get");
            }
            Program::LinuxBbr | Program::LinuxCubic => {
                command = self.confine(Command::new(programs::peer("curl")?));
                command.args(["--silent", "--show-error", "--fail"]);
            }
            Program::Quinn | Program::Quiche => {
                command = self.peer(Host::Client)?;
                command.arg(server.to_string());
                return Ok(command);
            }
        }
        command.arg("--cacert").arg(&self.site.credentials.cert);
        command.arg(format!("https://{server}/{}", self.bytes));
        Ok(command)
    }

    fn peer(&self, host: Host) -> Result<Command> {
        let mut command = self.confine(Command::new(env::current_exe()?));
        command.args(["peer", &name_of(&self.program)]).arg(self.site.credentials.folder());
        command.args([host.address(self.index).to_string(), self.bytes.to_string()]);
        Ok(command)
    }

    /// Keeps the caller's proxies and caches from a program, and has the kernel kill it when the
    /// thread that starts it ends, even if this process is killed.
    fn confine(&self, program: Command) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program.get_program()).args(program.get_args());
        command.env_clear().env("HOME", self.home).envs(env::var_os("PATH").map(|it| ("PATH", it)));
        command
    }
}
