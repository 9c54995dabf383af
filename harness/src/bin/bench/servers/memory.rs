//! How much a server's resident memory grows for each idle connection.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::credentials::Credentials;
use serde::Serialize;

use super::client::{Client, Connection};
use super::running::Running;
use super::work::Protocol;
use crate::contender::Server;
use crate::options::Options;
use crate::report::{self, Contest, Report, Target, Unit};

/// How many milliseconds connections lie idle before memory is read.
const REST: usize = 3000;

#[derive(Serialize)]
struct Row {
    server: String,
    protocol: &'static str,
    connections: usize,
    kb_a_connection: f64,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let (connections, mut rows) = (options.connections(5000), Vec::new());
    for (protocol, name) in [(Protocol::Quic, "QUIC"), (Protocol::Http3, "HTTP/3")] {
        let servers = options.servers_among(&[Server::Eddy, Server::Quinn]);
        let running = Running::start_all(&servers, protocol, credentials)?;
        let client = Client::new(protocol, credentials)?;
        let rest = Duration::from_millis(options.amount(REST) as u64);
        let growth = growth(&running, &client, connections, rest)?;

        let mut size = Contest::new(Unit::KilobytesAConnection);
        for (server, bytes) in servers.into_iter().zip(growth) {
            let kb_a_connection = bytes as f64 / 1e3 / connections as f64;
            size.add(server.name(), server.is_peer(), vec![kb_a_connection]);
            rows.push(Row { server: server.name(), protocol: name, connections, kb_a_connection });
        }
        let work = format!("Memory of an idle {name} connection");
        report.score(size.against_best_peer(&work, "eddy", Target::AtMost(0.5)));
    }
    let table = report::table(
        &format!("Resident memory, over {connections} idle connections"),
        ["Server", "Protocol", "KB a connection"],
        rows.iter().map(|row| {
            [row.server.clone(), row.protocol.into(), format!("{:.1}", row.kb_a_connection)]
        }),
    );
    report.add("memory", &rows, table)
}

/// The bytes that `count` more connections add to each server. A tenth as many come first, and pay
/// for what is needed only once.
fn growth(servers: &[Running], client: &Client, count: usize, rest: Duration) -> Result<Vec<u64>> {
    let mut held = Vec::new();
    let mut rss_after = |count| {
        for Running { server, address, .. } in servers {
            held.extend(client.connect(*address, count).context(server.name())?);
        }
        client.rest(rest);
        ensure!(held.iter().all(Connection::is_open), "an idle connection was closed");
        servers.iter().map(|server| server.process.rss()).collect::<Result<Vec<_>>>()
    };
    let (before, after) = (rss_after(count.div_ceil(10))?, rss_after(count)?);
    Ok(after.into_iter().zip(before).map(|(after, before)| after.saturating_sub(before)).collect())
}
