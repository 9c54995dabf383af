//! Certificates from Pebble, in a network namespace in which every name is 127.0.0.1.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use harness::credentials::Credentials;
use harness::emulated::Namespace;
use harness::programs::{Process, peer};
use harness::setup::TIME_LIMIT;
use serde_json::json;

use super::{run, serve};

const CONFIG: &str = "
acme-email = 'you@site.example'
acme-directory = 'https://127.0.0.1:14000/dir'
acme-cacert = 'cert.pem'
metrics = 9464
[[site]]
names = ['blocked.example', 'site.example']
dir = 'public'
";
const STORE: &str = ".local/share/eddy/acme/127.0.0.1-14000-dir";

/// It has a new root, and knows no account. Its certificates last for so many `seconds`.
fn pebble(home: &Path, seconds: u64) -> Result<Process> {
    let config = json!({ "pebble": {
        "listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000",
        "certificate": "cert.pem", "privateKey": "priv.key", "httpPort": 80, "tlsPort": 443,
        "certificateValidityPeriod": seconds, "domainBlocklist": ["blocked.example"],
    }});
    fs::write(home.join("pebble.json"), config.to_string())?;
    let mut command = Command::new("pebble");
    command.current_dir(home).envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
    let mut pebble =
        Process::start(command.args(["-config", "pebble.json", "-dnsserver", "127.0.0.1:53"]))?;
    pebble.line_within(TIME_LIMIT, |line| line.contains("ACME directory available"))?;
    Ok(pebble)
}

fn name_server() -> Result<Process> {
    let mut command = Command::new("pebble-challtestsrv");
    command.args(["-dns01=127.0.0.1:53", "-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01="]);
    let mut server = Process::start(&mut command)?;
    server.udp_address()?;
    Ok(server)
}

fn curl(home: &Path, arguments: &str) -> Result<String> {
    let mut command = Command::new(peer("curl")?);
    command.current_dir(home).args(["--disable", "--noproxy", "*", "--silent", "--show-error"]);
    run(command.args(["--connect-to", "site.example::127.0.0.1:"]).args(arguments.split(' ')))
}

/// Waits until the server has printed `phrase` more often than `before`.
fn next_line(server: &mut Process, phrase: &str, before: usize) -> Result<()> {
    server.log_within(TIME_LIMIT, |log| log.matches(phrase).count() > before)
}

#[test]
fn a_certificate_is_obtained_renewed_and_kept_through_a_failure_and_a_restart() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (home, obtained) = (folder.path(), "obtained a certificate for site.example");
    Credentials::generate(home)?;
    fs::create_dir(home.join("public"))?;
    fs::write(home.join("public/index.html"), "hello")?;
    let stored = || fs::read_to_string(home.join(STORE).join("site.example.pem"));
    let is_in_use = |file: String| {
        let shown = curl(home, "--insecure --write-out %{certs} https://site.example/")?;
        anyhow::Ok(shown.contains(file.lines().nth(2).unwrap_or("none")))
    };
    Namespace::isolated()?.enter(|| {
        let (_names, authority) = (name_server()?, pebble(home, 9)?);
        let mut server = serve(home, CONFIG)?;
        next_line(&mut server, obtained, 1)?;
        assert!(server.log().contains("cannot obtain a certificate for blocked.example"));

        drop(authority);
        next_line(&mut server, "cannot renew the certificate", 0)?;
        assert!(is_in_use(stored()?)?);

        let count = server.log().matches(obtained).count();
        let authority = pebble(home, 100_000)?;
        next_line(&mut server, obtained, count)?;
        curl(home, "--cacert cert.pem --output root.pem https://127.0.0.1:15000/roots/0")?;
        assert_eq!(curl(home, "--cacert root.pem --location http://site.example/")?, "hello");
        for (name, mode) in [("", 0o700), ("account.json", 0o600), ("site.example.pem", 0o600)] {
            assert_eq!(home.join(STORE).join(name).metadata()?.permissions().mode() & 0o777, mode);
        }

        drop((server, authority));
        let server = serve(home, CONFIG)?;
        assert_eq!(curl(home, "--cacert root.pem --http3-only https://site.example/")?, "hello");
        let metric = r#"eddy_certificate_expiry_timestamp_seconds{certificate="site.example"} "#;
        let metrics = curl(home, "http://127.0.0.1:9464/metrics")?;
        assert!(
            metrics.contains(metric) && metrics.contains("\"blocked.example\"} 0\n"),
            "{metrics}"
        );
        assert!(!server.log().contains("for site.example"), "{}", server.log());
        Ok(())
    })
}
