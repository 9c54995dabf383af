//! Downloads over links that change, police or are shared, and clients that come back.

use eddy_sim::quic::ZeroRtt;
use eddy_sim::{Flow, Link, Scenario};

use crate::pair::{MB, MBIT, ms};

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
