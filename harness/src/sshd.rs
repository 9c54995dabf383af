//! A real sshd, and the settings with which ssh reaches it as [`ALIAS`]. It needs root.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::programs::{self, Process};
use crate::setup::PATIENCE;

/// A name that only ssh's configuration knows.
pub const ALIAS: &str = "far";

pub struct Sshd {
    _process: Process,
    folder: TempDir,
}

impl Sshd {
    /// Listens on port 22 of `ip`, in this thread's network namespace.
    pub fn start(ip: IpAddr) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let at = folder.path().display();
        for key in ["host", "user"] {
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-qt", "ed25519", "-N", "", "-f"]).arg(folder.path().join(key));
            Process::start(&mut keygen)?.wait(PATIENCE)?;
        }
        // Its own home keeps the user's start-up files out of the times.
        let server = format!(
            "ListenAddress {ip}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nPidFile none\n\
             StrictModes no\nUsePAM no\nSubsystem sftp internal-sftp\nSetEnv HOME={at} PATH={at}:{}\n",
            std::env::var("PATH")?
        );
        let client = format!(
            "Host {ALIAS}\nHostName {ip}\nUser root\nIdentityFile {at}/user\nIdentitiesOnly yes\nBatchMode yes\n\
             UserKnownHostsFile {at}/known\nHostKeyAlias {ALIAS}\n"
        );
        let known = format!("{ALIAS} {}", fs::read_to_string(folder.path().join("host.pub"))?);
        let eddy = format!("#!/bin/sh\necho $$ >{at}/pid\nexec {:?} \"$@\"\n", programs::eddy()?);
        for (name, text) in
            [("sshd_config", server), ("ssh_config", client), ("known", known), ("eddy", eddy)]
        {
            fs::write(folder.path().join(name), text)?;
        }
        fs::set_permissions(folder.path().join("eddy"), PermissionsExt::from_mode(0o755))?;
        // Debian's sshd confines its children to this folder, which only its service creates.
        fs::create_dir_all("/run/sshd")?;
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-De", "-f"]).arg(folder.path().join("sshd_config"));
        let mut process = Process::start(&mut sshd).context("install openssh-server")?;
        process.line(|line| line.contains("Server listening"))?;
        Ok(Self { _process: process, folder })
    }

    /// The file for `ssh -F`.
    pub fn config(&self) -> PathBuf {
        self.folder.path().join("ssh_config")
    }

    /// The command for `-e`.
    pub fn ssh(&self) -> String {
        format!("ssh -F {}", self.config().display())
    }

    /// `eddy cp` through this server.
    pub fn eddy_cp(&self) -> Result<Command> {
        let mut command = Command::new(programs::eddy()?);
        command.args(["cp", "-e", &self.ssh()]);
        Ok(command)
    }

    /// The last far end that has been started, if it is still running.
    pub fn far_end(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.folder.path().join("pid")).ok()?.trim().parse().ok()?;
        let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        arguments.contains("far-end").then_some(Pid::from_raw(pid))
    }
}

/// `path` on the other side.
pub fn remote(path: &Path) -> String {
    format!("{ALIAS}:{}", path.display())
}
