//! The simulator itself: scenarios, reports and failures.

use std::time::Duration;

use eddy_sim::quic::{ConnectionError, Event, Version, ZeroRtt};
use eddy_sim::transfer::{Content, Download};
use eddy_sim::{Application, Cause, Context, Flow, Link, Rebind, Scenario};

use crate::pair::{MB, MBIT, Pair, VERSIONS, ms};

fn scenario(flows: impl IntoIterator<Item = Flow>) -> Scenario {
    let mut scenario = Scenario::new(Link::new(10 * MBIT, ms(10)));
    scenario.flows.extend(flows);
    scenario
}

#[test]
fn a_seed_decides_the_whole_report() {
    for version in VERSIONS {
        let mut flow = Flow::new(MB);
        (flow.version, flow.retry) = (version, true);
        let mut scenario = scenario([flow.clone(), flow]);
        scenario.flows[1].zero_rtt = true;
        for link in [&mut scenario.down, &mut scenario.up] {
            (link.loss, link.reorder, link.duplicate, link.jitter) = (0.02, 0.02, 0.02, ms(2));
        }
        let reports = [7, 7, 8].map(|seed| {
            scenario.seed = seed;
            format!("{:?}", scenario.run().unwrap().flows)
        });
        assert!(reports[0] == reports[1] && reports[0] != reports[2]);
    }
}

#[test]
fn flows_share_the_bottleneck_and_keep_their_own_settings() {
    let mut flows = [Flow::new(u64::MAX), Flow::new(u64::MAX)];
    (flows[1].start, flows[1].extra_rtt, flows[1].zero_rtt) = (ms(500), ms(30), true);
    let mut scenario = scenario(flows);
    scenario.duration = ms(6000);
    let report = scenario.run().unwrap();
    let [first, second] = &report.flows[..] else { panic!("{report:?}") };
    let total =
        first.goodput_between(ms(1000), ms(6000)) + second.goodput_between(ms(1000), ms(6000));
    assert!((9e6..10e6).contains(&total), "{total}");
    assert!((0.5..=1.0).contains(&report.fairness().unwrap()));
    assert_eq!((second.start, second.end, second.complete), (ms(500), ms(6000), false));
    assert_eq!(
        [first.client.zero_rtt, second.client.zero_rtt],
        [ZeroRtt::Unused, ZeroRtt::Accepted]
    );
    assert!(first.server.paths[0].min_rtt < ms(25) && second.server.paths[0].min_rtt > ms(50));
    assert!(first.samples.len() <= 4096 && first.samples.is_sorted_by_key(|sample| sample.at));
}

#[test]
fn a_scenario_rebinds_its_clients() {
    let mut scenario = scenario([Flow::new(2 * MB)]);
    scenario.rebinds = vec![Rebind::Address(ms(900)), Rebind::Port(ms(400))];
    let flow = scenario.run().unwrap().flows.remove(0);
    let (client, server) = (&flow.client.paths[0], &flow.server.paths[0]);
    assert!(flow.complete && server.migrations == 2 && server.remote.ip() != client.local.ip());
}

#[test]
fn a_connection_that_dies_is_in_the_report() {
    let mut scenario = scenario([Flow::new(10 * MB)]);
    scenario.down.outages.push(ms(500)..Duration::MAX);
    let flow = scenario.run().unwrap().flows.remove(0);
    assert_eq!((flow.complete, flow.error), (false, Some(ConnectionError::TimedOut)));
    assert!((1..MB).contains(&flow.received));
}

/// Does one thing when its timer fires, which is first after 50 ms.
struct OnWake(fn(&mut Context<'_>));

impl Application for OnWake {
    fn on_start(&mut self, cx: &mut Context<'_>) {
        cx.wake_after(ms(50));
    }

    fn on_event(&mut self, _: &mut Context<'_>, _: Event) {}

    fn on_wake(&mut self, cx: &mut Context<'_>) {
        self.0(cx);
    }
}

#[test]
fn every_failure_names_its_cause_and_its_seed() {
    let cases = [
        (OnWake(|_| ()), Cause::Stalled),
        (OnWake(|cx| cx.wake_after(ms(1000))), Cause::OutOfTime),
        (OnWake(|cx| cx.wake_after(Duration::ZERO)), Cause::Spinning),
        (OnWake(|cx| cx.fail("bad answer")), Cause::Application("Client: bad answer".into())),
    ];
    for (application, cause) in cases {
        let addresses = ["192.0.2.1:5000", "192.0.2.2:443"];
        let mut pair = Pair::between(addresses, 4711, Version::V1, Link::default());
        pair.connect(application);
        let failure = pair.sim.run_until(ms(100_000), |_| false).unwrap_err();
        assert_eq!(failure.cause, cause);
        assert!(format!("{failure:?}").contains("seed 4711 replays it"));
    }
}

/// Answers with the right number of bytes, of another stream.
struct Impostor;

impl Application for Impostor {
    fn on_event(&mut self, cx: &mut Context<'_>, event: Event) {
        if let Event::Readable(id) = event {
            let mut stream = cx.connection.send_stream(id);
            _ = stream.write(&Content::new(u64::from(id) + 4).at(0, 100));
            _ = stream.finish();
        }
    }
}

#[test]
fn a_download_notices_wrong_bytes() {
    let mut pair = Pair::new(Version::V1, Link::default());
    pair.sim.listen(pair.server_host, pair.server.clone(), || Impostor);
    pair.sim.connect(
        pair.client_address,
        pair.server_address,
        pair.client.clone(),
        Download::new([100]),
    );
    let failure = pair.sim.run_for(ms(1000)).unwrap_err();
    assert!(failure.to_string().contains("stream 0 is wrong"), "{failure}");
}
