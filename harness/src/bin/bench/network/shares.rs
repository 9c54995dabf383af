//! How a download and a Linux Cubic flow that start together divide a link.

use anyhow::Result;
use serde::Serialize;

use super::link::LinkSpec;
use super::program::Program::{self, Eddy, LinuxBbr, LinuxCubic};
use super::schedule::{Results, Runner};
use super::trial::{Outcome, Trial};
use crate::contender::name_of;
use crate::options::Options;
use crate::report::{self, Report, figure, verdict};
use crate::sampling::median;

const LINKS: &[&str] = &["50/30/0/0.25", "50/30/0/1", "50/30/0/2", "50/30/0/4"];
/// The least that each of the two should keep, in percent.
const LEAST_SHARE: f64 = 30.0;

/// Medians over the seeds.
#[derive(Serialize)]
struct Row {
    link: String,
    program: String,
    /// Of the bytes that the two flows received. Cubic has the rest.
    percent: Option<f64>,
    /// What both received, of the link's rate.
    percent_used: Option<f64>,
    met: Option<bool>,
}

pub fn run(options: &Options, runner: &mut Runner, report: &mut Report) -> Result<()> {
    let selection = &options.network;
    let links = selection.links_or(if options.quick { &LINKS[1..2] } else { LINKS });
    let programs = selection.programs_or(&[Eddy, LinuxBbr]);
    let duration = selection.duration_or(if options.quick { 2 } else { 20 });
    let cases = || links.iter().flat_map(|&link| programs.iter().map(move |&it| (link, it)));
    let trials = (0..options.seeds()).flat_map(|seed| {
        cases().map(move |(link, it)| Trial::endless(link, vec![it, LinuxCubic], seed, duration))
    });
    let results = runner.run(trials.collect())?;
    let rows: Vec<_> = cases().map(|(link, program)| row(link, program, &results)).collect();
    report.add("network_shares", &rows, table(&rows) + &results.notes())
}

fn row(link: LinkSpec, program: Program, results: &Results) -> Row {
    let wanted = |trial: &Trial| trial.link == link && trial.programs[0] == program;
    let used = |trial: &Trial, it: &Outcome| it.flows.iter().map(|it| trial.percent(it)).sum();
    let share = |trial: &Trial, it: &Outcome| 100.0 * trial.percent(&it.flows[0]) / used(trial, it);
    let percent = results.series(wanted, share).map(median);
    let met = percent.map(|percent| (LEAST_SHARE..=100.0 - LEAST_SHARE).contains(&percent));
    Row {
        link: link.to_string(),
        program: name_of(&program),
        percent,
        percent_used: results.series(wanted, used).map(median),
        met: met.filter(|_| program == Eddy),
    }
}

fn table(rows: &[Row]) -> String {
    report::table(
        &format!("Percent of the bytes beside Linux's Cubic: each should keep {LEAST_SHARE}"),
        ["Link", "Program", "Its share", "Cubic's share", "Link used", "Target"],
        rows.iter().map(|row| {
            [
                row.link.clone(),
                row.program.clone(),
                figure(row.percent, 1),
                figure(row.percent.map(|percent| 100.0 - percent), 1),
                figure(row.percent_used, 1),
                verdict(row.met),
            ]
        }),
    )
}
