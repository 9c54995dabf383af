//! One copy by one program, over a network and an sshd of its own.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use harness::emulated::{Host, Network, Shape};
use harness::programs::Process;
use harness::sshd::{Sshd, remote};

use super::work::Work;

pub const RATE: f64 = 500e6;
const RTT: Duration = Duration::from_millis(100);
const LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Tool {
    Eddy,
    Rsync,
    Scp,
    Qcp,
}

pub struct Sample {
    pub seconds: f64,
    /// Those of both directions, with all headers. Not on loopback.
    pub link_bytes: Option<u64>,
    /// That of Eddy's near end and of its far end.
    pub peak_memory: [u64; 2],
}

impl Tool {
    /// scp and qcp send everything again and fill holes, and take round trips for each file. rsync reads holes.
    pub fn suits(self, work: Work) -> bool {
        match self {
            Self::Eddy => true,
            Self::Rsync => work != Work::Huge,
            Self::Scp => matches!(work, Work::Big | Work::Loopback),
            Self::Qcp => work == Work::Big && Command::new("qcp").arg("--version").output().is_ok(),
        }
    }

    fn command(self, sshd: &Sshd, work: Work) -> Result<Command> {
        let config = sshd.config().display().to_string();
        let (program, flags) = match self {
            Self::Eddy => ("", "-r".into()),
            Self::Rsync => ("rsync", if work.is_sparse() { "-aS" } else { "-a" }.into()),
            Self::Scp => ("scp", format!("-rp -F {config}")),
            // It must be told the link.
            Self::Qcp => (
                "qcp",
                format!(
                    "-rp --rx 62M --tx 62M --rtt 100 --congestion bbr --ssh-config {config} -S -F -S {config}"
                ),
            ),
        };
        let mut command = if self == Self::Eddy { sshd.eddy_cp()? } else { Command::new(program) };
        command.args(flags.split(' '));
        if self == Self::Rsync {
            command.args(["-e", &sshd.ssh()]);
        }
        Ok(command)
    }

    /// Copies `source` into `destination`, and waits until that is on the disk.
    pub fn copy(self, work: Work, source: &Path, destination: &Path) -> Result<Sample> {
        let shape = Shape {
            rate: RATE,
            delay: RTT / 2,
            queue: RATE / 8.0 * RTT.as_secs_f64(),
            loss: 0.001,
        };
        let network = Network::new(shape, fastrand::u64(..), &["bbr"])?;
        let sshd = match work.crosses_link() {
            true => network.server.enter(|| Sshd::start(Host::Server.address(0).into()))?,
            false => network.client.enter(|| Sshd::start([127, 0, 0, 1].into()))?,
        };
        let mut command = self.command(&sshd, work)?;
        command.arg(source).arg(remote(destination) + "/");
        run(Command::new("sync").arg("-f").arg(destination))?;
        let (start, mut peak_memory) = (Instant::now(), [0; 2]);
        let mut client = network.client.enter(|| Process::start(&mut command))?;
        while let Some(near) =
            peak(client.id()).filter(|_| self == Self::Eddy && start.elapsed() < LIMIT)
        {
            let far = sshd.far_end().and_then(|pid| peak(pid.as_raw() as u32));
            peak_memory = [near, far.unwrap_or(peak_memory[1])];
            std::thread::sleep(Duration::from_millis(10));
        }
        client.wait(LIMIT)?;
        run(Command::new("sync").arg("-f").arg(destination))?;
        let seconds = start.elapsed().as_secs_f64();
        let link_bytes =
            work.crosses_link().then(|| network.client.enter(link_bytes)).transpose()?;
        Ok(Sample { seconds, link_bytes, peak_memory })
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    Process::start(command)?.wait(LIMIT)
}

/// `None` once the process has ended.
fn peak(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn link_bytes() -> Result<u64> {
    let devices = fs::read_to_string("/proc/thread-self/net/dev")?;
    let counters = devices.split_once("tun0:").context("no device")?.1.split_whitespace();
    Ok(counters.step_by(8).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?)
}
