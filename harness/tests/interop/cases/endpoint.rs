//! Starts the `hq-interop` binary as the runner would, but on loopback and in temporary folders.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use harness::programs::Process;
use harness::setup::TIME_LIMIT;

use super::Peer;
use super::scenario::Scenario;

pub fn command(scenario: &Scenario, role: &str, peer: Peer) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hq-interop"));
    command.env_clear().env("ROLE", role).env("TESTCASE", scenario.testcase);
    command.env("BIND", SocketAddr::new(scenario.ip, 0).to_string());
    for (variable, name) in [
        ("WWW", "www"),
        ("DOWNLOADS", "downloads"),
        ("CERTS", "certs"),
        ("QLOGDIR", "qlog"),
        ("SSLKEYLOGFILE", "keys.log"),
    ] {
        command.env(variable, scenario.path(name));
    }
    if peer == Peer::Ngtcp2 && scenario.testcase != "http3" {
        command.env("ALPN", "h3");
    }
    command
}

pub fn serve(scenario: &Scenario, peer: Peer) -> Result<(Process, SocketAddr)> {
    const READY: &str = "listening on ";
    let mut server = Process::start(&mut command(scenario, "server", peer))?;
    let address = server.line(|line| line.starts_with(READY))?[READY.len()..].parse()?;
    Ok((server, address))
}

/// Returns what the client printed.
pub fn fetch(scenario: &Scenario, peer: Peer, server: SocketAddr) -> Result<String> {
    let urls: Vec<_> =
        scenario.files.iter().map(|(name, _)| format!("https://{server}/{name}")).collect();
    let mut client =
        Process::start(command(scenario, "client", peer).env("REQUESTS", urls.join(" ")))?;
    client.wait(TIME_LIMIT)?;
    Ok(client.log())
}
