//! The cases about the path: its outages, its marks and its addresses.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use eddy_quic::Side::{self, Client, Server};
use harness::relay::{Fate, Seen};

use super::scenario::{KB, MB, Scenario};
use super::{Pairing, Peer};
use crate::qlog::{Trace, frames_of};

pub fn blackhole(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("transfer", &[2 * MB])?;
    scenario.link.outage = Some((MB, Duration::from_secs(2)));
    scenario.link.delay /= 5;
    let outcome = scenario.run(pairing)?;
    let after = outcome.sent_by(Server).skip_while(|datagram| datagram.fate == Fate::Passed);
    let passed = after.filter(|datagram| datagram.fate == Fate::Passed);
    assert!(passed.map(|datagram| datagram.len).sum::<usize>() > MB / 2);
    Ok(())
}

pub fn ecn(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("ecn", &[100 * KB])?.run(pairing)?;
    for side in [Client, Server] {
        assert!(outcome.sent_by(side).any(|datagram| datagram.ecn_marked), "{side:?} marks");
        let acks = outcome.trace().frames(side, "ack");
        assert!(acks.iter().any(|ack| ack["ect0"].as_u64() > Some(0)), "{side:?} counts");
    }
    // More than a test of the path would take: the server has believed the client's counts.
    let is_marked = |datagram: &&Seen| datagram.ecn_marked;
    assert!(outcome.sent_by(Server).filter(is_marked).count() > 30);
    Ok(())
}

pub fn ipv6(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("transfer", &[5 * KB, 10 * KB])?;
    scenario.ip = Ipv6Addr::LOCALHOST.into();
    let outcome = scenario.run(pairing)?;
    assert_eq!(outcome.trace().first("connection_started")["remote"]["ip_v6"], "::1");
    Ok(())
}

pub fn rebind_port(pairing: Pairing) -> Result<()> {
    rebind(pairing, false)
}

pub fn rebind_addr(pairing: Pairing) -> Result<()> {
    rebind(pairing, true)
}

fn rebind(pairing: Pairing, new_address: bool) -> Result<()> {
    let mut scenario = Scenario::new("transfer", &[3 * MB])?;
    scenario.link.rebind_at = vec![200 * KB, 3 * MB / 2];
    scenario.link.rebind_address = new_address;
    scenario.link.delay /= 3;
    let outcome = scenario.run(pairing)?;
    let trace = outcome.trace();
    assert!(answered_challenges(trace, Server) >= 2);
    if pairing.eddy == Server {
        let moves = trace.all("tuple_assigned").map(|tuple| &tuple["tuple_remote"]["ip_v4"]);
        let expected = if new_address { ["127.0.0.2", "127.0.0.3"] } else { ["127.0.0.1"; 2] };
        assert_eq!(moves.collect::<Vec<_>>(), expected);
        for path in trace.after_each("tuple_assigned") {
            let first = path.packets(Server).next().context("a path was not used")?;
            assert!(!frames_of(first, "path_challenge").is_empty(), "{first}");
        }
    }
    Ok(())
}

/// The client moves to the server's preferred address. quinn's cannot, and changes its own.
pub fn connectionmigration(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("connectionmigration", &[10 * KB, 4 * MB])?.run(pairing)?;
    let trace = outcome.trace();
    let (mover, prober) = match pairing.peer {
        Peer::Ngtcp2 => (Server, Client),
        Peer::Quinn => (Client, Server),
    };
    let end = if mover == pairing.eddy { "local" } else { "remote" };
    let moved = trace.all("tuple_assigned").last().context("the connection did not move")?;
    assert_ne!(moved[format!("tuple_{end}")], trace.first("connection_started")[end]);
    assert!(answered_challenges(trace, prober) >= 1);
    assert!(!trace.frames(Client, "retire_connection_id").is_empty(), "the ID stayed");
    let last_path = trace.after_each("tuple_assigned").pop().context("no path")?;
    assert!(last_path.frames(Server, "stream").len() > 100, "the new path carried little");
    Ok(())
}

/// How many different challenges of `prober` got their response.
fn answered_challenges(trace: &Trace, prober: Side) -> usize {
    let data = |side, frame| -> HashSet<_> {
        trace.frames(side, frame).into_iter().map(|frame| &frame["data"]).collect()
    };
    let other = if prober == Client { Server } else { Client };
    data(prober, "path_challenge").intersection(&data(other, "path_response")).count()
}
