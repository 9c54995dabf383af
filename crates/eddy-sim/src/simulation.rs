//! The event loop: hosts, their connections and the network, on one virtual clock.

use std::any::{Any, type_name};
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use eddy_core::{
    Batch, ClientConfig, Connection, ConnectionHandle, Dispatch, Endpoint, EndpointConfig, Route,
    ServerConfig,
};
use fastrand::Rng;

use crate::application::{Application, Context, Now};
use crate::failure::{Cause, Failure};
use crate::link::UdpPayload;
use crate::network::{Access, Delivery, HostId, Network};
use crate::node::{Node, NodeId, SPIN_LIMIT};
use crate::tls::Tls;

type Acceptor = Box<dyn FnMut() -> Box<dyn Application>>;

struct Host {
    endpoint: Endpoint,
    acceptor: Option<Acceptor>,
    nodes: HashMap<ConnectionHandle, NodeId>,
    accepted: Vec<NodeId>,
}

/// One deadline for each node.
#[derive(Default)]
struct Timers {
    by_node: Vec<Option<Duration>>,
    by_time: BTreeSet<(Duration, NodeId)>,
}

impl Timers {
    fn set(&mut self, node: NodeId, deadline: Option<Duration>) {
        self.by_node.resize(self.by_node.len().max(node.0 + 1), None);
        let old = std::mem::replace(&mut self.by_node[node.0], deadline);
        if old != deadline {
            old.map(|at| self.by_time.remove(&(at, node)));
            self.by_time.extend(deadline.map(|at| (at, node)));
        }
    }
}

/// A network of hosts with real endpoints. The same seed and the same calls give the same events.
///
/// If a panic unwinds through it, it prints its seed. The IDs of hosts, links and nodes belong to
/// the simulation that gave them out: another may panic on them.
pub struct Simulation {
    seed: u64,
    rng: Rng,
    now: Now,
    steps_at_now: u32,
    tls: Tls,
    network: Network,
    hosts: Vec<Host>,
    nodes: Vec<Node>,
    timers: Timers,
    buffer: Vec<u8>,
    fault: Option<Cause>,
}

/// Setting it up.
impl Simulation {
    /// An empty network at time zero.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            seed,
            network: Network::new(rng.fork()),
            rng,
            now: Now { origin: Instant::now(), elapsed: Duration::ZERO },
            steps_at_now: 0,
            tls: Tls::new(),
            hosts: Vec::new(),
            nodes: Vec::new(),
            timers: Timers::default(),
            buffer: vec![0; 1 << 16],
            fault: None,
        }
    }

    /// The source of client and server configurations.
    pub fn tls(&self) -> &Tls {
        &self.tls
    }

    /// The links and addresses, which may be changed between runs.
    pub fn network(&mut self) -> &mut Network {
        &mut self.network
    }

    /// Adds a host with its first address.
    ///
    /// # Panics
    /// If the address is taken.
    pub fn add_host(&mut self, address: SocketAddr, access: Access) -> HostId {
        let mut config = EndpointConfig::default();
        config.seed = Some(self.rng.u64(..));
        let (endpoint, id) = (Endpoint::new(&config, None), HostId(self.hosts.len()));
        self.hosts.push(Host { endpoint, acceptor: None, nodes: HashMap::new(), accepted: vec![] });
        self.network.attach(id, address, access);
        id
    }

    /// Has a host accept connections from now on, each with an application from `make`.
    pub fn listen<A: Application>(
        &mut self,
        host: HostId,
        config: ServerConfig,
        mut make: impl FnMut() -> A + 'static,
    ) {
        self.hosts[host.0].endpoint.set_server_config(Some(config));
        self.hosts[host.0].acceptor = Some(Box::new(move || Box::new(make())));
    }

    /// Begins a connection now.
    ///
    /// # Panics
    /// If no host has the address `from`, or `to` or the TLS configuration is unfit for QUIC.
    pub fn connect(
        &mut self,
        from: SocketAddr,
        to: SocketAddr,
        config: ClientConfig,
        application: impl Application,
    ) -> NodeId {
        let host = self.network.host_at(from);
        let host = host.unwrap_or_else(|| panic!("no host has the address {from}"));
        let (endpoint, route) =
            (&mut self.hosts[host.0].endpoint, Route { local: from, remote: to });
        match endpoint.connect(self.now.instant(), config, route, Tls::SERVER_NAME) {
            Ok(connection) => self.add_node(host, connection, Box::new(application)),
            Err(error) => panic!("cannot connect: {error}"),
        }
    }

    fn add_node(
        &mut self,
        host: HostId,
        connection: Connection,
        app: Box<dyn Application>,
    ) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.hosts[host.0].nodes.insert(connection.handle(), id);
        self.nodes.push(Node::start(connection, app, self.now));
        self.settle(id);
        id
    }
}

/// Running it.
impl Simulation {
    /// Runs until `goal` holds, which is checked after every step.
    ///
    /// # Errors
    /// If that takes more than `limit` from now, and for each other [`Cause`].
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut goal: impl FnMut(&Self) -> bool,
    ) -> Result<(), Failure> {
        let end = self.now.elapsed.saturating_add(limit);
        loop {
            if let Some(cause) = self.fault.take() {
                return Err(self.failure(cause));
            } else if goal(self) {
                return Ok(());
            }
            let arrival = self.network.deadline().map(|at| (at, None));
            let timer = self.timers.by_time.first().map(|&(at, node)| (at, Some(node)));
            match arrival.into_iter().chain(timer).min() {
                None => return Err(self.failure(Cause::Stalled)),
                Some((at, _)) if at > end => {
                    self.set_time(end);
                    return Err(self.failure(Cause::OutOfTime));
                }
                Some((at, node)) => self.step(at, node),
            }
        }
    }

    /// Lets `time` pass.
    ///
    /// # Errors
    /// As for [`run_at_most`](Self::run_at_most).
    pub fn run_for(&mut self, time: Duration) -> Result<(), Failure> {
        self.run_at_most(time, |_| false).map(drop)
    }

    /// Lets `time` pass, or less if `goal` holds sooner. Returns whether it does.
    ///
    /// # Errors
    /// If an application fails, something spins, or the network holds too much.
    pub fn run_at_most(
        &mut self,
        time: Duration,
        goal: impl FnMut(&Self) -> bool,
    ) -> Result<bool, Failure> {
        let end = self.now.elapsed.saturating_add(time);
        match self.run_until(time, goal) {
            Err(Failure { cause: Cause::Stalled | Cause::OutOfTime, .. }) => {
                self.set_time(end);
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Uses a connection from outside its application, for example to migrate it.
    pub fn act<T>(&mut self, node: NodeId, action: impl FnOnce(&mut Context<'_>) -> T) -> T {
        let result = self.nodes[node.0].call(self.now, |_, cx| action(cx));
        self.settle(node);
        result
    }

    fn failure(&self, cause: Cause) -> Failure {
        Failure { seed: self.seed, at: self.now.elapsed, cause }
    }

    fn set_time(&mut self, at: Duration) {
        if at > self.now.elapsed {
            (self.now.elapsed, self.steps_at_now) = (at, 0);
            self.tls.set_time(at);
        }
    }

    /// Serves a node's timer or, without one, the network.
    fn step(&mut self, at: Duration, timer: Option<NodeId>) {
        self.set_time(at);
        self.steps_at_now += 1;
        if self.steps_at_now > SPIN_LIMIT {
            self.fault = Some(Cause::Spinning);
        } else if self.network.is_overloaded() {
            self.fault = Some(Cause::Overloaded);
        } else if let Some(node) = timer {
            self.nodes[node.0].on_deadline(self.now);
            self.settle(node);
        } else if let Some(delivery) = self.network.advance() {
            self.deliver(delivery);
        }
    }

    fn deliver(&mut self, Delivery { host, route, mut cargo, segment_size }: Delivery) {
        let now = self.now.instant();
        let mut batch = Batch::new(route, cargo.ecn, &mut cargo.payload, segment_size);
        while let Some(dispatch) = self.hosts[host.0].endpoint.dispatch(now, &mut batch) {
            match dispatch {
                Dispatch::Deliver(handle, datagrams) => {
                    let node = self.hosts[host.0].nodes[&handle];
                    self.nodes[node.0].connection.handle_batch(now, datagrams);
                    self.settle(node);
                }
                Dispatch::Accept(connection) => {
                    let Some(make) = &mut self.hosts[host.0].acceptor else { continue };
                    let application = make();
                    let node = self.add_node(host, connection, application);
                    self.hosts[host.0].accepted.push(node);
                }
                Dispatch::Respond(payload) => {
                    self.network.send(self.now.elapsed, route, UdpPayload { payload, ecn: None });
                }
                _ => {}
            }
        }
    }

    fn settle(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.0];
        if let Err(cause) = node.settle(self.now, &mut self.network, &mut self.buffer) {
            self.fault.get_or_insert(cause);
        }
        self.timers.set(id, node.deadline(self.now));
    }
}

/// Looking at it.
impl Simulation {
    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        self.now.elapsed
    }

    /// The connections that a host has accepted, the oldest first.
    pub fn accepted(&self, host: HostId) -> &[NodeId] {
        &self.hosts[host.0].accepted
    }

    /// A node's connection, also after it has ended.
    pub fn connection(&self, node: NodeId) -> &Connection {
        &self.nodes[node.0].connection
    }

    /// A node's application.
    ///
    /// # Panics
    /// If it is not an `A`.
    pub fn application<A: Application>(&self, node: NodeId) -> &A {
        let application: &dyn Any = &*self.nodes[node.0].application;
        application.downcast_ref().unwrap_or_else(|| panic!("{node:?} is no {}", type_name::<A>()))
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Self { seed, now, .. } = self;
            eprintln!("panic at {:.3?} of virtual time; seed {seed} replays it", now.elapsed);
        }
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Simulation"))
            .field("seed", &self.seed)
            .field("elapsed", &self.now.elapsed)
            .finish_non_exhaustive()
    }
}
