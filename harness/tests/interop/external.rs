//! The programs outside this process, as servers and as clients that check what they fetch.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use harness::data::Hasher;
use harness::programs::{self, GetStats, Process, peer};
use harness::setup::TIME_LIMIT;

use crate::fixture::Fixture;

/// TLS 1.3's ciphers, by GnuTLS's names.
pub const AES_128: &str = "AES-128-GCM";
pub const AES_256: &str = "AES-256-GCM";
pub const CHACHA20: &str = "CHACHA20-POLY1305";

/// Runs `client` against the server that `command` starts.
fn with_program(
    fixture: &Fixture,
    command: &mut Command,
    client: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<()> {
    let mut server = Process::start(command)?;
    let outcome = fixture.over_link(server.udp_address()?, client);
    outcome.map(drop).with_context(|| format!("the server said:\n{}", server.log()))
}

pub fn with_eddy_serve(
    fixture: &Fixture,
    client: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<()> {
    with_program(
        fixture,
        &mut programs::eddy_serve(&fixture.site()?, &fixture.credentials)?,
        client,
    )
}

pub fn with_gtlsserver(
    fixture: &Fixture,
    cipher: &str,
    client: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<()> {
    let mut command = ngtcp2("gtlsserver", cipher)?;
    command.arg("--htdocs").arg(fixture.site()?).args(["127.0.0.1", "0"]);
    command.arg(&fixture.credentials.key).arg(&fixture.credentials.cert);
    with_program(fixture, &mut command, client)
}

fn ngtcp2(program: &str, cipher: &str) -> Result<Command> {
    let mut command = Command::new(peer(program)?);
    let only = format!("--ciphers=NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+{cipher}");
    command.args(["--quiet", &only]);
    Ok(command)
}

/// Runs `eddy get --quic-version {ask}`, and checks that it ends up with `expect`.
pub fn eddy_get(fixture: &Fixture, server: SocketAddr, ask: &str, expect: &str) -> Result<()> {
    let (stats, output) = (fixture.path("stats.json"), fixture.path("output"));
    let mut command = programs::eddy_get(&fixture.credentials, &stats)?;
    command.args(["--quic-version", ask]).args(urls(fixture, server));
    Process::start_with_output(&mut command, File::create(&output)?)?.wait(TIME_LIMIT)?;

    let bodies = fixture.files.iter().map(|(_, body)| &body[..]).collect::<Vec<_>>().concat();
    assert_eq!(Hasher::of(&fs::read(output)?), Hasher::of(&bodies));
    let stats = GetStats::read(&stats)?;
    assert_eq!((stats.quic_version.as_deref(), &*stats.http_version), (Some(expect), "3"));
    assert_eq!(stats.bytes, bodies.len() as u64);
    Ok(())
}

pub fn gtlsclient(fixture: &Fixture, server: SocketAddr, cipher: &str) -> Result<()> {
    download(fixture, |folder| {
        let mut command = ngtcp2("gtlsclient", cipher)?;
        command.args(["--exit-on-all-streams-close", "--timeout=15s", "--download"]).arg(folder);
        command.args([server.ip().to_string(), server.port().to_string()]);
        command.args(urls(fixture, server));
        Ok(command)
    })
}

pub fn curl(fixture: &Fixture, server: SocketAddr) -> Result<()> {
    download(fixture, |folder| {
        let mut command = Command::new(peer("curl")?);
        command.args(["--disable", "--http3-only", "--noproxy", "*", "--no-progress-meter"]);
        command.args(["--fail", "--parallel", "--remote-name-all", "--output-dir"]).arg(folder);
        command.arg("--cacert").arg(&fixture.credentials.cert).args(urls(fixture, server));
        Ok(command)
    })
}

/// Runs a client that saves the files into a folder. Only the hashes tell whether it did:
/// gtlsclient exits with 0 after a time-out or a 404.
fn download(fixture: &Fixture, client: impl FnOnce(&Path) -> Result<Command>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut process = Process::start(&mut client(folder.path())?)?;
    process.wait(TIME_LIMIT)?;
    for (path, contents) in &fixture.files {
        let saved = fs::read(folder.path().join(&path[1..])).unwrap_or_default();
        assert_eq!(Hasher::of(&saved), Hasher::of(contents), "{path}: {}", process.log());
    }
    Ok(())
}

fn urls(fixture: &Fixture, server: SocketAddr) -> impl Iterator<Item = String> {
    fixture.files.iter().map(move |(path, _)| format!("https://{server}{path}"))
}
