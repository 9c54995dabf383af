//! The cases about streams and keys.

use anyhow::{Context, Result};
use eddy_quic::Side::{Client, Server};
use harness::relay::Fate;

use super::Pairing;
use super::scenario::{KB, MB, Scenario};
use crate::qlog::number;

pub fn transfer(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("transfer", &[2 * MB, 3 * MB, 5 * MB])?.run(pairing)?;
    let trace = outcome.trace();
    assert!(!trace.frames(Client, "max_stream_data").is_empty());
    assert!(!trace.frames(Client, "max_data").is_empty());
    let frames = trace.frames(Server, "stream");
    let requests = frames.iter().map(|frame| number(&frame["stream_id"])).filter(|id| id % 4 == 0);
    assert!(!requests.is_sorted(), "the files came one after another");
    Ok(())
}

pub fn multiplexing(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("transfer", &[32; 1999])?.run(pairing)?;
    let frames = outcome.trace().frames(Server, "max_streams");
    let raises = frames.iter().filter(|frame| frame["stream_type"] == "bidirectional");
    let limits: Vec<_> = raises.map(|frame| number(&frame["maximum"])).collect();
    assert!(limits.iter().any(|&limit| limit <= 1000), "{limits:?}");
    assert!(limits.iter().any(|&limit| limit >= 1999), "{limits:?}");
    Ok(())
}

pub fn http3(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("http3", &[5 * KB, 10 * KB, 500 * KB])?.run(pairing)?;
    assert_eq!(outcome.trace().first("alpn_information")["chosen_alpn"]["string_value"], "h3");
    Ok(())
}

pub fn keyupdate(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("keyupdate", &[10 * KB, 3 * MB])?.run(pairing)?;
    // quinn also updates its keys unasked.
    assert!(pairing.eddy == Server || outcome.output.contains("began a key update"));
    let phases = outcome.trace().after_each("key_updated");
    // The peer may acknowledge a packet under new keys only with new keys (RFC 9001 §6.2).
    let peer = if pairing.eddy == Client { Server } else { Client };
    let used = phases.iter().find(|phase| phase.packets(peer).count() > 10);
    let phase = used.context("no packets followed a key update")?;
    let first = phase.packets(pairing.eddy).next().context("Eddy sent nothing with new keys")?;
    let first = number(&first["header"]["packet_number"]);
    let acks = outcome.trace().frames_in(peer, "1RTT", "ack");
    let ranges = acks.iter().filter_map(|ack| ack["acked_ranges"].as_array()?.last());
    assert!(ranges.map(|range| number(&range[1])).max() >= Some(first));
    Ok(())
}

pub fn transferloss(pairing: Pairing) -> Result<()> {
    damaged_transfer(pairing, Fate::Dropped)
}

pub fn transfercorruption(pairing: Pairing) -> Result<()> {
    damaged_transfer(pairing, Fate::Corrupted)
}

fn damaged_transfer(pairing: Pairing, fate: Fate) -> Result<()> {
    let mut scenario = Scenario::new("transfer", &[2 * MB])?;
    scenario.damage(fate, 0.02);
    // At this rate of loss the window stays small, and the round trip sets the pace.
    scenario.link.delay /= 5;
    let outcome = scenario.run(pairing)?;
    assert!(outcome.sent_by(Server).filter(|datagram| datagram.fate == fate).count() >= 10);
    if pairing.eddy == Server {
        assert!(outcome.trace().all("packet_lost").count() >= 10);
    } else if fate == Fate::Corrupted {
        assert!(outcome.trace().all("packet_dropped").count() >= 5);
    }
    Ok(())
}
