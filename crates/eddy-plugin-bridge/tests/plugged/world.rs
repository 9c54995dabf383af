//! A client and a server, each with plugins of its own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use eddy_core::multipath::PathStatus;
use eddy_core::{ClientConfig, Route, ServerConfig, Side, TransportConfig, Version};
use eddy_plugin_bridge::abi::{Timestamp, Value};
use eddy_plugin_bridge::{BUNDLED, ControlError, Limits, Plugin, PluginSet, Plugins, control};
use eddy_sim::transfer::{Download, Serve};
use eddy_sim::{Access, Fate, HostId, Link, NodeId, Simulation};

pub(crate) const VERSIONS: [Version; 2] = [Version::V1, Version::Reverso];
/// As in the paper.
pub(crate) const MTU: usize = 1350;
pub(crate) const CLIENT: SocketAddr = address(1);
const SERVER: SocketAddr = address(2);
pub(crate) const SECOND_CLIENT: SocketAddr = address(3);

const fn address(host: u8) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, host)), 443)
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// 50 Mbit/s with this round trip.
pub(crate) fn link(rtt: Duration) -> Link {
    Link::new(50_000_000, rtt / 2)
}

/// A bundled plugin, compiled once for all tests. `EDDY_PLUGINS` names a folder of other builds.
pub(crate) fn bundled(name: &str) -> Plugin {
    static COMPILED: LazyLock<HashMap<&str, OnceLock<Plugin>>> =
        LazyLock::new(|| BUNDLED.iter().map(|(name, _)| (*name, OnceLock::new())).collect());
    let load = || match std::env::var("EDDY_PLUGINS") {
        Ok(folder) => Plugin::new(name, &std::fs::read(format!("{folder}/{name}.wasm")).unwrap()),
        Err(_) => Plugin::load(name),
    };
    COMPILED[name].get_or_init(|| load().unwrap()).clone()
}

pub(crate) fn plugin(exports: &[(&str, &str)]) -> Plugin {
    Plugin::new("test", &crate::assembler::assemble(exports)).unwrap()
}

pub(crate) fn set(plugins: impl IntoIterator<Item = Plugin>) -> PluginSet {
    PluginSet::new(plugins, Limits::default()).unwrap()
}

/// A datagram as it left its host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sent {
    pub(crate) at: Duration,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    pub(crate) size: usize,
}

pub(crate) struct World {
    pub(crate) sim: Simulation,
    pub(crate) client: ClientConfig,
    pub(crate) server: ServerConfig,
    hosts: [HostId; 2],
    plugins: [Arc<Plugins>; 2],
    printed: [Arc<Mutex<Vec<String>>>; 2],
    wire: Rc<RefCell<Vec<Sent>>>,
}

impl World {
    pub(crate) fn new(version: Version, link: Link, seed: u64) -> Self {
        let (mut sim, wire) = (Simulation::new(seed), Rc::<RefCell<Vec<Sent>>>::default());
        let (access, log) = (sim.network().add_duplex(link), wire.clone());
        let hosts = [sim.add_host(CLIENT, access), sim.add_host(SERVER, Access::default())];
        sim.network().inspect(move |it| {
            log.borrow_mut().push(Sent {
                at: it.at,
                from: it.from,
                to: it.to,
                size: it.payload.len(),
            });
            Fate::Pass
        });
        let printed: [Arc<Mutex<Vec<String>>>; 2] = Default::default();
        let plugins = [0, 1].map(|end| {
            let (lines, origin) = (printed[end].clone(), (seed << 10) + ((end as u64) << 9));
            let plugins = Plugins::new(set([]))
                .with_printer(move |_, text| lines.lock().unwrap().push(text.into()))
                .with_simulated_clock(Timestamp(Duration::from_secs(origin)));
            Arc::new(plugins)
        });
        let (mut client, mut server) = (sim.tls().client(), sim.tls().server());
        (client.first_version, client.versions) = (version, vec![version]);
        [client.transport, server.transport] = plugins.clone().map(|plugins| {
            let mut transport = TransportConfig::default();
            (transport.max_udp_payload, transport.mtu_discovery) = (MTU as u16, false);
            transport.extension = Some(plugins);
            Arc::new(transport)
        });
        Self { sim, client, server, hosts, plugins, printed, wire }
    }

    /// Over 40 ms.
    pub(crate) fn with(version: Version, client: &[Plugin], server: &[Plugin]) -> Self {
        let world = Self::new(version, link(ms(40)), 1);
        world.load(client, server);
        world
    }

    /// Sets the plugins of the connections to come.
    pub(crate) fn load(&self, client: &[Plugin], server: &[Plugin]) {
        self.plugins[0].replace(set(client.to_vec()));
        self.plugins[1].replace(set(server.to_vec()));
    }

    pub(crate) fn begin(&mut self, size: u64) -> NodeId {
        self.sim.listen(self.hosts[1], self.server.clone(), Serve::default);
        self.sim.connect(CLIENT, SERVER, self.client.clone(), Download::new([size]))
    }

    /// Like [`begin`](Self::begin), and runs until the client's handshake is complete.
    pub(crate) fn connect(&mut self, size: u64) -> NodeId {
        let client = self.begin(size);
        self.sim.run_until(ms(10_000), |sim| sim.connection(client).is_connected()).unwrap();
        client
    }

    /// Runs until the download has ended, one way or the other.
    pub(crate) fn settle(&mut self, client: NodeId) {
        let ended = |sim: &Simulation| {
            sim.application::<Download>(client).is_done()
                || sim.connection(client).error().is_some()
        };
        self.sim.run_until(ms(200_000), ended).unwrap();
    }

    #[track_caller]
    pub(crate) fn finish(&mut self, client: NodeId) {
        self.settle(client);
        assert_eq!(self.error(client), None);
    }

    #[track_caller]
    pub(crate) fn download(&mut self, size: u64) -> NodeId {
        let client = self.begin(size);
        self.finish(client);
        client
    }

    /// Gives a client a second path over `link`.
    pub(crate) fn add_path(&mut self, client: NodeId, link: Link) {
        let access = self.sim.network().add_duplex(link);
        self.sim.network().attach(self.hosts[0], SECOND_CLIENT, access);
        let route = Route { local: SECOND_CLIENT, remote: SERVER };
        for _ in 0..100 {
            let status = PathStatus::Available;
            if self.sim.act(client, |cx| cx.connection.open_path(cx.now(), route, status)).is_ok() {
                return;
            }
            self.sim.run_for(ms(10)).unwrap();
        }
        panic!("the server allows no second path");
    }

    pub(crate) fn error(&self, node: NodeId) -> Option<String> {
        self.sim.connection(node).error().map(ToString::to_string)
    }

    /// The server's newest connection.
    pub(crate) fn accepted(&self) -> NodeId {
        *self.sim.accepted(self.hosts[1]).last().unwrap()
    }

    pub(crate) fn control(
        &mut self,
        node: NodeId,
        id: u64,
        inputs: &[Value],
    ) -> Result<Vec<Value>, ControlError> {
        self.sim.act(node, |cx| {
            let now = cx.now();
            control(cx.connection, now, id, inputs)
        })
    }

    pub(crate) fn printed(&self, side: Side) -> Vec<String> {
        self.printed[usize::from(side == Side::Server)].lock().unwrap().clone()
    }

    pub(crate) fn sent(&self, side: Side) -> Vec<Sent> {
        let is_sides = |it: &Sent| (it.from == SERVER) == (side == Side::Server);
        self.wire.borrow().iter().copied().filter(is_sides).collect()
    }
}
