//! Streams and flow control.

use std::time::Duration;

use bytes::BytesMut;

use super::pair::*;
use crate::*;

fn lose_every(pair: &mut Pair, period: u32) {
    let mut count = 0;
    pair.filter = Box::new(move |_| {
        count += 1;
        count % period != 0
    });
}

#[test]
fn data_arrives_whole_despite_loss_and_small_windows() {
    for (version, window) in VERSIONS.into_iter().zip([1 << 20, 5000, 700]) {
        let mut pair = Configs::only(version)
            .transport(|t| t.connection_window = Window::fixed(window))
            .connect();
        let mut counts = [0; 2];
        pair.filter = Box::new(move |datagram| {
            counts[datagram.sender as usize] += 1;
            counts[datagram.sender as usize] % 17 > 1
        });
        pair.transfer(Side::Client, 100_000);
        pair.transfer(Side::Server, 0);
        pair.transfer(Side::Server, 100_000);
        assert!(pair.server().stats().stream_bytes_resent > 0);
    }
}

#[test]
fn the_window_tunes_itself_to_the_path() {
    let time = |stream_window| {
        let mut pair = Configs::new().transport(|t| t.stream_window = stream_window).connect();
        let start = pair.now;
        pair.transfer(Side::Server, 4_000_000);
        pair.now - start
    };
    assert!(time(Window::fixed(20_000)) > 200 * 2 * ONE_WAY);
    assert!(time(Window { initial: 20_000, max: 8 << 20 }) < 20 * 2 * ONE_WAY);
}

#[test]
fn a_blocked_writer_is_woken_when_the_reader_has_made_room() {
    let mut pair = Configs::new().transport(|t| t.stream_window = Window::fixed(1000)).connect();
    let id = pair.open_with(Side::Client, Dir::Uni, &[7; 1000]);
    assert_eq!(pair.client().send_stream(id).write(b"more"), Err(WriteError::Blocked));
    pair.settle();
    assert!(pair.server.events.ends_with(&[Event::Incoming(Dir::Uni), Event::Readable(id)]));
    assert!(!pair.client.events.contains(&Event::Writable(id)));
    assert_eq!(pair.server().recv_stream(id).read_slice(&mut [0; 600]), Ok(Some(600)));
    pair.settle();
    assert!(pair.client.events.contains(&Event::Writable(id)));
    assert_eq!(pair.client().send_stream(id).write(&[7; 1000]), Ok(600));
}

#[test]
fn unread_streams_that_nearly_fill_the_connection_do_not_stall_another() {
    let mut pair =
        Configs::new().transport(|t| t.connection_window = Window::fixed(10_000)).connect();
    pair.open_with(Side::Client, Dir::Bi, &[0; 9_500]);
    pair.transfer(Side::Client, 20_000);
}

#[test]
fn closed_streams_make_room_for_new_ones() {
    for version in VERSIONS {
        let mut pair = Configs::only(version).transport(|t| t.max_bidi_streams = 2).connect();
        for _ in 0..5 {
            let ids = [(); 2].map(|()| pair.open_with(Side::Client, Dir::Bi, b"x"));
            assert_eq!(pair.client().open(Dir::Bi), None);
            pair.client.events.clear();
            pair.settle();
            assert_eq!([(); 2].map(|()| pair.server().accept(Dir::Bi).unwrap()), ids);
            for (side, id) in
                ids.into_iter().flat_map(|id| [(Side::Client, id), (Side::Server, id)])
            {
                pair.connection(side).send_stream(id).finish().unwrap();
                pair.connection(side).recv_stream(id).stop(VarInt(0));
            }
            pair.settle();
            assert!(pair.client.events.contains(&Event::Openable(Dir::Bi)));
        }
    }
}

#[test]
fn a_reset_reaches_the_reader_and_returns_the_credit() {
    let mut pair =
        Configs::new().transport(|t| t.connection_window = Window::fixed(100_000)).connect();
    for _ in 0..5 {
        let id = pair.open_with(Side::Client, Dir::Uni, &[0; 70_000]);
        pair.run(ONE_WAY);
        pair.client().send_stream(id).reset(VarInt(9));
        pair.settle();
        assert_eq!(pair.server().recv_stream(id).read(1), Err(ReadError::Reset(VarInt(9))));
        assert_eq!(pair.server().recv_stream(id).read(1), Err(ReadError::ClosedStream));
        assert!(pair.client().is_flushed());
    }
    assert_eq!(pair.server().stats().receive_memory, 0);
}

#[test]
fn a_stop_reaches_the_writer() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Server, Dir::Uni, b"unwanted");
    pair.settle();
    pair.client().recv_stream(id).stop(VarInt(5));
    pair.settle();
    assert!(pair.server.events.contains(&Event::Stopped(id, VarInt(5))));
    assert_eq!(pair.server().send_stream(id).write(b"x"), Err(WriteError::Stopped(VarInt(5))));
    assert_eq!(pair.server().send_stream(id).stopped(), Err(WriteError::ClosedStream));
}

#[test]
fn a_higher_priority_overtakes() {
    let mut pair = Configs::new().connect();
    let [slow, urgent] = [(); 2].map(|()| pair.open_with(Side::Client, Dir::Uni, &[0; 100_000]));
    pair.client().send_stream(urgent).set_priority(1);
    pair.run_until(|pair| pair.server().recv_stream(urgent).gather(95_000).is_ok());
    assert_eq!(pair.server().recv_stream(slow).gather(50_000), Err(ReadError::Blocked));
}

#[test]
fn peeking_consumes_nothing() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Client, Dir::Uni, b"hello world");
    pair.client().send_stream(id).finish().unwrap();
    pair.settle();
    let mut stream = pair.server().recv_stream(id);
    assert_eq!(stream.peek().unwrap().unwrap(), "hello world");
    stream.consume(6);
    assert_eq!(stream.peek().unwrap().unwrap(), "world");
    assert_eq!(stream.read(2).unwrap().unwrap(), "wo");
    stream.consume(99);
    assert_eq!(stream.peek(), Ok(None));
}

/// A stream of which the server has read the first byte, and 3 MB to write to it.
fn large_message(version: Version) -> (Pair, StreamId, [bytes::Bytes; 1]) {
    let small = |t: &mut TransportConfig| {
        (t.stream_window, t.connection_window) = (Window::fixed(50_000), Window::fixed(80_000))
    };
    let mut pair = Configs::only(version).transport(small).connect();
    let id = pair.open_with(Side::Client, Dir::Uni, b"!");
    pair.run_until(|pair| pair.server().recv_stream(id).read(1).is_ok());
    lose_every(&mut pair, 101);
    (pair, id, [content(3_000_000)])
}

#[test]
fn a_piece_far_larger_than_the_windows_arrives_as_one_slice() {
    for version in VERSIONS {
        let (mut pair, id, mut left) = large_message(version);
        pair.run_until(|pair| {
            _ = pair.client().send_stream(id).write_chunks(&mut left);
            pair.server().recv_stream(id).gather(3_000_000).is_ok()
        });
        assert!(pair.server().recv_stream(id).read(usize::MAX) == Ok(Some(content(3_000_000))));
        let copied = pair.server().stats().stream_bytes_copied;
        assert!(copied < if version == Version::Reverso { 30_000 } else { 1_000_000 }, "{copied}");
    }
}

#[test]
fn data_arrives_in_the_callers_buffer() {
    for version in VERSIONS {
        let ((mut pair, id, mut left), buffer) =
            (large_message(version), BytesMut::zeroed(2_000_000));
        let (address, mut filled) = (buffer.as_ptr(), Err(ReadError::Blocked));
        pair.server().recv_stream(id).fill(buffer).unwrap();
        pair.run_until(|pair| {
            _ = pair.client().send_stream(id).write_chunks(&mut left);
            filled = pair.server().recv_stream(id).take_filled(2_000_000);
            filled.is_ok()
        });
        let filled = filled.unwrap();
        assert!(filled.as_ptr() == address && filled == content(2_000_000));
    }
}

#[test]
fn an_idle_stream_holds_no_memory() {
    let mut pair = Configs::new().connect();
    let id = pair.open_with(Side::Client, Dir::Uni, &[1; 500_000]);
    pair.settle();
    while pair.server().recv_stream(id).read(usize::MAX).is_ok() {}
    assert!(pair.server().stats().receive_memory > 0);
    pair.run(Duration::from_secs(2));
    assert_eq!(pair.server().stats().receive_memory, 0);
    pair.client().send_stream(id).write(b"again").unwrap();
    pair.settle();
    assert_eq!(pair.server().recv_stream(id).read(9).unwrap().unwrap(), "again");
}
