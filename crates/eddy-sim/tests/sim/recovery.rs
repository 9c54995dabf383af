//! Loss recovery through outages, reordering and changes of route.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::quic::observe::{Frame, Observation, Observer, ObserverFactory};
use eddy_sim::quic::{ConnectionId, Side, Version};
use eddy_sim::transfer::Download;
use eddy_sim::{Flow, Link, Scenario};

use crate::pair::{MB, MBIT, Pair, ms};

#[test]
fn any_outage_below_the_idle_timeout_is_survived_and_data_flows_within_two_seconds() {
    for length in [3000, 16_000, 22_000, 24_000, 29_500].map(ms) {
        for (keep_alive, rtt) in [(None, 50), (Some(ms(1000)), 50), (None, 2), (None, 200)] {
            let (mut link, end) = (Link::new(MBIT, ms(rtt) / 2), ms(2000) + length);
            link.outages.push(ms(2000)..end);
            let (mut scenario, mut flow) = (Scenario::new(link), Flow::new(u64::MAX));
            flow.transport.keep_alive = keep_alive;
            (scenario.flows, scenario.duration) = (vec![flow], end + ms(2000));
            let flow = scenario.run().unwrap().flows.remove(0);
            assert_eq!(flow.error, None, "{length:?}, {rtt} ms");
            let goodput = flow.goodput_between(end, end + ms(2000));
            assert!(goodput > 50_000.0, "{length:?}, {rtt} ms: {goodput}");
        }
    }
}

#[test]
fn without_an_idle_timeout_probes_become_rare_in_the_end() {
    let mut link = Link::new(MBIT, ms(25));
    link.outages.push(ms(1000)..Duration::MAX);
    let mut pair = Pair::new(Version::V1, link);
    pair.configure(|config| config.idle_timeout = None);
    pair.connect(Download::new([10 * MB]));
    pair.sim.run_for(ms(86_400_000)).unwrap();
    let sent = pair.server_path().packets.sent;
    assert!((2000..2500).contains(&sent), "{sent}");
}

#[test]
fn the_minimum_rtt_is_measured_anew_after_persistent_congestion() {
    let mut pair = Pair::new(Version::V1, Link::new(MBIT, ms(10)));
    pair.connect(Download::new([10 * MB]));
    pair.sim.run_for(ms(1000)).unwrap();
    assert!(pair.server_path().min_rtt < ms(40));
    let mut longer = Link::new(MBIT, ms(110));
    longer.outages.push(ms(1000)..ms(5000));
    *pair.sim.network().link_mut(pair.down) = longer;
    pair.sim.run_for(ms(7000)).unwrap();
    assert!(pair.server_path().min_rtt >= ms(120), "{:?}", pair.server_path());
}

/// The reordering thresholds of the ACK_FREQUENCY frames that clients receive.
#[derive(Clone, Debug, Default)]
struct Requests(Arc<Mutex<Vec<u64>>>);

impl ObserverFactory for Requests {
    fn observer(&self, side: Side, _: ConnectionId, _: Instant) -> Option<Box<dyn Observer>> {
        (side == Side::Client).then(|| Box::new(self.clone()) as _)
    }
}

impl Observer for Requests {
    fn observe(&mut self, _: Instant, observation: &Observation<'_>) {
        let Observation::PacketReceived(packet) = observation else { return };
        for frame in packet.frames() {
            if let Frame::AckFrequency(request) = frame {
                self.0.lock().unwrap().push(request.reordering);
            }
        }
    }
}

#[test]
fn thresholds_adapt_to_late_packets_are_told_to_the_peer_and_decay() {
    for &algorithm in Algorithm::ALL {
        let (orderly, requests) = (Link::new(20 * MBIT, ms(10)), Requests::default());
        let mut pair = Pair::new(Version::V1, orderly.clone());
        let mut reordering = orderly.clone();
        (reordering.reorder, reordering.reorder_delay) = (0.05, ms(30));
        *pair.sim.network().link_mut(pair.down) = reordering;
        pair.configure(|config| {
            config.observer = Some(Arc::new(requests.clone()));
            config.congestion = Arc::new(algorithm);
        });
        let client = pair.connect(Download::new([u64::MAX]));
        pair.sim.run_for(ms(6000)).unwrap();
        let share = pair.sim.application::<Download>(client).received() as f64 / 15e6;
        let packets = pair.server_path().packets;
        assert!(share > 0.8 && packets.spuriously_lost < 20, "{algorithm}: {share}, {packets:?}");
        assert!(requests.0.lock().unwrap().last() > Some(&30), "{algorithm}: {requests:?}");

        let mut slow = orderly;
        slow.rate = Some(2 * MBIT);
        *pair.sim.network().link_mut(pair.down) = slow;
        pair.sim.run_for(ms(40_000)).unwrap();
        assert_eq!(requests.0.lock().unwrap().last(), Some(&1), "{algorithm}");
    }
}
