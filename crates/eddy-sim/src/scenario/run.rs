//! Builds a scenario's network, runs it and takes the samples.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eddy_core::{ClientConfig, Connection, Route, ServerConfig, Stats, VarInt};

use super::report::{FlowReport, Report, Sample};
use super::spec::{Flow, Rebind, Scenario};
use crate::failure::Failure;
use crate::link::Link;
use crate::network::{Access, HostId};
use crate::node::NodeId;
use crate::simulation::Simulation;
use crate::transfer::{Download, Serve};

const FIRST_INTERVAL: Duration = Duration::from_millis(1);
const MAX_SAMPLES: u32 = 4096;

impl Scenario {
    /// Runs until every flow has ended, or for the `duration`.
    ///
    /// # Errors
    /// On a wrong byte, or if the network holds too much. A connection that dies, say in a long
    /// outage, is in the report instead.
    pub fn run(&self) -> Result<Report, Failure> {
        let mut sim = Simulation::new(self.seed);
        let up = sim.network().add_link(self.up.clone());
        let down = sim.network().add_link(self.down.clone());
        let mut flows = Vec::new();
        for (index, flow) in self.flows.iter().enumerate() {
            flows.push(Running::new(&mut sim, index as u32, flow, Access::new([up], [down]))?);
        }
        self.drive(&mut sim, &mut flows)?;
        Ok(Report {
            seed: self.seed,
            elapsed: sim.elapsed(),
            flows: flows.into_iter().map(|flow| flow.report).collect(),
            down: sim.network().link_stats(down),
            up: sim.network().link_stats(up),
        })
    }

    fn drive(&self, sim: &mut Simulation, flows: &mut [Running<'_>]) -> Result<(), Failure> {
        let mut rebinds = self.rebinds.clone();
        rebinds.sort_by_key(|rebind| std::cmp::Reverse(rebind.at()));
        let (mut interval, mut next_sample) = (FIRST_INTERVAL, FIRST_INTERVAL);
        loop {
            let now = sim.elapsed();
            while let Some(rebind) = rebinds.pop_if(|rebind| rebind.at() <= now) {
                flows.iter_mut().for_each(|flow| flow.rebind(sim, rebind));
            }
            flows.iter_mut().for_each(|flow| flow.update(sim, now >= self.duration));
            if flows.iter().all(|flow| flow.phase == Phase::Ended) {
                return Ok(());
            }
            if now >= next_sample {
                // Before that, a server's round-trip time is a guess.
                let established = flows
                    .iter_mut()
                    .filter(|flow| flow.server(sim).is_some_and(Connection::is_connected));
                established.for_each(|flow| flow.sample(sim));
                if now >= interval * (MAX_SAMPLES - 2) {
                    interval *= 2;
                    flows.iter_mut().for_each(|flow| flow.thin_samples(interval));
                }
                next_sample += interval;
            }
            let starts =
                flows.iter().filter(|it| it.phase == Phase::Waiting).map(|it| it.report.start);
            let changes = starts.chain(rebinds.last().map(|rebind| rebind.at()));
            let pause = changes.fold(next_sample.min(self.duration), Duration::min);
            let one_ended = |sim: &Simulation| flows.iter().any(|flow| flow.is_ending(sim));
            sim.run_at_most(pause.saturating_sub(now), one_ended)?;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    /// In the download that precedes the measured one.
    Earlier(NodeId),
    Active(NodeId),
    Ended,
}

/// A flow with its two hosts.
struct Running<'a> {
    flow: &'a Flow,
    phase: Phase,
    config: ClientConfig,
    client: SocketAddr,
    public: SocketAddr,
    server: SocketAddr,
    server_host: HostId,
    /// The size of the earlier download, until it starts.
    earlier_size: Option<u64>,
    /// How many connections the server had accepted before the latest one.
    earlier_visits: usize,
    report: FlowReport,
}

impl<'a> Running<'a> {
    fn new(
        sim: &mut Simulation,
        index: u32,
        flow: &'a Flow,
        mut access: Access,
    ) -> Result<Self, Failure> {
        let address = |net: u32, port| (Ipv4Addr::from_bits((net << 24) + index + 1), port).into();
        let (client, server) = (address(10, 1024), address(11, 443));
        if !flow.extra_rtt.is_zero() {
            let detour = Link { delay: flow.extra_rtt / 2, mtu: u16::MAX, ..Link::default() };
            let detour = sim.network().add_duplex(detour);
            access.up.splice(..0, detour.up);
            access.down.extend(detour.down);
        }
        let client_host = sim.add_host(client, access);
        let server_host = sim.add_host(server, Access::default());
        let (config, mut listener) = (new_client(sim, flow), sim.tls().server());
        listener.transport = config.transport.clone();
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
            server_host,
            earlier_size: flow.earlier_size,
            earlier_visits: sim.accepted(server_host).len(),
            report: blank_report(flow),
        })
    }

    fn rebind(&mut self, sim: &mut Simulation, rebind: Rebind) {
        self.public.set_port(self.public.port().checked_add(1).unwrap_or(1025));
        if let (Rebind::Address(_), SocketAddr::V4(public)) = (rebind, &mut self.public) {
            let [_, a, b, c] = public.ip().octets();
            let net = 12 + (public.port() % 100) as u8;
            public.set_ip(Ipv4Addr::new(net, a, b, c));
        }
        sim.network().rebind(self.client, self.public);
    }

    fn is_ending(&self, sim: &Simulation) -> bool {
        let (Phase::Earlier(node) | Phase::Active(node)) = self.phase else { return false };
        sim.application::<Download>(node).is_done() || sim.connection(node).error().is_some()
    }

    /// Starts or ends the flow if it is time.
    fn update(&mut self, sim: &mut Simulation, out_of_time: bool) {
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
        let download = Download::new([earlier_size.unwrap_or(self.flow.size)]);
        let node = sim.connect(self.client, self.server, self.config.clone(), download);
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
        let (connection, download) = (sim.connection(node), sim.application::<Download>(node));
        let report = &mut self.report;
        report.version = connection.version();
        report.end = sim.elapsed();
        report.first_byte = download.responses()[0].first_byte.map(|at| at - report.start);
        report.received = download.received();
        report.complete = download.is_done();
        report.error = connection.error().cloned();
        report.client = connection.stats();
        sim.act(node, |cx| cx.connection.close(cx.now(), VarInt::default(), b""));
        self.phase = Phase::Ended;
    }

    fn server<'s>(&self, sim: &'s Simulation) -> Option<&'s Connection> {
        sim.accepted(self.server_host).get(self.earlier_visits).map(|&node| sim.connection(node))
    }

    fn server_stats(&self, sim: &Simulation) -> Stats {
        self.server(sim).map(Connection::stats).unwrap_or_default()
    }

    fn sample(&mut self, sim: &Simulation) {
        let Phase::Active(node) = self.phase else { return };
        let Some(path) = self.server_stats(sim).paths.pop() else { return };
        self.report.samples.push(Sample {
            at: sim.elapsed(),
            received: sim.application::<Download>(node).received(),
            arrived: sim.connection(node).stats().stream_bytes_received,
            window: path.window,
            in_flight: path.in_flight,
            rtt: path.rtt,
            lost: path.packets.lost,
        });
    }

    fn thin_samples(&mut self, interval: Duration) {
        if self.phase != Phase::Ended {
            self.report.samples.retain(|it| it.at.as_nanos().is_multiple_of(interval.as_nanos()));
        }
    }
}

/// A client that has met no server.
fn new_client(sim: &Simulation, flow: &Flow) -> ClientConfig {
    let mut config = sim.tls().client();
    config.transport = Arc::new(flow.transport.clone());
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
    Arc::make_mut(&mut client.transport).pacing = false;
    server.transport = client.transport.clone();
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
        received: 0,
        complete: false,
        error: None,
        client: Stats::default(),
        server: Stats::default(),
        samples: Vec::new(),
    }
}
