//! One client and one server with a link between them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eddy_sim::quic::{ClientConfig, PathStats, ServerConfig, TransportConfig, Version};
use eddy_sim::transfer::{Download, Response, Serve};
use eddy_sim::{Access, Application, HostId, Link, LinkId, LinkStats, NodeId, Simulation};

pub(crate) const VERSIONS: [Version; 2] = [Version::V1, Version::Reverso];
pub(crate) const MB: u64 = 1_000_000;
pub(crate) const MBIT: u64 = 1_000_000;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub(crate) struct Pair {
    pub(crate) sim: Simulation,
    pub(crate) client: ClientConfig,
    pub(crate) server: ServerConfig,
    pub(crate) client_address: SocketAddr,
    pub(crate) server_address: SocketAddr,
    pub(crate) server_host: HostId,
    pub(crate) up: LinkId,
    pub(crate) down: LinkId,
    version: Version,
}

impl Pair {
    pub(crate) fn new(version: Version, link: Link) -> Self {
        Self::between(["192.0.2.1:5000", "192.0.2.2:443"], 1, version, link)
    }

    pub(crate) fn between(addresses: [&str; 2], seed: u64, version: Version, link: Link) -> Self {
        let (mut sim, [client_address, server_address]) =
            (Simulation::new(seed), addresses.map(address));
        let access = sim.network().add_duplex(link);
        let (up, down) = (access.up[0], access.down[0]);
        sim.add_host(client_address, access);
        let server_host = sim.add_host(server_address, Access::default());
        let (mut client, server) = (sim.tls().client(), sim.tls().server());
        client.versions =
            if version == Version::V1 { vec![version] } else { vec![version, Version::V1] };
        let mut pair = Self {
            sim,
            client,
            server,
            client_address,
            server_address,
            server_host,
            up,
            down,
            version,
        };
        let observer = crate::trace::from_env();
        pair.configure(|config| config.observer = observer.clone());
        pair
    }

    /// Changes the settings of both ends.
    pub(crate) fn configure(&mut self, change: impl Fn(&mut TransportConfig)) {
        change(Arc::make_mut(&mut self.client.transport));
        change(Arc::make_mut(&mut self.server.transport));
    }

    pub(crate) fn connect(&mut self, application: impl Application) -> NodeId {
        self.sim.listen(self.server_host, self.server.clone(), Serve::default);
        self.sim.connect(self.client_address, self.server_address, self.client.clone(), application)
    }

    /// Runs until the client has checked all of its responses.
    #[track_caller]
    pub(crate) fn finish(&mut self, client: NodeId, limit: Duration) -> Vec<Response> {
        let ended = |sim: &Simulation| {
            sim.application::<Download>(client).is_done()
                || sim.connection(client).error().is_some()
        };
        self.sim.run_until(limit, ended).unwrap();
        assert_eq!(self.sim.connection(client).error(), None);
        assert_eq!(self.sim.connection(client).version(), self.version);
        self.sim.application::<Download>(client).responses().to_vec()
    }

    #[track_caller]
    pub(crate) fn download(&mut self, size: u64, limit: Duration) -> NodeId {
        let client = self.connect(Download::new([size]));
        self.finish(client, limit);
        client
    }

    pub(crate) fn path(&self, node: NodeId) -> PathStats {
        self.sim.connection(node).stats().paths.remove(0)
    }

    /// The path of the server's newest connection.
    pub(crate) fn server_path(&self) -> PathStats {
        self.path(*self.sim.accepted(self.server_host).last().unwrap())
    }

    pub(crate) fn link_stats(&mut self) -> [LinkStats; 2] {
        [self.up, self.down].map(|link| self.sim.network().link_stats(link))
    }
}
