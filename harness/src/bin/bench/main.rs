//! Prints Eddy's speed beside its peers'. docs/benchmarks.md describes the method.

mod apis;
mod ciphers;
mod contender;
mod copy;
mod downloads;
mod loopback;
mod multipath;
mod network;
mod options;
mod pipe;
mod processor;
mod report;
mod reverso;
mod sampling;
mod servers;
mod simulated;
mod transfer;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use harness::credentials::Credentials;

use crate::contender::name_of;
use crate::options::{Options, Part};
use crate::report::Report;

/// Measures Eddy beside other QUIC stacks, interleaved in one run.
#[derive(Parser)]
#[command(name = "harness/run bench")]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    child: Option<Child>,
}

/// The processes that the parts start.
#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Side(loopback::Side),
    #[command(hide = true)]
    Flood(apis::FloodSide),
    #[command(hide = true)]
    Library(servers::Library),
    #[command(hide = true)]
    Peer(network::Peer),
}

fn main() -> Result<()> {
    let Arguments { options, child } = Arguments::parse();
    match child {
        Some(Child::Side(side)) => side.run(),
        Some(Child::Flood(side)) => side.run(),
        Some(Child::Library(library)) => library.run(),
        Some(Child::Peer(peer)) => peer.run(),
        None => measure(&options),
    }
}

fn measure(options: &Options) -> Result<()> {
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing: use harness/run bench");
    let folder = tempfile::tempdir()?;
    let credentials = &Credentials::generate(folder.path())?;
    let report = &mut Report::new(options.json, options.chart.as_deref())?;
    let measured = options.parts().into_iter().try_for_each(|part| {
        let run = |report: &mut Report| match part {
            Part::Ciphers => ciphers::run(options, report),
            Part::Pipe => pipe::perfect::run(options, credentials, report),
            Part::Loss => pipe::impaired::LOSS.run(options, credentials, report),
            Part::Paths => pipe::impaired::TWO_PATHS.run(options, credentials, report),
            Part::Page => pipe::page::run(options, credentials, report),
            Part::Loopback => loopback::run(options, credentials, report),
            Part::Apis => apis::run(options, credentials, report),
            Part::Downloads => downloads::run(options, credentials, report),
            Part::Transfer => transfer::run(options, credentials, report),
            Part::Requests => servers::rates::requests(options, credentials, report),
            Part::Handshakes => servers::rates::handshakes(options, credentials, report),
            Part::Memory => servers::memory::run(options, credentials, report),
            Part::Scale => pipe::scale::run(options, credentials, report),
            Part::Reverso => reverso::run(options, credentials, report),
            Part::Idle => servers::idle::run(options, credentials, report),
            Part::Multipath => multipath::run(options, report),
            Part::Simulated => simulated::run(options, report),
            Part::Copy => copy::run(options, report),
            Part::Deployment => network::deployment::run(options, report),
            Part::Network => network::run(options, report),
        };
        report
            .until_steady(if options.quick { 1 } else { 3 }, run)
            .with_context(|| format!("the part `{}` failed", name_of(&part)))
    });
    // The parts before a failure still get their summary.
    let finished = report.finish();
    measured.and(finished)
}
