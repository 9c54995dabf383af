//! Eddy's default settings on simulated links, against their targets.

mod cases;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use self::cases::Case;
use crate::options::Options;
use crate::report::{self, Report, figure, verdict};
use crate::sampling::median;

/// The case of a quick run, which simulates few bytes.
const QUICK_CASE: &str = "policer";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// A target is met if every seed meets it.
#[derive(Serialize)]
struct Row {
    case: String,
    figure: &'static str,
    median: f64,
    worst: f64,
    target: Bound,
    met: bool,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let filter = options.cases.as_deref().unwrap_or(if options.quick { QUICK_CASE } else { "" });
    let mut cases = cases::all(options.drawn);
    cases.retain(|case| case.name.contains(filter));
    ensure!(!cases.is_empty(), "no case has {filter:?} in its name");
    let runs: Vec<_> =
        cases.iter().flat_map(|case| (0..options.seeds()).map(move |seed| (case, seed))).collect();
    let figures = on_all_cores(&runs, |&(case, seed)| {
        (case.measure)(seed).with_context(|| format!("{}, seed {seed}", case.name))
    })?;
    let by_case = cases.iter().zip(figures.chunks(options.seeds() as usize));
    let rows: Vec<_> = by_case.flat_map(|(case, by_seed)| rows(case, by_seed)).collect();
    report.add("simulated", &rows, table(&rows, options.seeds()))
}

/// The results of `work`, in the order of `items`.
fn on_all_cores<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (next, cores) = (AtomicUsize::new(0), thread::available_parallelism()?.get());
    let worker = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indexes.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results = Vec::new();
    thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map(|part| results.extend(part)))
    })
    .map_err(|_| anyhow!("a simulation panicked"))?;
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn rows(case: &Case, by_seed: &[Vec<f64>]) -> Vec<Row> {
    let row = |(index, &(figure, target)): (usize, &(&'static str, Bound))| {
        let values = || by_seed.iter().map(|figures| figures[index]);
        let (worst, met) = match target {
            Bound::AtLeast(least) => {
                (values().fold(f64::INFINITY, f64::min), values().all(|it| it >= least))
            }
            Bound::AtMost(most) => (values().fold(0.0, f64::max), values().all(|it| it <= most)),
        };
        Row { case: case.name.clone(), figure, median: median(values()), worst, target, met }
    };
    case.targets.iter().enumerate().map(row).collect()
}

fn table(rows: &[Row], seeds: u64) -> String {
    report::table(
        &format!("Simulated with default settings, over {seeds} seeds"),
        ["Case", "Figure", "Median", "Worst", "Bound", "Target"],
        rows.iter().map(|row| {
            [
                row.case.clone(),
                row.figure.into(),
                figure(Some(row.median), 2),
                figure(Some(row.worst), 2),
                match row.target {
                    Bound::AtLeast(least) => format!("≥ {least}"),
                    Bound::AtMost(most) => format!("≤ {most}"),
                },
                verdict(Some(row.met)),
            ]
        }),
    )
}
