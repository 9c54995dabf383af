//! The QUIC Interop Runner's cases that need a shaped network.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use eddy_sim::quic::{Ecn, Version};
use eddy_sim::transfer::Download;
use eddy_sim::{Access, EcnPolicy, Fate, Link, LinkStats};

use crate::pair::{MB, MBIT, Pair, VERSIONS, address, ms};

const MINUTE: Duration = Duration::from_secs(60);

/// 10 Mbit/s, 15 ms each way and a queue of 25 packets, after a `change`.
fn link(change: impl FnOnce(&mut Link)) -> Link {
    let mut link = Link::new(10 * MBIT, ms(15));
    link.queue = 25 * 1500;
    change(&mut link);
    link
}

#[test]
fn longrtt() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|link| link.delay = ms(750)));
        let client = pair.download(1024, 2 * ms(1500) + ms(50));
        assert!((ms(1500)..ms(1550)).contains(&pair.path(client).rtt));
    }
}

#[test]
fn blackhole() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|link| link.outages.push(ms(5000)..ms(7000))));
        // 8.4 s of sending, the 2 s, and up to as long again until a probe finds the link back.
        pair.download(10 * MB, ms(13_500));
        assert!(pair.link_stats()[1].blacked_out > 0);
    }
}

#[test]
fn ecn() {
    for version in VERSIONS {
        let marks = EcnPolicy::MarkAbove(ms(5));
        let mut pair = Pair::new(version, link(|link| (link.ecn, link.queue) = (marks, MB)));
        let marking = Rc::new(RefCell::new(HashSet::new()));
        let seen = marking.clone();
        pair.sim.network().inspect(move |datagram| {
            seen.borrow_mut().extend((datagram.ecn == Some(Ecn::Ect0)).then_some(datagram.from));
            Fate::Pass
        });
        let client = pair.download(5 * MB, MINUTE);
        pair.sim.run_for(ms(200)).unwrap();
        let (server, [_, down]) = (pair.server_path(), pair.link_stats());
        assert_eq!(marking.borrow().len(), 2);
        assert!(server.ecn && pair.path(client).ecn);
        // The marks alone keep the queue short, in a buffer that would hold 800 ms.
        assert!(down.marked > 0 && down.max_queue_delay < ms(100), "{down:?}");
        assert_eq!((server.packets.ce_marked, server.packets.lost), (down.marked, 0));
    }
}

#[test]
fn amplificationlimit() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|_| ()));
        pair.server = pair.sim.tls().server_with_chain(12_000);
        let (from_client, from_server) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
        let (heard, sent, client) = (from_client.clone(), from_server.clone(), pair.client_address);
        // The server hears the first flight, and then nothing for a second.
        pair.sim.network().inspect(move |datagram| {
            if datagram.from == client && (ms(1)..ms(1000)).contains(&datagram.at) {
                return Fate::Drop;
            }
            let count = if datagram.from == client { &heard } else { &sent };
            count.set(count.get() + datagram.payload.len());
            Fate::Pass
        });
        let client = pair.connect(Download::new([5000]));
        pair.sim.run_for(ms(999)).unwrap();
        let (heard, sent) = (from_client.get(), from_server.get());
        assert!((2 * heard..=3 * heard).contains(&sent), "{sent} bytes for {heard}");
        pair.finish(client, MINUTE);
    }
}

/// Fifty connections that each fetch 1 KB. Returns the sum of what `harm` counts.
fn many_handshakes(version: Version, link: &Link, harm: fn(LinkStats) -> u64) -> u64 {
    let handshake = |seed| {
        let mut pair =
            Pair::between(["192.0.2.1:5000", "192.0.2.2:443"], seed, version, link.clone());
        // The runner allows five minutes, and harms at most three packets in a row. We do not.
        pair.configure(|it| {
            (it.handshake_timeout, it.idle_timeout) = (5 * MINUTE, Some(5 * MINUTE))
        });
        pair.download(1024, 5 * MINUTE);
        (pair.sim.elapsed(), pair.link_stats().into_iter().map(harm).sum::<u64>())
    };
    let (times, harmed): (Vec<_>, Vec<_>) = (0..50).map(handshake).unzip();
    assert!(times.iter().sum::<Duration>() < 5 * MINUTE, "{times:?}");
    harmed.into_iter().sum()
}

#[test]
fn handshakeloss() {
    for version in VERSIONS {
        assert!(many_handshakes(version, &link(|link| link.loss = 0.3), |it| it.lost) > 100);
    }
}

#[test]
fn handshakecorruption() {
    for version in VERSIONS {
        let link = link(|link| link.corrupt = 0.3);
        assert!(many_handshakes(version, &link, |it| it.corrupted) > 100);
    }
}

#[test]
fn transferloss() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|link| link.loss = 0.02));
        pair.download(2 * MB, MINUTE);
        assert!(pair.link_stats().iter().all(|link| link.lost > 0));
    }
}

#[test]
fn transfercorruption() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|link| link.corrupt = 0.02));
        pair.download(2 * MB, MINUTE);
        assert!(pair.link_stats().iter().all(|link| link.corrupted > 0));
    }
}

/// The NAT changes the client's mapping after one second and again five later.
fn rebind(mappings: [&str; 2]) {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|_| ()));
        let client = pair.connect(Download::new([10 * MB]));
        for (wait, public) in [ms(1000), ms(4500)].into_iter().zip(mappings.map(address)) {
            pair.sim.run_for(wait).unwrap();
            pair.sim.network().rebind(pair.client_address, public);
            pair.sim.run_for(ms(500)).unwrap();
            assert_eq!(pair.server_path().remote, public);
        }
        pair.finish(client, ms(4000));
        assert_eq!((pair.server_path().migrations, pair.path(client).migrations), (2, 0));
    }
}

#[test]
fn rebind_port() {
    rebind(["192.0.2.1:6000", "192.0.2.1:7000"]);
}

#[test]
fn rebind_addr() {
    rebind(["198.51.100.1:6000", "203.0.113.1:7000"]);
}

#[test]
fn connectionmigration() {
    for version in VERSIONS {
        let mut pair = Pair::new(version, link(|_| ()));
        let preferred = "192.0.2.3:4433".parse().unwrap();
        pair.server.preferred_address_v4 = Some(preferred);
        pair.sim.network().attach(pair.server_host, preferred.into(), Access::default());
        let ids = Rc::new(RefCell::new(HashSet::<(SocketAddr, Vec<u8>)>::new()));
        let seen = ids.clone();
        pair.sim.network().inspect(move |datagram| {
            if let [..0x80, rest @ ..] = datagram.payload {
                seen.borrow_mut().insert((datagram.to, rest[..8].to_vec()));
            }
            Fate::Pass
        });
        let client = pair.download(2 * MB, ms(3000));
        assert_eq!([pair.path(client).remote, pair.server_path().local], [preferred.into(); 2]);
        // RFC 9000 §9.5: no connection ID is used towards both addresses.
        let ids = ids.borrow();
        let mut moved = ids.iter().filter(|(to, _)| *to == preferred.into()).peekable();
        assert!(moved.peek().is_some());
        assert!(moved.all(|(_, id)| !ids.contains(&(pair.server_address, id.clone()))));
    }
}
