//! Paths that are lost and tried again, and what the peer is told meanwhile.

use std::sync::Arc;
use std::time::Duration;

use super::multipath::{cut, in_each_design, local, open, saw, shares, with_two_paths};
use super::pair::*;
use crate::multipath::PathStatus::{Available, Backup};
use crate::multipath::*;
use crate::observe::{Frame, PathFrame};
use crate::*;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn watchful() -> Configs {
    Configs::new().transport(|it| it.keep_alive = Some(secs(1)))
}

fn route(pair: &mut Pair, link: u64) -> Route {
    Route { local: local(link), remote: pair.client().route().remote }
}

fn keep(pair: &mut Pair, link: u64) {
    let (now, route) = (pair.now, route(pair, link));
    pair.client().keep_path(now, route, Available).unwrap();
}

/// Only these links work.
fn only(pair: &mut Pair, links: &[u64]) {
    let working: Vec<_> = links.iter().copied().map(local).collect();
    pair.filter = Box::new(move |it| working.contains(&it.from) || working.contains(&it.to));
}

/// The links on which the client has a path in `state`.
fn links_in(pair: &mut Pair, state: PathState) -> Vec<u64> {
    let paths = pair.client().paths();
    let has = |&link: &u64| paths.iter().any(|it| it.state == state && it.local == local(link));
    (0..10).filter(has).collect()
}

fn assert_flows_within_two_seconds(pair: &mut Pair, sender: Side) {
    let start = pair.now;
    pair.transfer(sender, 20_000);
    assert!(pair.now - start < secs(2), "{:?}", pair.now - start);
}

#[test]
fn a_lost_path_is_opened_again_also_the_first() {
    for dead in [0, 1] {
        in_each_design(|pair| {
            cut(pair, dead);
            for _ in 0..4 {
                pair.transfer(Side::Server, 50_000);
                pair.run(secs(10));
            }
            assert_eq!(links_in(pair, PathState::Opening), [dead]);
            only(pair, &[0, 1]);
            pair.run(Duration::from_millis(1100));
            assert_eq!(links_in(pair, PathState::Open), [0, 1]);
            cut(pair, 1 - dead);
            assert_flows_within_two_seconds(pair, Side::Server);
        });
    }
}

#[test]
fn a_link_that_returns_during_an_outage_of_all_carries_on() {
    // The other link dies before, around and after the time at which the first is given up.
    for (alone, sender) in [5_000, 29_900, 30_100, 31_000, 36_000]
        .into_iter()
        .flat_map(|alone| [(alone, Side::Server), (alone, Side::Client)])
    {
        let mut pair = with_two_paths(watchful());
        only(&mut pair, &[0]);
        pair.transfer(sender, 50_000);
        pair.run(Duration::from_millis(alone));
        only(&mut pair, &[]);
        pair.open_with(sender, Dir::Uni, &content(50_000));
        pair.run(secs(27));
        only(&mut pair, &[1]);
        assert_flows_within_two_seconds(&mut pair, sender);
    }
}

#[test]
fn a_path_is_replaced_whose_abandonment_could_not_arrive() {
    let mut configs = watchful();
    let server = Arc::make_mut(&mut configs.server.transport);
    (server.multipath.path_timeout, server.keep_alive) = (secs(8), None);
    let mut pair = with_two_paths(configs);
    only(&mut pair, &[0]);
    pair.transfer(Side::Server, 100_000);
    pair.run(secs(5));
    only(&mut pair, &[]);
    pair.run(secs(10));
    assert!(saw(&mut pair, Side::Server, PathEvent::Closed(PathId(1), CloseReason::TimedOut)));
    only(&mut pair, &[1]);
    assert_flows_within_two_seconds(&mut pair, Side::Server);
}

#[test]
fn a_link_that_returns_one_way_first_uses_up_no_ids() {
    let mut pair = watchful().transport(|it| it.multipath.max_paths = 2).connect();
    only(&mut pair, &[]);
    keep(&mut pair, 1);
    pair.filter = Box::new(|datagram| datagram.from == local(1));
    pair.run(secs(20));
    only(&mut pair, &[1]);
    assert_flows_within_two_seconds(&mut pair, Side::Server);
}

#[test]
fn a_route_is_kept_from_before_the_handshake_and_opens_when_it_works() {
    let mut pair = watchful().start();
    keep(&mut pair, 1);
    only(&mut pair, &[0]);
    pair.run(secs(100));
    let attempt = pair.client().paths().remove(1);
    assert!(attempt.state == PathState::Opening && attempt.packets.sent < 115, "{attempt:?}");
    only(&mut pair, &[0, 1]);
    pair.run(secs(2));
    assert!(shares(&mut pair, 500_000)[1] > 20);
    assert!(pair.client().paths()[1].rtt < 5 * ONE_WAY);
}

#[test]
fn a_path_that_was_closed_on_purpose_or_never_opened_is_not_tried_again() {
    for closer in [Side::Client, Side::Server] {
        let mut pair = watchful().connect();
        keep(&mut pair, 1);
        pair.settle();
        only(&mut pair, &[0]);
        open(&mut pair, 2, Available).unwrap();
        pair.run(secs(5));
        let now = pair.now;
        pair.connection(closer).close_path(now, PathId(1)).unwrap();
        only(&mut pair, &[0, 1, 2]);
        pair.run(secs(10));
        assert_eq!(pair.client().state.paths.len(), 1);
    }
    let mut pair = with_two_paths(watchful());
    pair.inject(Side::Server, Frame::Path(PathId(1), PathFrame::Abandon { code: 0x3e75 }));
    pair.run(secs(5));
    assert!(pair.client().paths().len() == 2 && pair.client().state.paths.wanted.is_empty());
}

#[test]
fn a_released_route_goes_as_soon_as_another_works() {
    let mut pair = watchful().connect();
    only(&mut pair, &[]);
    let (now, first) = (pair.now, route(&mut pair, 0));
    pair.client().release_path(now, first);
    assert_eq!(links_in(&mut pair, PathState::Open), [0]);
    only(&mut pair, &[1]);
    keep(&mut pair, 1);
    pair.run(secs(3));
    assert_eq!(
        (links_in(&mut pair, PathState::Open), pair.client().state.paths.len()),
        (vec![1], 1)
    );
}

#[test]
fn thousands_of_attempts_leave_nothing_behind() {
    let mut pair = with_two_paths(Configs::new().transport(|it| it.keep_alive = Some(secs(2))));
    // The server hears each attempt, cannot validate it, and abandons it.
    pair.filter = Box::new(|datagram| datagram.to != local(1));
    pair.run(secs(8200));
    assert!(pair.client().paths().last().unwrap().id > PathId(2000));
    for side in [Side::Client, Side::Server] {
        let connection = pair.connection(side);
        let (state, last) = (&connection.state, connection.paths().last().unwrap().id);
        let ids = (0..last.0 + 9).flat_map(|id| state.path_ids.ids(PathId(id), true));
        assert!(state.paths.len() <= 4 && ids.count() <= 20 && connection.paths().len() <= 20);
    }
    assert!(pair.client().paths()[1].bytes_received > 0, "the lost path's figures are kept");
    only(&mut pair, &[1]);
    assert_flows_within_two_seconds(&mut pair, Side::Server);
}

#[test]
fn dead_routes_take_turns_at_the_ids_and_make_way_for_the_application() {
    let mut pair = watchful().connect();
    only(&mut pair, &[0, 5, 6]);
    (1..=5).for_each(|link| keep(&mut pair, link));
    pair.run(secs(10));
    assert_eq!(links_in(&mut pair, PathState::Open), [0, 5]);
    pair.run_until(|pair| open(pair, 6, Available).is_ok());
    pair.settle();
    assert_eq!(links_in(&mut pair, PathState::Open), [0, 5, 6]);
}

#[test]
fn an_application_that_reopens_a_path_itself_gets_no_second_one() {
    let mut pair = with_two_paths(watchful());
    only(&mut pair, &[0]);
    pair.run(secs(40));
    let failed = open(&mut pair, 1, Available).unwrap();
    pair.run(secs(4));
    assert!(saw(&mut pair, Side::Client, PathEvent::Closed(failed, CloseReason::Unreachable)));
    only(&mut pair, &[0, 1]);
    let opened = open(&mut pair, 1, Available).unwrap();
    pair.run(secs(5));
    assert!(saw(&mut pair, Side::Client, PathEvent::Opened(opened)));
    assert_eq!(pair.client().routes().count(), 2);
}

#[test]
fn a_failover_to_a_backup_is_announced_and_so_is_the_return() {
    let told = |pair: &mut Pair, side| {
        let mut paths = pair.connection(side).paths();
        paths.retain(|path| !matches!(path.state, PathState::Closed(_)));
        paths.iter().map(|path| path.peer_status).collect::<Vec<_>>()
    };
    for outage in [5, 40] {
        let mut pair = watchful().connect();
        open(&mut pair, 1, Backup).unwrap();
        pair.settle();
        only(&mut pair, &[1]);
        pair.run(secs(5));
        assert_eq!(told(&mut pair, Side::Server), [Backup, Available]);
        assert_eq!(pair.client().paths()[1].status, Backup);
        pair.run(secs(outage - 5));
        only(&mut pair, &[0, 1]);
        pair.run(secs(2));
        // After a long outage the first link has a new path, which comes last.
        let expected = if outage == 5 { [Available, Backup] } else { [Backup, Available] };
        assert_eq!(told(&mut pair, Side::Server), expected);
        assert_eq!(told(&mut pair, Side::Client), [Available; 2]);
        assert_eq!(shares(&mut pair, 200_000)[1], 0);
    }

    // In a download the server notices first.
    let mut pair = Configs::new().connect();
    open(&mut pair, 1, Backup).unwrap();
    pair.settle();
    only(&mut pair, &[1]);
    pair.transfer(Side::Server, 50_000);
    assert_eq!(told(&mut pair, Side::Client), [Backup, Available]);
    only(&mut pair, &[0, 1]);
    pair.run(secs(2));
    assert_eq!(told(&mut pair, Side::Client), [Available; 2]);
}

#[test]
fn a_server_keeps_validating_the_only_path_that_the_client_has_left_it() {
    let mut pair = watchful().connect();
    pair.settle();
    // The client's challenge gets through. Its answers to the server's, which are padded too, do not.
    let mut padded = 0;
    pair.filter = Box::new(move |it| {
        let is_padded = it.from == local(1) && it.data.len() >= 1200;
        padded += usize::from(is_padded);
        !is_padded || padded == 1
    });
    keep(&mut pair, 1);
    pair.run(Duration::from_millis(100));
    let now = pair.now;
    pair.client().close_path(now, PathId::FIRST).unwrap();
    pair.run(secs(10));
    assert_eq!(pair.server().paths().last().unwrap().state, PathState::Opening);
    only(&mut pair, &[1]);
    pair.transfer(Side::Server, 20_000);
}
