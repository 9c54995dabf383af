//! Key updates, datagrams, MTU discovery, ECN, ACK frequency and greasing.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;

use super::pair::*;
use crate::*;

/// Counts the datagrams that `select` picks.
fn count(pair: &mut Pair, select: impl Fn(&Datagram) -> bool + 'static) -> Rc<Cell<usize>> {
    let total = Rc::new(Cell::new(0));
    let counter = total.clone();
    pair.filter = Box::new(move |datagram| {
        counter.set(counter.get() + usize::from(select(datagram)));
        true
    });
    total
}

#[test]
fn either_end_updates_the_keys_and_late_packets_still_open() {
    for version in VERSIONS {
        let mut pair = Configs::only(version).connect();
        for (round, side) in (1..).zip([Side::Client, Side::Server, Side::Server]) {
            let id = pair.open_with(side, Dir::Uni, b"old keys");
            let (late, now) = (pair.collect(side).remove(0), pair.now);
            assert!(pair.connection(side).update_keys(now));
            assert!(!pair.connection(side).update_keys(now));
            pair.collect(side)
                .into_iter()
                .chain([late])
                .for_each(|datagram| pair.deliver(datagram));
            assert_eq!(
                pair.connection(!side).recv_stream(id).read(99).unwrap().unwrap(),
                "old keys"
            );
            pair.transfer(!side, 5000);
            pair.settle();
            assert_eq!(
                [pair.client().stats().key_updates, pair.server().stats().key_updates],
                [round; 2]
            );
        }
    }
}

#[test]
fn worn_keys_are_updated_by_themselves() {
    let slow = |t: &mut TransportConfig| {
        (t.key_update_interval, t.stream_window) = (Some(100), Window::fixed(20_000))
    };
    let mut pair = Configs::new().transport(slow).connect();
    pair.transfer(Side::Server, 1_000_000);
    assert!(pair.client().stats().key_updates >= 4);
}

#[test]
fn datagrams_arrive_in_order_and_are_not_resent() {
    for version in VERSIONS {
        let mut pair = Configs::only(version).connect();
        let max = pair.client().max_datagram_size().unwrap();
        assert!(max > 1400);
        assert_eq!(
            pair.client().send_datagram(content(max + 1)),
            Err(SendDatagramError::TooLarge(max))
        );
        pair.client().send_datagram("lost".into()).unwrap();
        pair.collect(Side::Client);
        let sent = [Bytes::new(), "one".into(), "two".into(), content(max)];
        sent.iter().for_each(|datagram| pair.client().send_datagram(datagram.clone()).unwrap());
        pair.settle();
        assert!(pair.server.events.contains(&Event::DatagramReceived));
        assert_eq!(std::iter::from_fn(|| pair.server().recv_datagram()).collect::<Vec<_>>(), sent);
    }
}

#[test]
fn datagram_queues_are_bounded_and_can_be_turned_off() {
    let mut pair = Configs::new().transport(|t| t.datagram_buffer = 640).connect();
    for _ in 0..3 {
        assert_eq!(
            (0..99).filter(|_| pair.client().send_datagram(Bytes::new()).is_ok()).count(),
            10
        );
        pair.settle();
        assert_eq!(pair.client.events.pop(), Some(Event::DatagramSpace));
    }
    assert_eq!(std::iter::from_fn(|| pair.server().recv_datagram()).count(), 10);

    let mut pair = Configs::new().transport(|t| t.datagram_buffer = 0).connect();
    assert_eq!(pair.client().send_datagram(Bytes::new()), Err(SendDatagramError::Unsupported));
}

#[test]
fn the_mtu_follows_the_link_down_and_respects_the_peer() {
    let mut pair = Configs::new().connect();
    pair.transfer(Side::Client, 50_000);
    assert_eq!(pair.client().stats().paths[0].mtu, 1452);
    pair.filter = Box::new(|datagram| datagram.data.len() <= 1300);
    pair.transfer(Side::Client, 2_000_000);
    assert!((1284..=1300).contains(&pair.client().stats().paths[0].mtu));

    let mut configs =
        Configs::new().transport(|t| (t.mtu_discovery, t.max_udp_payload) = (false, u16::MAX));
    configs.connect().transfer(Side::Server, 1_000_000);
    std::sync::Arc::make_mut(&mut configs.client.transport).max_udp_payload = 9000;
    assert_eq!(configs.connect().server().stats().paths[0].mtu, 9000);
}

#[test]
fn ecn_slows_a_sender_without_loss_and_stops_where_it_is_bleached() {
    let run = |remark: fn(Ecn, usize) -> Option<Ecn>| {
        let (mut pair, mut index) = (Configs::new().start(), 0);
        pair.filter = Box::new(move |datagram| {
            index += 1;
            datagram.ecn = datagram.ecn.and_then(|mark| remark(mark, index));
            true
        });
        pair.settle();
        pair.transfer(Side::Client, 500_000);
        let path = pair.client().stats().paths.remove(0);
        (path.ecn, path.window > 100_000, path.packets.ce_marked > 0, path.packets.lost)
    };
    assert_eq!(run(|mark, _| Some(mark)), (true, true, false, 0));
    assert_eq!(
        run(|mark, index| Some(if index % 40 == 0 { Ecn::Ce } else { mark })),
        (true, false, true, 0)
    );
    assert_eq!(run(|_, _| None), (false, true, false, 0));
}

#[test]
fn a_fast_sender_asks_for_fewer_acknowledgements() {
    let acks_for_100_packets = |ack_frequency| {
        let mut pair = Configs::new()
            .transport(|t| (t.ack_frequency, t.pacing) = (ack_frequency, false))
            .connect();
        pair.transfer(Side::Client, 3_000_000);
        pair.settle();
        pair.open_with(Side::Client, Dir::Uni, &[0; 141_000]);
        let datagrams = pair.collect(Side::Client);
        let acks = |datagram| {
            pair.deliver(datagram);
            pair.collect(Side::Server).len()
        };
        datagrams.into_iter().map(acks).sum::<usize>()
    };
    assert!(acks_for_100_packets(false) >= 49);
    assert!(acks_for_100_packets(true) <= 13);
}

#[test]
fn the_fixed_bit_varies_only_if_both_ends_grease() {
    let cleared = |server_greases| {
        let mut configs = Configs::new();
        std::sync::Arc::make_mut(&mut configs.server.transport).grease = server_greases;
        let mut pair = configs.start();
        let cleared = count(&mut pair, |datagram| datagram.data[0] & 0x40 == 0);
        pair.settle();
        pair.transfer(Side::Client, 100_000);
        cleared.get()
    };
    assert!(cleared(true) > 0);
    assert_eq!(cleared(false), 0);
}

#[test]
fn datagrams_that_do_not_fill_their_packets_leave_in_one_burst() {
    for (version, len) in VERSIONS.into_iter().zip([700, 1000, 300]) {
        let mut pair = Configs::only(version).transport(|t| t.pacing = false).connect();
        let sent = (0..8).map(|index| content(len + 8).slice(index..index + len));
        sent.clone().for_each(|datagram| pair.client().send_datagram(datagram).unwrap());
        let (now, mut buf) = (pair.now, vec![0; 1 << 16]);
        let burst = pair.client().poll_transmit(now, 64, &mut buf).unwrap();
        assert!(!pair.client().has_unsent_datagrams());
        let route = Route { local: burst.route.remote, remote: burst.route.local };
        let batch = Batch::new(route, None, &mut buf[..burst.len], burst.segment_size);
        pair.server().handle_batch(now, batch);
        assert!(std::iter::from_fn(|| pair.server().recv_datagram()).eq(sent));
        assert_eq!(pair.server().stats().datagram_bytes_received, 8 * len as u64);
        assert_eq!(pair.client().stats().datagram_bytes_sent, 8 * len as u64);
    }
}

#[test]
fn a_full_queue_of_the_largest_datagrams_leaves_streams_every_fourth_packet() {
    for version in VERSIONS {
        let mut pair = Configs::only(version).transport(|t| t.pacing = false).connect();
        let datagram = content(pair.client().max_datagram_size().unwrap());
        while pair.client().send_datagram(datagram.clone()).is_ok() {}
        pair.open_with(Side::Client, Dir::Uni, &content(100_000));
        let packets = pair.collect(Side::Client).len() as u64;
        let sent = pair.client().stats();
        let of_streams = packets - sent.datagram_bytes_sent / datagram.len() as u64;
        assert!(packets >= 8 && of_streams == packets / 4, "{of_streams} of {packets}");
        assert!(sent.stream_bytes_sent > 1000 * of_streams);
    }
}

#[test]
fn relayed_datagrams_queue_for_no_more_than_a_window() {
    let mut pair = Configs::only(Version::V1).connect();
    let queued = (0..).find(|_| pair.client().relay_datagram(content(1000)).is_err());
    assert_eq!(queued, Some(31));
    pair.collect(Side::Client);
    assert!(pair.end(Side::Client).events.contains(&Event::DatagramSpace));
    assert_eq!(pair.client().relay_datagram(content(1000)), Ok(()));
}
