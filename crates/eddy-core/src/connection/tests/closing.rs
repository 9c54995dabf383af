//! Closing, timeouts and stateless resets.

use std::time::Duration;

use super::pair::*;
use crate::*;

#[test]
fn a_close_reaches_the_peer_even_if_the_first_is_lost() {
    let mut pair = Configs::new().connect();
    let now = pair.now;
    pair.client().close(now, VarInt(7), b"bye");
    assert_eq!(pair.collect(Side::Client).len(), 1);
    pair.server().ping();
    pair.run(3 * ONE_WAY);
    let error = ConnectionError::PeerApplication { code: VarInt(7), reason: "bye".into() };
    assert_eq!(pair.server().error(), Some(&error));
    assert!(pair.client().is_silent() && !pair.client().is_drained());
    pair.settle();
    assert!(pair.client().is_drained() && pair.server().is_drained());
    assert!(format!("{:?}", pair.server.endpoint).contains("connections: 0"));
}

#[test]
fn what_arrived_before_the_close_can_still_be_read() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Client, Dir::Uni, b"last words");
    pair.client().send_stream(id).finish().unwrap();
    pair.run_until(|pair| pair.client().is_flushed());
    let now = pair.now;
    pair.client().close(now, VarInt(0), b"");
    pair.settle();
    assert_eq!(pair.server().accept(Dir::Uni), Some(id));
    assert_eq!(pair.server().recv_stream(id).read(99).unwrap().unwrap(), "last words");
}

#[test]
fn an_applications_reason_stays_out_of_handshake_packets() {
    let mut pair = Configs::new().start();
    pair.run(ONE_WAY);
    let now = pair.now;
    pair.client().close(now, VarInt(7), b"secret");
    pair.settle();
    let error =
        ConnectionError::PeerTransport { code: ErrorCode::APPLICATION_ERROR, reason: "".into() };
    assert_eq!(pair.server().error(), Some(&error));
}

#[test]
fn the_shorter_idle_timeout_applies_unless_kept_alive() {
    let mut configs = Configs::new();
    std::sync::Arc::make_mut(&mut configs.server.transport).idle_timeout =
        Some(Duration::from_secs(4));
    let mut pair = configs.connect();
    let silence = pair.run_until(|pair| pair.client().error().is_some());
    assert!((3500..4000).contains(&silence.as_millis()), "{silence:?}");
    assert_eq!(pair.client().error(), Some(&ConnectionError::TimedOut));

    let mut pair = configs.transport(|t| t.keep_alive = Some(Duration::from_secs(10))).connect();
    pair.run(Duration::from_secs(100));
    pair.transfer(Side::Client, 10);
    pair.filter = Box::new(|_| false);
    assert!(pair.run_until(|pair| pair.client().error().is_some()) <= Duration::from_secs(6));
}

#[test]
fn a_restarted_server_resets_its_old_connections() {
    for (version, rotate) in VERSIONS.into_iter().zip([false, true, true]) {
        let configs = Configs::only(version);
        let mut pair = configs.connect();
        assert_eq!(rotate && pair.client().rotate_connection_id(), rotate);
        pair.server = End::new(Some(configs.server));
        pair.client().ping();
        assert_eq!(pair.run_until(|pair| pair.client().error().is_some()), 2 * ONE_WAY);
        assert_eq!(pair.client().error(), Some(&ConnectionError::Reset));
        assert!(pair.collect(Side::Client).is_empty());
    }
}

#[test]
fn two_endpoints_without_state_do_not_reset_each_other_for_ever() {
    let mut pair = Configs::new().connect();
    pair.open_with(Side::Client, Dir::Uni, &[0; 500]);
    let stray = pair.collect(Side::Client).remove(0);
    (pair.client.connection, pair.server.connection) = (None, None);
    let mut previous = stray.data.len();
    pair.filter = Box::new(move |datagram| {
        assert!(datagram.data.len() < std::mem::replace(&mut previous, datagram.data.len()));
        true
    });
    pair.deliver(stray);
    pair.run(Duration::from_secs(1));
}

#[test]
fn a_close_acknowledges_what_came_before_it_and_nothing_later() {
    for arrives_in_time in [true, false] {
        let mut pair = Configs::new().connect();
        pair.open_with(Side::Server, Dir::Uni, b"reply");
        pair.run(if arrives_in_time { ONE_WAY } else { Duration::ZERO });
        let now = pair.now;
        pair.client().close(now, VarInt(0), b"");
        pair.settle();
        assert_eq!(pair.server().is_flushed(), arrives_in_time);
    }
}
