//! How long whole downloads take, each from a server that has never seen the client.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::link::{COUNTRIES, LinkSpec};
use super::program::Program::{self, Eddy, LinuxBbr};
use super::schedule::{Results, Runner};
use super::trial::{Outcome, Trial};
use crate::contender::name_of;
use crate::options::Options;
use crate::report::{self, Report, figure, verdict};
use crate::sampling::{median, percentile};

const SIZES: [u64; 3] = [100_000, 1_000_000, 10_000_000];
/// A download that is still going on by then counts as endless.
const LIMIT: Duration = Duration::from_secs(50);

/// The median and the 95th percentile, in milliseconds.
type Spread = [f64; 2];

#[derive(Serialize)]
struct Row {
    link: String,
    bytes: u64,
    program: String,
    /// From the start of the client's process to its end.
    process_ms: Option<Spread>,
    /// From its first packet on the link to the last byte that it prints.
    transfer_ms: Option<Spread>,
    /// `process_ms` over that of Linux's BBR.
    over_linux_bbr: Option<Spread>,
    met: Option<bool>,
}

pub fn run(options: &Options, runner: &mut Runner, report: &mut Report) -> Result<()> {
    let (selection, few) = (&options.network, if options.quick { 1 } else { 3 });
    let (links, sizes) = (selection.links_or(&COUNTRIES[..few]), &SIZES[..few]);
    let programs = selection.programs_or(&[Eddy, LinuxBbr]);
    let mut cases = Vec::new();
    for &link in &links {
        for &bytes in sizes {
            cases.extend(programs.iter().map(|&program| (link, bytes, program)));
        }
    }
    let mut trials = Vec::new();
    for seed in 0..selection.downloads.unwrap_or(options.amount(20) as u64) {
        trials.extend(cases.iter().map(|&(link, bytes, program)| Trial {
            link,
            programs: vec![program],
            seed,
            bytes,
            limit: LIMIT,
        }));
    }
    let results = runner.run(trials)?;
    let rows: Vec<_> = cases.into_iter().map(|case| row(case, &results)).collect();
    report.add("network_times", &rows, table(&rows) + &results.notes())
}

fn process_time(outcome: &Outcome) -> Option<Duration> {
    Some(outcome.flows[0].finished?.1 - outcome.flows[0].started)
}

fn transfer_time(outcome: &Outcome) -> Option<Duration> {
    Some(outcome.flows[0].finished?.0 - outcome.up.first_packet?)
}

fn row((link, bytes, program): (LinkSpec, u64, Program), results: &Results) -> Row {
    let spread = |program, time: fn(&Outcome) -> Option<Duration>| {
        let wanted = |it: &Trial| (it.link, it.bytes, it.programs[0]) == (link, bytes, program);
        let millis = |_: &_, it: &_| time(it).map_or(f64::INFINITY, |it| it.as_secs_f64() * 1e3);
        results.series(wanted, millis).map(|all| [median(all.clone()), percentile(all, 95)])
    };
    let process_ms = spread(program, process_time);
    let both = process_ms.zip(spread(LinuxBbr, process_time)).filter(|_| program != LinuxBbr);
    let over_linux_bbr = both.map(|(own, bbr)| [own[0] / bbr[0], own[1] / bbr[1]]);
    let met = over_linux_bbr.map(|ratios| ratios.iter().all(|&ratio| ratio <= 1.0));
    Row {
        link: link.to_string(),
        bytes,
        program: name_of(&program),
        process_ms,
        transfer_ms: spread(program, transfer_time),
        over_linux_bbr,
        met: met.filter(|_| program == Eddy),
    }
}

fn table(rows: &[Row]) -> String {
    let pair = |spread: Option<Spread>, decimals| {
        spread.map_or("-".into(), |both| both.map(|it| figure(Some(it), decimals)).join(" / "))
    };
    report::table(
        "Milliseconds for a download: median / 95th percentile",
        ["Download", "Program", "Whole process", "First packet to last byte", "Over BBR", "Target"],
        rows.iter().map(|row| {
            [
                format!("{}, {} MB", row.link, row.bytes as f64 / 1e6),
                row.program.clone(),
                pair(row.process_ms, 0),
                pair(row.transfer_ms, 0),
                pair(row.over_linux_bbr, 2),
                verdict(row.met),
            ]
        }),
    )
}
