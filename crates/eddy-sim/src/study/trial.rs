//! One download over one network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eddy_core::Route;

use super::experiment::Experiment;
use super::meter::Meter;
use super::networks::Network;
use super::variant::Variant;
use crate::failure::Failure;
use crate::network::Access;
use crate::simulation::Simulation;
use crate::transfer::{Download, Serve};

/// As in the paper, a download is cut off after this long.
const TIME_LIMIT: Duration = Duration::from_secs(180);
const SERVER: SocketAddr = address(100);

#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub(super) experiment: Experiment,
    pub(super) variant: Variant,
    /// Which network of the set. It is also the seed.
    pub(super) point: usize,
    pub(super) network: Network,
    pub(super) size: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Measures {
    /// From the client's first packet until it has read the last byte.
    pub(super) seconds: f64,
    pub(super) finished: bool,
    pub(super) mean_ranges: f64,
    pub(super) acks_at_limit_percent: f64,
    pub(super) ack_bytes: u64,
    pub(super) resent_percent: f64,
    pub(super) most_resends: u64,
    pub(super) copied_percent: f64,
    /// The server's packets that a full queue dropped.
    pub(super) overflowed: u64,
}

const fn address(host: u8) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, host)), 443)
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

impl Trial {
    /// The time that the bytes alone would take over all paths together.
    pub(super) fn ideal_seconds(&self) -> f64 {
        self.size as f64 * 8e-6 / self.network.iter().map(|path| path.mbps).sum::<f64>()
    }

    /// Adds the client's host, with an address behind each path that the variant uses.
    fn add_client(&self, sim: &mut Simulation) -> Vec<(Route, Access)> {
        let specs = match self.variant {
            Variant::Alone(path) => &self.network[path..=path],
            _ => &self.network[..],
        };
        let route = |host| Route { local: address(host), remote: SERVER };
        let links = specs.iter().map(|spec| sim.network().add_duplex(spec.link()));
        let paths: Vec<_> = (1..).map(route).zip(links).collect();
        let host = sim.add_host(paths[0].0.local, paths[0].1.clone());
        for (route, access) in &paths[1..] {
            sim.network().attach(host, route.local, access.clone());
        }
        paths
    }

    pub(super) fn run(&self) -> Result<Measures, Failure> {
        let mut sim = Simulation::new(self.point as u64);
        let (routes, links): (Vec<_>, Vec<_>) = self.add_client(&mut sim).into_iter().unzip();
        let server_host = sim.add_host(SERVER, Access::default());
        let mut transport = self.variant.config();
        let meter = Meter::new(transport.acks.max_ranges);
        transport.observer = Some(Arc::new(meter.clone()));
        let (mut client, mut server) = (sim.tls().client(), sim.tls().server());
        client.transport = Arc::new(transport);
        server.transport = client.transport.clone();
        sim.listen(server_host, server, Serve::default);
        let download = Download::new([self.size]).with_paths(routes[1..].to_vec());
        let client = sim.connect(routes[0].local, SERVER, client, download);
        let finished =
            sim.run_at_most(TIME_LIMIT, |sim| sim.application::<Download>(client).is_done())?;

        let received = sim.connection(client).stats();
        let resent = sim.accepted(server_host).iter().map(|&it| sim.connection(it).stats());
        let resent = resent.map(|stats| stats.stream_bytes_resent).sum();
        let overflowed =
            links.iter().map(|it| sim.network().link_stats(it.down[0]).overflowed).sum();
        let readings = meter.readings();
        Ok(Measures {
            seconds: sim.elapsed().as_secs_f64(),
            finished,
            mean_ranges: readings.ranges as f64 / readings.acks.max(1) as f64,
            acks_at_limit_percent: percent(readings.acks_at_limit, readings.acks),
            ack_bytes: readings.ack_bytes,
            resent_percent: percent(resent, self.size),
            most_resends: readings.most_resends(),
            copied_percent: percent(received.stream_bytes_copied, received.stream_bytes_received),
            overflowed,
        })
    }
}
