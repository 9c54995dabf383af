//! `eddy get` over one or two shaped links between network namespaces.

use anyhow::Result;
use harness::links::{Links, MBIT_PER_S, Use};
use serde::Serialize;

use crate::options::Options;
use crate::report::{self, Report};
use crate::sampling::{interleave, median, median_ratio};

const CASES: [(&str, Use); 4] = [
    ("one path", Use::First),
    ("two paths", Use::Both),
    ("two, the first lost halfway", Use::Losing(0)),
    ("two, the second lost halfway", Use::Losing(1)),
];

/// Speeds are the medians of the rounds; the other figures are the worst.
#[derive(Serialize)]
struct Row {
    case: &'static str,
    mbit_per_s: f64,
    times_one_path: f64,
    longest_pause_ms: f64,
    percent_copied: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (bytes, rounds) = (options.bytes(50), options.rounds(3));
    let samples =
        interleave(&mut CASES.clone(), rounds, |(_, how)| Links::new(bytes as usize)?.fetch(*how))?;
    let rows = CASES.iter().zip(&samples).map(|(&(case, _), runs)| {
        let worst = |value: &dyn Fn(&_) -> f64| runs.iter().map(value).fold(0.0, f64::max);
        Row {
            case,
            mbit_per_s: median(runs.iter().map(|run| bytes as f64 * 8e-6 / run.stats.seconds)),
            times_one_path: median_ratio(&samples[0], runs, |run| run.stats.seconds),
            longest_pause_ms: worst(&|run| run.longest_pause.as_secs_f64() * 1e3),
            percent_copied: worst(&|run| {
                run.stats.stream_bytes_copied as f64 * 100.0 / bytes as f64
            }),
        }
    });
    let rows: Vec<_> = rows.collect();
    report.add("multipath", &rows, table(&rows))
}

fn table(rows: &[Row]) -> String {
    report::table(
        &format!("`eddy get` over links of {MBIT_PER_S} Mbit/s"),
        ["Paths", "Mbit/s", "Times one path", "Longest pause, ms", "Copied"],
        rows.iter().map(|row| {
            [
                row.case.into(),
                format!("{:.1}", row.mbit_per_s),
                format!("{:.2}", row.times_one_path),
                format!("{:.0}", row.longest_pause_ms),
                format!("{:.2} %", row.percent_copied),
            ]
        }),
    )
}
