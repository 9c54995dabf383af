//! Two network namespaces joined by two shaped links, and `eddy get` across them. It needs root.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::credentials::Credentials;
use crate::data::{Hasher, Sink, seeded};
use crate::programs::{self, GetStats, Process};
use crate::setup::{PATIENCE, TIME_LIMIT};

/// The rate of each link, in each direction.
pub const MBIT_PER_S: u32 = 50;

/// A network namespace that is deleted when this is dropped.
struct Namespace(String);

impl Namespace {
    fn new() -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("eddy-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        run(&format!("ip netns add {name}"))
            .context("network namespaces need root and iproute2")?;
        Ok(Self(name))
    }

    fn eddy(&self) -> Result<Command> {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0]).arg(programs::eddy()?);
        Ok(command)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = run(&format!("ip netns delete {}", self.0));
    }
}

fn run(line: &str) -> Result<()> {
    let words: Vec<_> = line.split(' ').collect();
    Process::start(Command::new(words[0]).args(&words[1..]))?.wait(PATIENCE)
}

/// On link `n`, the client is 10.0.n.1 and `eddy serve` is 10.0.n.2.
pub struct Links {
    _server: Process,
    client: Namespace,
    far: Namespace,
    folder: TempDir,
    size: usize,
    hash: String,
}

/// How a download uses the links.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    First,
    Both,
    /// Both, until this one is taken down halfway.
    Losing(u8),
}

/// A download whose hash was right.
pub struct Fetched {
    pub stats: GetStats,
    /// The longest wait for data after the first byte.
    pub longest_pause: Duration,
}

impl Links {
    /// The server has one file of `size` bytes.
    pub fn new(size: usize) -> Result<Self> {
        let (client, far) = (Namespace::new()?, Namespace::new()?);
        for n in 0..2 {
            let (near, far) = (&client.0, &far.0);
            run(&format!(
                "ip -n {near} link add name link{n} type veth peer name link{n} netns {far}"
            ))?;
            for (host, at) in [(1, near), (2, far)] {
                run(&format!("ip -n {at} address add 10.0.{n}.{host}/24 dev link{n}"))?;
                run(&format!("ip -n {at} link set dev link{n} up"))?;
                let shape = format!("tbf rate {MBIT_PER_S}mbit burst 32kb latency 20ms");
                run(&format!("tc -n {at} qdisc add dev link{n} root {shape}"))?;
            }
        }
        let (folder, contents) = (tempfile::tempdir()?, seeded(0, size));
        fs::write(folder.path().join("file"), &contents)?;
        let Credentials { cert, key } = Credentials::generate(folder.path())?;
        let mut serve = far.eddy()?;
        serve.arg("serve").arg(folder.path()).arg("--cert").arg(cert).arg("--key").arg(key);
        serve.args(["--listen", "10.0.0.2:4433", "--listen", "10.0.1.2:4433"]);
        let mut server = Process::start(&mut serve)?;
        server.line(|line| line.contains("https://10.0.1.2"))?;
        Ok(Self { _server: server, client, far, folder, size, hash: Hasher::of(&contents) })
    }

    /// Runs `ip` with these arguments in the client's namespace.
    pub fn client_ip(&self, arguments: &str) -> Result<()> {
        run(&format!("ip -n {} {arguments}", self.client.0))
    }

    /// The same in the server's.
    pub fn server_ip(&self, arguments: &str) -> Result<()> {
        run(&format!("ip -n {} {arguments}", self.far.0))
    }

    /// Starts `eddy get` with `flags`, to the server's address on the first link.
    pub fn start(&self, flags: &[&str]) -> Result<Download<'_>> {
        let mut get = self.client.eddy()?;
        get.args(["get", "https://10.0.0.2:4433/file", "--insecure"]).args(flags);
        get.args(["--max-time", &TIME_LIMIT.as_secs().to_string()]);
        get.arg("--stats-json").arg(self.stats_file());
        let mut client = Process::start_with_output(&mut get, Stdio::piped())?;
        Ok(Download {
            links: self,
            output: client.take_output().context("no output")?,
            client,
            hasher: Hasher::default(),
            last_read: None,
            longest_pause: Duration::ZERO,
        })
    }

    pub fn fetch(&self, how: Use) -> Result<Fetched> {
        let mut download = self.start(match how {
            Use::First => &["--http3-only"],
            _ => &["--path", "10.0.1.1=10.0.1.2:4433"],
        })?;
        if let Use::Losing(n) = how {
            download.read(self.size / 2)?;
            self.client_ip(&format!("link set dev link{n} down"))?;
        }
        download.finish()
    }

    fn stats_file(&self) -> PathBuf {
        self.folder.path().join("stats.json")
    }
}

/// A running `eddy get`. Flow control holds it up while its output is not read.
pub struct Download<'a> {
    links: &'a Links,
    pub client: Process,
    output: ChildStdout,
    hasher: Hasher,
    last_read: Option<Instant>,
    longest_pause: Duration,
}

impl Download<'_> {
    /// Reads `size` more bytes of the output, or up to its end.
    pub fn read(&mut self, size: usize) -> Result<()> {
        let (mut output, mut buffer) = ((&mut self.output).take(size as u64), vec![0; 1 << 16]);
        while let len @ 1.. = output.read(&mut buffer)? {
            let pause = self.last_read.replace(Instant::now()).map(|last| last.elapsed());
            self.longest_pause = self.longest_pause.max(pause.unwrap_or_default());
            self.hasher.put(&buffer[..len]);
        }
        Ok(())
    }

    /// Reads the rest, and checks the exit code and the hash.
    pub fn finish(mut self) -> Result<Fetched> {
        self.read(usize::MAX)?;
        self.client.wait(TIME_LIMIT)?;
        ensure!(self.hasher.finish() == self.links.hash, "wrong bytes were delivered");
        let stats = GetStats::read(&self.links.stats_file())?;
        Ok(Fetched { stats, longest_pause: self.longest_pause })
    }
}
