//! Resets that deliver the start of their stream (draft-ietf-quic-reliable-stream-reset).

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::attacker::data;
use super::pair::*;
use crate::observe::Frame;
use crate::*;

const CODE: VarInt = VarInt(7);
const ID: StreamId = StreamId(6);

fn reset_at(code: VarInt, final_size: u64, reliable_size: u64) -> Frame<'static> {
    Frame::ResetStreamAt { id: ID, code, final_size, reliable_size }
}

/// All that can be read now, and what ends the reading.
fn read_all(connection: &mut Connection, id: StreamId) -> (Vec<u8>, Result<(), ReadError>) {
    let mut read = Vec::new();
    loop {
        match connection.recv_stream(id).read(usize::MAX) {
            Ok(Some(bytes)) => read.extend(bytes),
            end => return (read, end.map(drop)),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(96) })]

    #[test]
    fn the_reliable_part_arrives_before_the_reset_whatever_is_lost(
        version in prop::sample::select(&VERSIONS[..]),
        (reliable, rest) in (1..20_000usize, prop_oneof![Just(0), 0..200_000usize]),
        (is_finished, pause) in (any::<bool>(), 0..8u32),
        lost in any::<u64>(),
    ) {
        let mut pair = Configs::only(version).connect();
        let (written, mut count) = (content(reliable + rest), 0);
        pair.filter = Box::new(move |_| {
            count += 1;
            count >= 64 || (lost & lost >> 7) >> count & 1 == 0
        });
        let id = pair.open_with(Side::Client, Dir::Uni, &written[..reliable]);
        let mut stream = pair.client().send_stream(id);
        stream.set_reliable_boundary();
        prop_assert_eq!(stream.write(&written[reliable..]), Ok(rest));
        if is_finished {
            stream.finish().unwrap();
        }
        pair.run(ONE_WAY * pause);
        pair.client().send_stream(id).reset(CODE);
        pair.run_until(|pair| pair.client().is_flushed());

        let (read, end) = read_all(pair.server(), id);
        prop_assert!(read.len() >= reliable && written.starts_with(&read));
        let is_whole = is_finished && read == written && end == Ok(());
        prop_assert!(is_whole || end == Err(ReadError::Reset(CODE)), "{end:?}");
        prop_assert_eq!(pair.client().state.streams.halves(), 0);
        prop_assert_eq!(pair.server().state.streams.halves(), 0);
        // Both ends have counted the same bytes towards the connection's window.
        pair.transfer(Side::Client, 10_000);
    }
}

#[test]
fn a_stream_whose_every_byte_arrives_still_ends_with_the_reset() {
    let mut pair = Configs::new().connect();
    pair.inject(Side::Client, reset_at(CODE, 4, 4));
    assert_eq!(read_all(pair.server(), ID), (vec![], Err(ReadError::Blocked)));
    assert_eq!(pair.server().recv_stream(ID).received_reset(), Ok(Some(CODE)));
    pair.inject(Side::Client, data(ID.0, 0, b"head"));
    assert_eq!(read_all(pair.server(), ID), (b"head".into(), Err(ReadError::Reset(CODE))));
}

#[test]
fn a_read_of_more_than_will_come_gives_the_reset_and_not_an_end() {
    let mut pair = Configs::new().connect();
    pair.inject(Side::Client, data(ID.0, 0, b"head"));
    pair.inject(Side::Client, reset_at(CODE, 4, 4));
    assert_eq!(pair.server().recv_stream(ID).gather(5), Err(ReadError::Reset(CODE)));
}

#[test]
fn the_smallest_reliable_size_counts_and_the_code_must_stay() {
    let mut pair = Configs::new().connect();
    for reliable_size in [9, 2, 8] {
        pair.inject(Side::Client, reset_at(CODE, 9, reliable_size));
    }
    pair.inject(Side::Client, data(ID.0, 0, b"he"));
    assert_eq!(read_all(pair.server(), ID), (b"he".into(), Err(ReadError::Reset(CODE))));

    for (second, fault) in [
        (reset_at(VarInt(8), 9, 2), ErrorCode::STREAM_STATE_ERROR),
        (reset_at(CODE, 10, 2), ErrorCode::FINAL_SIZE_ERROR),
        (reset_at(CODE, 9, 10), ErrorCode::FRAME_ENCODING_ERROR),
    ] {
        let mut pair = Configs::new().connect();
        pair.inject(Side::Client, reset_at(CODE, 9, 9));
        pair.inject(Side::Client, second);
        assert_eq!(pair.fault(Side::Server), Some(fault));
    }
}

#[test]
fn a_peer_without_the_extension_gets_a_plain_reset() {
    let mut pair = Configs::new().connect();
    assert!(pair.client().can_reset_reliably());
    pair.client().state.streams.send_streams.can_reset_reliably = false;
    let id = pair.open_with(Side::Client, Dir::Uni, b"head");
    pair.client().send_stream(id).set_reliable_boundary();
    pair.client().send_stream(id).reset(CODE);
    pair.settle();
    assert_eq!(read_all(pair.server(), id), (vec![], Err(ReadError::Reset(CODE))));
}

#[test]
fn an_aborted_stream_looks_reset_and_stopped_at_both_ends() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Client, Dir::Bi, b"unfinished");
    pair.settle();
    pair.server.events.clear();
    pair.server().abort_stream(id, CODE);
    pair.settle();
    assert_eq!(pair.server.events[..2], [Event::Stopped(id, CODE), Event::Readable(id)]);
    for side in [Side::Client, Side::Server] {
        let connection = pair.connection(side);
        assert_eq!(read_all(connection, id), (vec![], Err(ReadError::Reset(CODE))));
        assert_eq!(connection.send_stream(id).write(b"x"), Err(WriteError::Stopped(CODE)));
        assert_eq!(connection.state.streams.halves(), 0);
    }
}
