//! Rebinding, migration and connection IDs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::iter::once;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::pair::*;
use crate::congestion::{Algorithm, Controller, ControllerFactory};
use crate::observe::Frame;
use crate::packet::builder::PacketBuilder;
use crate::types::Epoch;
use crate::wire::ack::OutgoingAck;
use crate::*;

/// From now on the client appears at `public`, and its old address is dead.
fn rebind(pair: &mut Pair, public: SocketAddr) {
    let private = pair.client().route().local;
    pair.filter = Box::new(move |datagram| match datagram.sender {
        Side::Client => std::mem::replace(&mut datagram.from, public) == private,
        Side::Server => std::mem::replace(&mut datagram.to, private) == public,
    });
}

#[test]
fn a_new_port_keeps_the_window_and_a_new_address_does_not() {
    for (version, public, keeps_window) in
        [(Version::V1, "192.0.2.1:2000", true), (Version::Reverso, "192.0.2.9:1000", false)]
    {
        let mut pair = Configs::only(version).connect();
        pair.transfer(Side::Server, 500_000);
        pair.settle();
        rebind(&mut pair, address(public));
        pair.client().ping();
        pair.settle();
        let path = pair.server().stats().paths.remove(0);
        assert_eq!(
            (path.remote, path.migrations, path.window > 100_000),
            (address(public), 1, keeps_window)
        );
        pair.transfer(Side::Server, 100_000);
    }
}

#[test]
fn a_client_that_is_rebound_before_it_hears_handshake_done_is_found_again() {
    for is_finished_acknowledged in [false, true] {
        let mut pair = Configs::new().start();
        pair.run_until(|pair| pair.client().is_connected());
        // The client's Finished is on its way, and the answer will go to an address that is dead.
        pair.run(Duration::from_millis(1));
        if is_finished_acknowledged {
            let ack = OutgoingAck { path: None, ranges: once(0..1), delay: 0, ecn: None };
            let forgery = Forgery { epoch: Epoch::Handshake, ..Forgery::default() };
            let ack = pair.forge(Side::Server, forgery, &[&|packet| packet.push_passive(&ack)]);
            pair.deliver(ack);
        }
        rebind(&mut pair, address("192.0.2.1:2000"));
        pair.run(Duration::from_secs(2));
        assert_eq!(pair.server().route().remote, address("192.0.2.1:2000"));
        assert!(pair.client().is_confirmed());
    }
}

#[test]
fn a_new_network_gets_exactly_one_new_controller() {
    #[derive(Debug, Default)]
    struct Counting(AtomicUsize);

    impl ControllerFactory for Counting {
        fn controller(&self, datagram_size: u64) -> Box<dyn Controller> {
            self.0.fetch_add(1, Relaxed);
            Algorithm::Cubic.controller(datagram_size)
        }
    }

    let (mut configs, made) = (Configs::new(), Arc::new(Counting::default()));
    Arc::make_mut(&mut configs.server.transport).congestion = made.clone();
    let mut pair = configs.connect();
    assert_eq!(made.0.load(Relaxed), 1);
    rebind(&mut pair, address("192.0.2.9:1000"));
    pair.client().ping();
    pair.settle();
    assert_eq!(made.0.load(Relaxed), 2);
}

#[test]
fn a_migrating_client_shows_no_connection_id_on_two_routes() {
    let mut pair = Configs::new().connect();
    let seen = Rc::new(RefCell::new(HashSet::new()));
    let log = seen.clone();
    pair.filter = Box::new(move |datagram| {
        log.borrow_mut().insert((datagram.data[1..9].to_vec(), datagram.from, datagram.to));
        true
    });
    for host in 10..20 {
        let (now, local) = (pair.now, address(&format!("192.0.2.{host}:1000")));
        pair.client().migrate(now, local).unwrap();
        pair.transfer(Side::Server, 30_000);
        pair.settle();
        assert_eq!(pair.server().route().remote, local);
    }
    let from_client: Vec<_> = seen.take().into_iter().filter(|(.., to)| to.port() == 443).collect();
    let ids: HashSet<_> = from_client.iter().map(|(id, ..)| id).collect();
    assert_eq!(ids.len(), from_client.len());
}

#[test]
fn a_client_returns_from_an_address_that_does_not_work() {
    let mut pair = Configs::new().connect();
    let (now, home, dead) = (pair.now, pair.client().route(), address("192.0.2.66:1"));
    pair.filter = Box::new(move |datagram| datagram.from.ip() != dead.ip());
    pair.client().migrate(now, dead).unwrap();
    pair.client().migrate(now, SocketAddr::new(dead.ip(), 2)).unwrap();
    pair.transfer(Side::Client, 30_000);
    assert_eq!(pair.client().route(), home);
}

#[test]
fn a_packet_with_a_forged_source_neither_floods_a_victim_nor_steals_the_connection() {
    let (mut pair, victim) = (Configs::new().connect(), address("192.0.2.66:1"));
    pair.transfer(Side::Server, 500_000);
    pair.settle();
    pair.client().ping();
    let stolen = Datagram { from: victim, ..pair.collect(Side::Client).remove(0) };
    let mut budget = 3 * stolen.data.len();
    pair.filter = Box::new(move |datagram| {
        budget = budget
            .checked_sub(if datagram.to == victim { datagram.data.len() } else { 0 })
            .unwrap();
        datagram.to != victim
    });
    pair.deliver(stolen);
    assert_eq!(pair.server().route().remote, victim);
    pair.transfer(Side::Server, 100_000);
    assert_eq!(pair.server().route().remote, pair.client().route().local);
    assert!(pair.server().stats().paths[0].window > 100_000, "the window is kept too");
}

#[test]
fn challenges_from_a_forged_source_earn_three_times_their_datagram() {
    for size in [0, 399, 400, 1200] {
        let (mut pair, victim) = (Configs::new().connect(), address("192.0.2.66:1"));
        let four = |packet: &mut PacketBuilder<'_>| {
            (0..4).all(|i| packet.push(Frame::PathChallenge([i; 8])))
        };
        let forged = Datagram {
            from: victim,
            ..pair.forge(Side::Client, Forgery { size, ..Forgery::default() }, &[&four])
        };
        let budget = 3 * forged.data.len();
        pair.deliver(forged);
        let answers =
            pair.collect(Side::Server).into_iter().filter(|datagram| datagram.to == victim);
        assert!((1..=budget).contains(&answers.map(|datagram| datagram.data.len()).sum()));
    }
}

#[test]
fn the_challenge_to_the_old_address_says_nothing_of_the_one_to_the_new() {
    let differences = [(); 2].map(|()| {
        let mut pair = Configs::new().connect();
        pair.client().ping();
        let moved =
            Datagram { from: address("192.0.2.66:1"), ..pair.collect(Side::Client).remove(0) };
        pair.deliver(moved);
        let now = pair.now;
        let [old, new] = [(); 2].map(|()| {
            match pair.server().state.paths[0].addresses.next_probe(now).unwrap().frame {
                Frame::PathChallenge(data) => u64::from_le_bytes(data),
                other => panic!("{other:?}"),
            }
        });
        old ^ new
    });
    assert_ne!(differences[0], differences[1]);
}

#[test]
fn a_client_moves_to_the_preferred_address_only_if_it_answers() {
    for answers in [true, false] {
        let (mut configs, preferred) = (Configs::new(), address("192.0.2.3:443"));
        configs.server.preferred_address_v4 = Some("192.0.2.3:443".parse().unwrap());
        let mut pair = configs.start();
        pair.filter = Box::new(move |datagram| answers || datagram.to != preferred);
        pair.run(Duration::from_secs(2));
        pair.transfer(Side::Server, 30_000);
        let (client, server) = (pair.client().route(), pair.server().route());
        assert_eq!((client.remote == preferred, server.local == preferred), (answers, answers));
    }
}

#[test]
fn migration_can_be_refused() {
    let mut configs = Configs::new();
    configs.server.migration = false;
    let (mut pair, elsewhere) = (configs.start(), address("192.0.2.9:1"));
    let now = pair.now;
    assert_eq!(pair.client().migrate(now, elsewhere), Err(MigrateError::NotEstablished));
    pair.settle();
    assert_eq!(pair.client().migrate(now, elsewhere), Err(MigrateError::Disallowed));
    assert_eq!(pair.server().migrate(now, elsewhere), Err(MigrateError::NotClient));
}

#[test]
fn a_late_packet_to_a_retired_connection_id_still_arrives() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Client, Dir::Uni, b"late");
    let late = pair.collect(Side::Client).remove(0);
    assert!(pair.client().rotate_connection_id());
    pair.collect(Side::Client)
        .into_iter()
        .chain([late])
        .for_each(|datagram| pair.deliver(datagram));
    assert_eq!(pair.server().recv_stream(id).read(9).unwrap().unwrap(), "late");
}

#[test]
fn retired_connection_ids_are_replaced() {
    let mut pair = Configs::new().connect();
    for _ in 0..5 {
        assert_eq!((0..9).filter(|_| pair.client().rotate_connection_id()).count(), 4);
        pair.transfer(Side::Client, 10);
        pair.settle();
    }
}
