//! Prints Eddy's speed beside its peers'. The README describes the method.

mod contender;
mod loopback;
mod multipath;
mod pipe;
mod report;
mod transfer;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use harness::credentials::Credentials;
use serde::Serialize;

use crate::contender::Contender;

/// Measures Eddy beside other QUIC stacks, interleaved in one run.
#[derive(Parser)]
#[command(name = "harness/run bench")]
struct Options {
    /// The parts to run [default: all but multipath]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// The contenders in the pipe and on loopback [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// Run for a few seconds: enough to show that everything works, too short to quote
    #[arg(long)]
    quick: bool,
    /// How many samples each median is taken over [default: 600 in the pipe, 200 pages, otherwise 5]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The datagrams in a batch of the pipe
    #[arg(long, value_delimiter = ',', default_value = "10,157")]
    #[arg(value_parser = clap::value_parser!(u8).range(2..=190))]
    batches: Vec<u8>,
    /// The size of a loopback run or a transfer [default: 2000 and 1000]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    megabytes: Option<u32>,
    /// Also transfer ten times as much from a sparse file, and to a slow reader
    #[arg(long)]
    long: bool,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Cost per packet in memory, beside the bare cipher
    Pipe,
    /// A web page of 80 HTTP/3 responses, in memory
    Page,
    /// Throughput of one stream between two pinned processes
    Loopback,
    /// `eddy get` from `eddy serve`
    Transfer,
    /// `eddy get` over two links between network namespaces; needs root, so it runs only if named
    Multipath,
}

#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Side(loopback::Side),
}

impl Options {
    fn runs(&self, part: Part) -> bool {
        (self.parts.is_empty() && part != Part::Multipath) || self.parts.contains(&part)
    }

    fn contenders(&self) -> Vec<Contender> {
        let all = Contender::value_variants().iter().copied();
        all.filter(|contender| self.only.is_empty() || self.only.contains(contender)).collect()
    }

    fn rounds(&self, full: u32) -> usize {
        self.rounds.unwrap_or(if self.quick { full.div_ceil(20) } else { full }) as usize
    }

    fn bytes(&self, full_megabytes: u32) -> u64 {
        let default = if self.quick { full_megabytes / 20 } else { full_megabytes };
        u64::from(self.megabytes.unwrap_or(default)) * 1_000_000
    }
}

#[derive(Default, Serialize)]
struct Results {
    pipe: Vec<pipe::Row>,
    page: Vec<pipe::page::Row>,
    loopback: Vec<loopback::Row>,
    transfer: Vec<transfer::Row>,
    multipath: Vec<multipath::Row>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Child::Side(side)) = options.child {
        return side.run();
    }
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing: use harness/run bench");
    let folder = tempfile::tempdir()?;
    let credentials = Credentials::generate(folder.path())?;
    let contenders = options.contenders();
    // Each table appears as soon as its part is done.
    let show =
        |table: String| if options.json { eprintln!("{table}") } else { println!("{table}") };

    let mut results = Results::default();
    if options.runs(Part::Pipe) {
        for &batch in &options.batches {
            let rows = pipe::measure(&credentials, &contenders, batch.into(), options.rounds(600))?;
            show(pipe::table(&rows));
            results.pipe.extend(rows);
        }
    }
    if options.runs(Part::Page) {
        results.page = pipe::page::measure(&credentials, &contenders, options.rounds(200))?;
        show(pipe::page::table(&results.page));
    }
    if options.runs(Part::Loopback) {
        let (bytes, rounds) = (options.bytes(2000), options.rounds(5));
        results.loopback = loopback::measure(folder.path(), &contenders, bytes, rounds)?;
        show(loopback::table(&results.loopback));
    }
    if options.runs(Part::Transfer) {
        let (bytes, rounds) = (options.bytes(1000), options.rounds(5));
        results.transfer = transfer::measure(&credentials, bytes, rounds, options.long)?;
        show(transfer::table(&results.transfer));
    }
    if options.runs(Part::Multipath) {
        results.multipath = multipath::measure(options.bytes(50), options.rounds(3))?;
        show(multipath::table(&results.multipath));
    }
    if options.json {
        println!("{}", serde_json::to_string_pretty(&results)?);
    }
    Ok(())
}
