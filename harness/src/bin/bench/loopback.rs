//! Bulk throughput on one stream, with one pinned process a side.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use harness::credentials::Credentials;
use harness::data::{PatternCheck, Sink, pattern};
use harness::programs::Process;
use harness::setup::{Purpose, Setup, TIME_LIMIT};
use harness::stacks::Service;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use serde::Serialize;

use crate::contender::Contender;
use crate::report::{self, interleave, median, median_ratio};

#[derive(Serialize)]
pub struct Row {
    contender: String,
    bytes: u64,
    gbit_per_s: f64,
    slowest: f64,
    fastest: f64,
    times_quinn: Option<f64>,
    times_tcp: Option<f64>,
}

/// `folder` holds the credentials.
pub fn measure(folder: &Path, all: &[Contender], bytes: u64, rounds: usize) -> Result<Vec<Row>> {
    let mut contenders: Vec<_> = all.iter().copied().filter(|c| c.stack().is_some()).collect();
    let samples = interleave(&mut contenders, rounds, |contender| {
        Ok(bytes as f64 * 8e-9 / seconds(folder, *contender, bytes)?)
    })?;
    let times = |other, own: &[f64]| {
        let index = contenders.iter().position(|&contender| contender == other)?;
        Some(median_ratio(own, &samples[index], |&speed| speed))
    };
    let row = |(contender, own): (&Contender, &Vec<f64>)| Row {
        contender: contender.name(),
        bytes,
        gbit_per_s: median(own.iter().copied()),
        slowest: own.iter().copied().fold(f64::MAX, f64::min),
        fastest: own.iter().copied().fold(0.0, f64::max),
        times_quinn: times(Contender::Quinn, own),
        times_tcp: times(Contender::Tcp, own),
    };
    Ok(contenders.iter().zip(&samples).map(row).collect())
}

pub fn table(rows: &[Row]) -> String {
    let ratio = |ratio: Option<f64>| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"));
    let megabytes = rows.first().map_or(0, |row| row.bytes / 1_000_000);
    report::table(
        &format!("Loopback, {megabytes} MB on one stream"),
        ["Contender", "Gbit/s", "Range", "Times quinn", "Times TCP"],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.1}", row.gbit_per_s),
                format!("{:.1} to {:.1}", row.slowest, row.fastest),
                ratio(row.times_quinn),
                ratio(row.times_tcp),
            ]
        }),
    )
}

fn seconds(folder: &Path, contender: Contender, bytes: u64) -> Result<f64> {
    let side = |server: Option<&str>| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["side", &contender.name(), &bytes.to_string()]).arg(folder).args(server);
        Process::start(&mut command)
    };
    let mut sender = side(None)?;
    let address = sender.line(|line| line.parse::<SocketAddr>().is_ok())?;
    let mut receiver = side(Some(&address))?;
    receiver.wait(TIME_LIMIT).with_context(|| format!("the sender said: {:?}", sender.log()))?;
    Ok(receiver.log().trim().parse()?)
}

/// One of the two processes. The sender prints its address, the receiver the seconds it took.
#[derive(clap::Args)]
pub struct Side {
    contender: Contender,
    bytes: u64,
    folder: PathBuf,
    /// Receive from this address instead of sending.
    server: Option<SocketAddr>,
}

impl Side {
    pub fn run(self) -> Result<()> {
        pin(usize::from(self.server.is_some()))?;
        let stack = self.contender.stack().context("this contender has no sockets")?;
        let credentials = Credentials::in_folder(&self.folder);
        let setup = Setup { credentials, purpose: Purpose::Loopback };
        let Some(server) = self.server else {
            let listening = Box::new(|address| println!("{address}"));
            let reply = Arc::new(move |_| pattern(self.bytes));
            return stack.serve(&setup, Service { listening, reply }).map(drop);
        };

        let fetched = stack.fetch::<Timed>(&setup, server, &[Bytes::from_static(b"bulk")])?;
        ensure!(fetched.version == self.contender.version(), "it spoke {:?}", fetched.version);
        let reply = &fetched.replies[0];
        reply.check.expect(self.bytes)?;
        let (start, end) = reply.start.zip(reply.end).context("the stream had no end")?;
        println!("{}", (end - start).as_secs_f64());
        Ok(())
    }
}

/// Times a stream from its first bytes to its end, which leaves out the handshake and the close.
#[derive(Default)]
struct Timed {
    check: PatternCheck,
    start: Option<Instant>,
    end: Option<Instant>,
}

impl Sink for Timed {
    fn put(&mut self, data: &[u8]) {
        self.start.get_or_insert_with(Instant::now);
        self.check.put(data);
    }

    fn end(&mut self) {
        self.end = Some(Instant::now());
    }
}

/// Pins this process to the `nth` of the processors that it may use.
fn pin(nth: usize) -> Result<()> {
    let this = Pid::from_raw(0);
    let allowed = sched_getaffinity(this)?;
    let usable = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let mut chosen = CpuSet::new();
    chosen.set(usable.cycle().nth(nth).context("no processor is allowed")?)?;
    Ok(sched_setaffinity(this, &chosen)?)
}
