//! Several paths, in both designs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hex_literal::hex;

use super::pair::*;
use crate::multipath::*;
use crate::observe::{Frame, PathFrame};
use crate::wire::ack::OutgoingAck;
use crate::*;

const SECOND: PathId = PathId(1);

pub(super) fn local(path: u64) -> SocketAddr {
    address(&format!("192.0.2.{}:1000", if path == 0 { 1 } else { 10 + path }))
}

pub(super) fn open(pair: &mut Pair, path: u64, status: PathStatus) -> Result<PathId, PathError> {
    let (now, remote) = (pair.now, pair.client().route().remote);
    pair.client().open_path(now, Route { local: local(path), remote }, status)
}

pub(super) fn with_two_paths(configs: Configs) -> Pair {
    let mut pair = configs.connect();
    assert_eq!(open(&mut pair, 1, PathStatus::Available), Ok(SECOND));
    pair.settle();
    pair
}

/// Runs `test` with two paths, in each design and each wire format.
pub(super) fn in_each_design(test: impl Fn(&mut Pair)) {
    for numbering in [Numbering::PerPath, Numbering::Shared] {
        for version in [Version::V1, Version::Reverso] {
            let configs = Configs::only(version).transport(|it| it.multipath.numbering = numbering);
            let mut pair = with_two_paths(configs);
            test(&mut pair);
            assert_eq!(pair.server().state.spaces.is_shared(), numbering == Numbering::Shared);
            assert_eq!([pair.fault(Side::Client), pair.fault(Side::Server)], [None; 2]);
        }
    }
}

pub(super) fn cut(pair: &mut Pair, path: u64) {
    pair.filter = Box::new(move |datagram| ![datagram.from, datagram.to].contains(&local(path)));
}

fn states(pair: &mut Pair, side: Side) -> Vec<PathState> {
    pair.connection(side).paths().iter().map(|path| path.state).collect()
}

/// What each of the server's paths sends of a transfer, in percent of it.
pub(super) fn shares(pair: &mut Pair, len: usize) -> Vec<u64> {
    let before = pair.server().paths();
    pair.transfer(Side::Server, len);
    pair.settle();
    let after = pair.server().paths();
    before
        .iter()
        .zip(after)
        .map(|(old, new)| (new.bytes_sent - old.bytes_sent) * 100 / len as u64)
        .collect()
}

pub(super) fn saw(pair: &mut Pair, side: Side, event: PathEvent) -> bool {
    pair.end(side).events.contains(&Event::Path(event))
}

#[test]
fn the_nonce_has_the_path_id_as_in_the_drafts_example() {
    let id = crate::crypto::keys::PacketId { space: 3, number: 0xd431 };
    let iv = u128::from_be_bytes(hex!("00000000 6b26114b9cba2b63a9e8dd4f"));
    assert_eq!(id.nonce(iv), hex!("6b2611489cba2b63a9e8097e"));
}

#[test]
fn both_paths_carry_data_and_little_is_copied_or_resent() {
    in_each_design(|pair| {
        assert!(saw(pair, Side::Server, PathEvent::Opened(SECOND)));
        assert!(shares(pair, 3_000_000).iter().all(|share| (20..85).contains(share)));
        pair.transfer(Side::Client, 300_000);
        let (stats, reversed) =
            (pair.client().stats(), pair.client().version() == Version::Reverso);
        let most = if reversed { 100_000 } else { 600_000 };
        assert!(stats.stream_bytes_copied < most, "{}", stats.stream_bytes_copied);
        assert!(pair.server().paths().iter().all(|path| path.packets.lost == 0 && path.ecn));
    });
}

#[test]
fn a_peer_without_multipath_gets_ordinary_quic() {
    for without in [Side::Client, Side::Server] {
        let mut configs = Configs::new();
        let (client, server) = (&mut configs.client.transport, &mut configs.server.transport);
        Arc::make_mut(if without == Side::Client { client } else { server }).multipath.max_paths =
            1;
        let mut pair = configs.connect();
        assert_eq!(open(&mut pair, 1, PathStatus::Available), Err(PathError::Unsupported));
        pair.transfer(Side::Server, 30_000);
        pair.inject(Side::Client, Frame::Path(PathId(0), PathFrame::PathsBlocked));
        assert_eq!(pair.fault(Side::Server), Some(ErrorCode::FRAME_ENCODING_ERROR));
    }
}

#[test]
fn one_end_alone_cannot_choose_a_shared_space() {
    let mut configs = Configs::new();
    Arc::make_mut(&mut configs.client.transport).multipath.numbering = Numbering::Shared;
    let mut pair = with_two_paths(configs);
    pair.transfer(Side::Server, 300_000);
    assert!(!pair.client().state.spaces.is_shared());
}

#[test]
fn data_on_a_dead_path_moves_to_a_live_one_and_the_path_can_return() {
    for dead in [0, 1] {
        in_each_design(|pair| {
            cut(pair, dead);
            let start = pair.now;
            pair.transfer(Side::Server, 500_000);
            assert!(pair.now - start < Duration::from_millis(400), "{:?}", pair.now - start);
            assert!(saw(pair, Side::Server, PathEvent::Stalled(PathId(dead))));
            pair.filter = Box::new(|_| true);
            pair.run(Duration::from_secs(2));
            assert!(saw(pair, Side::Server, PathEvent::Recovered(PathId(dead))));
            assert_eq!(states(pair, Side::Server), [PathState::Open; 2]);
        });
    }
}

#[test]
fn a_trickle_leaves_a_dead_path_at_once() {
    for dead in [0, 1] {
        let mut pair = with_two_paths(Configs::new());
        pair.transfer(Side::Server, 1_000_000);
        pair.settle();
        let id = pair.open_with(Side::Server, Dir::Uni, b"");
        cut(&mut pair, dead);
        for _ in 0..20 {
            pair.server().send_stream(id).write(&[7; 100]).unwrap();
            pair.run(ONE_WAY);
        }
        assert_eq!(pair.client().recv_stream(id).gather(2000), Ok(()));
    }
}

#[test]
fn a_path_that_returns_late_is_found_again() {
    let mut pair = with_two_paths(Configs::new().transport(|it| it.idle_timeout = None));
    cut(&mut pair, 1);
    pair.transfer(Side::Server, 500_000);
    pair.run(Duration::from_secs(25));
    pair.filter = Box::new(|_| true);
    pair.run(Duration::from_millis(1100));
    assert_eq!(states(&mut pair, Side::Server), [PathState::Open; 2]);

    // An outage of every path counts against none.
    pair.filter = Box::new(|_| false);
    pair.open_with(Side::Server, Dir::Uni, &content(500_000));
    pair.run(Duration::from_secs(40));
    pair.filter = Box::new(|_| true);
    pair.run(Duration::from_secs(40));
    assert_eq!(states(&mut pair, Side::Server), [PathState::Open; 2]);
}

#[test]
fn lost_mtu_probes_stall_no_path() {
    let mut pair = Configs::new().start();
    pair.filter = Box::new(|datagram| datagram.data.len() <= 1300);
    pair.run_until(|pair| pair.client().is_confirmed());
    open(&mut pair, 1, PathStatus::Available).unwrap();
    pair.run(Duration::from_secs(10));
    assert!(pair.client().paths().iter().all(|path| (1250..=1300).contains(&path.mtu)));
    assert!(!pair.client.events.iter().any(|it| matches!(it, Event::Path(PathEvent::Stalled(_)))));
}

#[test]
fn a_path_that_stays_dead_is_given_up_and_keep_alive_finds_it() {
    let mut pair =
        with_two_paths(Configs::new().transport(|it| it.keep_alive = Some(Duration::from_secs(1))));
    cut(&mut pair, 1);
    pair.run(Duration::from_secs(40));
    let closed = PathState::Closed(CloseReason::TimedOut);
    assert!([Side::Client, Side::Server].iter().any(|&side| states(&mut pair, side)[1] == closed));
    assert_eq!(pair.server().state.paths.len(), 1);
    pair.transfer(Side::Server, 30_000);
}

#[test]
fn data_on_an_abandoned_path_is_sent_again() {
    for (closer, path) in
        [(Side::Client, 0), (Side::Server, 0), (Side::Client, 1), (Side::Server, 1)]
    {
        in_each_design(|pair| {
            cut(pair, path);
            let id = pair.open_with(Side::Server, Dir::Uni, &content(100_000));
            pair.run(ONE_WAY / 2);
            assert!(pair.server().paths()[path as usize].in_flight > 0);
            let now = pair.now;
            pair.connection(closer).close_path(now, PathId(path)).unwrap();
            pair.run(Duration::from_secs(2));
            let mut stream = pair.client().recv_stream(id);
            stream.gather(100_000).unwrap();
            assert_eq!(stream.read(100_000).unwrap().unwrap(), content(100_000));
            assert!(saw(pair, !closer, PathEvent::Closed(PathId(path), CloseReason::Peer(0x3e))));
            assert_eq!([pair.client().state.paths.len(), pair.server().state.paths.len()], [1, 1]);
            assert_eq!(pair.client().close_path(now, PathId(1 - path)), Err(PathError::LastPath));
        });
    }
}

#[test]
fn path_ids_do_not_run_out_and_are_never_reused() {
    in_each_design(|pair| {
        for next in 2..30 {
            let now = pair.now;
            pair.client().close_path(now, PathId(next - 2)).unwrap();
            assert_eq!(open(pair, next, PathStatus::Available), Ok(PathId(next)));
            pair.transfer(Side::Server, 20_000);
            pair.settle();
        }
        pair.run(Duration::from_secs(1));
        assert_eq!((pair.server().paths().len(), pair.server().state.paths.len()), (18, 2));
    });
}

#[test]
fn a_client_learns_why_it_cannot_open_a_path() {
    let mut configs = Configs::new();
    Arc::make_mut(&mut configs.server.transport).multipath.max_paths = 2;
    assert_eq!(open(&mut configs.start(), 1, PathStatus::Available), Err(PathError::Blocked));
    let mut pair = with_two_paths(configs.clone());
    assert_eq!(open(&mut pair, 2, PathStatus::Available), Err(PathError::TooMany));
    let (now, route) = (pair.now, pair.server().route());
    assert_eq!(
        pair.server().open_path(now, route, PathStatus::Available),
        Err(PathError::NotClient)
    );

    pair.client().close_path(now, SECOND).unwrap();
    assert_eq!(open(&mut pair, 2, PathStatus::Available), Err(PathError::Blocked));
    pair.client.events.clear();
    pair.settle();
    assert!(saw(&mut pair, Side::Client, PathEvent::Openable));
    assert_eq!(open(&mut pair, 2, PathStatus::Available), Ok(PathId(2)));

    configs.server.migration = false;
    assert_eq!(open(&mut configs.connect(), 1, PathStatus::Available), Err(PathError::Disallowed));
}

#[test]
fn a_path_that_fails_validation_is_abandoned_at_both_ends() {
    let mut pair = Configs::new().connect();
    pair.filter = Box::new(|datagram| datagram.to != local(1));
    open(&mut pair, 1, PathStatus::Available).unwrap();
    pair.transfer(Side::Server, 100_000);
    pair.run(Duration::from_secs(5));
    assert!(saw(&mut pair, Side::Client, PathEvent::Closed(SECOND, CloseReason::Unreachable)));
    let path = pair.server().paths().remove(1);
    assert!(
        matches!(path.state, PathState::Closed(_)) && path.bytes_sent <= 3 * path.bytes_received
    );
}

#[test]
fn a_forged_packet_opens_no_path() {
    let mut pair = Configs::new().connect();
    open(&mut pair, 1, PathStatus::Available).unwrap();
    let mut challenge = pair.collect(Side::Client).remove(0);
    *challenge.data.last_mut().unwrap() ^= 1;
    pair.deliver(challenge);
    assert_eq!((pair.server().paths().len(), pair.collect(Side::Server).len()), (1, 0));
    pair.settle();
    assert_eq!(states(&mut pair, Side::Server), [PathState::Open; 2]);
}

#[test]
fn a_backup_is_used_only_while_no_other_path_works() {
    let mut pair = Configs::new().connect();
    open(&mut pair, 1, PathStatus::Backup).unwrap();
    pair.settle();
    assert!(saw(&mut pair, Side::Server, PathEvent::PeerStatus(SECOND, PathStatus::Backup)));
    assert_eq!(shares(&mut pair, 500_000)[1], 0);
    cut(&mut pair, 0);
    assert!(shares(&mut pair, 500_000)[1] >= 100);

    pair.client().set_path_status(SECOND, PathStatus::Available).unwrap();
    pair.settle();
    let stale = PathFrame::Status { status: PathStatus::Backup, sequence: 0 };
    pair.inject(Side::Client, Frame::Path(SECOND, stale));
    assert_eq!(pair.server().paths()[1].peer_status, PathStatus::Available);
}

#[test]
fn the_redundant_scheduler_loses_no_time_when_a_path_dies() {
    for dead in [0, 1] {
        let redundant =
            |it: &mut TransportConfig| it.multipath.scheduler = Arc::new(Policy::Redundant);
        let mut pair = with_two_paths(Configs::new().transport(redundant));
        assert!(shares(&mut pair, 10_000).iter().all(|&share| share >= 100));
        cut(&mut pair, dead);
        let start = pair.now;
        pair.transfer(Side::Server, 5000);
        assert_eq!(pair.now - start, ONE_WAY);
    }
}

#[test]
fn a_scheduler_of_ones_own_decides_and_cannot_overrun_a_path() {
    #[derive(Debug)]
    struct Newest;
    impl Scheduler for Newest {
        fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
            Some(paths.len() - 1)
        }
    }
    impl SchedulerFactory for Newest {
        fn scheduler(&self) -> Box<dyn Scheduler> {
            Box::new(Self)
        }
    }
    let mut pair =
        with_two_paths(Configs::new().transport(|it| it.multipath.scheduler = Arc::new(Newest)));
    pair.open_with(Side::Server, Dir::Uni, &content(100_000));
    pair.run(ONE_WAY);
    let paths = pair.server().paths();
    assert!(paths[0].in_flight == 0 && (1..=paths[1].window).contains(&paths[1].in_flight));
}

#[test]
fn keys_are_updated_across_paths_also_past_a_quiet_one() {
    in_each_design(|pair| {
        for round in 0..6 {
            let (now, quiet) = (pair.now, PathId(round / 3));
            pair.client().set_path_status(quiet, PathStatus::Backup).unwrap();
            pair.client().set_path_status(PathId(1 - quiet.0), PathStatus::Available).unwrap();
            let side = if round % 2 == 0 { Side::Client } else { Side::Server };
            assert!(pair.connection(side).update_keys(now));
            pair.run(2 * ONE_WAY);
            pair.transfer(Side::Server, 100_000);
            pair.transfer(Side::Client, 100_000);
            pair.settle();
        }
        assert_eq!(pair.server().stats().key_updates, 6);
        assert!(pair.server().paths().iter().all(|path| path.packets.lost == 0));
    });
}

#[test]
fn a_known_path_on_new_addresses_is_a_migration_of_that_path() {
    in_each_design(|pair| {
        let public = address("192.0.2.99:7");
        pair.filter = Box::new(move |datagram| {
            let dead = datagram.to == local(1);
            datagram.from = if datagram.from == local(1) { public } else { datagram.from };
            datagram.to = if datagram.to == public { local(1) } else { datagram.to };
            !dead
        });
        pair.transfer(Side::Client, 300_000);
        pair.settle();
        let moves: Vec<_> =
            pair.server().paths().iter().map(|it| (it.remote, it.migrations)).collect();
        assert_eq!(moves, [(local(0), 0), (public, 1)]);
    });
}

#[test]
fn frames_for_a_forgotten_path_are_ignored() {
    let mut pair = with_two_paths(Configs::new());
    let now = pair.now;
    pair.client().close_path(now, SECOND).unwrap();
    pair.settle();
    let id = [9; 8].into();
    for frame in [
        PathFrame::Abandon { code: 0 },
        PathFrame::Status { status: PathStatus::Backup, sequence: 7 },
        PathFrame::NewConnectionId { sequence: 9, retire_prior_to: 0, id, reset_token: [0; 16] },
        PathFrame::RetireConnectionId(99),
        PathFrame::CidsBlocked { next_sequence: 99 },
    ] {
        pair.inject(Side::Client, Frame::Path(SECOND, frame));
    }
    let ranges = std::iter::once(0..999);
    pair.inject(Side::Client, OutgoingAck { path: Some(SECOND), ranges, delay: 0, ecn: None });
    assert_eq!(pair.fault(Side::Server), None);
    pair.transfer(Side::Server, 30_000);
}

#[test]
fn an_id_that_was_never_used_can_be_abandoned() {
    let mut pair = Configs::new().connect();
    pair.inject(Side::Server, Frame::Path(SECOND, PathFrame::Abandon { code: 0 }));
    assert_eq!(open(&mut pair, 2, PathStatus::Available), Ok(PathId(2)));
    pair.settle();
    assert_eq!(states(&mut pair, Side::Server), [PathState::Open; 2]);
}

#[test]
fn the_drafts_violations_close_the_connection() {
    use ErrorCode as Code;
    let above = PathId(4);
    for (path, frame, code) in [
        (above, PathFrame::Abandon { code: 0 }, Code::PROTOCOL_VIOLATION),
        (PathId(1 << 40), PathFrame::RetireConnectionId(0), Code::PROTOCOL_VIOLATION),
        (above, PathFrame::PathsBlocked, Code::PROTOCOL_VIOLATION),
        (above, PathFrame::CidsBlocked { next_sequence: 0 }, Code::PROTOCOL_VIOLATION),
        (SECOND, PathFrame::CidsBlocked { next_sequence: 2 }, Code::PROTOCOL_VIOLATION),
        (SECOND, PathFrame::RetireConnectionId(1), Code::PROTOCOL_VIOLATION),
        (PathId(2), PathFrame::MaxPathId, Code::PROTOCOL_VIOLATION),
        (PathId(1 << 32), PathFrame::MaxPathId, Code::PROTOCOL_VIOLATION),
        (PathId(0), PathFrame::Abandon { code: 0 }, Code::NO_VIABLE_PATH),
    ] {
        let mut pair = Configs::new().connect();
        pair.inject(Side::Client, Frame::Path(path, frame));
        assert_eq!(pair.fault(Side::Server), Some(code), "{frame:?}");
        pair.settle();
        assert!(matches!(pair.client().error(), Some(ConnectionError::PeerTransport { .. })));
    }
    let mut pair = with_two_paths(Configs::new());
    let ranges = std::iter::once(0..60);
    pair.inject(Side::Client, OutgoingAck { path: Some(SECOND), ranges, delay: 0, ecn: None });
    assert_eq!(pair.fault(Side::Server), Some(Code::PROTOCOL_VIOLATION));
}

#[test]
fn duplicated_acknowledgements_go_on_every_path() {
    for duplicate in [false, true] {
        let mut pair = with_two_paths(Configs::new().transport(|it| it.acks.duplicate = duplicate));
        pair.open_with(Side::Server, Dir::Uni, &content(2500));
        pair.collect(Side::Server).into_iter().for_each(|datagram| pair.deliver(datagram));
        assert_eq!(pair.collect(Side::Client).len(), 1 + usize::from(duplicate));
    }
}
