//! What a scenario consists of.

use std::sync::Arc;
use std::time::Duration;

use eddy_core::extension::ExtensionFactory;
use eddy_core::{TransportConfig, Version};

use crate::link::Link;
use crate::workload::Workload;

/// Downloads through one bottleneck, each between a client and a server of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// Decides every random choice. Default: 0.
    pub seed: u64,
    /// The bottleneck from the servers to the clients, which carries the data.
    pub down: Link,
    /// The way back.
    pub up: Link,
    /// More ways between the same clients and servers, which every client opens as paths as soon as it
    /// may. Default: none.
    pub more_paths: Vec<Path>,
    /// The downloads. Default: none.
    pub flows: Vec<Flow>,
    /// When the NAT in front of the clients forgets its mappings. Default: never.
    pub rebinds: Vec<Rebind>,
    /// The run ends at this virtual time if the flows have not ended before. Default: one hour.
    pub duration: Duration,
}

impl Scenario {
    /// A bottleneck that is `link` in both directions, without flows.
    pub fn new(link: Link) -> Self {
        let (up, duration) = (link.clone(), Duration::from_secs(3600));
        let (more_paths, flows, rebinds) = Default::default();
        Self { seed: 0, down: link, up, more_paths, flows, rebinds, duration }
    }
}

/// A further bottleneck.
#[derive(Clone, Debug)]
pub struct Path {
    /// From the servers to the clients.
    pub down: Link,
    /// The way back.
    pub up: Link,
}

/// One download on one connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Flow {
    /// Its bytes. With `u64::MAX` it lasts for the scenario's `duration`.
    pub size: u64,
    /// What the client asks for. A video has no use for `size`. Default: one response.
    pub workload: Workload,
    /// When the client connects. Default: at once.
    pub start: Duration,
    /// What this flow's round trip takes beyond the bottleneck's. Default: nothing.
    pub extra_rtt: Duration,
    /// The QUIC version. Default: VReverso.
    pub version: Version,
    /// The settings of both ends.
    pub transport: TransportConfig,
    /// The client's extension, in place of that of `transport`. Default: none.
    pub client_extension: Option<Arc<dyn ExtensionFactory>>,
    /// The same for the server.
    pub server_extension: Option<Arc<dyn ExtensionFactory>>,
    /// Whether the client has met the server before, and asks in 0-RTT. Default: false.
    pub zero_rtt: bool,
    /// Whether the server asks new clients to prove their address first. Default: false.
    pub retry: bool,
    /// Makes this a client that comes back. At `start` it first downloads so many bytes from the
    /// same server over the same links, and closes that connection. Its report is of the second
    /// download only, but the links count both. It keeps its session ticket and its token only
    /// with `zero_rtt`. Default: none.
    pub earlier_size: Option<u64>,
    /// The time from the end of that earlier download to the next connection. Default: 1 s.
    pub pause: Duration,
}

impl Flow {
    /// A download of `size` bytes with default settings.
    pub fn new(size: u64) -> Self {
        Self {
            size,
            workload: Workload::Download,
            client_extension: None,
            server_extension: None,
            start: Duration::ZERO,
            extra_rtt: Duration::ZERO,
            version: Version::Reverso,
            transport: TransportConfig::default(),
            zero_rtt: false,
            retry: false,
            earlier_size: None,
            pause: Duration::from_secs(1),
        }
    }
}

/// A change of all the clients' public addresses, at a virtual time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rebind {
    /// The port changes.
    Port(Duration),
    /// The IP address and the port change.
    Address(Duration),
}

impl Rebind {
    pub(super) fn at(self) -> Duration {
        let (Self::Port(at) | Self::Address(at)) = self;
        at
    }
}
