//! What WebTransport and the C API cost on loopback, with one pinned process a side.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use harness::c_library::{CLibrary, Linking};
use harness::credentials::Credentials;
use harness::data::pattern_period;
use harness::setup::{Purpose, Setup};
use harness::stacks::{Arrivals, Flood};
use serde::Serialize;

use crate::contender::Contender::{self, *};
use crate::loopback::{Bulk, Sample, between_two_cores};
use crate::options::Options;
use crate::report::{self, Contest, Report, Target, Unit};
use crate::sampling::{interleave, median};

const WEBTRANSPORT: [Contender; 3] = [EddyWebtransport, Wtransport, WtransportAckFrequency];
const DATAGRAM_SIZES: [usize; 2] = [100, 1000];

pub fn run(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    streams(options, credentials, report)?;
    DATAGRAM_SIZES.into_iter().try_for_each(|size| datagrams(size, options, credentials, report))
}

#[derive(Serialize)]
struct StreamRow {
    contender: String,
    gbit_per_s: f64,
    times_bare_stream: Option<f64>,
}

fn streams(options: &Options, credentials: &Credentials, report: &mut Report) -> Result<()> {
    let mut contenders = options.among(&[&[Eddy, EddyC][..], &WEBTRANSPORT].concat());
    let (bytes, library) = (options.bytes(1000), CLibrary::install()?);
    let program = library.build("bulk", Linking::Shared, &["-O2"])?;
    let samples = interleave(&mut contenders, options.rounds(9), |&mut contender| {
        let sample = match contender {
            EddyC => measure_c(&program, bytes, credentials),
            _ => Bulk { contender, bytes, unbatched: false }.measure(credentials),
        };
        Ok(sample?.gbit_per_s)
    })?;
    let mut speed = Contest::new(Unit::GbitASecond);
    for (contender, own) in contenders.iter().zip(&samples) {
        speed.add(contender.name(), contender.is_peer(), own.clone());
    }
    let own = &EddyWebtransport.name();
    report.score(speed.against(
        "WebTransport, beside a bare stream",
        own,
        "eddy",
        Target::AtLeast(0.9),
    ));
    report.score(against_wtransport(&speed, "WebTransport, a stream", Target::AtLeast(2.0)));
    report.score(speed.against("C, beside Rust", &EddyC.name(), "eddy", Target::AtLeast(0.9)));
    let row = |(contender, own): (&Contender, Vec<f64>)| StreamRow {
        contender: contender.name(),
        gbit_per_s: median(own),
        times_bare_stream: speed.speed_over(&contender.name(), "eddy"),
    };
    let rows: Vec<_> = contenders.iter().zip(samples).map(row).collect();
    let table = report::table(
        &format!("WebTransport and C on loopback, {} MB on one stream", bytes / 1_000_000),
        ["Contender", "Gbit/s", "Times a bare stream"],
        rows.iter().map(|row| {
            [
                row.contender.clone(),
                format!("{:.1}", row.gbit_per_s),
                report::figure(row.times_bare_stream, 2),
            ]
        }),
    );
    report.add("api_streams", &rows, table)
}

/// Against its better setting. The chart is of QUIC stacks, and leaves this out.
fn against_wtransport(contest: &Contest, work: &str, target: Target) -> Option<report::Score> {
    let score = contest.against_best_peer(work, &EddyWebtransport.name(), target)?;
    Some(report::Score { against_is_best_peer: false, ..score })
}

fn measure_c(program: &Path, bytes: u64, credentials: &Credentials) -> Result<Sample> {
    let pattern = program.with_file_name("pattern");
    fs::write(&pattern, pattern_period())?;
    between_two_cores(|server| {
        let mut command = Command::new(program);
        command.arg(bytes.to_string()).args([&pattern, &credentials.cert, &credentials.key]);
        command.args(server.map(|server| server.port().to_string()));
        Ok(command)
    })
}

#[derive(Serialize)]
struct DatagramRow {
    contender: String,
    size: usize,
    per_second: f64,
    percent_delivered: f64,
}

fn datagrams(
    size: usize,
    options: &Options,
    credentials: &Credentials,
    report: &mut Report,
) -> Result<()> {
    let (mut contenders, count) = (options.among(&WEBTRANSPORT), options.amount(400_000));
    let samples = interleave(&mut contenders, options.rounds(7), |contender| {
        between_two_cores::<Arrivals>(|server| {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["flood", &contender.name(), &count.to_string(), &size.to_string()]);
            command.arg(credentials.folder()).args(server.map(|it| it.to_string()));
            Ok(command)
        })
    })?;
    let (mut rate, mut rows) = (Contest::new(Unit::DatagramsASecond), Vec::new());
    for (contender, own) in contenders.iter().zip(&samples) {
        let rates: Vec<_> = own.iter().map(|it| it.per_second).collect();
        rate.add(contender.name(), contender.is_peer(), rates.clone());
        let percent_delivered = median(own.iter().map(|it| 100.0 * it.count as f64 / count as f64));
        rows.push(DatagramRow {
            contender: contender.name(),
            size,
            per_second: median(rates),
            percent_delivered,
        });
    }
    let work = format!("WebTransport, datagrams of {size} bytes");
    report.score(against_wtransport(&rate, &work, Target::AtLeast(1.0)));
    let cells = |row: &DatagramRow| {
        [
            row.contender.clone(),
            format!("{:.0}", row.per_second),
            report::percent(Some(row.percent_delivered)),
        ]
    };
    let table = report::table(
        &work,
        ["Contender", "Read in a second", "Of those sent"],
        rows.iter().map(cells),
    );
    report.add("api_datagrams", &rows, table)
}

/// One of the two processes. The sender prints its address, and the receiver its [`Arrivals`].
#[derive(clap::Args)]
pub struct FloodSide {
    contender: Contender,
    count: u64,
    size: usize,
    folder: PathBuf,
    /// Receive from this address instead of sending.
    server: Option<SocketAddr>,
}

impl FloodSide {
    pub fn run(&self) -> Result<()> {
        let stack = self.contender.stack().context("this contender has no sockets")?;
        let credentials = Credentials::in_folder(&self.folder);
        let setup = Setup { credentials, purpose: Purpose::WebTransport { benchmark: true } };
        let flood = Flood { count: self.count, size: self.size };
        let Some(server) = self.server else {
            return stack.send_flood(&setup, flood, |address| println!("{address}"));
        };
        println!("{}", serde_json::to_string(&stack.receive_flood(&setup, flood, server)?)?);
        Ok(())
    }
}
