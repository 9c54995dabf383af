//! A download over two links that fail in turn, with the default settings.

use std::sync::Arc;
use std::time::Duration;

use eddy_sim::quic::multipath::Policy;
use eddy_sim::quic::{Route, Version};
use eddy_sim::transfer::Download;
use eddy_sim::{Access, Link, NodeId, Simulation};

use crate::pair::{MB, address, ms};

const RATE: u64 = 400_000;

/// Each link is down for its range of seconds.
fn download(seed: u64, policy: Policy, outages: [std::ops::Range<u64>; 2]) -> (Simulation, NodeId) {
    let mut sim = Simulation::new(seed);
    let (locals, remote) =
        (["192.0.2.1:5000", "198.51.100.1:5000"].map(address), address("192.0.2.2:443"));
    let [first, second] = outages.map(|outage| {
        let mut link = Link::new(RATE, ms(25));
        link.outages.push(Duration::from_secs(outage.start)..Duration::from_secs(outage.end));
        sim.network().add_duplex(link)
    });
    let host = sim.add_host(locals[0], first);
    sim.network().attach(host, locals[1], second);
    let server_host = sim.add_host(remote, Access::default());
    let (mut client, mut server) = (sim.tls().client(), sim.tls().server());
    client.versions = vec![Version::Reverso, Version::V1];
    Arc::make_mut(&mut server.transport).multipath.scheduler = Arc::new(policy);
    sim.listen(server_host, server, eddy_sim::transfer::Serve::default);
    let download = Download::new([100 * MB]).with_paths(vec![Route { local: locals[1], remote }]);
    let node = sim.connect(locals[0], remote, client, download);
    (sim, node)
}

/// The bytes that arrive in these seconds.
fn received(sim: &mut Simulation, client: NodeId, seconds: std::ops::Range<u64>) -> u64 {
    let [before, after] = [seconds.start, seconds.end].map(|until| {
        sim.run_for(Duration::from_secs(until) - sim.elapsed()).unwrap();
        sim.application::<Download>(client).received()
    });
    assert_eq!(sim.connection(client).error(), None);
    after - before
}

#[test]
fn a_link_that_was_down_for_long_takes_over_from_the_other() {
    for (seed, &policy) in (0..).zip(Policy::ALL) {
        let mut outages = [45..999, 2..38];
        outages.rotate_left(seed as usize % 2);
        let (mut sim, client) = download(seed, policy, outages);
        let bytes = received(&mut sim, client, 48..54);
        assert!(bytes > 6 * RATE / 8 * 7 / 10, "{policy:?}: {bytes}");
    }
}

#[test]
fn data_flows_soon_after_a_link_returns_to_a_connection_that_has_none() {
    for (seed, &policy) in (0..).zip(Policy::ALL) {
        let mut outages = [36..999, 2..63];
        outages.rotate_left(seed as usize % 2);
        let (mut sim, client) = download(seed, policy, outages);
        assert_eq!(received(&mut sim, client, 38..63), 0);
        assert!(received(&mut sim, client, 63..65) > 0, "{policy:?}");
    }
}
