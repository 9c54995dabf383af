//! Finds and runs the `eddy` binary and the external peers.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::credentials::Credentials;
use crate::setup::{LOOPBACK, PATIENCE, TIME_LIMIT};

/// The `eddy` binary.
pub fn eddy() -> Result<PathBuf> {
    let path = env::var_os("EDDY_BIN").filter(|path| !path.is_empty());
    path.map(PathBuf::from).context("EDDY_BIN is not set: use harness/run, which builds `eddy`")
}

/// A program that `scripts/install-peers` installs.
pub fn peer(name: &str) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let folder = variable("EDDY_PEERS").or_else(|| Some(cache?.join("eddy-peers")));
    let path = folder.unwrap_or_default().join("bin").join(name);
    ensure!(path.is_file(), "{} is missing: run harness/scripts/install-peers", path.display());
    Ok(path)
}

/// `eddy serve` for `folder`, on a free loopback port.
pub fn eddy_serve(folder: &Path, credentials: &Credentials) -> Result<Command> {
    let mut command = Command::new(eddy()?);
    command.arg("serve").arg(folder).args(["--listen", &LOOPBACK.to_string()]);
    command.arg("--cert").arg(&credentials.cert).arg("--key").arg(&credentials.key);
    Ok(command)
}

/// The same with one worker, as the benchmarks' other servers have.
pub fn eddy_serve_on_one_core(folder: &Path, credentials: &Credentials) -> Result<Command> {
    let mut command = eddy_serve(folder, credentials)?;
    command.args(["--workers", "1"]);
    Ok(command)
}

/// `eddy get`, trusting `credentials` and writing its [`GetStats`] to `stats`.
pub fn eddy_get(credentials: &Credentials, stats: &Path) -> Result<Command> {
    let mut command = Command::new(eddy()?);
    command.arg("get").arg("--cacert").arg(&credentials.cert).arg("--stats-json").arg(stats);
    Ok(command)
}

/// nginx in the foreground and in one process, with `server` as the directives of its only server
/// and its own files in `folder`. Returns when its sockets are open.
pub fn nginx(folder: &Path, credentials: &Credentials, server: &str) -> Result<Process> {
    start_nginx(&mut nginx_command(folder, credentials, server)?)
}

/// Writes that configuration, and gives the command for [`start_nginx`].
pub fn nginx_command(folder: &Path, credentials: &Credentials, server: &str) -> Result<Command> {
    let Credentials { cert, key } = credentials;
    let temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path temporary;")).concat();
    let config = format!(
        "daemon off; master_process off; pid pid; error_log stderr notice;
        events {{ worker_connections 4096; }}
        http {{ {temporary} access_log off; server {{
            ssl_certificate {cert:?}; ssl_certificate_key {key:?}; {server}
        }} }}"
    );
    fs::write(folder.join("nginx.conf"), config)?;
    let mut command = Command::new(peer("nginx")?);
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    Ok(command)
}

/// Returns when nginx's sockets are open.
pub fn start_nginx(command: &mut Command) -> Result<Process> {
    let mut process = Process::start(command)?;
    process.line(|line| line.contains("getrlimit"))?;
    Ok(process)
}

/// A port that was free on UDP and on TCP a moment ago. nginx cannot choose one itself.
pub fn free_port() -> Result<u16> {
    loop {
        let address = TcpListener::bind(LOOPBACK)?.local_addr()?;
        if UdpSocket::bind(address).is_ok() {
            return Ok(address.port());
        }
    }
}

/// What `eddy get --stats-json` reports.
#[derive(Deserialize)]
pub struct GetStats {
    pub quic_version: Option<String>,
    pub http_version: String,
    pub bytes: u64,
    pub seconds: f64,
    pub stream_bytes_received: u64,
    pub stream_bytes_copied: u64,
    pub paths: Vec<PathStats>,
}

#[derive(Deserialize)]
pub struct PathStats {
    pub bytes_received: u64,
}

impl GetStats {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }
}

/// A child process whose messages are kept, and which is killed when this is dropped.
pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
    peak_rss: u64,
}

impl Process {
    /// Starts `command` with both of its outputs going to the log.
    pub fn start(command: &mut Command) -> Result<Self> {
        Self::spawn(command, None)
    }

    /// Starts `command` with only its standard error going to the log.
    pub fn start_with_output(command: &mut Command, output: impl Into<Stdio>) -> Result<Self> {
        Self::spawn(command, Some(output.into()))
    }

    fn spawn(command: &mut Command, output: Option<Stdio>) -> Result<Self> {
        let name = format!("{command:?}");
        let log = NamedTempFile::new()?;
        let to_log = || log.as_file().try_clone().map(Stdio::from);
        command.stdin(Stdio::null()).stdout(output.map_or_else(to_log, Ok)?).stderr(to_log()?);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, child, log, peak_rss: 0 })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The reading end of a piped standard output.
    pub fn take_output(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    /// What the process has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Waits for a successful exit.
    pub fn wait(&mut self, limit: Duration) -> Result<()> {
        let status = self.poll(limit, "did not finish", |process| {
            process.peak_rss();
            Ok(process.child.try_wait()?)
        })?;
        ensure!(status.success(), "{} ended with {status}:\n{}", self.name, self.log());
        Ok(())
    }

    /// Waits until the process has printed a whole line that `wanted` accepts.
    pub fn line(&mut self, wanted: impl Fn(&str) -> bool) -> Result<String> {
        self.line_within(PATIENCE, wanted)
    }

    /// The same for a process that is slow to start.
    pub fn line_within(
        &mut self,
        limit: Duration,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<String> {
        self.poll(limit, "did not print the expected line", |process| {
            let log = process.log();
            let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            Ok(lines.map(str::trim).find(|line| wanted(line)).map(String::from))
        })
    }

    /// Waits until `wanted` accepts all that the process has printed.
    pub fn log_within(&mut self, limit: Duration, wanted: impl Fn(&str) -> bool) -> Result<()> {
        self.poll(
            limit,
            "did not print what was expected",
            |it| Ok(wanted(&it.log()).then_some(())),
        )
    }

    /// Waits until the process has bound a UDP port. Letting a server choose leaves no race for it.
    pub fn udp_address(&mut self) -> Result<SocketAddr> {
        self.udp_address_on(LOOPBACK.ip())
    }

    /// The same for another address than 127.0.0.1.
    pub fn udp_address_on(&mut self, ip: IpAddr) -> Result<SocketAddr> {
        let port = self.poll(PATIENCE, "did not bind a UDP port", |p| Ok(udp_port(p.id(), ip)))?;
        Ok((ip, port).into())
    }

    /// Asks the process to end, and waits for a successful exit.
    pub fn terminate(&mut self) -> Result<()> {
        // Once the child has been reaped, its ID may be another's.
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.id().try_into()?), Signal::SIGTERM)?;
        }
        self.wait(TIME_LIMIT)
    }

    /// The most bytes that the process has had resident, as last seen while it lived.
    ///
    /// `wait4` is no substitute: its figure includes the parent's memory from before `exec`.
    pub fn peak_rss(&mut self) -> u64 {
        self.peak_rss = self.peak_rss.max(self.memory("VmHWM:").unwrap_or(0));
        self.peak_rss
    }

    /// The bytes that the process has resident now.
    pub fn rss(&self) -> Result<u64> {
        self.memory("VmRSS:").with_context(|| format!("{} has ended:\n{}", self.name, self.log()))
    }

    fn memory(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    }

    fn poll<T>(
        &mut self,
        limit: Duration,
        failure: &str,
        mut probe: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Instant::now() + limit;
        loop {
            let last_chance = self.child.try_wait()?.is_some() || Instant::now() > deadline;
            if let Some(found) = probe(self)? {
                return Ok(found);
            }
            if last_chance {
                bail!("{} {failure}:\n{}", self.name, self.log());
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The port of the process's UDP socket on `ip`, found by its inode.
fn udp_port(pid: u32, ip: IpAddr) -> Option<u16> {
    let (table, octets) = match ip {
        IpAddr::V4(ip) => ("udp", ip.octets().to_vec()),
        IpAddr::V6(ip) => ("udp6", ip.octets().to_vec()),
    };
    let words = octets.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
    let ip: String = words.map(|word| format!("{word:08X}")).collect();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?;
    let open: Vec<_> = descriptors.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok()).collect();
    fs::read_to_string(format!("/proc/{pid}/net/{table}")).ok()?.lines().find_map(|row| {
        let columns: Vec<_> = row.split_whitespace().collect();
        let socket = format!("socket:[{}]", columns.get(9)?);
        open.iter().find(|target| *target == OsStr::new(&socket))?;
        u16::from_str_radix(columns[1].strip_prefix(&ip)?.strip_prefix(':')?, 16).ok()
    })
}
