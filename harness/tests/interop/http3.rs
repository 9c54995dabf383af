//! HTTP/3: `eddy serve` and `eddy get` against the peers.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use harness::data::Hasher;
use harness::programs::{self, Process};
use harness::setup::Purpose::Http3;
use harness::setup::{LOOPBACK, TIME_LIMIT};
use harness::stacks::Stack::{self, Quiceh, Quiche};
use harness::stacks::Version::{self, Reverso, V1};

use crate::external::{
    AES_128, AES_256, CHACHA20, curl, eddy_get, gtlsclient, with_eddy_serve, with_gtlsserver,
};
use crate::fixture::{Fixture, Work, each_work};

fn to_eddy(client: Stack, version: Version, work: Work) -> Result<()> {
    let fixture = Fixture::new(work)?;
    with_eddy_serve(&fixture, |server| fixture.fetch(client, Http3, version, server))
}

/// `ask` is the value of `--quic-version`.
fn eddy_to(server: Stack, ask: &str, version: Version, work: Work) -> Result<()> {
    let fixture = Fixture::new(work)?;
    let expect = if version == Reverso { "reverso" } else { "v1" };
    fixture.with_server(server, Http3, version, |server| eddy_get(&fixture, server, ask, expect))
}

fn ngtcp2_to_eddy(cipher: &str, work: Work) -> Result<()> {
    let fixture = Fixture::new(work)?;
    with_eddy_serve(&fixture, |server| gtlsclient(&fixture, server, cipher))
}

fn eddy_to_ngtcp2(cipher: &str, ask: &str, work: Work) -> Result<()> {
    let fixture = Fixture::new(work)?;
    with_gtlsserver(&fixture, cipher, |server| eddy_get(&fixture, server, ask, "v1"))
}

each_work! {
    quiche_to_eddy: |work| to_eddy(Quiche, V1, work);
    eddy_to_quiche: |work| eddy_to(Quiche, "auto", V1, work);
    quiceh_to_eddy: |work| to_eddy(Quiceh(Reverso), Reverso, work);
    eddy_to_quiceh: |work| eddy_to(Quiceh(Reverso), "reverso", Reverso, work);
    ngtcp2_to_eddy_aes_128: |work| ngtcp2_to_eddy(AES_128, work);
    ngtcp2_to_eddy_aes_256: |work| ngtcp2_to_eddy(AES_256, work);
    ngtcp2_to_eddy_chacha20: |work| ngtcp2_to_eddy(CHACHA20, work);
    eddy_to_ngtcp2_aes_128: |work| eddy_to_ngtcp2(AES_128, "auto", work);
    eddy_to_ngtcp2_aes_256: |work| eddy_to_ngtcp2(AES_256, "auto", work);
    eddy_to_ngtcp2_chacha20: |work| eddy_to_ngtcp2(CHACHA20, "auto", work);
    curl_to_eddy: |work| {
        let fixture = Fixture::new(work)?;
        with_eddy_serve(&fixture, |server| curl(&fixture, server))
    };
    eddy_to_eddy: |work| {
        let fixture = Fixture::new(work)?;
        with_eddy_serve(&fixture, |server| eddy_get(&fixture, server, "auto", "reverso"))
    };
}

#[test]
fn default_client_stays_on_v1_with_quiceh() -> Result<()> {
    eddy_to(Quiceh(Reverso), "auto", V1, Work::Bulk)
}

#[test]
fn reverso_client_falls_back_with_ngtcp2() -> Result<()> {
    eddy_to_ngtcp2(AES_128, "reverso", Work::Bulk)
}

#[test]
fn printed_commands_work_as_pasted() -> Result<()> {
    let fixture = Fixture::new(Work::Bulk)?;
    let mut serve = Command::new(programs::eddy()?);
    serve.arg("serve").arg(fixture.site()?).args(["--listen", &LOOPBACK.to_string()]);
    // The certificate that it makes is kept there. The space tests its quoting.
    let mut server = Process::start(serve.env("XDG_DATA_HOME", fixture.path("user data")))?;

    let curl = programs::peer("curl")?;
    let path = env::join_paths([
        curl.parent().context("no folder")?,
        "/usr/bin".as_ref(),
        "/bin".as_ref(),
    ])?;
    for marker in ["curl --", " get --"] {
        let line = server.line(|line| line.contains(marker))?;
        let folder = tempfile::tempdir()?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("exec {line}")])
            .env_clear()
            .env("PATH", &path)
            .current_dir(&folder);
        Process::start(&mut shell)?.wait(TIME_LIMIT)?;
        let saved = fs::read_dir(&folder)?.next().context("the command saved nothing")??;
        assert_eq!(Hasher::of(&fs::read(saved.path())?), Hasher::of(&fixture.files[0].1), "{line}");
    }
    Ok(())
}
