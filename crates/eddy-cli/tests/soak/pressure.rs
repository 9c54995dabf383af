//! A server with little memory, few threads and few descriptors, under waves of clients that stall
//! or leave. An honest client must be served throughout.

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use eddy_http::Protocols::{self, Http1, Http3, Tcp};
use http::Request;
use rustix::process::{Pid, Resource, Rlimit, geteuid, getrlimit, prlimit, setrlimit};
use tokio::time::{sleep, timeout};

use crate::hogs::Habit::{Idle, Pause, Stall, Upload};
use crate::hogs::{self, PATIENCE, Wave};
use crate::setup::{Home, Server};
use crate::usage::Usage;
use crate::{Result, TURN, files, setting};

const LIMIT_MB: f64 = 64.0;
/// What docs/deployment.md states for two workers, beside what the server takes at its start.
const BASE_MB: f64 = 40.0;
const THREADS: u64 = 8;
/// With the first, descriptors run out before memory does.
const DESCRIPTORS: [u64; 2] = [256, 8192];

const FOR_FILES: [Wave; 6] = [
    Wave(Stall("/large"), Http3, 60, 100),
    Wave(Stall("/large"), Tcp, 60, 100),
    Wave(Stall("/large"), Http1, 400, 1),
    Wave(Stall("/many/"), Http3, 1, 100),
    Wave(Stall("/many/"), Tcp, 60, 3),
    Wave(Idle, Tcp, 300, 1),
];
const FOR_PROXY: [Wave; 6] = [
    Wave(Upload, Http3, 50, 4),
    Wave(Upload, Tcp, 50, 4),
    Wave(Upload, Http1, 50, 1),
    Wave(Pause, Http3, 20, 5),
    Wave(Stall("/large"), Http3, 10, 100),
    Wave(Stall("/large"), Http1, 200, 1),
];

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_short_of_everything_stays_within_its_limit_and_serves() {
    let (_turn, home) = (TURN.lock().await, Home::new());
    // Each wave has at least a second.
    let share = Duration::from_secs(setting("EDDY_SOAK_SECONDS", 3)) / 24;
    if let Err(error) = run(&home, share.max(Duration::from_secs(1))).await {
        panic!("{error}\nThe server said:\n{}", String::from_utf8_lossy(&home.read("server.log")));
    }
}

async fn run(home: &Home, length: Duration) -> Result {
    let all = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: all, maximum: all })?;
    prepare(home)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let proxy = format!("--proxy {}", listener.local_addr()?);
    let application = tokio::spawn(hogs::application(listener));
    for descriptors in DESCRIPTORS.map(|count| count.min(all.unwrap_or(count))) {
        for (site, waves) in [("www --listing", FOR_FILES), (&proxy, FOR_PROXY)] {
            println!("\neddy serve {site}, with {descriptors} descriptors");
            endure(&start(home, site, descriptors)?, &waves, length).await?;
            if String::from_utf8_lossy(&home.read("server.log")).contains("panicked") {
                return Err("the server panicked".into());
            }
        }
    }
    application.abort();
    Ok(())
}

fn prepare(home: &Home) -> Result {
    home.identity("server", "localhost");
    File::create(home.path("www/large"))?.set_len(hogs::LARGE)?;
    fs::create_dir(home.path("www/many"))?;
    for index in 0..20_000 {
        File::create(home.path(&format!("www/many/{index:0100}")))?;
    }
    // Another user is going to run the server.
    fs::copy(env!("CARGO_BIN_EXE_eddy"), home.path("eddy"))?;
    Ok(fs::set_permissions(home.path(""), Permissions::from_mode(0o755))?)
}

/// The limit on threads counts all of a user's, and spares root. So root starts the server as a
/// user of its own, and any other user denies it further threads once it runs.
fn start(home: &Home, site: &str, descriptors: u64) -> Result<Server> {
    let (mut command, user) = (home.command("prlimit"), 60_000 + std::process::id() % 1000);
    command.arg(format!("--nofile={descriptors}"));
    if geteuid().is_root() {
        command.args(format!("--nproc={THREADS} setpriv --reuid={user}").split(' '));
    }
    let flags = "--listen 0 --cert server.crt --key server.key --workers 2";
    command
        .args(format!("./eddy serve {site} {flags} --max-buffer-memory {LIMIT_MB}MB").split(' '));
    let server = Server::start(command.stderr(File::create(home.path("server.log"))?));
    if !geteuid().is_root() {
        let none = Rlimit { current: Some(1), maximum: Some(1) };
        prlimit(Some(Pid::from_child(&server.process.0)), Resource::Nproc, none)?;
    }
    Ok(server)
}

async fn endure(server: &Server, waves: &[Wave], length: Duration) -> Result {
    let (address, usage) = (server.address().parse()?, || Usage::of(server.process.0.id()));
    let before = usage()?;
    for wave in waves {
        let (hogs, start, mut visits, mut slowest) = (wave.start(address)?, Instant::now(), 0, 0.0);
        while start.elapsed() < length || visits < 6 {
            let began = Instant::now();
            let protocols = [Http3, Tcp, Http1][visits % 3];
            let outcome = timeout(PATIENCE, visit(address, protocols)).await?;
            outcome.map_err(|error| format!("{protocols:?} during {wave:?}: {error}"))?;
            (visits, slowest) = (visits + 1, began.elapsed().as_secs_f64().max(slowest));
            sleep(Duration::from_millis(50)).await;
        }
        let Usage { megabytes, descriptors, .. } = usage()?;
        println!(
            "{megabytes:6.1} MB {descriptors:5} descriptors {visits:4} visits, the slowest {slowest:.2} s: {wave:?}"
        );
        drop(hogs);
    }
    let deadline = Instant::now() + PATIENCE;
    while usage()?.descriptors > before.descriptors {
        if Instant::now() > deadline {
            return Err(format!("{} descriptors stay open", usage()?.descriptors).into());
        }
        sleep(Duration::from_millis(100)).await;
    }
    let (first, peak) = (before.megabytes, usage()?.peak_megabytes);
    println!("{first:6.1} MB at the start, and {peak:.1} MB at most");
    if peak > first + BASE_MB + 1.5 * LIMIT_MB {
        Err("that is too much memory".into())
    } else {
        Ok(())
    }
}

async fn visit(server: SocketAddr, protocols: Protocols) -> Result {
    let request = Request::get(format!("https://{server}/hello.txt")).body(String::new())?;
    files::check(hogs::client(protocols)?.send(request).await?, b"hello").await
}
