//! Send errors, ICMP, a new source address and suspends.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::pair::*;
use crate::DeliveryError::TooBig;
use crate::multipath::{PathState, PathStatus};
use crate::*;

const NO_ROUTE: DeliveryError = DeliveryError::Unreachable(Unreachable::Network);
const CLOSED_PORT: DeliveryError = DeliveryError::Unreachable(Unreachable::Port);

fn route_of(datagram: &Datagram) -> Route {
    Route { local: datagram.from, remote: datagram.to }
}

fn refuse(pair: &mut Pair, datagram: &Datagram, error: DeliveryError) {
    let (now, len) = (pair.now, datagram.data.len());
    let transmit = Transmit { route: route_of(datagram), ecn: None, len, segment_size: len };
    pair.connection(datagram.sender).handle_send_error(now, &transmit, error);
}

/// Refuses all that the client sends now.
fn refuse_all(pair: &mut Pair, error: DeliveryError) {
    pair.collect(Side::Client).iter().for_each(|datagram| refuse(pair, datagram, error));
}

fn icmp(pair: &mut Pair, datagram: &Datagram, error: DeliveryError) -> bool {
    let (now, icmp) = (pair.now, IcmpError::new(route_of(datagram), error, &datagram.data));
    pair.connection(datagram.sender).handle_icmp_error(now, &icmp)
}

fn ping(pair: &mut Pair, side: Side) -> Datagram {
    pair.connection(side).ping();
    pair.collect(side).remove(0)
}

fn client_path(pair: &mut Pair) -> PathStats {
    pair.client().paths().remove(0)
}

#[test]
fn an_unanswered_handshake_ends_at_once_with_the_cause() {
    let cases = [
        (false, NO_ROUTE, Unreachable::Network),
        (false, TooBig(Some(1000)), Unreachable::Mtu),
        (true, CLOSED_PORT, Unreachable::Port),
    ];
    for (is_icmp, error, cause) in cases {
        let mut pair = Configs::new().start();
        let first = pair.collect(Side::Client).remove(0);
        match is_icmp {
            true => assert!(icmp(&mut pair, &first, error)),
            false => refuse(&mut pair, &first, error),
        }
        assert_eq!(pair.client().error(), Some(&ConnectionError::Unreachable(cause)));
        assert!(pair.client().is_drained());
    }
}

#[test]
fn an_icmp_error_must_quote_the_addresses_and_the_connection_ids() {
    let mut pair = Configs::new().start();
    let long = pair.collect(Side::Client).remove(0);
    let source_id_at = 7 + usize::from(long.data[5]);
    let forgeries = |real: &Datagram, id_at: &[usize]| {
        let mut all = vec![
            Datagram { from: address("192.0.2.1:1001"), ..real.clone() },
            Datagram { from: address("192.0.2.9:1000"), ..real.clone() },
            Datagram { to: address("192.0.2.2:444"), ..real.clone() },
            Datagram { to: address("192.0.2.9:443"), ..real.clone() },
        ];
        all.extend((0..8).map(|len| Datagram { data: real.data[..len].into(), ..real.clone() }));
        for &at in id_at {
            all.push(real.clone());
            all.last_mut().unwrap().data[at] ^= 1;
        }
        all
    };
    for forged in forgeries(&long, &[6, source_id_at]) {
        assert!(!icmp(&mut pair, &forged, CLOSED_PORT));
    }
    pair.run(Duration::from_secs(3));
    let short = ping(&mut pair, Side::Client);
    for forged in forgeries(&short, &[1, 8]) {
        assert!(!icmp(&mut pair, &forged, TooBig(Some(1300))));
    }
    assert!(icmp(&mut pair, &short, TooBig(Some(1199))));
    assert_eq!((client_path(&mut pair).mtu, pair.client().error()), (1452, None));
}

#[test]
fn no_error_ends_a_connection_once_the_server_has_answered() {
    let mut pair = Configs::new().start();
    pair.run_until(|pair| pair.client().is_connected());
    for _ in 0..2 {
        for side in [Side::Client, Side::Server] {
            let datagram = ping(&mut pair, side);
            for error in [CLOSED_PORT, NO_ROUTE, TooBig(Some(0)), TooBig(None)] {
                assert!(icmp(&mut pair, &datagram, error));
                refuse(&mut pair, &datagram, error);
            }
            pair.transfer(side, 50_000);
        }
        pair.settle();
    }
    assert_eq!([pair.fault(Side::Client), pair.fault(Side::Server)], [None; 2]);
}

#[test]
fn a_datagram_that_is_too_big_lowers_the_mtu_but_not_the_window() {
    for is_icmp in [false, true] {
        let algorithm = std::sync::Arc::new(congestion::Algorithm::Cubic);
        let mut pair = Configs::new().transport(|it| it.congestion = algorithm.clone()).connect();
        pair.transfer(Side::Client, 300_000);
        pair.settle();
        let before = client_path(&mut pair);
        pair.filter = Box::new(|datagram| datagram.data.len() <= 1300);
        pair.open_with(Side::Client, Dir::Uni, &[0; 14_000]);
        let burst = pair.collect(Side::Client);
        let dropped = burst[0].clone();
        pair.deliver_all(burst.into_iter().filter(|datagram| datagram.data.len() <= 1300));
        match is_icmp {
            true => assert!(icmp(&mut pair, &dropped, TooBig(Some(1300)))),
            false => refuse(&mut pair, &dropped, TooBig(Some(1300))),
        }
        assert_eq!((before.mtu, client_path(&mut pair).mtu), (1452, 1300));
        pair.run_until(|pair| pair.client().is_flushed());
        let after = client_path(&mut pair);
        assert!(after.packets.lost > 0 && after.window >= before.window, "{before:?} {after:?}");
    }
}

#[test]
fn a_path_whose_send_fails_is_stalled_until_a_later_packet_is_acknowledged() {
    let mut pair = Configs::new().connect();
    let (now, route) = (pair.now, pair.client().route());
    let second = Route { local: address("192.0.2.11:1000"), ..route };
    pair.client().open_path(now, second, PathStatus::Available).unwrap();
    pair.settle();
    let failed = Datagram {
        sender: Side::Client,
        from: route.local,
        to: route.remote,
        ecn: None,
        data: vec![0; 40],
    };
    refuse(&mut pair, &failed, NO_ROUTE);
    refuse_all(&mut pair, NO_ROUTE);
    let states = |pair: &mut Pair| [0, 1].map(|index| pair.client().paths()[index].state);
    assert_eq!(states(&mut pair), [PathState::Stalled, PathState::Open]);
    pair.settle();
    assert_eq!(states(&mut pair), [PathState::Open; 2]);
}

#[test]
fn a_new_source_address_gets_a_new_connection_id_a_challenge_and_a_new_window() {
    for send_fails in [true, false] {
        let mut pair = Configs::new().connect();
        pair.transfer(Side::Client, 500_000);
        pair.settle();
        let (route, before) = (pair.client().route(), client_path(&mut pair));
        let old = ping(&mut pair, Side::Client);
        pair.filter = Box::new(|_| false);
        match send_fails {
            true => refuse(&mut pair, &old, NO_ROUTE),
            false => pair.run(Duration::from_millis(200)),
        }
        let now = pair.now;
        assert!(pair.client().handle_source_change(now, route, false));
        let after = client_path(&mut pair);
        assert!(after.window < before.window / 2 && after.rtt > before.rtt, "{after:?}");
        assert!(pair.client().state.paths[0].addresses.deadline().is_some(), "a challenge");

        let (new, ids) = (address("192.0.2.9:1000"), Rc::new(RefCell::new(Vec::new())));
        let seen = ids.clone();
        pair.filter = Box::new(move |datagram| match datagram.sender {
            Side::Client => {
                seen.borrow_mut().push(datagram.data[1..9].to_vec());
                datagram.from = new;
                true
            }
            Side::Server => std::mem::replace(&mut datagram.to, route.local) == new,
        });
        pair.transfer(Side::Server, 100_000);
        pair.run(Duration::from_secs(5));
        assert!(ids.borrow().iter().all(|id| *id != old.data[1..9]));
        assert_eq!((pair.server().route().remote, client_path(&mut pair).migrations), (new, 1));
    }
}

#[test]
fn a_client_keeps_its_source_address_while_that_works_or_no_connection_id_is_unused() {
    let mut pair = Configs::new().start();
    let route = pair.client().route();
    let moves = |pair: &mut Pair| {
        let now = pair.now;
        pair.client().handle_source_change(now, route, true)
    };
    assert!(!moves(&mut pair), "during the handshake");
    pair.settle();
    assert!(!moves(&mut pair));
    pair.settle();
    assert!(!moves(&mut pair), "the probe was answered");
    while pair.client().rotate_connection_id() {}
    refuse_all(&mut pair, NO_ROUTE);
    assert!(!moves(&mut pair));
}

#[test]
fn a_server_that_forbids_migration_is_tried_from_a_new_address_only_if_sends_fail() {
    let mut configs = Configs::new();
    configs.server.migration = false;
    let mut pair = configs.connect();
    let lost = ping(&mut pair, Side::Client);
    pair.filter = Box::new(|_| false);
    pair.settle();
    let (now, route) = (pair.now, pair.client().route());
    assert!(!pair.client().handle_source_change(now, route, false));
    refuse(&mut pair, &lost, NO_ROUTE);
    assert!(pair.client().handle_source_change(now, route, false));
}

#[test]
fn a_suspend_counts_towards_the_idle_and_handshake_timeouts() {
    let suspend = |pair: &mut Pair, seconds| {
        let now = pair.now;
        pair.client().handle_suspend(now, Duration::from_secs(seconds));
        pair.client().error().cloned()
    };
    let configs = Configs::new().transport(|it| it.idle_timeout = Some(Duration::from_secs(30)));
    let mut pair = configs.connect();
    assert_eq!(suspend(&mut pair, 20), None);
    pair.transfer(Side::Client, 10);
    pair.settle();
    assert_eq!(suspend(&mut pair, 20), None);
    pair.client().ping();
    assert_eq!(suspend(&mut pair, 10), Some(ConnectionError::TimedOut));
    assert!(pair.collect(Side::Client).is_empty());

    assert_eq!(suspend(&mut configs.start(), 3600), Some(ConnectionError::HandshakeTimedOut));
    let mut pair = configs.transport(|it| it.idle_timeout = None).connect();
    assert_eq!(suspend(&mut pair, 1 << 25), None);
}
