//! ngtcp2's example programs, with the options for each case.

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;

use anyhow::{Context, Result};
use harness::programs::{Process, peer};
use harness::setup::TIME_LIMIT;

use super::scenario::{CONNECTION_WINDOW, INITIAL_RTT, STREAM_WINDOW, Scenario};

fn command(program: &str, scenario: &Scenario) -> Result<Command> {
    let mut command = Command::new(peer(program)?);
    command.arg("--quiet").arg(format!("--initial-rtt={}ms", INITIAL_RTT.as_millis()));
    if scenario.testcase == "chacha20" {
        command.arg("--ciphers=NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+CHACHA20-POLY1305");
    }
    Ok(command)
}

pub fn with_server<T>(
    scenario: &Scenario,
    client: impl FnOnce(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut command = command("gtlsserver", scenario)?;
    match scenario.testcase {
        "retry" => command.arg("--validate-addr"),
        "v2" => command.arg("--preferred-versions=v2,v1"),
        "connectionmigration" => {
            // It announces the port as given, so it cannot be left to choose one.
            let free = UdpSocket::bind("127.0.1.1:0")?.local_addr()?;
            command.arg(format!("--preferred-ipv4-addr={free}"))
        }
        _ => &mut command,
    };
    let credentials = scenario.credentials();
    command.arg("--htdocs").arg(scenario.path("www")).args([&scenario.ip.to_string(), "0"]);
    let mut server = Process::start(command.arg(credentials.key).arg(credentials.cert))?;
    client(server.udp_address_on(scenario.ip)?)
        .with_context(|| format!("the server said:\n{}", server.log()))
}

/// Returns what gtlsclient printed. It exits with 0 after a time-out, so only the hashes tell.
pub fn fetch(scenario: &Scenario, server: SocketAddr) -> Result<String> {
    let mut output = String::new();
    for (index, names) in scenario.batches().into_iter().enumerate() {
        let mut command = command("gtlsclient", scenario)?;
        command
            .arg("--exit-on-all-streams-close")
            .arg("--download")
            .arg(scenario.path("downloads"));
        command.arg(format!("--max-stream-data-bidi-local={STREAM_WINDOW}"));
        command.arg(format!("--max-data={CONNECTION_WINDOW}"));
        if let "resumption" | "zerortt" = scenario.testcase {
            command.arg("--session-file").arg(scenario.path("session"));
            command.arg("--tp-file").arg(scenario.path("parameters"));
            command.args((index == 0).then_some("--wait-for-ticket"));
        }
        match scenario.testcase {
            "resumption" => command.arg("--disable-early-data"),
            "v2" => command.arg("--available-versions=v2,v1"),
            "keyupdate" => command.args(["--key-update=500ms", "--delay-stream=600ms"]),
            _ => &mut command,
        };
        command.args([server.ip().to_string(), server.port().to_string()]);
        command.args(names.iter().map(|name| format!("https://{server}/{name}")));
        let mut client = Process::start(&mut command)?;
        client.wait(TIME_LIMIT)?;
        output += &client.log();
    }
    Ok(output)
}
