//! The processor time that each GB of a download costs on a link that is not the processor's limit.

use anyhow::Result;
use serde::Serialize;

use super::program::Program::{Eddy, LinuxBbr, LinuxCubic};
use super::schedule::Runner;
use super::trial::{Outcome, Trial};
use crate::contender::name_of;
use crate::options::Options;
use crate::report::{self, Contest, Report, Target, Unit, figure};

/// Seconds for each GB, as medians over the seeds.
#[derive(Serialize)]
struct Row {
    link: String,
    program: String,
    sender: Option<f64>,
    receiver: Option<f64>,
    /// The kernel receives a packet within the link's call that delivers it. For TCP that includes
    /// writing the ACK, and at the sender most of the sending, which no program is charged for.
    link_threads: Option<f64>,
    all: Option<f64>,
}

type Figure = fn(&Outcome) -> f64;

const SENDER: Figure = |it| it.server_time.as_secs_f64();
const RECEIVER: Figure = |it| it.flows[0].processor.map_or(f64::NAN, |time| time.as_secs_f64());
const LINK: Figure = |it| (it.up.processor_time + it.down.processor_time).as_secs_f64();
const ALL: Figure = |it| SENDER(it) + RECEIVER(it) + LINK(it);

pub fn run(options: &Options, runner: &mut Runner, report: &mut Report) -> Result<()> {
    let selection = &options.network;
    let programs = selection.programs_or(&[Eddy, LinuxBbr, LinuxCubic]);
    let duration = selection.duration_or(if options.quick { 1 } else { 10 });
    let mut rows = Vec::new();
    for link in selection.links_or(&[if options.quick { "20/20/0" } else { "500/20/0" }]) {
        let trial =
            |seed| programs.iter().map(move |&it| Trial::endless(link, vec![it], seed, duration));
        let results = runner.run((0..options.seeds()).flat_map(trial).collect())?;
        let [sender, receiver, link_threads, all] = [SENDER, RECEIVER, LINK, ALL].map(|seconds| {
            let mut contest = Contest::new(Unit::ProcessorSecondsAGigabyte);
            for &program in &programs {
                let cost = |_: &Trial, it: &Outcome| seconds(it) * 1e9 / it.flows[0].bytes as f64;
                if let Some(costs) = results.series(|trial| trial.programs[0] == program, cost) {
                    contest.add(name_of(&program), program != Eddy, costs);
                }
            }
            contest
        });
        for (who, contest) in
            [("sender", &sender), ("receiver", &receiver), ("both and the kernel", &all)]
        {
            let work = format!("Processor time at {link}: {who}");
            let score = contest.against_best_peer(&work, "eddy", Target::AtMost(1.0));
            report.score(score.map(|score| report::Score { against_is_best_peer: false, ..score }));
        }
        rows.extend(programs.iter().map(name_of).map(|program| Row {
            link: link.to_string(),
            sender: sender.median(&program),
            receiver: receiver.median(&program),
            link_threads: link_threads.median(&program),
            all: all.median(&program),
            program,
        }));
    }
    report.add("network_processor", &rows, table(&rows))
}

fn table(rows: &[Row]) -> String {
    report::table(
        "Seconds of processor time for each GB",
        ["Link", "Program", "Sender", "Receiver", "Link, with the kernel's receiving", "All"],
        rows.iter().map(|row| {
            let [a, b, c, d] =
                [row.sender, row.receiver, row.link_threads, row.all].map(|it| figure(it, 2));
            [row.link.clone(), row.program.clone(), a, b, c, d]
        }),
    )
}
