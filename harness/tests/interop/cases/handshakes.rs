//! The cases about how a connection begins.

use std::iter::repeat_with;
use std::time::Duration;

use anyhow::{Context, Result};
use eddy_quic::Side::{Client, Server};
use harness::relay::Fate;
use serde_json::Value;

use super::scenario::{KB, MB, Outcome, Scenario};
use super::{Pairing, Peer};
use crate::qlog::{Trace, frames_of, length, number};

const V1: [u8; 4] = [0, 0, 0, 1];
const V2: [u8; 4] = [0x6b, 0x33, 0x43, 0xcf];

/// The token of the first Retry packet (RFC 9000 §17.2.5).
fn retry_token(outcome: &Outcome) -> Option<&[u8]> {
    let mut packets = outcome.sent_by(Server).map(|datagram| &datagram.long);
    let retry = packets.find(|packet| packet.first().is_some_and(|first| first & 0x30 == 0x30))?;
    let source_at = 6 + usize::from(retry[5]);
    Some(&retry[source_at + 1 + usize::from(retry[source_at])..retry.len() - 16])
}

/// The size of the server's encrypted handshake messages, among them any certificate.
fn server_flight(trace: &Trace) -> u64 {
    crypto_end(trace.frames_in(Server, "handshake", "crypto"))
}

fn crypto_end(frames: Vec<&Value>) -> u64 {
    frames.iter().map(|frame| number(&frame["offset"]) + length(frame)).max().unwrap_or(0)
}

/// How much of its handshake the client had sent before the server began its own.
fn first_flight(trace: &Trace) -> u64 {
    let is_reply = |event: &Value| {
        event["name"] == "quic:packet_sent" && !frames_of(&event["data"], "crypto").is_empty()
    };
    let before = trace.events.iter().take_while(|event| !is_reply(event));
    crypto_end(before.flat_map(|event| frames_of(&event["data"], "crypto")).collect())
}

pub fn handshake(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("handshake", &[KB])?.run(pairing)?;
    assert_eq!(retry_token(&outcome), None);
    assert!(!outcome.trace().frames(Server, "handshake_done").is_empty());
    if pairing.eddy == Server {
        // A HelloRetryRequest would have cost a round trip.
        let hello = crypto_end(outcome.trace().frames_in(Client, "initial", "crypto"));
        assert_eq!(hello, first_flight(outcome.trace()), "the client said hello twice");
    }
    Ok(())
}

pub fn longrtt(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("handshake", &[KB])?;
    scenario.link.delay = Duration::from_millis(750);
    let outcome = scenario.run(pairing)?;
    let hellos = outcome.trace().frames_in(Client, "initial", "crypto");
    assert!(hellos.iter().filter(|frame| frame["offset"] == 0).count() >= 2, "{hellos:?}");
    let metrics = outcome.trace().all("recovery_metrics_updated").last().context("no metrics")?;
    assert!(metrics["min_rtt"].as_f64() >= Some(1500.0), "{metrics}");
    Ok(())
}

pub fn chacha20(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("chacha20", &[3 * MB])?.run(pairing)?;
    // ngtcp2 is given no other cipher. quinn has all three.
    if pairing.peer == Peer::Quinn || pairing.eddy == Client {
        assert!(outcome.output.contains("TLS13_CHACHA20_POLY1305_SHA256"), "{}", outcome.output);
    }
    Ok(())
}

pub fn retry(pairing: Pairing) -> Result<()> {
    let outcome = Scenario::new("retry", &[10 * KB])?.run(pairing)?;
    let token = retry_token(&outcome).context("there was no Retry")?;
    let has_token = |packet: &[u8]| packet.windows(token.len()).any(|part| part == token);
    assert!(outcome.sent_by(Client).any(|datagram| has_token(&datagram.long)));
    if pairing.eddy == Client {
        // RFC 9000 §17.2.5.3: packet numbers go on.
        let initials = outcome.trace().packets(Client).map(|packet| &packet["header"]);
        let initials = initials.filter(|header| header["packet_type"] == "initial");
        assert!(initials.map(|header| number(&header["packet_number"])).is_sorted_by(u64::lt));
    }
    Ok(())
}

pub fn resumption(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("resumption", &[5 * KB, 10 * KB])?;
    scenario.certificate_padding = 1000;
    let outcome = scenario.run(pairing)?;
    let [full, resumed] = [0, 1].map(|index| server_flight(&outcome.connections[index]));
    assert!(full > 1000 && resumed < 1000, "flights of {full} and {resumed} bytes");
    assert!(outcome.connections[1].frames_in(Client, "0RTT", "stream").is_empty());
    Ok(())
}

pub fn zerortt(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("zerortt", &[])?;
    let mut rng = fastrand::Rng::with_seed(1);
    let file = || (repeat_with(|| rng.lowercase()).take(250).collect(), 32);
    scenario.files = repeat_with(file).take(40).collect();
    // Time for a busy machine to write the requests before the handshake ends.
    scenario.link.delay = Duration::from_millis(100);
    let outcome = scenario.run(pairing)?;
    let [early, late] = ["0RTT", "1RTT"].map(|packets| -> u64 {
        outcome.connections[1].frames_in(Client, packets, "stream").into_iter().map(length).sum()
    });
    // Requests that were rejected would all have been sent again.
    assert!(early > late && late <= 5000, "{early} bytes in 0-RTT and {late} in 1-RTT");
    Ok(())
}

pub fn v2(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("v2", &[KB])?;
    scenario.version = "6b3343cf";
    let outcome = scenario.run(pairing)?;
    let versions = |side| -> Vec<_> {
        outcome.sent_by(side).filter_map(|datagram| datagram.long.get(1..5)).collect()
    };
    assert_eq!(versions(Client)[0], V1);
    assert!(versions(Client).contains(&&V2[..]) && versions(Server).contains(&&V2[..]));
    assert!(!versions(Server).contains(&&[0; 4][..]), "Version Negotiation was sent");
    Ok(())
}

pub fn amplificationlimit(pairing: Pairing) -> Result<()> {
    let mut scenario = Scenario::new("transfer", &[5 * KB])?;
    scenario.certificate_padding = 12_000;
    scenario.link.mute_client = Duration::from_secs(1);
    let outcome = scenario.run(pairing)?;
    assert!(server_flight(outcome.trace()) > 12_000);

    let muted = outcome.datagrams.iter().rposition(|datagram| datagram.fate == Fate::Dropped);
    let unvalidated = &outcome.datagrams[..muted.context("nothing was dropped")?];
    let [earned, spent] = [Client, Server].map(|side| -> usize {
        let passed = unvalidated.iter().filter(|it| it.from == side && it.fate == Fate::Passed);
        passed.map(|datagram| datagram.len).sum()
    });
    // The runner lets a server finish the datagram that crosses the limit. Eddy must not need that.
    let factor = if pairing.eddy == Server { 3 } else { 4 };
    assert!(spent <= factor * earned, "the server sent {spent} bytes for {earned}");
    Ok(())
}

pub fn handshakeloss(pairing: Pairing) -> Result<()> {
    damaged_handshakes(pairing, Fate::Dropped)
}

pub fn handshakecorruption(pairing: Pairing) -> Result<()> {
    damaged_handshakes(pairing, Fate::Corrupted)
}

fn damaged_handshakes(pairing: Pairing, fate: Fate) -> Result<()> {
    let mut scenario = Scenario::new("multiconnect", &[KB; 8])?;
    scenario.damage(fate, 0.3);
    let outcome = scenario.run(pairing)?;
    let handshake = outcome.datagrams.iter().filter(|datagram| !datagram.long.is_empty());
    assert!(handshake.filter(|datagram| datagram.fate == fate).count() >= 2);
    Ok(())
}
