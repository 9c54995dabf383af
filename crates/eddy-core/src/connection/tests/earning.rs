//! What a peer must do to get large windows and send buffers, and what it gets otherwise.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::attacker::{Attacker, data};
use super::pair::*;
use crate::observe::Frame;
use crate::rtt::Rtt;
use crate::*;

const MIB: u64 = 1 << 20;
const PIECE: u64 = 1024;
/// The attacker sends a piece every 100 µs, which is this many bytes in a second.
const FULL_RATE: u64 = 10_000 * PIECE;

fn defaults() -> Configs {
    Configs::only(Version::V1).transport(|it| it.pacing = false)
}

impl Attacker {
    /// As if every acknowledgement since the first had taken `rtt`. From now on there are none,
    /// and the server's congestion window lets its updates through all the same.
    fn feign(&mut self, rtt: Duration) {
        self.server().state.paths[0].recovery.rtt = Rtt::new(rtt);
        self.earn_a_large_window();
    }

    /// Sends `offsets` of a stream at `rate` bytes a second, to an application that reads it all.
    fn upload(&mut self, id: u64, offsets: Range<u64>, rate: u64) {
        for offset in offsets.step_by(PIECE as usize) {
            self.pair.now += Duration::from_micros(100 * (FULL_RATE / rate - 1));
            self.send([data(id, offset, &[0; PIECE as usize])]);
            while self.server().recv_stream(StreamId(id)).read(usize::MAX).is_ok() {}
        }
        self.listen();
        self.expect(None);
    }

    /// Checks that a stream's limit lies in `offsets`. That ends the connection.
    #[track_caller]
    fn expect_limit(&mut self, id: u64, offsets: Range<u64>) {
        self.send([data(id, offsets.start - 1, b"x")]);
        self.expect(None);
        self.send([data(id, offsets.end - 1, b"x")]);
        self.expect(Some(ErrorCode::FLOW_CONTROL_ERROR));
    }

    /// Checks the window of the first stream, which has been read up to `read`, in MiB.
    #[track_caller]
    fn expect_window(&mut self, read: u64, size: Range<f64>) {
        let offset = |size: f64| read + (size * MIB as f64) as u64;
        self.expect_limit(0, offset(size.start)..offset(size.end));
    }
}

#[test]
fn a_window_is_six_round_trips_of_data_as_far_as_the_round_trip_is_credible() {
    // The first round also counts the 128 KiB that start the measurement.
    for (millis, rate, size) in [
        (2, FULL_RATE, 0.7..1.1),
        (100, FULL_RATE, 5.4..6.7),
        // As for 750 ms.
        (60_000, FULL_RATE / 10, 4.0..5.2),
    ] {
        Attacker::measure("round trips", defaults(), |it| {
            it.feign(Duration::from_millis(millis));
            it.upload(0, 0..3 * MIB, rate);
            it.expect_window(3 * MIB, size);
        });
    }
}

#[test]
fn acknowledgements_that_are_held_back_after_the_handshake_earn_nothing() {
    Attacker::measure("late acks", defaults(), |it| {
        it.earn_a_large_window();
        let rtt = &mut it.server().state.paths[0].recovery.rtt;
        (0..50).for_each(|_| rtt.update(Duration::from_secs(5), Duration::ZERO));
        it.upload(0, 0..2 * MIB, FULL_RATE / 10);
        it.expect_window(2 * MIB, 0.7..1.1);
    });
}

#[test]
fn data_that_is_unread_or_beyond_a_first_gap_earns_nothing() {
    for first in [0, PIECE] {
        Attacker::measure("unread", defaults(), |it| {
            it.feign(Duration::from_millis(750));
            let offsets = (first..MIB).step_by(PIECE as usize).cycle().take(3000);
            it.send(offsets.map(|offset| data(0, offset, &[0; PIECE as usize])));
            it.expect_limit(0, MIB..MIB + 1);
        });
    }
}

#[test]
fn streams_that_are_spanned_and_reset_earn_nothing() {
    Attacker::measure("skips", defaults(), |it| {
        it.feign(Duration::from_millis(750));
        it.upload(0, 0..MIB, FULL_RATE / 20);
        for id in (2..200).step_by(2) {
            let reset = Frame::ResetStream { id: StreamId(id), code: VarInt(0), final_size: MIB };
            it.send([data(id, MIB - 1, b"x"), reset]);
        }
        it.upload(0, MIB..2 * MIB, FULL_RATE / 20);
        assert_eq!(it.server().state.promise.bytes(), 0);
    });
}

#[test]
fn a_window_shrinks_back_when_the_rate_falls() {
    Attacker::measure("shrinking", defaults(), |it| {
        it.feign(Duration::from_millis(100));
        it.upload(0, 0..3 * MIB, FULL_RATE);
        assert!(it.server().state.promise.bytes() > 0);
        it.upload(0, 3 * MIB..9 * MIB, FULL_RATE / 10);
        assert_eq!(it.server().state.promise.bytes(), 0);
        it.expect_window(9 * MIB, 0.7..1.1);
    });
}

#[test]
fn a_grown_stream_whose_reader_pauses_does_not_block_the_others() {
    Attacker::measure("paused", defaults(), |it| {
        it.feign(Duration::from_millis(300));
        it.upload(0, 0..4 * MIB, FULL_RATE);
        it.send([data(0, 20 * MIB, b"x")]);
        it.upload(4, 0..12 * MIB, FULL_RATE / 10);
    });
}

#[test]
fn windows_grow_only_within_the_endpoints_limit() {
    let mut configs = defaults();
    configs.server.max_buffer_memory = 16 << 20;
    Attacker::measure("limit", configs, |it| {
        it.feign(Duration::from_millis(750));
        it.upload(0, 0..4 * MIB, FULL_RATE);
        // Half of the connection's initial window, and three eighths of the limit.
        it.expect_window(4 * MIB, 9.0..10.1);
    });
}

#[test]
fn a_client_has_a_limit_too() {
    let config = EndpointConfig { max_buffer_memory: Some(4 << 20), ..Default::default() };
    let client = End { endpoint: Endpoint::new(&config, None), ..End::new(None) };
    let configs = Configs::new();
    let mut pair = Pair::new(client, End::new(Some(configs.server)));
    pair.dial(configs.client);
    pair.settle();
    let id = pair.client().open(Dir::Uni).unwrap();
    assert_eq!(pair.client().send_stream(id).write(&content(1 << 20)), Ok((3 << 20) / 8));
}

#[test]
fn a_peer_that_acknowledges_nothing_pins_only_the_smallest_send_buffer() {
    let mut configs = defaults();
    Arc::make_mut(&mut configs.client.transport).connection_window = Window::fixed(1 << 30);
    let chunk = content(MIB as usize);
    let peak = Attacker::measure("no earned buffer", configs, |it| {
        let mut write = |priority| {
            let id = it.server().open(Dir::Uni).unwrap();
            it.server().send_stream(id).set_priority(priority);
            let written = it.server().send_stream(id).write(&chunk).unwrap_or(0);
            it.send([Frame::Ping]);
            written as u64
        };
        assert_eq!((0..50).map(|_| write(0)).sum::<u64>().div_ceil(MIB), 4);
        // More urgent streams still find room.
        assert_eq!((1..50).map(write).sum::<u64>().div_ceil(MIB), 4);
    });
    assert!(peak < 16 << 10);
}

#[test]
fn blocks_in_a_window_that_has_not_grown_stay_within_the_bound() {
    let peak = Attacker::measure("initial blocks", defaults(), |it| {
        it.earn_a_large_window();
        // Each stream earns a large block, and keeps it with one byte beyond a gap.
        for id in (0..200).step_by(2) {
            it.send((0..90).map(|packet| data(id, 1000 * packet, &[0; 1000])));
            it.send([data(id, 90_001, b"x")]);
            while it.server().recv_stream(StreamId(id)).read(usize::MAX).is_ok() {}
        }
        it.send((200..400).step_by(2).map(|id| data(id, 60_000, b"x")));
        it.expect(None);
        it.send((0..6).step_by(2).map(|id| data(id, MIB - 1, b"x")));
        it.expect(Some(ErrorCode::FLOW_CONTROL_ERROR));
    });
    assert!((24 << 10..41 << 10).contains(&peak));
}

#[test]
fn the_largest_window_with_a_gap_in_each_kilobyte_stays_within_the_bound() {
    let size = TransportConfig::default().stream_window.max;
    let configs = defaults().transport(|it| {
        (it.stream_window, it.connection_window.initial) = (Window::fixed(size), size);
    });
    let peak = Attacker::measure("largest window", configs, |it| {
        it.send([data(0, size - 1, b"x")]);
        // Inwards from both ends, so that each gap goes in the middle of the others.
        let offsets = (0..size / 2048).flat_map(|step| [2 * step + 1, size - 3 - 2 * step]);
        it.send(offsets.map(|offset| data(0, offset, b"x")));
        it.expect(None);
        it.send((0..1100).map(|step| data(0, MIB + 2 * step, b"x")));
        it.expect(Some(ErrorCode::PROTOCOL_VIOLATION));
    });
    assert!(peak < (size + size / 16) >> 10);
}
