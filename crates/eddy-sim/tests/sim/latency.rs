//! How many round trips things take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use eddy_sim::quic::observe::{Frame, Observation, Observer, ObserverFactory};
use eddy_sim::quic::{ConnectionId, PacketKind, Side, StreamId, Version, ZeroRtt};
use eddy_sim::transfer::Download;
use eddy_sim::{Fate, Link};

use crate::pair::{MBIT, Pair, VERSIONS, ms};

const RTT: Duration = ms(100);

fn pair(version: Version) -> Pair {
    Pair::new(version, Link::new(1000 * MBIT, RTT / 2))
}

/// Checks when a new connection's first response byte comes, and what became of early data.
#[track_caller]
fn expect_first_byte(pair: &mut Pair, round_trips: u32, early_data: ZeroRtt) {
    let start = pair.sim.elapsed();
    let client = pair.connect(Download::new([1000]));
    let wait = pair.finish(client, 10 * RTT)[0].first_byte.unwrap() - start;
    assert!((RTT * round_trips..RTT * round_trips + ms(1)).contains(&wait), "{wait:?}");
    pair.sim.run_for(2 * RTT).unwrap();
    assert_eq!(pair.sim.connection(client).zero_rtt(), early_data);
}

#[test]
fn the_first_byte_takes_two_round_trips_and_then_one_with_0rtt() {
    for version in VERSIONS {
        let mut pair = pair(version);
        expect_first_byte(&mut pair, 2, ZeroRtt::Unused);
        expect_first_byte(&mut pair, 1, ZeroRtt::Accepted);
    }
}

#[test]
fn rejected_early_data_costs_no_more_than_a_new_connection() {
    for version in VERSIONS {
        let mut pair = pair(version);
        expect_first_byte(&mut pair, 2, ZeroRtt::Unused);
        pair.server.tls = pair.sim.tls().server().tls;
        expect_first_byte(&mut pair, 2, ZeroRtt::Rejected);
    }
}

#[test]
fn a_retry_costs_a_round_trip_unless_the_client_has_a_fresh_token() {
    for version in VERSIONS {
        let mut pair = pair(version);
        pair.server.retry_above = 0;
        expect_first_byte(&mut pair, 3, ZeroRtt::Unused);
        expect_first_byte(&mut pair, 1, ZeroRtt::Accepted);
        pair.sim.run_for(Duration::from_secs(2 * 3600)).unwrap();
        expect_first_byte(&mut pair, 2, ZeroRtt::Accepted);
    }
}

/// Notes which streams each of the server's packets carried, and which packets were lost.
#[derive(Clone, Debug, Default)]
struct Manifest {
    carried: Arc<Mutex<BTreeMap<u64, BTreeSet<StreamId>>>>,
    lost: Arc<Mutex<BTreeSet<StreamId>>>,
}

impl ObserverFactory for Manifest {
    fn observer(&self, side: Side, _: ConnectionId, _: Instant) -> Option<Box<dyn Observer>> {
        (side == Side::Server).then(|| Box::new(self.clone()) as _)
    }
}

impl Observer for Manifest {
    fn observe(&mut self, _: Instant, observation: &Observation<'_>) {
        let mut carried = self.carried.lock().unwrap();
        match observation {
            Observation::PacketSent(packet) if packet.kind == PacketKind::OneRtt => {
                let stream =
                    |frame| if let Frame::Stream(span, _) = frame { Some(span.id) } else { None };
                carried.insert(packet.number, packet.frames().filter_map(stream).collect());
            }
            Observation::PacketLost { kind: PacketKind::OneRtt, number, .. } => {
                self.lost.lock().unwrap().extend(&carried[number]);
            }
            _ => {}
        }
    }
}

/// Five responses in one flight, which loses its datagram number `victim`. Gives for each response
/// when it ended, and whether that datagram had some of it.
fn five_responses(version: Version, victim: usize) -> Vec<(Duration, bool)> {
    let (mut pair, manifest) = (pair(version), Manifest::default());
    pair.configure(|config| config.observer = Some(Arc::new(manifest.clone())));
    let (server, mut count) = (pair.server_address, 0);
    pair.sim.network().inspect(move |datagram| {
        let in_flight = datagram.from == server && (RTT..2 * RTT).contains(&datagram.at);
        count += usize::from(in_flight);
        if in_flight && count == victim { Fate::Drop } else { Fate::Pass }
    });
    let client = pair.connect(Download::new([1500; 5]));
    let responses = pair.finish(client, 10 * RTT);
    pair.sim.run_for(10 * RTT).unwrap();
    let streams: BTreeSet<_> =
        manifest.carried.lock().unwrap().values().flatten().copied().collect();
    let lost = manifest.lost.lock().unwrap();
    responses
        .iter()
        .zip(streams)
        .map(|(it, id)| (it.finished.unwrap(), lost.contains(&id)))
        .collect()
}

#[test]
fn a_lost_packet_delays_only_its_streams() {
    for version in VERSIONS {
        let (unharmed, mut ever_hit) = (five_responses(version, 0), BTreeSet::new());
        for victim in 1..=12 {
            for (index, (end, hit)) in five_responses(version, victim).into_iter().enumerate() {
                let delay = end.saturating_sub(unharmed[index].0);
                let as_expected = if hit { delay > RTT / 2 } else { delay.is_zero() };
                assert!(as_expected, "{version}, datagram {victim}, response {index}: {delay:?}");
                ever_hit.extend(hit.then_some(index));
            }
        }
        assert_eq!(ever_hit.len(), 5);
    }
}
