//! Requests and handshakes for each second of a server's processor time.
//!
//! One client cannot keep every server busy, so the time on the wall says little.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use harness::credentials::Credentials;
use serde::Serialize;

use super::client::Client;
use super::running::Running;
use super::work::Protocol;
use crate::contender::Server::{Eddy, EddyServe, Nginx, Quinn};
use crate::options::Options;
use crate::processor::{self, Pinned};
use crate::report::{self, Contest, Report, Target, Unit};
use crate::sampling::{interleave, median, percentile};

const CONNECTIONS: usize = 8;
const STREAMS: usize = 16;
/// Long enough for a closed connection to drain, so that freeing it is charged too.
const AFTERMATH: Duration = Duration::from_millis(150);

#[derive(Serialize)]
struct Row {
    server: String,
    per_core_second: f64,
    /// The first and the third.
    quartiles: [f64; 2],
    per_wall_second: f64,
}

struct Sample {
    per_core_second: f64,
    per_wall_second: f64,
}

pub fn requests(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let servers = options.servers_among(&[Eddy, Quinn, EddyServe, Nginx]);
    let servers = Running::start_all(&servers, Protocol::Http3, credentials)?;
    let client = Client::new(Protocol::Http3, credentials)?;
    let connect = |it: &Running| client.connect(it.address, CONNECTIONS).context(it.server.name());
    let connections = servers.iter().map(connect).collect::<Result<Vec<_>>>()?;
    let each = options.amount(100);
    let (rows, rate) = measure(&servers, &client, options.rounds(15), &|index| {
        client.request(&connections[index], STREAMS, each)?;
        Ok(CONNECTIONS * STREAMS * each)
    })?;
    let target = Target::AtLeast(1.5);
    report.score(rate.against_best_peer("1 KB requests a core, library", "eddy", target));
    report.score(rate.against("1 KB requests a core, `eddy serve`", "eddy-serve", "nginx", target));
    let title =
        format!("Requests for 1 KB, {STREAMS} at once on each of {CONNECTIONS} connections");
    report.add("requests", &rows, table(&title, &rows))
}

pub fn handshakes(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let servers = options.servers_among(&[Eddy, Quinn]);
    let servers = Running::start_all(&servers, Protocol::Quic, credentials)?;
    let (client, count) = (Client::new(Protocol::Quic, credentials)?, options.amount(600));
    let (rows, rate) = measure(&servers, &client, options.rounds(15), &|index| {
        client.connect_and_close(servers[index].address, count)?;
        Ok(count)
    })?;
    report.score(rate.against_best_peer("Handshakes a core", "eddy", Target::AtLeast(1.5)));
    report.add("handshakes", &rows, table("Full handshakes with X25519 and ECDSA P-256", &rows))
}

/// `load` gives work to the server with that index, and says how many pieces of it.
fn measure(
    servers: &[Running],
    client: &Client,
    rounds: usize,
    load: &dyn Fn(usize) -> Result<usize>,
) -> Result<(Vec<Row>, Contest)> {
    let _pinned = Pinned::to(1)?;
    let mut sample = |index: &mut usize| {
        let Running { server, process, .. } = &servers[*index];
        let (start, used) = (Instant::now(), processor::time(process.id())?);
        let context = || format!("{}, which said {:?}", server.name(), process.log());
        let count = load(*index).with_context(context)? as f64;
        let per_wall_second = count / start.elapsed().as_secs_f64();
        client.rest(AFTERMATH);
        let used = processor::time(process.id())? - used;
        Ok(Sample { per_core_second: count / used.as_secs_f64(), per_wall_second })
    };
    let mut indexes: Vec<_> = (0..servers.len()).collect();
    // A round to warm up.
    interleave(&mut indexes, 1, &mut sample)?;
    let samples = interleave(&mut indexes, rounds, &mut sample)?;

    let mut rate = Contest::new(Unit::PerCoreSecond);
    for (Running { server, .. }, own) in servers.iter().zip(&samples) {
        rate.add(server.name(), server.is_peer(), own.iter().map(|s| s.per_core_second).collect());
    }
    let row = |(Running { server, .. }, own): (&Running, &Vec<Sample>)| Row {
        server: server.name(),
        per_core_second: median(own.iter().map(|sample| sample.per_core_second)),
        quartiles: [25, 75]
            .map(|it| percentile(own.iter().map(|sample| sample.per_core_second), it)),
        per_wall_second: median(own.iter().map(|sample| sample.per_wall_second)),
    };
    Ok((servers.iter().zip(&samples).map(row).collect(), rate))
}

fn table(title: &str, rows: &[Row]) -> String {
    report::table(
        title,
        ["Server", "A second of processor time", "Quartiles", "A second on the wall"],
        rows.iter().map(|row| {
            [
                row.server.clone(),
                format!("{:.0}", row.per_core_second),
                format!("{:.0} to {:.0}", row.quartiles[0], row.quartiles[1]),
                format!("{:.0}", row.per_wall_second),
            ]
        }),
    )
}
