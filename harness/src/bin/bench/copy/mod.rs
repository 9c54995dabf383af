//! `eddy cp` beside rsync, scp and qcp, through a real sshd.

mod run;
mod work;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use self::run::{RATE, Sample, Tool};
use self::work::Work;
use crate::contender::name_of;
use crate::options::{Options, chosen};
use crate::report::{self, Report, figure, percent};
use crate::sampling::{interleave, median, median_ratio};

#[derive(clap::Args)]
#[group(id = "copy")]
pub struct Selection {
    /// What to copy [default: all]
    #[arg(long, value_delimiter = ',')]
    works: Vec<Work>,
    /// The programs; qcp runs only if it is on the path [default: all]
    #[arg(long, value_delimiter = ',')]
    tools: Vec<Tool>,
}

/// Times are the medians of the rounds, and the other figures the worst.
#[derive(Serialize)]
struct Row {
    work: String,
    tool: String,
    seconds: f64,
    times_the_first: f64,
    percent_of_link: Option<f64>,
    percent_sent: Option<f64>,
    peak_megabytes: Option<[f64; 2]>,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for work in chosen(Work::value_variants(), &options.copy.works) {
        let folder = tempfile::tempdir()?;
        let bytes = work.make(&folder.path().join("data"), options)? as f64;
        let mut tools = chosen(Tool::value_variants(), &options.copy.tools);
        tools.retain(|tool| tool.suits(work));
        let samples =
            interleave(&mut tools, options.rounds(3), |tool| measure(*tool, work, folder.path()))?;
        for (tool, runs) in tools.iter().zip(&samples) {
            let seconds = median(runs.iter().map(|run| run.seconds));
            let peak = |end: usize| {
                runs.iter().map(|run| run.peak_memory[end]).max().unwrap_or(0) as f64 / 1e6
            };
            rows.push(Row {
                work: name_of(&work),
                tool: name_of(tool),
                seconds,
                times_the_first: median_ratio(runs, &samples[0], |run| run.seconds),
                percent_of_link: (work.crosses_link() && !work.is_rerun())
                    .then(|| 800.0 * bytes / seconds / RATE),
                percent_sent: runs
                    .iter()
                    .filter_map(|run| run.link_bytes)
                    .max()
                    .map(|it| 100.0 * it as f64 / bytes),
                peak_megabytes: (*tool == Tool::Eddy).then(|| [peak(0), peak(1)]),
            });
        }
    }
    report.add("copy", &rows, table(&rows))
}

/// Also checks the copy, with `diff`, or for a sparse file by its ends.
fn measure(tool: Tool, work: Work, folder: &Path) -> Result<Sample> {
    let (source, destination) = (folder.join("data"), tempfile::tempdir_in(folder)?);
    let copy = destination.path().join("data");
    if work.is_rerun() {
        run::run(Command::new("cp").arg("-a").args([&source, &copy]))?;
        // rsync overlooks a change within the second of the last one.
        std::thread::sleep(std::time::Duration::from_secs(1));
        work.change(&source)?;
    }
    // Every program finds the files in the page cache, whatever the system has dropped from it.
    let mut read = Command::new("sh");
    run::run(
        read.args(["-c", "find . -type f -size -3G -exec cat {} + >/dev/null"]).current_dir(folder),
    )?;
    let sample = tool.copy(work, &source, destination.path())?;
    let files = [&source, &copy].map(|it| it.join("file"));
    match work.is_sparse() {
        true => run::run(
            Command::new("cmp")
                .arg(format!("-i{}", fs::metadata(&files[0])?.len() - 1_000_000_000))
                .args(files),
        )?,
        false => run::run(Command::new("diff").arg("-rq").args([&source, &copy]))?,
    }
    Ok(sample)
}

fn table(rows: &[Row]) -> String {
    report::table(
        "Copies to the disk, over ssh; the link has 500 Mbit/s, 100 ms and 0.1 % loss",
        [
            "Work",
            "Program",
            "Seconds",
            "Times the first",
            "Of the link",
            "On the link, of the size",
            "Peak MB, near and far",
        ],
        rows.iter().map(|row| {
            [
                row.work.clone(),
                row.tool.clone(),
                figure(Some(row.seconds), 2),
                figure(Some(row.times_the_first), 2),
                percent(row.percent_of_link),
                percent(row.percent_sent),
                row.peak_megabytes.map_or("-".into(), |[near, far]| format!("{near:.0}, {far:.0}")),
            ]
        }),
    )
}
