//! One seed: builds its world, disturbs it, and checks how it ends.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eddy_sim::quic::multipath::{CloseReason, Numbering, PathEvent, PathState, PathStatus};
use eddy_sim::quic::{
    ClientConfig, ConnectionError, ErrorCode, Route, ServerConfig, Side, Version, ZeroRtt,
};
use eddy_sim::transfer::{Download, Serve};
use eddy_sim::{Access, Fate, HostId, LinkId, NodeId, Simulation};

use super::chaos::Chaos;
use super::dice::Dice;
use super::ledger::Shared;
use super::world;

/// Far more than the worst of these networks needs.
const LIMIT: Duration = Duration::from_secs(6 * 3600);

/// So long without an event is a stall, even if a probe would end it at last.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// In how many runs each feature came up.
pub(super) type Coverage = BTreeMap<&'static str, u32>;

pub(super) struct Outcome {
    pub(super) digest: u64,
    pub(super) coverage: Coverage,
}

pub(super) fn run(seed: u64) -> Outcome {
    let mut run = Run::new(seed);
    if run.dice.one_in(2) {
        run.visit();
    }
    let (client, server) = run.connect();
    run.disturb(client);
    let restored_at = run.lose_link(client);
    let finished = run.finish(client, server);
    let finished =
        finished && restored_at.is_none_or(|at| run.await_reopening([client, server], at));
    let coverage = run.coverage(client, server);
    if finished {
        run.close(client, server);
    }
    Outcome { digest: run.ledger.borrow().digest.finish(), coverage }
}

struct Run {
    sim: Simulation,
    dice: Dice,
    ledger: Shared,
    ipv6: bool,
    rebinds: bool,
    /// Whether a link in use fails for longer than the path timeout.
    loses_link: bool,
    links: Vec<LinkId>,
    server_host: HostId,
    client: ClientConfig,
    server: ServerConfig,
}

const SERVER: u8 = 1;
const PREFERRED: u8 = 2;
const CLIENTS: [u8; 3] = [10, 11, 12];

fn address(ipv6: bool, host: u8, port: u16) -> SocketAddr {
    match ipv6 {
        true => (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()), port).into(),
        false => (Ipv4Addr::new(192, 0, 2, host), port).into(),
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let (mut sim, mut dice) = (Simulation::new(seed), Dice(fastrand::Rng::with_seed(!seed)));
        let (ipv6, rebinds, ledger) = (dice.one_in(3), dice.one_in(4), Shared::default());
        let server_host = sim.add_host(address(ipv6, SERVER, 443), Access::default());
        sim.network().attach(server_host, address(ipv6, PREFERRED, 443), Access::default());
        let (mut links, mut client_host) = (Vec::new(), None);
        for host in CLIENTS {
            let [up, down] = [(); 2].map(|()| sim.network().add_link(world::link(&mut dice)));
            links.extend([up, down]);
            let (address, access) = (address(ipv6, host, 443), Access::new([up], [down]));
            match client_host {
                None => client_host = Some(sim.add_host(address, access)),
                Some(host) => sim.network().attach(host, address, access),
            }
        }
        let seen = ledger.clone();
        sim.network().inspect(move |it| {
            let summary = (it.at, it.from, it.to, it.ecn.is_some(), it.payload.len());
            summary.hash(&mut seen.borrow_mut().digest);
            Fate::Pass
        });
        let (client, server) =
            (sim.tls().client(), sim.tls().server_with_chain(dice.scale(0, 12_000) as usize));
        let loses_link = !rebinds && dice.one_in(3);
        let mut run = Self {
            sim,
            dice,
            ledger,
            ipv6,
            rebinds,
            loses_link,
            links,
            server_host,
            client,
            server,
        };
        run.configure();
        run
    }

    fn configure(&mut self) {
        let Self { dice, client, server, .. } = self;
        let (mut near, mut far) = (world::transport(dice), world::transport(dice));
        // Behind a NAT that has forgotten it, only a client that speaks can be found again. And a
        // link that carries nothing is not found to be lost.
        near.keep_alive = (self.rebinds || self.loses_link).then_some(Duration::from_secs(5));
        near.observer = crate::trace::from_env();
        far.observer = near.observer.clone();
        (client.transport, server.transport) = (Arc::new(near), Arc::new(far));
        let common = dice.pick(&[Version::V1, Version::V2, Version::Reverso, Version::Reverso]);
        (client.versions, server.versions) =
            (world::versions(dice, common), world::versions(dice, common));
        // Nothing protects a Version Negotiation packet, so a flipped bit in one is rightly fatal.
        let corrupts = self.sim.network().link_mut(self.links[1]).corrupt > 0.0;
        client.first_version = if corrupts { common } else { dice.pick(&client.versions) };
        if dice.one_in(4) {
            server.retry_above = 0;
        }
        match address(self.ipv6, PREFERRED, 443) {
            _ if !dice.one_in(5) => {}
            SocketAddr::V4(preferred) => server.preferred_address_v4 = Some(preferred),
            SocketAddr::V6(preferred) => server.preferred_address_v6 = Some(preferred),
        }
    }

    fn address(&self, host: u8) -> SocketAddr {
        address(self.ipv6, host, 443)
    }

    /// An earlier connection, which leaves a ticket that the server may then forget.
    fn visit(&mut self) {
        self.sim.listen(self.server_host, self.server.clone(), Serve::default);
        let (from, to) = (self.address(CLIENTS[0]), self.address(SERVER));
        let node = self.sim.connect(from, to, self.client.clone(), Download::new([20]));
        let ended = |sim: &Simulation| {
            sim.application::<Download>(node).is_done() || sim.connection(node).error().is_some()
        };
        self.sim.run_until(LIMIT, ended).unwrap();
        assert_eq!(self.sim.connection(node).error(), None);
        self.sim.act(node, |cx| cx.connection.close(cx.now(), 0.into(), b""));
        // Its server would otherwise wait for ever if that close were lost.
        for node in self.sim.accepted(self.server_host).to_vec() {
            self.sim.act(node, |cx| cx.connection.close(cx.now(), 0.into(), b""));
        }
        self.sim.run_for(Duration::from_secs(2)).unwrap();
        if self.dice.one_in(3) {
            self.server.tls = self.sim.tls().server().tls;
        }
    }

    /// Returns when both ends know the handshake to be complete.
    fn connect(&mut self) -> (NodeId, NodeId) {
        let ends = [&*self.client.transport, &*self.server.transport];
        let max_size = world::max_stream_size(&mut self.dice, ends);
        let (mut dice, ledger) = (self.dice.fork(), self.ledger.clone());
        let make = move || Chaos::new(dice.fork(), ledger.clone(), max_size, Vec::new());
        self.sim.listen(self.server_host, self.server.clone(), make);
        let mut addresses = CLIENTS.map(|host| self.address(host)).to_vec();
        addresses.truncate(self.dice.pick(&[0, 3, 3]));
        let chaos = Chaos::new(self.dice.fork(), self.ledger.clone(), max_size, addresses);
        let earlier = self.sim.accepted(self.server_host).len();
        let (from, to) = (self.address(CLIENTS[0]), self.address(SERVER));
        let client = self.sim.connect(from, to, self.client.clone(), chaos);
        let settled = |sim: &Simulation| {
            sim.connection(client).is_confirmed() || sim.connection(client).error().is_some()
        };
        self.sim.run_until(LIMIT, settled).unwrap();
        assert_eq!(self.sim.connection(client).error(), None);
        let mut servers = self.sim.accepted(self.server_host)[earlier..].iter().copied();
        (client, servers.find(|&node| self.sim.connection(node).is_connected()).unwrap())
    }

    /// Changes the network under the connection a few times.
    fn disturb(&mut self, client: NodeId) {
        for turn in 0..self.dice.scale(0, 5) as u16 {
            self.sim.run_for(self.dice.time(2000)).unwrap();
            let (link, local) =
                (self.dice.pick(&self.links), self.sim.connection(client).route().local);
            if self.rebinds {
                let public = address(self.ipv6, self.dice.pick(&[CLIENTS[0], 99]), 5000 + turn);
                self.sim.network().rebind(local, public);
            } else if self.dice.one_in(2) {
                let outage = self.sim.elapsed()..self.sim.elapsed() + self.dice.time(20_000);
                self.sim.network().link_mut(link).outages.push(outage);
            } else if self.dice.one_in(2) {
                self.links
                    .iter()
                    .for_each(|&it| self.sim.network().link_mut(it).mtu = world::MIN_MTU);
            } else {
                *self.sim.network().link_mut(link) = world::link(&mut self.dice);
            }
        }
    }

    /// Takes down the link of one of several paths. Returns when it will work again.
    fn lose_link(&mut self, client: NodeId) -> Option<Duration> {
        if !self.loses_link {
            return None;
        }
        let local = self.dice.pick(&CLIENTS.map(|host| address(self.ipv6, host, 443)));
        let route = Route { local, ..self.sim.connection(client).route() };
        self.sim
            .act(client, |cx| _ = cx.connection.keep_path(cx.now(), route, PathStatus::Available));
        self.sim.run_for(self.dice.time(5000)).unwrap();
        let routes: Vec<_> = self.sim.connection(client).routes().collect();
        let local = (routes.len() > 1).then(|| self.dice.pick(&routes).local)?;
        let index = CLIENTS.iter().position(|&host| self.address(host) == local)?;
        let outage = self.sim.elapsed()..self.sim.elapsed() + Duration::from_secs(45);
        let (up, down) = (self.links[2 * index], self.links[2 * index + 1]);
        for link in self.dice.pick(&[[up, down], [up, up], [down, down]]) {
            self.sim.network().link_mut(link).outages.push(outage.clone());
        }
        Some(outage.end)
    }

    /// Once every link works, no attempt at a path is left hanging. Returns whether the connection
    /// has survived.
    fn await_reopening(&mut self, ends: [NodeId; 2], restored_at: Duration) -> bool {
        let client = ends[0];
        self.sim.run_for(restored_at.saturating_sub(self.sim.elapsed())).unwrap();
        let opening = |sim: &Simulation| {
            let mut paths = sim.connection(client).paths();
            paths.retain(|path| path.state == PathState::Opening);
            paths
        };
        let newest = opening(&self.sim).last().map(|path| path.id);
        self.sim.run_for(Duration::from_secs(60)).unwrap();
        let hanging = opening(&self.sim).into_iter().find(|path| Some(path.id) <= newest);
        let has_survived = self.has_survived(ends);
        assert!(hanging.is_none() || !has_survived, "{hanging:?}");
        has_survived
    }

    /// Whether each end has given up a path, so that together they may have given up all.
    fn both_closed_paths(&self) -> bool {
        let closed = |side| {
            self.saw(|by, event| {
            by == side && matches!(event, PathEvent::Closed(_, why) if !matches!(why, CloseReason::Peer(_)))
        })
        };
        closed(Side::Client) && closed(Side::Server)
    }

    /// Whether the client has opened a path on the addresses of an earlier one that was lost.
    fn has_reopened(&self, client: NodeId) -> bool {
        let paths = self.sim.connection(client).paths();
        let mut lost = paths.iter().filter(|it| {
            matches!(it.state, PathState::Closed(CloseReason::TimedOut | CloseReason::Peer(0x3e76)))
        });
        lost.any(|lost| {
            paths
                .iter()
                .any(|it| it.id > lost.id && it.local == lost.local && it.state == PathState::Open)
        })
    }

    fn saw(&self, wanted: impl Fn(Side, PathEvent) -> bool) -> bool {
        self.ledger.borrow().path_events.iter().any(|&(side, event)| wanted(side, event))
    }

    /// Returns false if the ends have left each other no path, which is the only excuse.
    fn has_survived(&self, ends: [NodeId; 2]) -> bool {
        let errors = ends.map(|node| self.sim.connection(node).error());
        let no_path = |error: &ConnectionError| matches!(error, ConnectionError::Transport(it) if it.code() == ErrorCode::NO_VIABLE_PATH);
        if errors.into_iter().flatten().any(no_path) && self.both_closed_paths() {
            return false;
        }
        assert_eq!(errors, [None, None]);
        true
    }

    /// Runs until both applications are done. Returns whether the connection has survived.
    fn finish(&mut self, client: NodeId, server: NodeId) -> bool {
        let (ends, ledger) = ([client, server], &self.ledger);
        let done = |sim: &Simulation| {
            ends.iter().all(|&node| sim.application::<Chaos>(node).is_done())
                && ledger.borrow().records().all(|record| record.received)
        };
        let stuck = |sim: &Simulation| sim.elapsed() - ledger.borrow().last_event > MAX_PAUSE;
        self.sim.run_at_most(LIMIT, |sim| done(sim) || stuck(sim)).unwrap();
        if !self.has_survived(ends) {
            return false;
        }
        if !done(&self.sim) {
            let [client, server] = ends.map(|node| self.sim.application::<Chaos>(node).backlog());
            let paths = ends.map(|node| self.sim.connection(node).stats().paths);
            let links =
                self.links.iter().map(|&it| format!("{:?}", self.sim.network().link_mut(it)));
            let links = links.collect::<Vec<_>>().join("\n");
            panic!("a stall\nclient: {client}\nserver: {server}\n{paths:?}\n{links}");
        }
        for connection in ends.map(|node| self.sim.connection(node)) {
            assert!(connection.is_flushed(), "{connection:?} is not flushed");
            assert_eq!(connection.stats().receive_memory, 0, "{connection:?} holds memory");
        }
        true
    }

    /// The peer hears the code unless the network loses it, and both ends come to rest.
    fn close(&mut self, client: NodeId, server: NodeId) {
        let (closer, other) = self.dice.pick(&[(client, server), (server, client)]);
        self.sim.act(closer, |cx| cx.connection.close(cx.now(), 7.into(), b"bye"));
        self.sim.run_until(LIMIT, |sim| sim.connection(closer).is_drained()).unwrap();
        self.sim.act(other, |cx| cx.connection.close(cx.now(), 8.into(), b""));
        self.sim.run_until(LIMIT, |sim| sim.connection(other).is_drained()).unwrap();
        match self.sim.connection(other).error() {
            Some(ConnectionError::PeerApplication { code, reason }) => {
                assert_eq!((code.into_inner(), &reason[..]), (7, &b"bye"[..]));
            }
            Some(ConnectionError::LocallyClosed | ConnectionError::Reset) => {}
            other => panic!("ended with {other:?}"),
        }
    }

    fn coverage(&self, client: NodeId, server: NodeId) -> Coverage {
        let (connection, ledger) = (self.sim.connection(client), self.ledger.borrow());
        let (near, far) = (connection.stats(), self.sim.connection(server).stats());
        let ends = [&self.client.transport, &self.server.transport];
        let shared = ends.iter().all(|it| it.multipath.numbering == Numbering::Shared);
        let opened = self.saw(|_, event| matches!(event, PathEvent::Opened(_)));
        let closed =
            |reason| self.saw(|_, event| matches!(event, PathEvent::Closed(_, it) if it == reason));
        let features = [
            ("second path, own space", opened && !shared),
            ("second path, shared space", opened && shared),
            ("path recovered", self.saw(|_, event| matches!(event, PathEvent::Recovered(_)))),
            ("path closed", closed(CloseReason::Application)),
            ("path unreachable", closed(CloseReason::Unreachable)),
            ("path timed out", closed(CloseReason::TimedOut)),
            ("lost path opened again", self.has_reopened(client)),
            ("v1", connection.version() == Version::V1),
            ("v2", connection.version() == Version::V2),
            ("VReverso", connection.version() == Version::Reverso),
            ("version changed", connection.version() != self.client.first_version),
            ("Retry", near.retried),
            ("0-RTT accepted", near.zero_rtt == ZeroRtt::Accepted),
            ("0-RTT rejected", near.zero_rtt == ZeroRtt::Rejected),
            ("key update", near.key_updates > 0),
            ("migration", near.paths[0].migrations > 0),
            ("rebinding", self.rebinds && far.paths[0].remote.port() != 443),
            ("preferred address", connection.route().remote == self.address(PREFERRED)),
            ("CE mark", far.paths[0].packets.ce_marked > 0),
            ("spurious loss", far.paths[0].packets.spuriously_lost > 0),
            ("datagram", !ledger.datagrams_received.is_empty()),
            ("reset", ledger.records().any(|record| record.reset.is_some())),
            ("stop", ledger.records().any(|record| record.stopped.is_some())),
        ];
        features.into_iter().map(|(feature, seen)| (feature, seen.into())).collect()
    }
}
