//! The talk's tables, with Eddy's figures beside those of Google's desktop users.

use anyhow::Result;
use eddy_sim::series::quantile;
use serde::Serialize;

use super::client::{LIMIT, Visited};
use super::series::{Outcome, Series};
use super::{PROGRAMS, Work};
use crate::contender::name_of;
use crate::network::link::LinkSpec;
use crate::network::program::Program::{self, Eddy, LinuxBbr, LinuxCubic};
use crate::report::{self, Report, figure};

/// The columns of the talk's Tables 1 and 2: the mean, and then percentiles.
const LATENCY_COLUMNS: [&str; 9] =
    ["", "Mean", "1 %", "5 %", "10 %", "50 %", "90 %", "95 %", "99 %"];
const REBUFFER_COLUMNS: [&str; 7] = ["", "Mean", "50 %", "93 %", "94 %", "95 %", "99 %"];
/// Google's reductions in percent, for those columns.
const SEARCH: [f64; 8] = [8.0, 0.4, 1.3, 1.4, 1.5, 5.8, 10.3, 16.7];
const VIDEO: [f64; 8] = [8.0, 1.2, 3.1, 3.3, 4.6, 8.4, 9.0, 10.6];
const REBUFFER: [f64; 6] = [18.0, f64::NAN, 100.0, 70.4, 60.0, 18.5];
/// Table 3: the reductions of the mean search latency and the mean rebuffer rate.
const BY_COUNTRY: [(&str, f64, f64); 3] =
    [("south-korea", 1.3, 0.0), ("usa", 3.4, 4.1), ("india", 13.2, 22.1)];

#[derive(Clone, Copy)]
struct Measure {
    name: &'static str,
    work: Work,
    of: fn(&Visited) -> f64,
}

const fn latency(name: &'static str, work: Work) -> Measure {
    Measure { name, work, of: |it| it.latency.as_secs_f64() * 1e3 }
}

const NEW: Measure = latency("Search, new, ms", Work::NewSearch);
const RETURNING: Measure = latency("Search, returning, ms", Work::ReturningSearch);
const PAGE: Measure = latency("Page, ms", Work::Page);
const VIDEO_START: Measure = latency("Video latency, ms", Work::Video);
/// A video that never began has stood still all the time.
const STALLS: Measure = Measure {
    name: "Rebuffer rate, %",
    work: Work::Video,
    of: |it| 100.0 * it.rebuffer_rate.unwrap_or(1.0),
};

#[derive(Serialize)]
struct Row {
    link: String,
    program: String,
    work: Work,
    latency_ms: f64,
    rebuffer_rate: Option<f64>,
    had_zero_rtt: bool,
}

struct Results<'a>(&'a [(Series, Outcome)]);

pub fn add(all: &[(Series, Outcome)], report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for (series, outcome) in all {
        rows.extend(outcome.visits.iter().map(|it| Row {
            link: series.link.to_string(),
            program: name_of(&series.program),
            work: series.work,
            latency_ms: it.latency.as_secs_f64() * 1e3,
            rebuffer_rate: it.rebuffer_rate,
            had_zero_rtt: it.had_zero_rtt,
        }));
    }
    let results = Results(all);
    let latencies: [(_, &[f64]); 4] =
        [(RETURNING, &SEARCH), (NEW, &[]), (VIDEO_START, &VIDEO), (PAGE, &[])];
    let tables = [
        results.by_percentile("Table 1: latency", LATENCY_COLUMNS, &latencies),
        results.by_percentile("Table 2: rebuffering", REBUFFER_COLUMNS, &[(STALLS, &REBUFFER)]),
        results.by_country(),
        results.processor(),
        results.notes(&rows),
    ];
    report.add("deployment", &rows, tables.join("\n"))
}

/// A reduction in percent. There is none where TCP has nothing to reduce.
fn reduction(eddy: Option<f64>, tcp: Option<f64>) -> String {
    figure(eddy.zip(tcp.filter(|&it| it > 0.0)).map(|(eddy, tcp)| 100.0 * (1.0 - eddy / tcp)), 1)
}

impl Results<'_> {
    fn outcomes(
        &self,
        work: Work,
        program: Program,
        link: Option<LinkSpec>,
    ) -> impl Iterator<Item = &Outcome> {
        let is_wanted = move |it: &Series| {
            (it.work, it.program) == (work, program) && link.is_none_or(|link| it.link == link)
        };
        self.0.iter().filter(move |(series, _)| is_wanted(series)).map(|(_, outcome)| outcome)
    }

    /// The statistic that heads a `column`, on one link or on all.
    fn value(
        &self,
        it: Measure,
        who: Program,
        link: Option<LinkSpec>,
        column: &str,
    ) -> Option<f64> {
        let visits = self.outcomes(it.work, who, link).flat_map(|outcome| &outcome.visits);
        let values: Vec<_> = visits.map(it.of).collect();
        match column.trim_end_matches(" %").parse::<f64>() {
            Ok(percent) => quantile(values, percent / 100.0),
            Err(_) => Some(values.iter().sum::<f64>() / values.len() as f64),
        }
    }

    fn by_percentile<const N: usize>(
        &self,
        title: &str,
        columns: [&str; N],
        measures: &[(Measure, &[f64])],
    ) -> String {
        let row = |name: String, cell: &dyn Fn(usize) -> String| {
            std::array::from_fn(|column| if column == 0 { name.clone() } else { cell(column) })
        };
        let mut rows = Vec::new();
        for &(measure, google) in measures {
            let value = |who, column: usize| self.value(measure, who, None, columns[column]);
            rows.push(row(format!("{}: eddy", measure.name), &|it| figure(value(Eddy, it), 0)));
            for tcp in [LinuxCubic, LinuxBbr] {
                let name = format!("  % less than {}", name_of(&tcp));
                rows.push(row(name, &|it| reduction(value(Eddy, it), value(tcp, it))));
            }
            if !google.is_empty() {
                let theirs = |it: usize| figure(Some(google[it - 1]).filter(|it| !it.is_nan()), 1);
                rows.push(row("  Google, % less than Cubic".into(), &theirs));
            }
        }
        report::table(&format!("{title}, over all links"), columns, rows)
    }

    fn by_country(&self) -> String {
        let mut links: Vec<_> = self.0.iter().map(|(series, _)| series.link).collect();
        links.sort_by_key(|link| (link.shape().delay, link.to_string()));
        links.dedup();
        let mut rows = Vec::new();
        for link in links {
            let google = BY_COUNTRY.iter().find(|it| Some(it.0) == link.country);
            let (search, rebuffer) = google.map(|it| (it.1, it.2)).unzip();
            let measures = [
                (RETURNING, search),
                (NEW, None),
                (PAGE, None),
                (VIDEO_START, None),
                (STALLS, rebuffer),
            ];
            rows.extend(measures.map(|(measure, google)| {
                let [eddy, cubic, bbr] =
                    PROGRAMS.map(|it| self.value(measure, it, Some(link), "Mean"));
                [
                    format!("{link}: {}", measure.name),
                    figure(eddy, 1),
                    figure(cubic, 1),
                    figure(bbr, 1),
                    reduction(eddy, cubic),
                    reduction(eddy, bbr),
                    figure(google, 1),
                ]
            }));
        }
        let columns = ["", "Eddy", "Cubic", "BBR", "% less than Cubic", "than BBR", "Google"];
        report::table("Table 3: means by country", columns, rows)
    }

    fn processor(&self) -> String {
        let seconds_per_gb = |program, time: fn(&Outcome) -> f64| {
            let outcomes = || self.outcomes(Work::Video, program, None);
            let bytes: u64 = outcomes().flat_map(|it| &it.visits).map(|it| it.bytes).sum();
            outcomes().map(time).sum::<f64>() * 1e9 / bytes as f64
        };
        let row = |name: &str, time: fn(&Outcome) -> f64| {
            let [eddy, cubic, bbr] = PROGRAMS.map(|program| seconds_per_gb(program, time));
            let [a, b, c, d, e] = [eddy, cubic, bbr, eddy / cubic, eddy / bbr];
            [
                name.into(),
                format!("{a:.1}"),
                format!("{b:.1}"),
                format!("{c:.1}"),
                format!("{d:.2}"),
                format!("{e:.2}"),
            ]
        };
        report::table(
            "Seconds of processor time for each GB of video. Google's servers took twice TCP's.",
            ["", "Eddy", "Cubic", "BBR", "Times Cubic", "Times BBR"],
            [
                row("The server's process", |it| it.server_time.as_secs_f64()),
                row("With the link, where the kernel receives", |it| {
                    (it.server_time + it.link_time).as_secs_f64()
                }),
            ],
        )
    }

    fn notes(&self, rows: &[Row]) -> String {
        let returning =
            || self.outcomes(Work::ReturningSearch, Eddy, None).flat_map(|it| &it.visits);
        let (early, all) = (returning().filter(|it| it.had_zero_rtt).count(), returning().count());
        let cut = rows.iter().filter(|it| it.latency_ms >= LIMIT.as_secs_f64() * 1e3).count();
        let lateness = self.0.iter().map(|(_, outcome)| outcome.lateness).max().unwrap_or_default();
        format!(
            "{early} of Eddy's {all} returning searches had 0-RTT, from a server that had been restarted.\n\
             {cut} of {} visits had not loaded after {LIMIT:?}, and count as that.\n\
             In the worst series the link delivered {lateness:.1?} late on average.\n",
            rows.len()
        )
    }
}
