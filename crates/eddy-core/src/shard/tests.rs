//! Two shards back to back, on a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Wake;

use super::*;
use crate::connection::pair::{Configs, address, content};
use crate::{Dir, EndpointConfig, Event, StreamId};

/// It does not answer by itself.
struct Owner(Connection, Vec<Event>);

impl ConnectionOwner for Owner {
    fn connection(&mut self) -> impl DerefMut<Target = Connection> {
        &mut self.0
    }

    fn dispatch_events(&mut self, _: Instant) -> bool {
        let known = self.1.len();
        self.1.extend(std::iter::from_fn(|| self.0.poll_event()));
        self.1[known..].contains(&Event::Incoming(Dir::Bi))
    }
}

type Datagram = (Route, Vec<u8>, Option<ConnectionHandle>);

struct World {
    client: Shard<Owner>,
    server: Shard<Owner>,
    configs: Configs,
    now: Instant,
}

/// The datagrams of one round.
fn round(shard: &mut Shard<Owner>, now: Instant, has_room: bool) -> Vec<Datagram> {
    let (mut buffer, mut sent) = (vec![0; 1 << 16], Vec::new());
    while let Some((burst, handle)) = shard.poll_transmit(now, 1, &mut buffer, |_| has_room) {
        let route = Route { local: burst.route.remote, remote: burst.route.local };
        sent.push((route, buffer[..burst.len].to_vec(), handle));
    }
    sent
}

fn deliver(shard: &mut Shard<Owner>, now: Instant, datagrams: &[Datagram]) {
    for (route, data, _) in datagrams {
        shard.handle_batch(now, Batch::new(*route, None, &mut data.clone(), data.len()));
    }
}

impl World {
    fn new() -> Self {
        let configs = Configs::new().transport(|transport| transport.pacing = false);
        let shard = |server| Shard::new(Endpoint::new(&EndpointConfig::default(), server));
        let (client, server) = (shard(None), shard(Some(configs.server.clone())));
        Self { client, server, configs, now: Instant::now() }
    }

    fn dial(&mut self) -> ConnectionHandle {
        let route = Route { local: address("192.0.2.1:1"), remote: address("192.0.2.2:2") };
        let config = self.configs.client.clone();
        let connection = self.client.endpoint().connect(self.now, config, route, "localhost");
        self.client.insert(self.now, Owner(connection.unwrap(), Vec::new()))
    }

    fn accept_all(&mut self) -> Vec<ConnectionHandle> {
        let mut accepted = Vec::new();
        while let Some(client) = self.server.poll_incoming() {
            let owner = Owner(client.accept(self.now, None), Vec::new());
            accepted.push(self.server.insert(self.now, owner));
        }
        accepted
    }

    /// Runs for 100 ms. Returns the connections that the server has accepted.
    fn run(&mut self) -> Vec<ConnectionHandle> {
        let mut accepted = Vec::new();
        for _ in 0..100 {
            self.now += Duration::from_millis(1);
            self.client.handle_timeout(self.now);
            self.server.handle_timeout(self.now);
            deliver(&mut self.server, self.now, &round(&mut self.client, self.now, true));
            while self.server.advance_handshakes(self.now, |_| true) {}
            accepted.extend(self.accept_all());
            deliver(&mut self.client, self.now, &round(&mut self.server, self.now, true));
        }
        accepted
    }

    fn connect(&mut self) -> (ConnectionHandle, ConnectionHandle) {
        (self.dial(), self.run()[0])
    }

    fn write(&mut self, client: ConnectionHandle, dir: Dir, len: usize) -> StreamId {
        let connection = &mut self.client.get_mut(client).unwrap().0;
        let id = connection.open(dir).unwrap();
        connection.send_stream(id).write(&content(len)).unwrap();
        connection.schedule().into_iter().for_each(Waker::wake);
        id
    }
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn writes_wake_the_driver_once_and_connections_take_turns() {
    let (mut world, wakes) = (World::new(), Arc::new(Wakes::default()));
    let (first, second) = (world.connect().0, world.connect().0);
    assert!(!world.client.has_work(&wakes.clone().into()));
    for client in [first, second, first] {
        world.write(client, Dir::Uni, 100_000);
    }
    assert_eq!(wakes.0.load(Relaxed), 1);
    let senders: Vec<_> = round(&mut world.client, world.now, true).iter().map(|it| it.2).collect();
    assert_eq!(senders, [[Some(first); 4], [Some(second); 4]].concat());
    assert!(world.client.has_work(Waker::noop()));
}

#[test]
fn a_connection_without_room_waits_until_its_socket_is_writable() {
    let mut world = World::new();
    let (client, _) = world.connect();
    world.write(client, Dir::Uni, 10);
    assert!(round(&mut world.client, world.now, false).is_empty());
    assert!(!world.client.has_work(Waker::noop()));
    world.client.handle_writable();
    assert_eq!(round(&mut world.client, world.now, true).len(), 1);
}

#[test]
fn a_new_request_puts_its_acknowledgement_off_for_one_round() {
    let mut world = World::new();
    let (client, _) = world.connect();
    world.write(client, Dir::Bi, 4000);
    deliver(&mut world.server, world.now, &round(&mut world.client, world.now, true));
    assert_eq!([(); 2].map(|()| round(&mut world.server, world.now, true).len()), [0, 1]);
}

#[test]
fn a_burst_of_handshakes_leaves_half_of_the_time_to_an_established_connection() {
    const STEP: Duration = Duration::from_micros(250);
    let mut world = World::new();
    let (_, established) = world.connect();
    (0..20).for_each(|_| _ = world.dial());
    deliver(&mut world.server, world.now, &round(&mut world.client, world.now, true));
    let mut steps_by_round = Vec::new();
    for _ in 0..6 {
        let connection = &mut world.server.get_mut(established).unwrap().0;
        connection.ping();
        _ = connection.schedule();
        deliver(&mut world.server, world.now, &[(connection_route(), vec![0; 30], None)]);
        let mut steps = 0;
        while world.server.advance_handshakes(world.now, |_| true) {
            (steps, world.now) = (steps + 1, world.now + STEP);
        }
        world.accept_all();
        assert!(
            round(&mut world.server, world.now, true).iter().any(|it| it.2 == Some(established))
        );
        steps_by_round.push(steps);
        world.now += STEP;
    }
    assert_eq!(steps_by_round, [2, 0, 2, 0, 2, 0]);
    assert_eq!(world.server.endpoint().stats().connections + world.run().len(), 21);
}

fn connection_route() -> Route {
    Route { local: address("192.0.2.2:2"), remote: address("192.0.2.1:1") }
}

#[test]
fn the_rest_of_a_first_flight_does_not_bring_a_refused_client_back() {
    let mut world = World::new();
    world.dial();
    let flight = round(&mut world.client, world.now, true);
    let mut is_offered = |after: u64| {
        let now = world.now + Duration::from_millis(after);
        deliver(&mut world.server, now, &flight[..1]);
        while world.server.advance_handshakes(now, |_| true) {}
        let client = world.server.poll_incoming();
        client.map(|client| world.server.reject(now, &client, Some(client.refusal()))).is_some()
    };
    assert_eq!([is_offered(0), is_offered(50), is_offered(300)], [true, false, true]);
    assert!(!world.server.is_idle());
    assert_eq!(round(&mut world.server, world.now, true).len(), 2);
    assert!(world.server.is_idle() && world.server.is_empty());
}

#[test]
fn a_released_connection_closes_when_it_is_flushed_or_at_its_deadline() {
    for is_acknowledged in [true, false] {
        let mut world = World::new();
        let (client, server) = world.connect();
        world.write(client, Dir::Uni, 10);
        let deadline = world.now + Duration::from_secs(1);
        world.client.get_mut(client).unwrap().0.release(deadline);
        if is_acknowledged {
            world.run();
            assert!(
                world.client.is_idle()
                    && world.server.get(server).is_none_or(|it| it.0.error().is_some())
            );
            continue;
        }
        while world.client.get(client).unwrap().0.error().is_none() {
            round(&mut world.client, world.now, true);
            world.now = world.client.poll_timeout().unwrap();
            world.client.handle_timeout(world.now);
        }
        assert_eq!(world.now, deadline);
    }
}
