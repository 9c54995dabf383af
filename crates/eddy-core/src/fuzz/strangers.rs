//! Two endpoints in mid-handshake, and what anybody on the path can send them.

use std::time::{Duration, Instant};

use super::frames::Fields;
use super::input::Input;
use super::setup;
use crate::connection::pair::{Datagram, Forgery, Pair, address};
use crate::crypto::keys::{PacketId, Secret};
use crate::crypto::retry;
use crate::packet::builder::PacketBuilder;
use crate::types::Epoch;
use crate::wire::header::{self, FIXED_BIT, HeaderTemplate, Invariant};
use crate::*;

const SIDES: [Side; 2] = [Side::Client, Side::Server];

/// Nothing may panic or spin, and a stranger never gets more bytes back than it has sent.
pub fn endpoint(data: &[u8]) {
    let input = &mut Input(data);
    let mut configs = setup::configs(input);
    configs.client.first_version = input.pick(&Version::ALL);
    configs.client.versions.extend(Version::ALL);
    configs.server.versions.truncate(3 - input.below(3));
    configs.server.retry_above = input.pick(&[512, 0, 1]);
    configs.server.max_handshakes = input.pick(&[4096, 1]);
    let config = EndpointConfig { seed: Some(3), ..Default::default() };
    let mut shards = Endpoint::shards(&config, Some(configs.server.clone()), 1 + input.below(3));
    let mut pair = setup::start(configs);
    let mut seen = pair.collect(Side::Client);
    while !input.is_empty() {
        let mut datagram = seen[input.below(seen.len())].clone();
        match input.below(8) {
            0 => seen.extend(pair.collect(input.pick(&SIDES))),
            1 => pair.run(Duration::from_millis(input.pick(&[0, 10, 20, 400]))),
            2 => pair.deliver(datagram),
            3 => {
                damage(&mut datagram.data, input);
                pair.deliver(datagram);
            }
            4 => forge(&mut pair, input).into_iter().for_each(|it| pair.deliver(it)),
            5 => pair.deliver_all(stateless(datagram, input)),
            6 => approach(&mut shards, pair.now, initial(input), 1452),
            _ => {
                datagram.data.extend(&seen[input.below(seen.len())].data);
                damage(&mut datagram.data, input);
                approach(&mut shards, pair.now, datagram.data, input.below(1500));
            }
        }
    }
    pair.run(Duration::from_millis(100));
    setup::assert_ends_in_silence(&mut pair);
}

fn damage(data: &mut Vec<u8>, input: &mut Input<'_>) {
    let (at, bytes) = (input.below(data.len()), input.bytes(32).iter().copied());
    match input.below(3) {
        0 => data.truncate(at),
        1 => data.iter_mut().skip(at % 64).zip(bytes).for_each(|(old, new)| *old ^= new),
        _ => _ = data.splice(at..at, bytes),
    }
}

fn write_frames(packet: &mut PacketBuilder<'_>, input: &mut Input<'_>) {
    for _ in 0..input.below(4) {
        Fields::arbitrary(input).push_to(packet);
    }
    packet.pad_to(if input.rarely() { 0 } else { 1200 }, None);
}

/// A packet with any frames, under whichever keys an end has by now.
fn forge(pair: &mut Pair, input: &mut Input<'_>) -> Option<Datagram> {
    let forgery = Forgery { epoch: input.pick(&Epoch::ALL), ..Forgery::default() };
    pair.try_forge(input.pick(&SIDES), forgery, |packet| write_frames(packet, input))
}

/// The Retry or Version Negotiation packet with which an onlooker answers a datagram.
fn stateless(seen: Datagram, input: &mut Input<'_>) -> Option<Datagram> {
    let (offer, version) = (Invariant::decode(&seen.data).ok()?, input.pick(&Version::ALL));
    let data = if input.flag() {
        let mut packet = header::retry(version, offer.source, input.bytes(22), input.bytes(1000));
        packet.extend(retry::tag(version, &ConnectionId::new(offer.destination)?, &packet));
        packet
    } else {
        header::version_negotiation(&offer, [version.number(), input.number() as u32].into_iter())
    };
    Some(Datagram { sender: !seen.sender, from: seen.to, to: seen.from, ecn: None, data })
}

/// An authentic Initial packet from a new client.
fn initial(input: &mut Input<'_>) -> Vec<u8> {
    let (version, destination) = (input.pick(&Version::ALL), input.bytes(21));
    let (source, token, flags) = (input.bytes(21), input.bytes(100), FIXED_BIT);
    let template =
        HeaderTemplate { version, kind: PacketKind::Initial, destination, source, token, flags };
    let (mut data, mut records) = (vec![0; 1452], Vec::new());
    let id = PacketId { space: 0, number: input.number() };
    let mut packet = PacketBuilder::new(&mut data, &template, id, 1 + input.below(4), &mut records);
    write_frames(&mut packet, input);
    let len = packet.seal(&Secret::initial(version, destination, Side::Client).keys(), None);
    data.truncate(len);
    data
}

/// Gives a server a batch from an address that it does not know.
fn approach(shards: &mut [Endpoint], now: Instant, mut data: Vec<u8>, segment_size: usize) {
    let route = Route { local: address("192.0.2.2:443"), remote: address("198.51.100.1:7") };
    let (received, mut answered, mut accepted) = (data.len(), 0, Vec::new());
    // Each with its shard, whether it has been postponed, and how often it has been forwarded.
    let mut batches = vec![(0, false, 0, Batch::new(route, None, &mut data, segment_size))];
    while let Some((shard, is_late, hops, mut batch)) = batches.pop() {
        assert!(hops <= 2, "the shards pass a datagram round");
        let take = if is_late { Endpoint::dispatch } else { Endpoint::triage };
        while let Some(dispatch) = take(&mut shards[shard], now, &mut batch) {
            match dispatch {
                Dispatch::Respond(answer) => answered += answer.len(),
                Dispatch::Accept(connection) => accepted.push(connection),
                Dispatch::Incoming(..) => unreachable!("only `screen` gives it"),
                Dispatch::Forward(to, batch) => batches.push((to, false, hops + 1, batch)),
                Dispatch::Postpone(batch) => batches.push((shard, true, hops, batch)),
                Dispatch::Deliver(handle, batch) => {
                    let connection = accepted.iter_mut().find(|it| it.handle() == handle);
                    connection.unwrap().handle_batch(now, batch);
                }
            }
        }
    }
    assert!(answered <= received);
    for mut connection in accepted {
        let buf = &mut vec![0; 1 << 16];
        let sent = std::iter::from_fn(|| connection.poll_transmit(now, 64, buf));
        answered += sent.map(|it| it.len).sum::<usize>();
    }
    assert!(answered <= 3 * received, "RFC 9000 §8.1");
}
