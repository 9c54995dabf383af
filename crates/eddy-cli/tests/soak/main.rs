//! Keeps `eddy serve` and a crowd of clients busy on loopback, checks every byte, and watches the
//! memory and descriptors of both processes. docs/security.md describes the ten-minute run.
#![cfg(all(target_os = "linux", feature = "plugins"))]

mod crowd;
mod files;
mod hogs;
mod pressure;
mod relay;
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../cli/setup.rs"]
mod setup;
mod tally;
mod usage;
mod visit;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddy_http::BoxError;
use fastrand::Rng;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crowd::Crowd;
use setup::{Home, Server};
use usage::{Sample, Usage};

type Result<T = ()> = std::result::Result<T, BoxError>;

/// Each test judges the descriptors or the patience of this process, so they run in turn.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

const SAMPLES: u32 = 20;
/// How often the server reloads its configuration, and compiles its plugins anew.
const RELOAD_INTERVAL: Duration = Duration::from_secs(60);
/// A shorter run is still warming up when it ends, so its memory and coverage are not judged.
const LONG_ENOUGH: Duration = Duration::from_secs(300);
/// Clients that connect, fetch a few files and leave, over and over.
const VISITORS: u64 = 24;
/// Clients that keep one connection for the whole run.
const RESIDENTS: u64 = 3;

const CONFIG: &str = r#"
dir = "www"
listen = "127.0.0.1:0"
cert = "server.crt"
key = "server.key"
workers = 2
early-data = true
access-log = "/dev/null"

[arm.plain]
weight = 2

[arm.bbr]
weight = 1
cc = "bbr"
scheduler = "round-robin"

[arm.plugins]
weight = 1
plugin = ["dummy-frame", "probe-path"]
"#;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test]
async fn clients_come_and_go_on_bad_links_and_nothing_is_wrong_or_left() {
    let _turn = TURN.lock().await;
    let length = Duration::from_secs(setting("EDDY_SOAK_SECONDS", 3));
    let (home, seeds) = (Home::new(), Rng::with_seed(setting("EDDY_SOAK_SEED", 0)));
    if let Err(error) = soak(&home, length, seeds).await {
        panic!("{error}\nThe server said:\n{}", String::from_utf8_lossy(&home.read("server.log")));
    }
}

async fn soak(home: &Home, length: Duration, mut seeds: Rng) -> Result {
    home.identity("server", "localhost");
    home.write("eddy.toml", CONFIG);
    let log = File::create(home.path("server.log"))?;
    let server = Server::start(home.eddy("serve --config eddy.toml").stderr(log));
    let crowd = Arc::new(Crowd::new(home, server.address().parse()?)?);
    let before = Sample::take(&server)?;

    let (end, mut clients) = (Instant::now() + length, JoinSet::new());
    for _ in 0..VISITORS {
        clients.spawn(visit::come_and_go(crowd.clone(), seeds.fork(), end));
    }
    for _ in 0..RESIDENTS {
        clients.spawn(visit::stay(crowd.clone(), seeds.fork(), end));
    }
    let (samples, ()) = tokio::try_join!(watch(&server, &crowd, length), finish(clients))?;

    let log = String::from_utf8(home.read("server.log"))?;
    crowd.tally.add("reloads", log.matches("reloaded the configuration").count() as u64);
    println!("\n{}", crowd.tally);
    settle(&server, &before).await?;
    if length >= LONG_ENOUGH {
        crowd.tally.check_coverage()?;
        usage::check_flat("the server", samples.iter().map(|sample| sample.server))?;
        usage::check_flat("the clients", samples.iter().map(|sample| sample.clients))?;
    }
    println!("Every byte was right, and every descriptor was closed.");
    Ok(())
}

async fn watch(server: &Server, crowd: &Crowd, length: Duration) -> Result<Vec<Sample>> {
    println!("seconds connections  server: MB descriptors  clients: MB descriptors");
    let (start, mut samples) = (tokio::time::Instant::now(), Vec::new());
    let mut reloaded = Instant::now();
    for count in 1..=SAMPLES {
        // The last is taken just before the clients stop.
        tokio::time::sleep_until(start + length.mul_f64(0.995) * count / SAMPLES).await;
        let sample = Sample::take(server)?;
        let connections = crowd.tally.get(tally::CONNECTIONS);
        println!("{:7.0} {connections:11} {sample}", start.elapsed().as_secs_f64());
        samples.push(sample);
        if reloaded.elapsed() >= RELOAD_INTERVAL {
            reloaded = Instant::now();
            server.process.signal(Signal::HUP);
        }
    }
    Ok(samples)
}

async fn finish(mut clients: JoinSet<Result>) -> Result {
    while let Some(outcome) = clients.join_next().await {
        outcome??;
    }
    Ok(())
}

/// Waits until both processes have no more descriptors than `before`. The server holds the files of
/// clients that have vanished until their connections time out.
async fn settle(server: &Server, before: &Sample) -> Result {
    let deadline = Instant::now() + 3 * crowd::IDLE_TIMEOUT;
    loop {
        let now = Sample::take(server)?;
        let is_back = |now: Usage, before: Usage| now.descriptors <= before.descriptors;
        let is_settled = is_back(now.server, before.server) && is_back(now.clients, before.clients);
        if is_settled || Instant::now() > deadline {
            println!("{:>19} {before}\n{:>19} {now}", "before", "after");
            return is_settled.then_some(()).ok_or("descriptors have leaked".into());
        }
        sleep(Duration::from_millis(200)).await;
    }
}
