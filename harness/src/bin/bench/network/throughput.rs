//! The share of a link's rate that one download gets, the handshake included.

use anyhow::Result;
use serde::Serialize;

use super::link::LinkSpec;
use super::program::Program::{self, Eddy, LinuxBbr, LinuxCubic, Quiche, Quinn};
use super::schedule::{Results, Runner};
use super::trial::Trial;
use crate::options::Options;
use crate::report::{self, Report, figure, verdict};
use crate::sampling::{median, median_ratio};

const LINKS: &[&str] = &[
    "south-korea",
    "usa",
    "india",
    "100/50/0",
    "100/50/0.1",
    "100/50/1",
    "500/100/0.01",
    "500/300/0",
];

/// Percentages of the link's rate and ratios, as medians over the seeds.
#[derive(Serialize)]
struct Row {
    link: String,
    eddy: Option<f64>,
    linux_bbr: Option<f64>,
    linux_cubic: Option<f64>,
    quinn: Option<f64>,
    quiche: Option<f64>,
    over_linux_bbr: Option<f64>,
    least_over_linux_bbr: f64,
    /// Over the better of quinn and quiche, where there is loss.
    over_quic_peers: Option<f64>,
    met: Option<bool>,
}

pub fn run(options: &Options, runner: &mut Runner, report: &mut Report) -> Result<()> {
    let selection = &options.network;
    let links = selection.links_or(if options.quick { &LINKS[..1] } else { LINKS });
    let mut trials = Vec::new();
    for &link in &links {
        let seconds = if link.mbit_per_s > 100.0 { 15 } else { 10 };
        let duration = selection.duration_or(if options.quick { 2 } else { seconds });
        for seed in 0..options.seeds() {
            // Without loss a seed changes nothing, and only the target's two sides are repeated.
            let is_due =
                |it: &Program| seed == 0 || link.is_lossy() || [Eddy, LinuxBbr].contains(it);
            let programs = selection.programs_or(Program::STACKS).into_iter().filter(is_due);
            trials.extend(programs.map(|it| Trial::endless(link, vec![it], seed, duration)));
        }
    }
    // Light runs fit beside each other, but not between heavy ones.
    trials.sort_by(|a, b| a.load().total_cmp(&b.load()));
    let results = runner.run(trials)?;
    let rows: Vec<_> = links.iter().map(|&link| row(link, &results)).collect();
    report.add("network_throughput", &rows, table(&rows) + &results.notes())
}

fn row(link: LinkSpec, results: &Results) -> Row {
    let series = |program| {
        let wanted = |trial: &Trial| trial.link == link && trial.programs == [program];
        results.series(wanted, |trial, outcome| trial.percent(&outcome.flows[0]))
    };
    let over = |other| Some(median_ratio(&series(Eddy)?, &series(other)?, |&percent| percent));
    let least_over_linux_bbr = if link.country == Some("india") { 1.1 } else { 0.97 };
    let over_quic_peers = over(Quinn).zip(over(Quiche)).map(|(a, b)| a.min(b));
    let over_quic_peers = over_quic_peers.filter(|_| link.is_lossy());
    let is_ahead = if link.is_lossy() { over_quic_peers.map(|it| it > 1.0) } else { Some(true) };
    let keeps_up = over(LinuxBbr).map(|ratio| ratio >= least_over_linux_bbr);
    Row {
        link: link.to_string(),
        eddy: series(Eddy).map(median),
        linux_bbr: series(LinuxBbr).map(median),
        linux_cubic: series(LinuxCubic).map(median),
        quinn: series(Quinn).map(median),
        quiche: series(Quiche).map(median),
        over_linux_bbr: over(LinuxBbr),
        least_over_linux_bbr,
        over_quic_peers,
        met: if keeps_up == Some(false) { keeps_up } else { keeps_up.and(is_ahead) },
    }
}

fn table(rows: &[Row]) -> String {
    report::table(
        "Percent of the link's rate, with the handshake",
        [
            "Link",
            "Eddy",
            "Linux BBR",
            "Linux Cubic",
            "quinn",
            "quiche",
            "Over BBR",
            "At least",
            "Over quinn and quiche",
            "Target",
        ],
        rows.iter().map(|row| {
            [
                row.link.clone(),
                figure(row.eddy, 1),
                figure(row.linux_bbr, 1),
                figure(row.linux_cubic, 1),
                figure(row.quinn, 1),
                figure(row.quiche, 1),
                figure(row.over_linux_bbr, 3),
                row.least_over_linux_bbr.to_string(),
                figure(row.over_quic_peers, 3),
                verdict(row.met),
            ]
        }),
    )
}
