//! Two network namespaces joined by an emulated link with a rate, a queue, a delay and loss. It needs
//! root.
//!
//! The namespaces have no names. The kernel removes them with their last process, however this one
//! ends.

use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use tempfile::NamedTempFile;
pub use tun_link::{Counts, Shape};
use tun_link::{Device, Link};

use crate::programs::Process;
use crate::setup::{NETWORK_WINDOW, PATIENCE};

const DEVICE: &str = "tun0";
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

/// One of the two ends.
#[derive(Clone, Copy)]
pub enum Host {
    Client = 1,
    Server = 2,
}

impl Host {
    /// Its address for a flow. Each flow has a subnet, so that each can have its own TCP controller.
    pub fn address(self, flow: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, flow as u8, self as u8)
    }
}

pub struct Namespace(File);

impl Namespace {
    fn new() -> Result<Self> {
        visit(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("network namespaces need root")?;
            Ok(Self(File::open(OWN_NAMESPACE)?))
        })
    }

    /// One that has nothing but loopback.
    pub fn isolated() -> Result<Self> {
        let (namespace, mut up) = (Self::new()?, Command::new("ip"));
        namespace.enter(|| Process::start(up.args(["link", "set", "lo", "up"]))?.wait(PATIENCE))?;
        Ok(namespace)
    }

    /// Does `work` in the namespace. The sockets and processes that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        visit(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }
}

/// Brings this thread back to its namespace after `work`.
fn visit<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let home = File::open(OWN_NAMESPACE)?;
    let outcome = work();
    // Without root it has not left, and cannot return either.
    let returned = setns(home, CloneFlags::CLONE_NEWNET);
    outcome.and_then(|value| Ok(returned.map(|()| value)?))
}

pub struct Network {
    pub client: Namespace,
    pub server: Namespace,
    link: Link,
}

impl Network {
    /// A network for one flow for each of `tcp_controllers`, which are the kernel's names.
    pub fn new(shape: Shape, seed: u64, tcp_controllers: &[&str]) -> Result<Self> {
        let (client, server) = (Namespace::new()?, Namespace::new()?);
        let ends = [
            client.enter(|| set_up(Host::Client, tcp_controllers))?,
            server.enter(|| set_up(Host::Server, tcp_controllers))?,
        ];
        Ok(Self { client, server, link: Link::start(ends, shape, seed) })
    }

    /// Says what became of the client's packets, and of the server's.
    pub fn finish(self) -> Result<[Counts; 2]> {
        self.link.finish().context("the link failed")
    }
}

/// Sets up the namespace that this thread is in.
fn set_up(host: Host, tcp_controllers: &[&str]) -> Result<Device> {
    // Half of a TCP buffer may go to the kernel's bookkeeping.
    let most = 2 * NETWORK_WINDOW;
    fs::write("/proc/sys/net/ipv4/tcp_rmem", format!("4096 131072 {most}"))?;
    fs::write("/proc/sys/net/ipv4/tcp_wmem", format!("4096 16384 {most}"))?;
    fs::write("/proc/sys/net/ipv4/tcp_no_metrics_save", "1")?;
    // Router solicitations would pass for a flow's first packet. A kernel without IPv6 sends none.
    _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    let device = Device::new(DEVICE).context("cannot make a TUN device")?;

    let mut script = NamedTempFile::new()?;
    // The device's own queue is long, so that only the link drops packets.
    writeln!(script, "link set lo up\nlink set {DEVICE} txqueuelen 30000 up")?;
    for (flow, controller) in tcp_controllers.iter().enumerate() {
        let own = host.address(flow);
        writeln!(script, "address add {own}/24 dev {DEVICE} noprefixroute")?;
        writeln!(script, "route add 10.0.{flow}.0/24 dev {DEVICE} src {own} congctl {controller}")?;
    }
    Process::start(Command::new("ip").arg("-batch").arg(script.path()))?.wait(PATIENCE)?;
    Ok(device)
}
