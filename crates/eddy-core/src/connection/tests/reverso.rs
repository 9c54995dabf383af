//! Decrypting to the data's place, and the workarounds for quiceh.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::pair::*;
use crate::observe::{Frame, Observation, Observer, ObserverFactory, StreamSpan};
use crate::packet::numbering::Place;
use crate::wire::params::TransportParameters;
use crate::*;

#[derive(Clone, Debug)]
struct Attack {
    offset: usize,
    len: usize,
    /// What the header says instead: another stream, and another offset.
    lie: (bool, Option<u64>),
    trailing_padding: usize,
    bad_tag: bool,
    copies: usize,
}

fn attack() -> impl Strategy<Value = Attack> {
    let offset = prop_oneof![(0..20usize).prop_map(|packet| packet * 1000), 0..20_000usize];
    let lie = (prop::bool::weighted(0.1), prop::option::weighted(0.2, 0..22_000u64));
    let len = prop_oneof![Just(1000), 5..1100usize];
    (offset, len, lie, prop_oneof![Just(0), 0..100usize], prop::bool::weighted(0.3), 1..3usize)
        .prop_map(|(offset, len, lie, trailing_padding, bad_tag, copies)| Attack {
            offset,
            len,
            lie,
            trailing_padding,
            bad_tag,
            copies,
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::with_cases(100) })]

    /// Real packets and real decryption: a bad tag wipes the whole target.
    #[test]
    fn bad_tags_duplicates_and_lying_headers_never_change_a_byte(attacks in prop::collection::vec(attack(), 1..80)) {
        let (mut pair, data) = (Configs::only(Version::Reverso).connect(), content(22_000));
        let [id, bystander] = [(); 2].map(|()| pair.open_with(Side::Client, Dir::Uni, &data[..1]));
        pair.client().send_stream(bystander).write(&data[1..3000]).unwrap();
        pair.settle();
        let (mut received, mut missing) = (Vec::new(), vec![true; data.len()]);
        let deliver = |pair: &mut Pair, Attack { offset, len, lie, trailing_padding, bad_tag, copies }| {
            let frame = Frame::Stream(StreamSpan { id, offset: offset as u64, len: len as u32, fin: false }, &data[offset..offset + len]);
            let place = Place::new(if lie.0 { bystander } else { id }, lie.1.unwrap_or(offset as u64));
            let padding = Frame::Padding(trailing_padding);
            let mut datagram = pair.forge(Side::Client, Forgery { place, ..Forgery::default() }, &[&|p| p.push(padding), &|p| p.push(frame)]);
            *datagram.data.last_mut().unwrap() ^= u8::from(bad_tag);
            (0..copies).for_each(|_| pair.deliver(datagram.clone()));
        };
        for attack in attacks {
            if !attack.bad_tag {
                missing[attack.offset..attack.offset + attack.len].fill(false);
            }
            deliver(&mut pair, attack);
            received.extend(pair.server().recv_stream(id).read(1500).ok().flatten());
        }
        // Only what is missing is sent now, so that damage to the rest shows.
        let mut offset = 0;
        for run in missing.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(1000)) {
            if run[0] {
                let lie = (false, None);
                deliver(&mut pair, Attack { offset, len: run.len(), lie, trailing_padding: 0, bad_tag: false, copies: 1 });
            }
            offset += run.len();
        }
        received.extend(std::iter::from_fn(|| pair.server().recv_stream(id).read(usize::MAX).ok().flatten()));
        prop_assert!(received.concat() == data);
        let others: Vec<_> = std::iter::from_fn(|| pair.server().recv_stream(bystander).read(usize::MAX).ok().flatten()).collect();
        prop_assert!(others.concat() == data[..3000]);
        prop_assert_eq!(pair.server().error(), None);
    }
}

#[test]
fn a_header_that_names_a_stream_opens_none() {
    let mut pair = Configs::only(Version::Reverso).connect();
    let forgery = Forgery { place: Place::new(StreamId(1 << 29), 1 << 31), ..Forgery::default() };
    let datagram = pair.forge(Side::Client, forgery, &[&|packet| packet.push(Frame::Ping)]);
    pair.deliver(datagram);
    assert_eq!((pair.server().accept(Dir::Bi), pair.server().error()), (None, None));
    assert_eq!(pair.server().stats().receive_memory, 0);
}

/// A packet's STREAM frames, and how many other frames it has.
type Contents = (Vec<StreamSpan>, usize);

/// The packets that the client sends.
#[derive(Clone, Debug, Default)]
struct Packets(Arc<Mutex<Vec<Contents>>>);

impl ObserverFactory for Packets {
    fn observer(&self, side: Side, _: ConnectionId, _: Instant) -> Option<Box<dyn Observer>> {
        (side == Side::Client).then(|| Box::new(self.clone()) as _)
    }
}

impl Observer for Packets {
    fn observe(&mut self, _: Instant, observation: &Observation<'_>) {
        let Observation::PacketSent(packet) = observation else { return };
        let (mut spans, mut others) = (Vec::new(), 0);
        packet.frames().for_each(|frame| match frame {
            Frame::Stream(span, _) => spans.push(span),
            Frame::Padding(_) => {}
            _ => others += 1,
        });
        self.0.lock().unwrap().push((spans, others));
    }
}

/// The packets with stream data, when small streams and a lossy transfer are sent.
fn stream_packets(peer_conforms: bool) -> Vec<Contents> {
    let packets = Packets::default();
    let mut pair = Configs::only(Version::Reverso)
        .transport(|t| t.observer = Some(Arc::new(packets.clone())))
        .connect();
    let state = &mut pair.client().state;
    let params = TransportParameters {
        reverso_conforming: peer_conforms,
        limits: state.peer.limits,
        ..Default::default()
    };
    assert!(state.streams.configure(Version::Reverso, &params));
    (0..10).for_each(|_| _ = pair.open_with(Side::Client, Dir::Bi, b"small"));
    let mut count = 0;
    pair.filter = Box::new(move |_| {
        count += 1;
        count % 23 > 2
    });
    pair.open_with(Side::Server, Dir::Uni, &[0; 100_000]);
    pair.transfer(Side::Client, 300_000);
    packets.0.lock().unwrap().drain(..).filter(|(spans, _)| !spans.is_empty()).collect()
}

#[test]
fn between_eddy_ends_small_streams_share_a_packet() {
    assert_eq!(stream_packets(true)[0].0.len(), 11);
}

#[test]
fn towards_quiceh_a_stream_frame_travels_alone_and_is_resent_as_it_was() {
    let packets = stream_packets(false);
    assert!(packets.iter().all(|(spans, others)| (spans.len(), *others) == (1, 0)));
    let mut spans: Vec<_> = packets.iter().map(|(spans, _)| spans[0]).collect();
    spans.sort_by_key(|span| (span.id, span.offset));
    spans.dedup();
    assert!(spans.len() < packets.len(), "nothing was resent");
    assert!(spans.windows(2).all(|two| two[0].id != two[1].id || two[0].end() == two[1].offset));
}
