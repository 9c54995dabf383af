//! What a connection holds when nothing is going on.

use std::time::Duration;

use super::pair::*;
use crate::observe::Frame;
use crate::*;

/// The heap that goes with the server's connection, but for aws-lc's.
fn heap_of_server(mut pair: Pair) -> i64 {
    let connection = pair.server.connection.take();
    -allocation_counter::measure(|| drop(connection)).bytes_current
}

#[test]
fn a_connection_at_rest_keeps_nothing_of_its_handshake_or_its_work() {
    let fresh = heap_of_server(Configs::new().connect());
    let mut pair = Configs::new().connect();
    for sender in [Side::Server, Side::Client].repeat(2) {
        pair.transfer(sender, 1 << 20);
        // It may all have gone in one flight, and only a packet from the peer ends a rest.
        pair.run(ONE_WAY);
        assert!(!pair.server().is_resting());
        pair.run(Duration::from_secs(3));
        assert!(pair.server().is_resting() && pair.client().is_resting());
    }
    let used = heap_of_server(pair);
    println!("{fresh} bytes when fresh, {used} when used");
    assert!(fresh < 9000 && used < fresh + 1000);
}

#[test]
fn a_forgery_breaks_a_rest_only_for_a_moment() {
    let mut pair = Configs::new().connect();
    pair.run(Duration::from_secs(3));
    let mut forged = pair.forge(Side::Client, Forgery::default(), &[&|it| it.push(Frame::Ping)]);
    *forged.data.last_mut().unwrap() ^= 1;
    pair.deliver(forged);
    assert!(!pair.server().is_resting());
    pair.run(Duration::from_secs(1));
    assert!(pair.server().is_resting());
}

#[test]
fn streams_that_stay_open_survive_a_rest() {
    let mut pair = Configs::new().connect();
    let ids: Vec<_> = (0..40).map(|_| pair.open_with(Side::Client, Dir::Uni, b"ab")).collect();
    pair.settle();
    for (index, &id) in ids.iter().enumerate() {
        match index % 8 {
            7 => assert_eq!(pair.server().recv_stream(id).read(1).unwrap().unwrap(), b"a"[..]),
            _ => {
                pair.client().send_stream(id).reset(VarInt(0));
                pair.server().recv_stream(id).stop(VarInt(0));
            }
        }
    }
    pair.settle();
    assert!(pair.server().is_resting());
    for (index, &id) in ids.iter().enumerate().skip(7).step_by(8) {
        assert_eq!(pair.client().send_stream(id).write(&[index as u8]), Ok(1));
        pair.settle();
        let rest = pair.server().recv_stream(id).read(9).unwrap().unwrap();
        assert_eq!(rest, [b'b', index as u8][..]);
    }
}

#[test]
fn keys_are_updated_from_rest_by_either_end() {
    for version in [Version::V1, Version::V2, Version::Reverso] {
        let mut pair = Configs::only(version).connect();
        for (done, side) in (1..).zip([Side::Client, Side::Server, Side::Server, Side::Client]) {
            pair.run(Duration::from_secs(1));
            let now = pair.now;
            assert!(pair.connection(side).is_resting() && pair.connection(side).update_keys(now));
            pair.transfer(side, 5000);
            pair.transfer(!side, 5000);
            pair.settle();
            assert_eq!(pair.connection(!side).stats().key_updates, done);
        }
    }
}

#[test]
fn a_control_stream_holds_no_block_once_it_is_read() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Client, Dir::Uni, b"settings");
    pair.run(2 * ONE_WAY);
    assert!(pair.server().stats().receive_memory > 0);
    assert_eq!(pair.server().recv_stream(id).read(99).unwrap().unwrap(), b"settings"[..]);
    assert_eq!(pair.server().stats().receive_memory, 0);
}

#[test]
fn a_server_refuses_even_the_start_of_a_message_after_the_handshake() {
    let mut pair = Configs::new().connect();
    pair.inject(Side::Client, Frame::Crypto { offset: 0, data: &[0x18] });
    let unexpected = ErrorCode::from_tls_alert(rustls::AlertDescription::UnexpectedMessage.into());
    assert_eq!(pair.fault(Side::Server), Some(unexpected));
    assert_eq!(pair.server().alpn(), Some(&b"test"[..]));
}
