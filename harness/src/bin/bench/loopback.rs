//! Bulk throughput on one stream, with one pinned process a side.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use harness::credentials::Credentials;
use harness::data::{PatternCheck, Sink, pattern};
use harness::programs::Process;
use harness::setup::{Purpose, Setup, TIME_LIMIT};
use harness::stacks::Service;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::contender::Contender::{self, *};
use crate::options::Options;
use crate::processor::{self, Pinned};
use crate::report::{self, Contest, Report, Target, Unit};
use crate::sampling::{interleave, median};

const CONTENDERS: [Contender; 9] =
    [Eddy, EddyV1, Quinn, QuinnAckFrequency, S2n, Quiche, Quiceh, QuicehV1, Tcp];

#[derive(Serialize)]
struct Row {
    contender: String,
    bytes: u64,
    gbit_per_s: f64,
    slowest: f64,
    fastest: f64,
    times_quinn: Option<f64>,
    times_tcp: Option<f64>,
}

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let (mut contenders, bytes) = (options.among(&CONTENDERS), options.bytes(1000));
    let samples = interleave(&mut contenders, options.rounds(7), |&mut contender| {
        Ok(Bulk { contender, bytes, unbatched: false }.measure(credentials)?.gbit_per_s)
    })?;
    let mut speed = Contest::new(Unit::GbitASecond);
    for (contender, own) in contenders.iter().zip(&samples) {
        speed.add(contender.name(), contender.is_peer(), own.clone());
    }
    let row = |(contender, own): (&Contender, &Vec<f64>)| Row {
        contender: contender.name(),
        bytes,
        gbit_per_s: median(own.iter().copied()),
        slowest: own.iter().copied().fold(f64::MAX, f64::min),
        fastest: own.iter().copied().fold(0.0, f64::max),
        times_quinn: speed.speed_over(&contender.name(), "quinn"),
        times_tcp: speed.speed_over(&contender.name(), "tcp"),
    };
    let rows: Vec<_> = contenders.iter().zip(&samples).map(row).collect();
    report.score(speed.against_best_peer("Loopback", "eddy", Target::AtLeast(1.8)));
    report.score(speed.against("Loopback, beside TCP", "eddy", "tcp", Target::AtLeast(1.5)));
    report.add("loopback", &rows, table(&rows, bytes))
}

fn table(rows: &[Row], bytes: u64) -> String {
    report::table(
        &format!("Loopback, {} MB on one stream", bytes / 1_000_000),
        ["Contender", "Gbit/s", "Range", "Times quinn", "Times TCP"],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.1}", row.gbit_per_s),
                format!("{:.1} to {:.1}", row.slowest, row.fastest),
                report::figure(row.times_quinn, 2),
                report::figure(row.times_tcp, 2),
            ]
        }),
    )
}

/// One transfer.
#[derive(Clone, Copy, clap::Args)]
pub struct Bulk {
    pub contender: Contender,
    pub bytes: u64,
    /// Have Eddy make a system call for each datagram.
    #[arg(long)]
    pub unbatched: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Sample {
    pub gbit_per_s: f64,
    /// The receiver's processor time, the kernel's part included.
    pub receiver_ms_per_gb: f64,
}

impl Bulk {
    pub fn measure(self, credentials: &Credentials) -> Result<Sample> {
        between_two_cores(|server| {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["side", &self.contender.name(), &self.bytes.to_string()]);
            command.args(self.unbatched.then_some("--unbatched"));
            command.arg(credentials.folder()).args(server.map(|it| it.to_string()));
            Ok(command)
        })
    }

    fn purpose(self) -> Purpose {
        if matches!(self.contender, EddyWebtransport | Wtransport | WtransportAckFrequency) {
            return Purpose::WebTransport { benchmark: true };
        }
        match (self.contender != EddyV1Copy, !self.unbatched) {
            (true, true) => Purpose::Loopback,
            (speculate, batched) => Purpose::Ablation { speculate, batched },
        }
    }
}

/// Runs a sender, which prints its address, and then a receiver for that, which prints the result.
/// Each `side` inherits a core of its own.
pub fn between_two_cores<T: DeserializeOwned>(
    side: impl Fn(Option<SocketAddr>) -> Result<Command>,
) -> Result<T> {
    let start = |server: Option<SocketAddr>| {
        let _pinned = Pinned::to(usize::from(server.is_some()))?;
        Process::start(&mut side(server)?)
    };
    let mut sender = start(None)?;
    let address = sender.line(|line| line.parse::<SocketAddr>().is_ok())?;
    let mut receiver = start(Some(address.parse()?))?;
    receiver.wait(TIME_LIMIT).with_context(|| format!("the sender said: {:?}", sender.log()))?;
    Ok(serde_json::from_str(&receiver.log())?)
}

/// One of the two processes. The sender prints its address, and the receiver a [`Sample`].
#[derive(clap::Args)]
pub struct Side {
    #[command(flatten)]
    bulk: Bulk,
    folder: PathBuf,
    /// Receive from this address instead of sending.
    server: Option<SocketAddr>,
}

impl Side {
    pub fn run(&self) -> Result<()> {
        let Bulk { contender, bytes, .. } = self.bulk;
        let stack = contender.stack().context("this contender has no sockets")?;
        let credentials = Credentials::in_folder(&self.folder);
        let setup = Setup { credentials, purpose: self.bulk.purpose() };
        let Some(server) = self.server else {
            let listening = Box::new(|address| println!("{address}"));
            let reply = Arc::new(move |_| pattern(bytes));
            return stack.serve(&setup, Service { listening, reply }).map(drop);
        };

        let fetched = stack.fetch::<Timed>(&setup, server, &[Bytes::from_static(b"bulk")])?;
        ensure!(fetched.version == contender.version(), "it spoke {:?}", fetched.version);
        let reply = &fetched.replies[0];
        reply.check.expect(bytes)?;
        let (start, end) = reply.start.zip(reply.end).context("the stream had no end")?;
        let gigabytes = bytes as f64 / 1e9;
        let sample = Sample {
            gbit_per_s: 8.0 * gigabytes / (end.wall - start.wall).as_secs_f64(),
            receiver_ms_per_gb: 1e3 * (end.processor - start.processor).as_secs_f64() / gigabytes,
        };
        println!("{}", serde_json::to_string(&sample)?);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Moment {
    wall: Instant,
    processor: Duration,
}

impl Moment {
    fn now() -> Self {
        let processor = processor::time(std::process::id()).expect("this process has a clock");
        Self { wall: Instant::now(), processor }
    }
}

/// Times a stream from its first bytes to its end, which leaves out the handshake and the close.
#[derive(Default)]
struct Timed {
    check: PatternCheck,
    start: Option<Moment>,
    end: Option<Moment>,
}

impl Sink for Timed {
    fn put(&mut self, data: &[u8]) {
        self.start.get_or_insert_with(Moment::now);
        self.check.put(data);
    }

    fn end(&mut self) {
        self.end = Some(Moment::now());
    }
}
