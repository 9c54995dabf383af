//! `eddy get` against nginx, over HTTP/3 and TCP, and `eddy bench`.

use std::fs;
use std::process::Command;

use anyhow::Result;
use harness::data::Hasher;
use harness::programs::{self, GetStats, Process, free_port, peer};
use harness::setup::TIME_LIMIT;

use crate::fixture::{Fixture, Work};

/// Where nginx has QUIC.
#[derive(Clone, Copy, PartialEq)]
enum Udp {
    SamePort,
    Elsewhere,
    None,
}

struct Nginx {
    fixture: Fixture,
    port: u16,
    quic_port: u16,
    _process: Process,
}

impl Nginx {
    /// It ends each connection after 70 requests, with GOAWAY where the protocol has that.
    fn start(work: Work, udp: Udp, directives: &str) -> Result<Self> {
        let (fixture, port) = (Fixture::new(work)?, free_port()?);
        let quic_port = if udp == Udp::Elsewhere { free_port()? } else { port };
        let quic = format!("listen 127.0.0.1:{quic_port} quic;");
        let quic = if udp == Udp::None { "" } else { &quic };
        let server = format!(
            "listen 127.0.0.1:{port} ssl; {quic}
            root {:?}; dav_methods PUT; client_max_body_size 0; keepalive_requests 70;
            add_header alt-svc 'h3=\":{quic_port}\"; ma=3600'; {directives}",
            fixture.site()?
        );
        let process = programs::nginx(&fixture.path(""), &fixture.credentials, &server)?;
        Ok(Self { fixture, port, quic_port, _process: process })
    }

    fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    /// Runs `eddy get` in the fixture's folder, and returns the version of HTTP that it reports.
    fn eddy_get(&self, flags: &str, urls: impl IntoIterator<Item = String>) -> Result<String> {
        let stats = self.fixture.path("stats.json");
        let mut command = programs::eddy_get(&self.fixture.credentials, &stats)?;
        command.current_dir(self.fixture.path("")).args(flags.split_whitespace()).args(urls);
        Process::start(&mut command)?.wait(TIME_LIMIT)?;
        Ok(GetStats::read(&stats)?.http_version)
    }

    fn download_all(&self, flags: &str) -> Result<String> {
        let files = &self.fixture.files;
        let urls = files.iter().map(|(path, _)| self.url(path));
        let version = self.eddy_get(&format!("--output-dir out {flags}"), urls)?;
        for (path, contents) in files {
            let saved = fs::read(self.fixture.path(&format!("out{path}")))?;
            assert_eq!(Hasher::of(&saved), Hasher::of(contents), "{path} with {flags}");
        }
        fs::remove_dir_all(self.fixture.path("out"))?;
        Ok(version)
    }
}

const VERSIONS: [(&str, &str); 3] = [("--http3-only", "3"), ("--http2", "2"), ("--http1.1", "1.1")];

#[test]
fn downloads_outlast_its_connections() -> Result<()> {
    let nginx = Nginx::start(Work::ManyStreams, Udp::SamePort, "http2 on;")?;
    for (flag, version) in VERSIONS {
        assert_eq!(nginx.download_all(flag)?, version);
    }
    Ok(())
}

#[test]
fn a_load_outlasts_its_connections() -> Result<()> {
    let nginx = Nginx::start(Work::ManyStreams, Udp::SamePort, "")?;
    let (path, contents) = &nginx.fixture.files[0];
    let mut command = Command::new(programs::eddy()?);
    command.args(["bench", "--json", "-c", "1", "-n", "300", &nginx.url(path), "--cacert"]);
    let mut process = Process::start(command.arg(&nginx.fixture.credentials.cert))?;
    process.wait(TIME_LIMIT)?;
    let report: serde_json::Value = serde_json::from_str(&process.log())?;
    assert_eq!(report["succeeded"], 300);
    assert_eq!(report["bytes"], 300 * contents.len());
    assert!(report["reconnections"].as_u64() >= Some(300 / 70), "{report}");
    Ok(())
}

#[test]
fn a_large_file_goes_down_and_up() -> Result<()> {
    let nginx = Nginx::start(Work::Bulk, Udp::SamePort, "http2 on;")?;
    for (flag, version) in VERSIONS {
        assert_eq!(nginx.download_all(flag)?, version);
        nginx.eddy_get(&format!("{flag} -T site/file-0"), [nginx.url(&format!("/up{version}"))])?;
        let uploaded = fs::read(nginx.fixture.path(&format!("site/up{version}")))?;
        assert_eq!(Hasher::of(&uploaded), Hasher::of(&nginx.fixture.files[0].1));
    }
    Ok(())
}

#[test]
fn the_fallback_reaches_a_server_with_only_tls_1_2_and_http_1_1() -> Result<()> {
    let nginx = Nginx::start(Work::Lossy, Udp::None, "ssl_protocols TLSv1.2;")?;
    assert_eq!(nginx.download_all("")?, "1.1");
    Ok(())
}

#[test]
fn eddy_and_curl_find_quic_through_each_others_alt_svc_file() -> Result<()> {
    let nginx = Nginx::start(Work::Lossy, Udp::Elsewhere, "http2 on;")?;
    let url = nginx.url("/file-2");
    let curl = |file: &str| -> Result<String> {
        let mut command = Command::new(peer("curl")?);
        command.args([
            "--disable",
            "--noproxy",
            "*",
            "-sSo",
            "/dev/null",
            "-w",
            "%{http_version} %{remote_port}",
        ]);
        command.arg("--cacert").arg(&nginx.fixture.credentials.cert);
        let mut process =
            Process::start(command.arg("--alt-svc").arg(nginx.fixture.path(file)).arg(&url))?;
        process.wait(TIME_LIMIT).map(|()| process.log())
    };
    let eddy = |flags| nginx.eddy_get(&format!("-o /dev/null {flags}"), [url.clone()]);

    assert_eq!(eddy("--alt-svc ours")?, "2");
    assert_eq!(eddy("--alt-svc ours")?, "3");
    assert_eq!(curl("ours")?, format!("3 {}", nginx.quic_port));
    assert_eq!(curl("theirs")?, format!("2 {}", nginx.port));
    assert_eq!(eddy("--alt-svc theirs --http3-only")?, "3");
    Ok(())
}
