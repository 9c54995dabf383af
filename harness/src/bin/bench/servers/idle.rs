//! One `eddy serve` holds many idle connections while it serves a download, and then loses them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::credentials::Credentials;
use harness::programs::{Process, eddy_serve_on_one_core};
use serde::Serialize;

use super::client::{Client, Connection};
use super::work::{self, Protocol};
use crate::options::Options;
use crate::report::{self, Report};
use crate::transfer;

/// How many milliseconds the server gets to give memory back, while connections idle and after
/// they have left.
const RESTS: [usize; 2] = [3000, 10_000];

#[derive(Serialize)]
struct Row {
    moment: &'static str,
    idle_connections: usize,
    rss: u64,
    peak_rss: u64,
    download_gbit_per_s: Option<f64>,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let (count, bytes) = (options.connections(50_000), options.bytes(200));
    let [idling, leaving] = RESTS.map(|full| Duration::from_millis(options.amount(full) as u64));
    let folder = tempfile::tempdir()?;
    work::write_files(folder.path())?;
    transfer::write_pattern(folder.path(), bytes)?;
    let mut command = eddy_serve_on_one_core(folder.path(), credentials)?;
    let mut server = Process::start(command.args(["--idle-timeout", "0"]))?;
    let address = server.udp_address()?;

    let mut observe = |moment, idle_connections, with_download: bool| {
        let download = || transfer::download(&mut server, folder.path(), credentials, bytes);
        let download_gbit_per_s = with_download.then(download).transpose()?;
        let (rss, peak_rss) = (server.rss()?, server.peak_rss());
        anyhow::Ok(Row { moment, idle_connections, rss, peak_rss, download_gbit_per_s })
    };
    let mut rows = vec![observe("at the start", 0, false)?, observe("after a download", 0, true)?];
    let client = Client::new(Protocol::Http3, credentials)?;
    let mut held = client.connect(address, count)?;
    client.rest(idling);
    rows.push(observe("holding them", count, false)?);
    rows.push(observe("after a download beside them", count, true)?);
    client.rest(idling / 10);
    ensure!(held.iter().all(Connection::is_open), "an idle connection was closed");
    let last = held.pop().context("no connection")?;
    client.leave(held, &last)?;
    client.rest(leaving);
    rows.push(observe("after they have left", 0, false)?);
    report.add("idle", &rows, table(&rows))
}

fn table(rows: &[Row]) -> String {
    let megabytes = |bytes| format!("{:.1}", bytes as f64 / 1e6);
    report::table(
        "`eddy serve` with idle connections",
        ["Moment", "Idle connections", "Resident MB", "Peak so far", "Download, Gbit/s"],
        rows.iter().map(|row| {
            [
                row.moment.into(),
                row.idle_connections.to_string(),
                megabytes(row.rss),
                megabytes(row.peak_rss),
                report::figure(row.download_gbit_per_s, 1),
            ]
        }),
    )
}
