//! Two `eddy serve` behind nginx, which has the configuration from the docs.

use std::fs;
use std::io::Read;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result};
use eddy_quic::{ClientConfig, Endpoint, Stats};
use harness::credentials::SERVER_NAME;
use harness::data::{Hasher, seeded};
use harness::programs::{self, Process, free_port, peer};
use harness::setup::{LOOPBACK, Purpose, TIME_LIMIT};

use crate::fixture::{Fixture, Work};

const DOCS: &str = include_str!("../../../docs/deployment.md");

struct Fleet {
    fixture: Fixture,
    servers: Vec<Process>,
    address: SocketAddr,
    _nginx: Process,
}

impl Fleet {
    fn start() -> Result<Self> {
        let fixture = Fixture::new(Work::Lossy)?;
        let (site, secrets) = (fixture.site()?, fixture.path("secrets"));
        fs::write(site.join("small"), "small")?;
        Process::start(Command::new(programs::eddy()?).arg("secret").arg(&secrets))?
            .wait(TIME_LIMIT)?;
        let config = DOCS.split("```").find_map(|block| block.strip_prefix("nginx"));
        let (mut config, mut servers) = (config.context("no configuration")?.to_owned(), vec![]);
        for number in [1, 2] {
            let mut command = programs::eddy_serve(&site, &fixture.credentials)?;
            command.args(["--retry", "--workers", "2", "--access-log", "-", "--server-id"]);
            command.arg(format!("0{number}")).arg("--secret-file").arg(&secrets);
            let mut server = Process::start(&mut command)?;
            server.line(|line| line.starts_with("https://"))?;
            let address = server.udp_address()?.to_string();
            config = replace(&config, &format!("10.0.0.{number}:443"), &address)?;
            servers.push(server);
        }
        let address = SocketAddr::new(LOOPBACK.ip(), free_port()?);
        let config = replace(&config, "listen 443", &format!("listen {address}"))?;
        Ok(Self { _nginx: start_nginx(&fixture, &config)?, fixture, servers, address })
    }

    /// `eddy get`, which turns to TCP if QUIC is refused, as a browser does.
    fn get(&self, path: &str) -> Result<Command> {
        let mut command =
            programs::eddy_get(&self.fixture.credentials, &self.fixture.path("stats"))?;
        command.arg(format!("https://{}{path}", self.address));
        Ok(command)
    }

    fn request(&self, query: &str, flags: &[&str]) -> Result<()> {
        let output = self.get(&format!("/small?{query}"))?.args(flags).output()?;
        assert_eq!(output.stdout, b"small", "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Connects, and waits for the server's control stream, which follows its ticket and token.
    fn visit(&self, config: &ClientConfig) -> Result<Stats> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let endpoint = Endpoint::client(LOOPBACK)?;
            let quic = endpoint.connect_with(config.clone(), self.address, SERVER_NAME)?.await?;
            let _control = quic.accept_uni().await?;
            quic.close(0x100u32.into(), b"");
            endpoint.wait_idle().await;
            Ok(quic.stats())
        })
    }
}

/// It fails if the docs have changed, so that nginx is never left with their example addresses.
fn replace(config: &str, example: &str, ours: &str) -> Result<String> {
    config.contains(example).then(|| config.replace(example, ours)).context("the docs have changed")
}

fn start_nginx(fixture: &Fixture, stream: &str) -> Result<Process> {
    let nginx = peer("nginx")?;
    let module = nginx.with_file_name("../root/usr/lib/nginx/modules/ngx_stream_module.so");
    let load = if module.exists() { format!("load_module {module:?};") } else { String::new() };
    let main = "daemon off; master_process off; pid pid; error_log stderr notice; events {}";
    fs::write(fixture.path("nginx.conf"), format!("{load} {main} {stream}"))?;
    let mut command = Command::new(nginx);
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(fixture.path(""));
    let mut process = Process::start(&mut command)?;
    process.line(|line| line.contains("getrlimit"))?;
    Ok(process)
}

#[test]
fn draining_one_server_loses_no_request_and_its_clients_resume_on_the_other() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let client = ClientConfig::new(fleet.fixture.setup(Purpose::Http3).rustls_client()?);
    let first = fleet.visit(&client)?;
    assert_eq!((first.resumed, first.retried), (false, true));

    // Every client has the same address, so nginx sends all to one server.
    let has_logged = |server: &Process, query: &str| server.log().contains(query);
    let busy = loop {
        fleet.request("before", &["--http3-only"])?;
        if let Some(index) = fleet.servers.iter().position(|it| has_logged(it, "?before")) {
            break index;
        }
    };
    let mut draining = fleet.servers.remove(busy);

    // Nobody reads this download yet, so it stays in flight.
    let (path, contents) = ("/large", seeded(1, 60_000_000));
    fs::write(fleet.fixture.path("site/large"), &contents)?;
    let mut command = fleet.get(path)?;
    let mut download = Process::start_with_output(command.arg("--http3-only"), Stdio::piped())?;
    let (mut output, mut received) = (download.take_output().context("no pipe")?, vec![0]);
    output.read_exact(&mut received)?;

    thread::scope(|scope| {
        let stopped = scope.spawn(|| draining.terminate());
        let requests = (0..20).try_for_each(|_| fleet.request("during", &[]));
        assert!(!stopped.is_finished(), "the server did not wait for the download");
        output.read_to_end(&mut received)?;
        stopped.join().expect("no panic").and(requests)
    })?;
    download.wait(TIME_LIMIT)?;
    assert_eq!(Hasher::of(&received), Hasher::of(&contents));
    assert!(has_logged(&draining, path));

    let second = fleet.visit(&client)?;
    assert_eq!((second.resumed, second.retried), (true, false));
    fleet.request("after", &["--http3-only"])?;
    let other = &mut fleet.servers[0];
    other.terminate()?;
    assert!(has_logged(other, "?during") && has_logged(other, "?after"));
    assert!(!has_logged(other, "?before"));
    Ok(())
}
