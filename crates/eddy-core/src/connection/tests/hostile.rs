//! A peer tries to grow all that it can grow. The bounds are in KiB, and at most those of
//! docs/limits.md for a connection's window and a send buffer of 24 MiB. `earning` tests the
//! smallest and the largest sizes.

use std::time::Duration;

use bytes::Bytes;

use super::attacker::{Attacker, data};
use super::pair::*;
use crate::buffer::send::SendBuffer;
use crate::multipath::{PathId, PathStatus};
use crate::observe::{AckFrequency, Frame, PathFrame};
use crate::range_set::RangeSet;
use crate::*;

const MIB: u64 = 1 << 20;
const RECEIVED: u64 = 68 << 10;
const GAPS: u64 = 14 << 10;
const WRITTEN: u64 = 48 << 10;
const SENT_ON_A_PATH: u64 = 7 << 10;
const DATAGRAMS_ONE_WAY: u64 = 1536;
/// All that has no entry of its own.
const THE_REST: u64 = 1 << 10;

/// The defaults, once the windows have grown to 16 and 24 MiB.
fn grown(version: Version) -> Configs {
    Configs::only(version).transport(|it| {
        (it.stream_window, it.connection_window) =
            (Window::fixed(16 * MIB), Window::fixed(24 * MIB));
        it.send_buffer = 24 * MIB;
        it.pacing = false;
    })
}

/// The 100 streams of each kind that a client may open in this `round`, under version 1.
fn streams(round: u64) -> impl Iterator<Item = u64> + Clone {
    (400 * round..400 * (round + 1)).step_by(2)
}

fn reset(id: u64, final_size: u64) -> Frame<'static> {
    Frame::ResetStream { id: StreamId(id), code: VarInt(0), final_size }
}

#[test]
fn streams_that_are_opened_and_reset_at_full_speed_leave_nothing() {
    let peak = Attacker::measure("resets", grown(Version::V1), |it| {
        for round in 0..200 {
            it.send(streams(round).flat_map(|id| [data(id, 0, b"x"), reset(id, 1)]));
            for id in it.accepted() {
                assert_eq!(it.server().recv_stream(id).read(1), Err(ReadError::Reset(VarInt(0))));
                it.server().send_stream(id).reset(VarInt(0));
            }
            it.acknowledge();
        }
        // A stream counts until the application has seen its end, so resets cannot outrun that.
        it.send(streams(200).map(|id| reset(id, 0)));
        it.acknowledge();
        it.expect(None);
        it.send([reset(400 * 201 + 2, 0)]);
        it.expect(Some(ErrorCode::STREAM_LIMIT_ERROR));
    });
    assert!(peak < THE_REST);
}

#[test]
fn a_byte_at_every_other_offset_ends_at_the_limit_on_gaps() {
    for version in [Version::V1, Version::Reverso] {
        let peak = Attacker::measure("gaps", grown(version), |it| {
            // Downwards, so that each gap goes before all the others.
            for id in streams(0).skip(1) {
                it.send((0..1026).rev().map(|gap| data(id, 2 * gap + 1, b"x")));
            }
            it.expect(None);
            it.send([data(4, 2 * 1026 + 1, b"x")]);
            it.expect(Some(ErrorCode::PROTOCOL_VIOLATION));
        });
        assert!(peak < GAPS);
    }
}

#[test]
fn a_full_window_has_room_for_a_gap_in_each_kilobyte() {
    let peak = Attacker::measure("most gaps", grown(Version::V1), |it| {
        it.send([data(0, 16 * MIB - 1, b"x")]);
        // Inwards from both ends, so that each gap goes in the middle of the others.
        let offsets = (0..8700).flat_map(|step| [2 * step + 1, 16 * MIB - 3 - 2 * step]);
        it.send(offsets.map(|offset| data(0, offset, b"x")));
        it.expect(None);
        it.send((0..8).map(|step| data(0, MIB + 2 * step, b"x")));
        it.expect(Some(ErrorCode::PROTOCOL_VIOLATION));
    });
    assert!(peak < RECEIVED);
}

#[test]
fn large_blocks_that_are_held_and_small_ones_that_fill_the_window_stay_within_the_bound() {
    let peak = Attacker::measure("blocks", grown(Version::V1), |it| {
        // Each stream earns a large block, and keeps it with one byte beyond a gap.
        for id in streams(0).take(100) {
            it.send((0..90).map(|packet| data(id, 1000 * packet, &[0; 1000])));
            it.send([data(id, 90_001, b"x")]);
            while it.server().recv_stream(StreamId(id)).read(usize::MAX).is_ok() {}
        }
        it.send(streams(0).skip(100).map(|id| data(id, 200_000, b"x")));
        it.expect(None);
        it.send([data(0, 8 * MIB, b"x")]);
        it.expect(Some(ErrorCode::FLOW_CONTROL_ERROR));
    });
    assert!((48 << 10..RECEIVED).contains(&peak));
}

#[test]
fn a_window_that_is_spanned_and_reset_again_and_again_leaves_nothing() {
    let peak = Attacker::measure("spans", grown(Version::V1), |it| {
        for id in (0..100).step_by(2) {
            it.send([data(id, 16 * MIB - 1, b"x"), reset(id, 16 * MIB)]);
        }
        it.expect(None);
        assert_eq!(it.server().stats().receive_memory, 0);
    });
    assert!(peak < RECEIVED);
}

#[test]
fn credit_for_single_bytes_that_are_never_acknowledged_fills_only_the_send_buffer() {
    let mut configs = grown(Version::V1);
    std::sync::Arc::make_mut(&mut configs.client.transport).stream_window = Window::fixed(1);
    let peak = Attacker::measure("credit", configs, |it| {
        it.earn_a_large_window();
        let ids: Vec<_> = std::iter::from_fn(|| it.server().open(Dir::Uni)).collect();
        for limit in 2.. {
            let write = |id: &&StreamId| it.server().send_stream(**id).write(b"data").is_ok();
            if ids.iter().filter(write).count() == 0 {
                break;
            }
            it.send(ids.iter().map(|&id| Frame::MaxStreamData { id, limit }));
        }
        it.disown();
        it.expect(None);
    });
    assert!(peak < WRITTEN + SENT_ON_A_PATH);
}

#[test]
fn small_packets_that_are_never_acknowledged_stop_at_the_limit_of_the_log() {
    let peak = Attacker::measure("no acks", grown(Version::V1), |it| {
        it.earn_a_large_window();
        (1..70_000).for_each(|sequence| it.send([Frame::RetireConnectionId(sequence)]));
        it.disown();
        it.expect(None);
    });
    assert!(peak < SENT_ON_A_PATH);
}

#[test]
fn frames_that_are_lost_long_after_their_streams_are_not_queued_again() {
    let peak = Attacker::measure("stale", grown(Version::V1), |it| {
        it.earn_a_large_window();
        for round in 0..400 {
            let ids = streams(round).filter(|id| id % 4 == 2);
            it.send(ids.clone().map(|id| data(id, 0, b"x")));
            it.accepted().into_iter().for_each(|id| it.server().recv_stream(id).stop(VarInt(0)));
            it.listen();
            it.send(ids.map(|id| reset(id, 1)));
        }
        it.disown();
        it.expect(None);
    });
    assert!(peak < SENT_ON_A_PATH);
}

#[test]
fn datagrams_that_nobody_reads_fill_only_their_queue() {
    let peak = Attacker::measure("datagrams", grown(Version::V1), |it| {
        it.send([Frame::Datagram(&[0; 1200]); 2000]);
        it.send(std::iter::repeat_n(Frame::Datagram(&[]), 100_000));
        it.expect(None);
    });
    assert!(peak < DATAGRAMS_ONE_WAY);
}

#[test]
fn floods_of_frames_addresses_and_gaps_in_the_numbers_grow_nothing() {
    let peak = Attacker::measure("floods", grown(Version::V1), |it| {
        for sequence in 0..5000u64 {
            let status = [PathStatus::Available, PathStatus::Backup][sequence as usize % 2];
            let request = AckFrequency { sequence, threshold: 99, max_delay: 9999, reordering: 9 };
            let frames = [
                Frame::PathChallenge(sequence.to_be_bytes()),
                Frame::PathResponse(sequence.to_be_bytes()),
                Frame::Path(PathId(sequence % 3), PathFrame::Status { status, sequence }),
                Frame::Path(PathId(3 + sequence), PathFrame::MaxPathId),
                Frame::AckFrequency(request),
                Frame::MaxStreams { dir: Dir::Bi, limit: 1000 * sequence },
                Frame::DataBlocked(sequence),
            ];
            let [_lost, mut datagram] = [(); 2].map(|()| {
                let push = |packet: &mut packet::builder::PacketBuilder<'_>| {
                    frames.iter().all(|&frame| packet.push(frame))
                };
                it.pair.forge(Side::Client, Forgery::default(), &[&push])
            });
            datagram.from.set_port(2000 + sequence as u16);
            it.deliver(datagram);
        }
        it.expect(None);
    });
    assert!(peak < THE_REST);
}

#[test]
fn paths_that_come_and_go_leave_nothing() {
    let mut pair = Configs::new().connect();
    let heap = allocation_counter::measure(|| {
        for port in 2000..2200 {
            let local = address(&format!("192.0.2.9:{port}"));
            let (now, route) = (pair.now, Route { local, ..pair.client().route() });
            let id = pair.client().open_path(now, route, PathStatus::Available).unwrap();
            pair.run(5 * ONE_WAY);
            pair.client().close_path(now + 5 * ONE_WAY, id).unwrap();
            pair.settle();
        }
    });
    assert!(heap.bytes_max >> 10 < THE_REST && heap.bytes_current < 100_000, "{heap:?}");
    assert_eq!(pair.fault(Side::Server), None);
}

/// Otherwise a peer could have each stream in turn keep the room that the limits give to one.
#[test]
fn a_stream_s_lists_give_their_room_back() {
    let (mut gaps, mut buffer) = (RangeSet::default(), SendBuffer::default());
    let heap = allocation_counter::measure(|| {
        for offset in (1..40_000).step_by(2) {
            gaps.insert(offset..offset + 1);
            buffer.push(Bytes::from_static(b"xy"));
            buffer.on_sent(offset - 1..offset + 1);
        }
        (1..40_000).step_by(2).for_each(|offset| buffer.on_lost(offset..offset + 1, true));
        gaps.insert(1..39_990);
        buffer.on_acked(0..39_999);
        assert_eq!(buffer.pending(), 39_999..40_000);
    });
    assert!(heap.bytes_current < 16 << 10, "{heap:?}");
}

/// A path that stalls hands over all that it has in flight, and the peer can make it stall often.
#[test]
fn data_that_is_lost_many_times_over_is_listed_once() {
    let mut buffer = SendBuffer::default();
    buffer.push(content(2000));
    buffer.on_sent(0..2000);
    let lose_all = |_| (0..1000).for_each(|at| buffer.on_lost(2 * at..2 * at + 1, true));
    let heap = allocation_counter::measure(|| (0..200).for_each(lose_all));
    assert!(heap.bytes_max < 200 << 10, "{heap:?}");
    let mut resent = RangeSet::default();
    while buffer.has_pending() {
        let range = buffer.pending();
        resent.insert(range.clone());
        buffer.on_sent(range);
    }
    assert!(resent.iter().eq((0..1000).map(|at| 2 * at..2 * at + 1)));
}

#[test]
fn an_honest_sender_that_loses_every_other_packet_of_a_full_window_is_not_cut_off() {
    let mut pair = grown(Version::Reverso).transport(|it| it.mtu_discovery = false).connect();
    assert!(pair.client().state.paths[0].recovery.send_gate.controller().set_window(1 << 30));
    let (id, chunk) = (pair.client().open(Dir::Uni).unwrap(), content(MIB as usize));
    let mut late = Vec::new();
    while pair.client().send_stream(id).write_chunks(&mut [chunk.clone()]).is_ok() {
        for (index, datagram) in pair.collect(Side::Client).into_iter().enumerate() {
            if index % 2 == 0 { late.push(datagram) } else { pair.deliver(datagram) }
        }
    }
    assert!(late.len() > 5000);
    pair.run(Duration::from_secs(20));
    let mut stream = pair.server().recv_stream(id);
    let pieces: Vec<_> = std::iter::from_fn(|| stream.read(usize::MAX).ok().flatten()).collect();
    assert!(pieces.concat() == chunk.repeat(16));
}

#[test]
fn an_honest_client_that_uses_every_stream_and_cancels_half_is_not_cut_off() {
    let (mut pair, mut sent, request) = (Configs::new().connect(), 0u32, content(3000));
    pair.filter = Box::new(move |_| {
        sent += 1;
        sent % 50 != 0
    });
    let (mut opened, mut open, mut whole, mut cancelled) = (0, Vec::new(), 0, 0);
    pair.run_until(|pair| {
        while opened < 2000
            && let Some(id) = pair.client().open(Dir::Uni)
        {
            let mut stream = pair.client().send_stream(id);
            assert_eq!(stream.write(&request), Ok(request.len()));
            opened += 1;
            if opened % 2 == 0 { stream.finish().unwrap() } else { stream.reset(VarInt(1)) }
        }
        open.extend(std::iter::from_fn(|| pair.server().accept(Dir::Uni)));
        open.retain(|&id| {
            let mut stream = pair.server().recv_stream(id);
            match stream.gather(request.len() + 1).and_then(|()| stream.read(usize::MAX)) {
                Err(ReadError::Blocked) => return true,
                Err(_) => cancelled += 1,
                Ok(read) => whole += usize::from(read == Some(request.clone())),
            }
            stream.stop(VarInt(0));
            false
        });
        (whole, cancelled) == (1000, 1000)
    });
    assert_eq!([pair.fault(Side::Client), pair.fault(Side::Server)], [None; 2]);
}
