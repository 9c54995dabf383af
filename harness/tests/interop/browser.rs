//! Headless Chromium loads the `gallery` example: an axum application with 80 pictures.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use harness::credentials::Credentials;
use harness::programs::Process;
use harness::setup::{LOOPBACK, TIME_LIMIT};
use rcgen::{KeyPair, PublicKeyData};

const ALL_OVER_HTTP3: &str = "page over h3, 80 pictures, 80 over h3";

/// What the page reports after each load, up to the first that used only HTTP/3.
fn reports(forced_port: impl FnOnce(u16) -> u16) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let credentials = Credentials::generate(folder.path())?;
    let mut gallery = Command::new(env!("CARGO_BIN_EXE_gallery"));
    gallery.arg(&credentials.cert).arg(&credentials.key).arg(LOOPBACK.to_string());
    let mut server = Process::start(&mut gallery)?;
    let address = server.udp_address()?;

    let mut command = chromium(folder.path());
    trust(&mut command, &fs::read_to_string(&credentials.key)?)?;
    let forced = SocketAddr::new(address.ip(), forced_port(address.port()));
    command.arg(format!("--origin-to-force-quic-on={forced}")).arg(format!("https://{address}/"));
    let mut browser = Process::start(&mut command).context("install Debian's package chromium")?;
    browser.line_within(TIME_LIMIT, |line| line.contains(ALL_OVER_HTTP3))?;
    // The browser's connections are open, and must not hold the shutdown up.
    server.terminate()?;
    browser.terminate()?;
    let log = browser.log();
    Ok(log.split('"').filter(|text| text.starts_with("page over ")).map(String::from).collect())
}

/// Has the browser take, for its pages, the certificate of the key in this PEM text.
pub fn trust(browser: &mut Command, key: &str) -> Result<()> {
    let pin =
        BASE64_STANDARD.encode(digest(&SHA256, &KeyPair::from_pem(key)?.subject_public_key_info()));
    browser.arg(format!("--ignore-certificate-errors-spki-list={pin}"));
    Ok(())
}

/// A browser with a new profile, which can reach nothing but 127.0.0.1.
pub fn chromium(home: &Path) -> Command {
    let mut command = Command::new("chromium");
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .envs([("HOME", home), ("TMPDIR", home)])
        .envs(["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"].map(|bus| (bus, "disabled:")))
        // The sandbox does not start as root, which CI is.
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"])
        .args(["--no-first-run", "--disable-background-networking", "--disable-component-update"])
        .args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
        .arg(format!("--user-data-dir={}", home.join("profile").display()));
    command
}

#[test]
fn forced_to_http3() -> Result<()> {
    assert_eq!(reports(|port| port)?, [ALL_OVER_HTTP3]);
    Ok(())
}

#[test]
fn led_to_http3_by_alt_svc() -> Result<()> {
    // Chromium takes a private certificate on QUIC only for a host in that flag, whatever the port.
    let reports = reports(|port| port ^ 1)?;
    assert!(reports[0].starts_with("page over h2, 80 pictures"), "{reports:?}");
    assert_eq!(reports.last().context("no report")?, ALL_OVER_HTTP3);
    Ok(())
}
