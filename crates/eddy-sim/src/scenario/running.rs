//! One flow of a scenario while it runs.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eddy_core::extension::ExtensionFactory;
use eddy_core::multipath::PathState;
use eddy_core::{ClientConfig, Connection, Route, ServerConfig, Stats, TransportConfig, VarInt};

use super::report::{FlowReport, Sample};
use super::spec::{Flow, Rebind};
use super::user::User;
use crate::failure::Failure;
use crate::link::Link;
use crate::network::{Access, HostId};
use crate::node::NodeId;
use crate::simulation::Simulation;
use crate::transfer::{Download, Serve};
use crate::workload::{Visit, Workload};

/// The first byte of a client's second address. Those below are the first path's and its NAT's.
const SECOND_NETWORK: u32 = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Waiting,
    /// In the download that precedes the measured one.
    Earlier(NodeId),
    Active(NodeId),
    Ended,
}

/// A flow with its two hosts.
pub(super) struct Running<'a> {
    flow: &'a Flow,
    pub(super) phase: Phase,
    config: ClientConfig,
    client: SocketAddr,
    public: SocketAddr,
    server: SocketAddr,
    /// Those of its further paths.
    routes: Vec<Route>,
    server_host: HostId,
    /// The size of the earlier download, until it starts.
    earlier_size: Option<u64>,
    /// How many connections the server had accepted before the latest one.
    earlier_visits: usize,
    pub(super) report: FlowReport,
}

impl<'a> Running<'a> {
    pub(super) fn new(
        sim: &mut Simulation,
        index: u32,
        flow: &'a Flow,
        mut paths: Vec<Access>,
    ) -> Result<Self, Failure> {
        let address = |net: u32, port| (Ipv4Addr::from_bits((net << 24) + index + 1), port).into();
        let (client, server) = (address(10, 1024), address(11, 443));
        if !flow.extra_rtt.is_zero() {
            let detour = Link { delay: flow.extra_rtt / 2, mtu: u16::MAX, ..Link::default() };
            let detour = sim.network().add_duplex(detour);
            for access in &mut paths {
                access.up.splice(..0, detour.up.clone());
                access.down.extend(&detour.down);
            }
        }
        let client_host = sim.add_host(client, paths.remove(0));
        let server_host = sim.add_host(server, Access::default());
        let mut routes = Vec::new();
        for (net, access) in (SECOND_NETWORK..).zip(paths) {
            sim.network().attach(client_host, address(net, 1024), access);
            routes.push(Route { local: address(net, 1024), remote: server });
        }
        let (config, mut listener) = (new_client(sim, flow), sim.tls().server());
        listener.transport = transport(flow, &flow.server_extension);
        if flow.retry {
            listener.retry_above = 0;
        }
        if flow.zero_rtt && flow.earlier_size.is_none() {
            let shortcut = Route { local: address(10, 1023), remote: server };
            sim.network().attach(client_host, shortcut.local, Access::default());
            visit(sim, shortcut, server_host, config.clone(), listener.clone())?;
        }
        sim.listen(server_host, listener, Serve::default);
        Ok(Self {
            flow,
            phase: Phase::Waiting,
            config,
            client,
            public: client,
            server,
            routes,
            server_host,
            earlier_size: flow.earlier_size,
            earlier_visits: sim.accepted(server_host).len(),
            report: blank_report(flow),
        })
    }

    pub(super) fn rebind(&mut self, sim: &mut Simulation, rebind: Rebind) {
        self.public.set_port(self.public.port().checked_add(1).unwrap_or(1025));
        if let (Rebind::Address(_), SocketAddr::V4(public)) = (rebind, &mut self.public) {
            let [_, a, b, c] = public.ip().octets();
            let net = 12 + (public.port() % 100) as u8;
            public.set_ip(Ipv4Addr::new(net, a, b, c));
        }
        sim.network().rebind(self.client, self.public);
    }

    pub(super) fn is_ending(&self, sim: &Simulation) -> bool {
        let (Phase::Earlier(node) | Phase::Active(node)) = self.phase else { return false };
        sim.application::<User>(node).is_done || sim.connection(node).error().is_some()
    }

    /// Starts or ends the flow if it is time.
    pub(super) fn update(&mut self, sim: &mut Simulation, out_of_time: bool) {
        match self.phase {
            Phase::Waiting if out_of_time => self.phase = Phase::Ended,
            Phase::Waiting if sim.elapsed() >= self.report.start => self.connect(sim),
            Phase::Earlier(node) if out_of_time || self.is_ending(sim) => {
                self.end_earlier(sim, node);
                self.update(sim, out_of_time);
            }
            Phase::Active(node) if out_of_time || self.is_ending(sim) => self.end(sim, node),
            _ => {}
        }
    }

    fn connect(&mut self, sim: &mut Simulation) {
        self.earlier_visits = sim.accepted(self.server_host).len();
        let earlier_size = self.earlier_size.take();
        let visit = match earlier_size {
            Some(size) => Visit::new(Workload::Download, size),
            None => Visit::new(self.flow.workload, self.flow.size),
        };
        let user = User::new(visit, sim.elapsed(), self.routes.clone());
        let node = sim.connect(self.client, self.server, self.config.clone(), user);
        self.phase =
            if earlier_size.is_some() { Phase::Earlier(node) } else { Phase::Active(node) };
    }

    /// A failure of the earlier download is the flow's failure.
    fn end_earlier(&mut self, sim: &mut Simulation, node: NodeId) {
        self.report.error = sim.connection(node).error().cloned();
        sim.act(node, |cx| cx.connection.close(cx.now(), VarInt::default(), b""));
        self.report.start = sim.elapsed().saturating_add(self.flow.pause);
        self.report.end = self.report.start;
        if !self.flow.zero_rtt {
            self.config = new_client(sim, self.flow);
        }
        self.phase = if self.report.error.is_some() { Phase::Ended } else { Phase::Waiting };
    }

    fn end(&mut self, sim: &mut Simulation, node: NodeId) {
        self.sample(sim);
        self.report.server = self.server_stats(sim);
        let (connection, user) = (sim.connection(node), sim.application::<User>(node));
        let User { visit, download, is_done, .. } = user;
        let report = &mut self.report;
        report.version = connection.version();
        report.end = sim.elapsed();
        report.first_byte =
            download.responses().first().and_then(|it| Some(it.first_byte? - report.start));
        report.latency = visit.latency();
        report.rebuffer_rate = visit.rebuffer_rate(report.end - report.start);
        report.received = download.received();
        report.complete = *is_done;
        report.error = connection.error().cloned();
        report.client = connection.stats();
        sim.act(node, |cx| cx.connection.close(cx.now(), VarInt::default(), b""));
        self.phase = Phase::Ended;
    }

    pub(super) fn server<'s>(&self, sim: &'s Simulation) -> Option<&'s Connection> {
        sim.accepted(self.server_host).get(self.earlier_visits).map(|&node| sim.connection(node))
    }

    fn server_stats(&self, sim: &Simulation) -> Stats {
        self.server(sim).map(Connection::stats).unwrap_or_default()
    }

    pub(super) fn sample(&mut self, sim: &Simulation) {
        let Phase::Active(node) = self.phase else { return };
        let Some(server) = self.server(sim) else { return };
        let paths = server.stats().paths;
        let live = || {
            paths.iter().filter(|it| paths.len() == 1 || !matches!(it.state, PathState::Closed(_)))
        };
        self.report.samples.push(Sample {
            at: sim.elapsed(),
            received: sim.application::<User>(node).download.received(),
            arrived: sim.connection(node).stats().stream_bytes_received,
            window: live().map(|path| path.window).sum(),
            in_flight: live().map(|path| path.in_flight).sum(),
            rtt: server.rtt(),
            lost: paths.iter().map(|path| path.packets.lost).sum(),
        });
    }

    pub(super) fn thin_samples(&mut self, interval: Duration) {
        if self.phase != Phase::Ended {
            self.report.samples.retain(|it| it.at.as_nanos().is_multiple_of(interval.as_nanos()));
        }
    }
}

/// The settings of the end that has this `extension`.
fn transport(flow: &Flow, extension: &Option<Arc<dyn ExtensionFactory>>) -> Arc<TransportConfig> {
    let mut transport = flow.transport.clone();
    transport.extension = extension.clone().or(transport.extension);
    Arc::new(transport)
}

/// A client that has met no server.
fn new_client(sim: &Simulation, flow: &Flow) -> ClientConfig {
    let mut config = sim.tls().client();
    config.transport = transport(flow, &flow.client_extension);
    (config.first_version, config.versions) = (flow.version, vec![flow.version]);
    config
}

/// Gets a client its session ticket. Without links and pacing that takes no virtual time.
fn visit(
    sim: &mut Simulation,
    shortcut: Route,
    server_host: HostId,
    mut client: ClientConfig,
    mut server: ServerConfig,
) -> Result<(), Failure> {
    for transport in [&mut client.transport, &mut server.transport].map(Arc::make_mut) {
        (transport.pacing, transport.observer) = (false, None);
    }
    sim.listen(server_host, server, Serve::default);
    let node = sim.connect(shortcut.local, shortcut.remote, client, Download::new([]));
    sim.run_for(Duration::ZERO)?;
    sim.act(node, |cx| cx.connection.close(cx.now(), VarInt::default(), b""));
    Ok(())
}

fn blank_report(flow: &Flow) -> FlowReport {
    FlowReport {
        version: flow.version,
        start: flow.start,
        end: flow.start,
        first_byte: None,
        latency: None,
        rebuffer_rate: None,
        received: 0,
        complete: false,
        error: None,
        client: Stats::default(),
        server: Stats::default(),
        samples: Vec::new(),
    }
}
