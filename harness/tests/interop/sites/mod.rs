//! Sites from a configuration file, with a certificate authority, a browser and gRPC.

mod acme;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use harness::credentials::Credentials;
use harness::programs::{self, Process};
use harness::setup::TIME_LIMIT;

use crate::browser::{chromium, trust};

/// `eddy serve` with this configuration, and with `home` as the folder for all its files.
fn serve(home: &Path, config: &str) -> Result<Process> {
    fs::write(home.join("eddy.toml"), config)?;
    let mut command = Command::new(programs::eddy()?);
    command.env_clear().env("HOME", home).current_dir(home).args([
        "serve",
        "--config",
        "eddy.toml",
    ]);
    let mut server = Process::start(&mut command)?;
    server.line(|line| line == "The sites are")?;
    Ok(server)
}

fn run(command: &mut Command) -> Result<String> {
    let mut process = Process::start(command)?;
    process.wait(TIME_LIMIT)?;
    Ok(process.log())
}

const LOCAL: &str =
    "listen = '127.0.0.1:0'\ncert = 'cert.pem'\nkey = 'priv.key'\n[[site]]\nnames = '127.0.0.1'\n";

#[test]
fn chromium_loads_a_single_page_application_and_calls_its_api() -> Result<()> {
    let home = tempfile::tempdir()?;
    let (credentials, public) = (Credentials::generate(home.path())?, home.path().join("public"));
    fs::create_dir(&public)?;
    fs::write(public.join("index.html"), include_str!("application.html"))?;
    for compressor in ["brotli", "zstd", "gzip"] {
        let script = public.join(format!("{compressor}.js"));
        fs::write(&script, format!("ran.push('{compressor}'); // {}", "padding ".repeat(20_000)))?;
        run(Command::new(compressor).arg("--keep").arg(script))?;
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let listener =
        runtime.block_on(async { tokio::net::UnixListener::bind(home.path().join("api")) })?;
    let api =
        axum::Router::new().route("/api/echo", axum::routing::post(async |text: String| text));
    runtime.spawn(axum::serve(listener, api).into_future());
    let site = "dir = 'public'\nfallback = 'index.html'\nproxy = { '/api' = 'unix:api' }";
    let mut server = serve(home.path(), &format!("{LOCAL}{site}"))?;
    let address = server.udp_address()?;

    let mut command = chromium(home.path());
    trust(&mut command, &fs::read_to_string(&credentials.key)?)?;
    command
        .arg(format!("--origin-to-force-quic-on={address}"))
        .arg(format!("https://{address}/orders/7"));
    let mut browser = Process::start(&mut command)?;
    let report = browser.line_within(TIME_LIMIT, |line| line.contains("report: "))?;
    let expected = "report: /orders/7 over h3, ran brotli zstd gzip, 3 compressed, api said hello";
    assert!(report.contains(expected), "{report}");
    browser.terminate()
}

#[test]
fn a_grpc_client_calls_through_the_proxy() -> Result<()> {
    let home = tempfile::tempdir()?;
    let (credentials, upstream) = (Credentials::generate(home.path())?, programs::free_port()?);
    let site = format!("proxy = {{ '/test.Echo' = 'h2c://127.0.0.1:{upstream}' }}");
    let mut server = serve(home.path(), &format!("{LOCAL}{site}"))?;
    // Debian's python3-grpcio is installed for Debian's interpreter.
    let mut python = Command::new("/usr/bin/python3");
    python.env_clear().args(["-c", include_str!("grpc_test.py"), &upstream.to_string()]);
    let log = run(python.arg(server.udp_address()?.to_string()).arg(&credentials.cert))?;
    assert!(log.ends_with("all calls are right\n"), "{log}");
    Ok(())
}
