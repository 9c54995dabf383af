//! The event loop: hosts, their connections and the network, on one virtual clock.

use std::any::{Any, type_name};
use std::cell::RefCell;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use eddy_core::{
    Batch, ClientConfig, Connection, ConnectionHandle, Endpoint, EndpointConfig, Route,
    ServerConfig,
};
use fastrand::Rng;

use crate::application::{Application, Context, Now};
use crate::failure::{Cause, Failure};
use crate::host::Host;
use crate::network::{Access, Delivery, HostId, Network};
use crate::node::{Agenda, Node, NodeId, SPIN_LIMIT};
use crate::timers::Timer;
use crate::tls::Tls;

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
    /// Where each node is.
    nodes: Vec<(HostId, ConnectionHandle)>,
    agenda: Rc<RefCell<Agenda>>,
    buffer: Vec<u8>,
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
            agenda: Rc::default(),
            buffer: vec![0; 1 << 16],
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
        let id = HostId(self.hosts.len());
        self.hosts.push(Host::new(Endpoint::new(&config, None)));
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
        self.hosts[host.0].shard.endpoint().set_server_config(Some(config));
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
            (self.hosts[host.0].shard.endpoint(), Route { local: from, remote: to });
        let connection = endpoint.connect(self.now.instant(), config, route, Tls::SERVER_NAME);
        let connection = connection.unwrap_or_else(|error| panic!("cannot connect: {error}"));
        let node = self.add_node(host, connection, Box::new(application));
        self.settle(host);
        node
    }

    fn add_node(
        &mut self,
        host: HostId,
        connection: Connection,
        application: Box<dyn Application>,
    ) -> NodeId {
        let (id, origin, agenda) = (NodeId(self.nodes.len()), self.now.origin, self.agenda.clone());
        let node = Node { id, connection, application, origin, agenda, has_started: false };
        self.nodes.push((host, self.hosts[host.0].shard.insert(self.now.instant(), node)));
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
            let fault = self.agenda.borrow_mut().fault.take();
            if let Some(cause) = fault {
                return Err(self.failure(cause));
            } else if goal(self) {
                return Ok(());
            }
            let arrival = self.network.deadline().map(|at| (at, None));
            let timer = self.agenda.borrow().timers.next().map(|(at, timer)| (at, Some(timer)));
            match arrival.into_iter().chain(timer).min() {
                None => return Err(self.failure(Cause::Stalled)),
                Some((at, _)) if at > end => {
                    self.set_time(end);
                    return Err(self.failure(Cause::OutOfTime));
                }
                Some((at, timer)) => self.step(at, timer),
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
        self.call(node, |_, cx| action(cx))
    }

    fn call<T>(
        &mut self,
        node: NodeId,
        call: impl FnOnce(&mut dyn Application, &mut Context<'_>) -> T,
    ) -> T {
        let (host, handle) = self.nodes[node.0];
        let result = self.hosts[host.0].node_mut(handle).call(self.now, call);
        self.settle(host);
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

    /// Serves a timer or, without one, the network.
    fn step(&mut self, at: Duration, timer: Option<Timer>) {
        self.set_time(at);
        self.steps_at_now += 1;
        match timer {
            _ if self.steps_at_now > SPIN_LIMIT => self.fail(Cause::Spinning),
            _ if self.network.is_overloaded() => self.fail(Cause::Overloaded),
            Some(Timer::Host(host)) => {
                self.hosts[host].shard.handle_timeout(self.now.instant());
                self.settle(HostId(host));
            }
            Some(timer @ Timer::Application(node)) => {
                self.agenda.borrow_mut().timers.set(timer, None);
                self.call(node, |application, cx| application.on_wake(cx));
            }
            None => self.network.advance().into_iter().for_each(|it| self.deliver(it)),
        }
    }

    fn fail(&mut self, cause: Cause) {
        self.agenda.borrow_mut().fault.get_or_insert(cause);
    }

    fn deliver(&mut self, Delivery { host, route, mut udp, segment_size }: Delivery) {
        let batch = Batch::new(route, udp.ecn, &mut udp.payload, segment_size);
        self.hosts[host.0].shard.handle_batch(self.now.instant(), batch);
        self.settle(host);
    }

    /// Runs rounds of a host's shard until it has no work left, and sets its timer.
    fn settle(&mut self, host: HostId) {
        for round in 0.. {
            while let Some((connection, application)) = self.hosts[host.0].accept(self.now) {
                let node = self.add_node(host, connection, application);
                self.hosts[host.0].accepted.push(node);
            }
            if round == SPIN_LIMIT {
                self.fail(Cause::Spinning);
            }
            let has_work = self.hosts[host.0].send(self.now, &mut self.network, &mut self.buffer);
            if !has_work
                || self.agenda.borrow().fault == Some(Cause::Spinning)
                || round == SPIN_LIMIT
            {
                break;
            }
        }
        let deadline = self.hosts[host.0].shard.poll_timeout();
        let deadline = deadline.map(|at| at.duration_since(self.now.origin));
        self.agenda.borrow_mut().timers.set(Timer::Host(host.0), deadline);
    }

    fn node(&self, node: NodeId) -> &Node {
        let (host, handle) = self.nodes[node.0];
        self.hosts[host.0].node(handle)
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
        &self.node(node).connection
    }

    /// A node's application.
    ///
    /// # Panics
    /// If it is not an `A`.
    pub fn application<A: Application>(&self, node: NodeId) -> &A {
        let application: &dyn Any = &*self.node(node).application;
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
