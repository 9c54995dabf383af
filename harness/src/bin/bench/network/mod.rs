//! Real programs across emulated links, beside Linux's TCP.

mod controller;
pub mod deployment;
mod download;
mod link;
mod peer;
mod processor;
mod program;
mod schedule;
mod selection;
mod shares;
mod throughput;
mod times;
mod trial;

use anyhow::{Result, ensure};

pub use self::peer::Peer;
use self::schedule::Runner;
pub use self::selection::Selection;
use self::selection::Table;
use crate::options::Options;
use crate::report::Report;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut runner = Runner::new(options.network.budget())?;
    for table in options.network.tables() {
        match table {
            Table::Throughput => throughput::run(options, &mut runner, report),
            Table::Times => times::run(options, &mut runner, report),
            Table::Shares => shares::run(options, &mut runner, report),
            Table::Processor => processor::run(options, &mut runner, report),
            Table::Controller => controller::run(options, &mut runner, report),
        }?;
    }
    let failures = runner.failures();
    ensure!(failures.is_empty(), "{} runs failed:\n{}", failures.len(), failures.join("\n"));
    Ok(())
}
