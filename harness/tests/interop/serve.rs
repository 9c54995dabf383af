//! curl against `eddy serve`, over HTTP/1.1, HTTP/2 and HTTP/3.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use bytes::Bytes;
use harness::data::Hasher;
use harness::programs::{self, Process, peer};
use harness::setup::{LOOPBACK, TIME_LIMIT};

use crate::fixture::{Fixture, Work};

/// curl's flag for each version, and its name for it.
const VERSIONS: [(&str, &str); 3] = [("--http1.1", "1.1"), ("--http2", "2"), ("--http3-only", "3")];

/// `eddy serve`, with one large file beside it.
struct Site {
    fixture: Fixture,
    server: Process,
    url: String,
}

impl Site {
    fn start(flags: &[&str]) -> Result<Self> {
        let fixture = Fixture::new(Work::Bulk)?;
        let mut command = Command::new(programs::eddy()?);
        command.current_dir(fixture.site()?).args(["serve", "--listen", &LOOPBACK.to_string()]);
        command
            .arg("--cert")
            .arg(&fixture.credentials.cert)
            .arg("--key")
            .arg(&fixture.credentials.key);
        let mut server = Process::start(command.args(flags))?;
        let url = server.line(|line| line.starts_with("https://"))? + &fixture.files[0].0[1..];
        Ok(Self { fixture, server, url })
    }

    /// Starts curl on the file's URL. It prints the status and the version.
    fn curl(&self, output: &str, flags: &[&str]) -> Result<Process> {
        let mut command = Command::new(peer("curl")?);
        command.current_dir(self.fixture.path(""));
        command.args(["--disable", "--noproxy", "*", "--no-progress-meter", "--output", output]);
        command.args(["--write-out", "%{http_code} %{http_version}", &self.url]).args(flags);
        Process::start(command.arg("--cacert").arg(&self.fixture.credentials.cert))
    }

    fn outcome(&self, flags: &[&str]) -> Result<String> {
        let mut curl = self.curl("output", flags)?;
        curl.wait(TIME_LIMIT)?;
        Ok(curl.log())
    }

    fn check_output(&self, output: &str) -> Result<()> {
        let saved = fs::read(self.fixture.path(output))?;
        assert_eq!(Hasher::of(&saved), Hasher::of(&self.fixture.files[0].1));
        Ok(fs::remove_file(self.fixture.path(output))?)
    }
}

/// An application on HTTP/1.1 that answers with the request's body.
fn echo_application() -> Result<SocketAddr> {
    let listener = TcpListener::bind(LOOPBACK)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let app = Router::new().fallback(async |body: Bytes| body).layer(DefaultBodyLimit::disable());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await };
    thread::spawn(move || runtime.block_on(serve));
    Ok(address)
}

#[test]
fn downloads() -> Result<()> {
    let site = Site::start(&[])?;
    for (flag, version) in VERSIONS {
        assert_eq!(site.outcome(&[flag])?, format!("200 {version}"));
        site.check_output("output")?;
        assert_eq!(site.outcome(&[flag, "--head"])?, format!("200 {version}"));
        assert_eq!(site.outcome(&[flag, "--range", "5-9"])?, format!("206 {version}"));
        assert_eq!(fs::read(site.fixture.path("output"))?, site.fixture.files[0].1[5..10]);
    }
    assert_eq!(site.outcome(&["--head", "--tls-max", "1.2"])?, "200 2");
    Ok(())
}

#[test]
fn alt_svc_leads_to_http3_unless_quic_is_off() -> Result<()> {
    for (flags, second) in [(&[][..], "200 3"), (&["--no-quic"], "200 2")] {
        let site = Site::start(flags)?;
        assert_eq!(site.outcome(&["--alt-svc", "alternatives"])?, "200 2");
        assert_eq!(site.outcome(&["--alt-svc", "alternatives"])?, second);
    }
    Ok(())
}

#[test]
fn uploads_through_the_proxy() -> Result<()> {
    let site = Site::start(&["--proxy", &format!("http://{}", echo_application()?)])?;
    for (flag, version) in VERSIONS {
        for header in ["expect: 100-continue", "expect:", "transfer-encoding: chunked"] {
            let outcome =
                site.outcome(&[flag, "--upload-file", "site/file-0", "--header", header])?;
            assert_eq!(outcome, format!("200 {version}"), "{header}");
            site.check_output("output")?;
        }
        assert_eq!(site.outcome(&[flag, "--data", "a=1"])?, format!("200 {version}"));
        assert_eq!(fs::read(site.fixture.path("output"))?, b"a=1");
    }
    Ok(())
}

#[test]
fn an_oversized_upload_gets_413() -> Result<()> {
    let site = Site::start(&["--proxy", &echo_application()?.to_string(), "--max-body", "1MB"])?;
    for (flag, version) in VERSIONS {
        assert_eq!(
            site.outcome(&[flag, "--upload-file", "site/file-0"])?,
            format!("413 {version}")
        );
    }
    Ok(())
}

#[test]
fn sigterm_lets_slow_downloads_finish() -> Result<()> {
    let mut site = Site::start(&[])?;
    let mut clients = Vec::new();
    for (flag, version) in VERSIONS {
        clients.push((site.curl(version, &[flag, "--limit-rate", "5M"])?, version));
    }
    let has_begun = |(_, version)| site.fixture.path(version).exists();
    for waited in (0..).take_while(|_| !VERSIONS.into_iter().all(has_begun)) {
        ensure!(waited < 3000, "the downloads did not begin");
        thread::sleep(Duration::from_millis(10));
    }
    site.server.terminate()?;
    for (mut curl, version) in clients {
        curl.wait(TIME_LIMIT)?;
        site.check_output(version)?;
    }
    Ok(())
}
