//! Paths that carry less than they seem to.

use eddy_sim::transfer::Download;
use eddy_sim::{EcnPolicy, Link};

use crate::pair::{MB, MBIT, Pair, VERSIONS, address, ms};

fn link() -> Link {
    Link::new(20 * MBIT, ms(10))
}

#[test]
fn a_link_of_1280_bytes() {
    let families = [
        (["192.0.2.1:5000", "192.0.2.2:443"], 1280 - 28),
        (["[2001:db8::1]:5000", "[2001:db8::2]:443"], 1280 - 48),
    ];
    for version in VERSIONS {
        for (addresses, payload) in families {
            let mut link = link();
            link.mtu = 1280;
            let mut pair = Pair::between(addresses, 1, version, link);
            pair.download(3 * MB, ms(1600));
            let mtu = pair.server_path().mtu;
            assert!((payload - 16..=payload).contains(&mtu), "{mtu} of {payload}");
        }
    }
}

#[test]
fn an_mtu_black_hole_that_appears_midway() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link());
        let client = pair.connect(Download::new([5 * MB]));
        pair.sim.run_for(ms(1000)).unwrap();
        assert_eq!(pair.server_path().mtu, 1452);
        pair.sim.network().link_mut(pair.down).mtu = 1300;
        // What is left takes 1.2 s at the link's rate.
        pair.finish(client, ms(3000));
        assert!((1256..=1272).contains(&pair.server_path().mtu), "{:?}", pair.server_path());
    }
}

#[test]
fn a_path_that_begins_to_harm_ecn_marks_is_used_without_them() {
    for version in VERSIONS {
        for harm in [EcnPolicy::Bleach, EcnPolicy::Drop] {
            let mut pair = Pair::new(version, link());
            let client = pair.connect(Download::new([3 * MB]));
            pair.sim.run_for(ms(500)).unwrap();
            assert!(pair.server_path().ecn);
            for link in [pair.up, pair.down] {
                pair.sim.network().link_mut(link).ecn = harm;
            }
            pair.finish(client, ms(5000));
            assert!(!pair.server_path().ecn, "{harm:?}");
        }
    }
}

/// The first move makes the server forget the round-trip time, and the second must still succeed.
#[test]
fn a_long_path_is_validated_after_two_quick_moves() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, Link::new(MBIT, ms(600)));
        let client = pair.connect(Download::new([2 * MB]));
        for (wait, public) in [(12_000, "198.51.100.1:6000"), (200, "203.0.113.1:7000")] {
            pair.sim.run_for(ms(wait)).unwrap();
            pair.sim.network().rebind(pair.client_address, address(public));
        }
        pair.finish(client, ms(60_000));
        assert_eq!(pair.server_path().migrations, 2);
    }
}
