//! Downloads over links that change, police or are shared, and clients that come back.

use std::sync::Arc;

use eddy_sim::quic::ZeroRtt;
use eddy_sim::quic::congestion::Algorithm;
use eddy_sim::{CoDel, CrossTraffic, Flow, Link, Policer, Report, Scenario, Trace};

use crate::pair::{MB, MBIT, ms};

/// Six seconds of Cubic over 4 Mbit/s and 20 ms with a deep queue, after `change`.
fn download(change: impl FnOnce(&mut Link)) -> Report {
    let mut flow = Flow::new(u64::MAX);
    flow.transport.congestion = Arc::new(Algorithm::Cubic);
    let mut scenario = Scenario::new(Link::new(4 * MBIT, ms(10)));
    (scenario.flows, scenario.duration, scenario.down.queue) = (vec![flow], ms(6000), 100_000);
    change(&mut scenario.down);
    scenario.run().unwrap()
}

#[test]
fn a_download_gets_what_the_link_leaves_it() {
    let halvings: [fn(&mut Link); 4] = [
        |link| link.rate_changes = [(ms(1000), 2 * MBIT)].into(),
        |link| link.trace = Trace::new([ms(6)]),
        |link| link.policer = Some(Policer::new(2 * MBIT, 30_000)),
        |link| link.cross_traffic.push(CrossTraffic::constant(2 * MBIT)),
    ];
    for (index, halve) in halvings.into_iter().enumerate() {
        let goodput = download(halve).flows[0].goodput_between(ms(2000), ms(6000));
        assert!((1.6e6..2.2e6).contains(&goodput), "{index}: {goodput}");
    }
}

#[test]
fn codel_keeps_a_deep_queue_short_by_marks_or_by_drops() {
    let [plain, marking, dropping] = [None, Some(CoDel::default()), Some(CoDel::dropping())]
        .map(|codel| download(|link| link.codel = codel).down);
    for managed in [marking, dropping] {
        assert!(managed.mean_queue_delay() * 5 < plain.mean_queue_delay(), "{managed:?}");
    }
    assert!(marking.marked > 0 && marking.congestion_drops() == 0, "{marking:?}");
    assert!(dropping.marked == 0 && dropping.aqm_dropped > 0, "{dropping:?}");
}

#[test]
fn a_client_comes_back_after_a_real_download() {
    for zero_rtt in [false, true] {
        let mut flow = Flow::new(1000);
        (flow.start, flow.earlier_size, flow.zero_rtt) = (ms(500), Some(MB), zero_rtt);
        let mut scenario = Scenario::new(Link::new(10 * MBIT, ms(10)));
        scenario.flows.push(flow);
        let report = scenario.run().unwrap();
        let flow = &report.flows[0];
        // The megabyte takes 0.8 s at the least, and the pause 1 s.
        assert!((ms(2300)..ms(3000)).contains(&flow.start), "{:?}", flow.start);
        assert!(flow.complete && flow.received == 1000 && flow.end - flow.start < ms(50));
        assert!(report.down.datagrams > 690 && flow.server.paths[0].packets.sent < 20);
        assert_eq!(flow.client.zero_rtt == ZeroRtt::Accepted, zero_rtt);
    }
}
