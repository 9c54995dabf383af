//! A shard whose connections C knows by their IDs.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::DerefMut;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddy_core::{Batch, ClientConfig, ConnectionOwner, Route, Shard, Transmit, VarInt};
use rustc_hash::FxHashMap;

use crate::connection::Connection;
use crate::event::{Event, EventKind, Queued};
use crate::status::{Error, Result};

/// The connections that have events, each once.
type Ready = Rc<RefCell<VecDeque<Owner>>>;

/// A connection outlives its place in the shard until C has taken its last event.
#[derive(Clone, Debug)]
struct Owner {
    connection: Rc<RefCell<Connection>>,
    ready: std::rc::Weak<RefCell<VecDeque<Owner>>>,
}

impl Owner {
    /// Returns whether the connection has got its first waiting event.
    fn collect_events(&self, now: Instant) -> bool {
        let mut connection = self.connection.borrow_mut();
        connection.collect_events(now);
        let is_new = !connection.is_ready && !connection.events.is_empty();
        if let Some(ready) = self.ready.upgrade().filter(|_| is_new) {
            connection.is_ready = true;
            ready.borrow_mut().push_back(self.clone());
        }
        is_new
    }

    /// Follows any use of the connection outside of its turn.
    fn after_use(&self, now: Instant) {
        self.collect_events(now);
        // C's thread is the driver, so there is nobody to wake.
        _ = self.connection.borrow_mut().quic.schedule();
    }
}

impl ConnectionOwner for Owner {
    fn connection(&mut self) -> impl DerefMut<Target = eddy_core::Connection> {
        RefMut::map(self.connection.borrow_mut(), |connection| &mut connection.quic)
    }

    /// C acts on new events before the turn, so that its answers share a burst with the ACK.
    fn dispatch_events(&mut self, now: Instant) -> bool {
        self.collect_events(now)
    }

    fn handle_batch(&mut self, now: Instant, batch: Batch<'_>) {
        self.connection().handle_batch(now, batch);
        self.collect_events(now);
    }
}

/// A client or a server, with any number of connections.
#[derive(Debug)]
pub struct Endpoint {
    shard: Shard<Owner>,
    client: Option<ClientConfig>,
    is_http3: bool,
    /// Those that C knows of. No ID is used twice.
    connections: FxHashMap<u64, Owner>,
    last_id: u64,
    ready: Ready,
    is_in_round: bool,
    /// What C has borrowed: the last event with its connection, and the last bytes read.
    event: Option<(Queued, u64)>,
    pub(crate) lent: Bytes,
    /// Set during a call, and so for good after a panic.
    pub(crate) is_poisoned: bool,
}

impl Endpoint {
    pub(crate) fn new(
        core: eddy_core::Endpoint,
        client: Option<ClientConfig>,
        is_http3: bool,
    ) -> Self {
        Self {
            shard: Shard::new(core),
            client,
            is_http3,
            connections: FxHashMap::default(),
            last_id: 0,
            ready: Ready::default(),
            is_in_round: false,
            event: None,
            lent: Bytes::new(),
            is_poisoned: false,
        }
    }

    fn insert(&mut self, now: Instant, quic: eddy_core::Connection) -> Owner {
        self.last_id += 1;
        let connection = Rc::new(RefCell::new(Connection::new(self.last_id, quic, self.is_http3)));
        let owner = Owner { connection, ready: Rc::downgrade(&self.ready) };
        self.shard.insert(now, owner.clone());
        owner
    }

    pub(crate) fn connect(&mut self, route: Route, name: &str) -> Result<u64> {
        let (now, config) = (Instant::now(), self.client.clone());
        let config = config.ok_or_else(|| Error::invalid("a server does not connect"))?;
        let quic =
            self.shard.endpoint().connect(now, config, route, name).map_err(Error::invalid)?;
        let owner = self.insert(now, quic);
        self.connections.insert(self.last_id, owner);
        Ok(self.last_id)
    }

    /// Runs `action` on a connection, and has what it writes sent.
    pub(crate) fn with<T>(
        &mut self,
        id: u64,
        action: impl FnOnce(&mut Connection, Instant) -> Result<T>,
    ) -> Result<T> {
        let owner = self.connections.get(&id).ok_or_else(|| Error::unknown("connection"))?;
        let now = Instant::now();
        let result = action(&mut owner.connection.borrow_mut(), now);
        owner.after_use(now);
        result
    }

    pub(crate) fn handle_batch(&mut self, batch: Batch<'_>) {
        self.shard.handle_batch(Instant::now(), batch);
    }

    /// The next burst. The first call of a round also runs the timers and the handshakes.
    pub(crate) fn poll_transmit(
        &mut self,
        buffer: &mut [u8],
        max_datagrams: usize,
    ) -> Option<Transmit> {
        if !self.is_in_round {
            self.shard.handle_timeout(Instant::now());
            while self.shard.advance_handshakes(Instant::now(), |_| true) {}
            while let Some(client) = self.shard.poll_incoming() {
                self.insert(Instant::now(), client.accept(Instant::now(), None));
            }
        }
        let next = self.shard.poll_transmit(Instant::now(), max_datagrams, buffer, |_| true);
        self.is_in_round = next.is_some();
        next.map(|(transmit, _)| transmit)
    }

    /// How long the caller may wait for a datagram, if not for ever.
    pub(crate) fn poll_timeout(&self) -> Option<Duration> {
        if self.is_in_round || !self.ready.borrow().is_empty() || self.shard.has_work(Waker::noop())
        {
            return Some(Duration::ZERO);
        }
        self.shard.poll_timeout().map(|at| at.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        if let Some((Queued { kind: EventKind::EddyEventClosed, .. }, id)) = self.event.take() {
            self.connections.remove(&id);
        }
        loop {
            let owner = self.ready.borrow_mut().pop_front()?;
            let mut connection = owner.connection.borrow_mut();
            let (id, user_data) = (connection.id, connection.user_data);
            let Some(event) = connection.events.pop_front() else {
                connection.is_ready = false;
                drop(connection);
                owner.after_use(Instant::now());
                continue;
            };
            self.ready.borrow_mut().push_front(owner.clone());
            if event.kind == EventKind::EddyEventConnected {
                self.connections.insert(id, owner.clone());
            }
            // C does not hear of a client whose handshake fails.
            if self.connections.contains_key(&id) {
                return Some(self.event.insert((event, id)).0.view(id, user_data));
            }
        }
    }

    pub(crate) fn close(&mut self, code: VarInt, reason: &[u8]) {
        self.shard.close(Instant::now(), code, reason);
    }

    /// Whether every connection has ended, C has heard so, and every peer has been told.
    pub(crate) fn is_idle(&self) -> bool {
        self.shard.is_idle() && self.ready.borrow().is_empty()
    }
}
