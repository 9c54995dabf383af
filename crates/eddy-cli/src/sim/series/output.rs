//! The results of many runs as text, JSON, CSV and a plot.

use eddy_sim::plot::{self, Distribution, Panel};
use eddy_sim::series::quantile;
use serde_json::{Map, Value, json};

use super::{Group, MEASURES, Results};
use crate::sim::summary::{short, table};

/// The first column of the CSV, so that a script can tell a later form.
const CSV_FORMAT: u32 = 1;
const PERCENTILES: [u8; 7] = [1, 5, 10, 50, 90, 95, 99];
/// Indices of [`MEASURES`]. Latency, goodput and rebuffering are plotted.
const LATENCY: usize = 0;
const GOODPUT: usize = 1;
const PLOTTED: usize = 3;

impl Group {
    /// A run without the measure is left out. But one that did not finish while others did is the slowest
    /// of all, and its latency counts as infinite.
    fn values(&self, measure: usize) -> impl Iterator<Item = f64> {
        let counts =
            measure == LATENCY && self.runs.iter().any(|run| run.values[LATENCY].is_some());
        self.runs
            .iter()
            .filter_map(move |run| run.values[measure].or(counts.then_some(f64::INFINITY)))
    }

    fn percentile(&self, measure: usize, percent: u8) -> Option<f64> {
        quantile(self.values(measure), f64::from(percent) / 100.0)
    }

    /// The measures that some run has, each with the number of those runs, the mean and the percentiles.
    fn spreads(&self) -> impl Iterator<Item = (usize, usize, f64, [f64; PERCENTILES.len()])> {
        (0..MEASURES.len()).filter_map(|measure| {
            let count = Some(self.values(measure).count()).filter(|&count| count > 0)?;
            let percentiles =
                PERCENTILES.map(|percent| self.percentile(measure, percent).unwrap_or_default());
            Some((measure, count, self.values(measure).sum::<f64>() / count as f64, percentiles))
        })
    }

    fn incomplete(&self) -> usize {
        self.runs.iter().filter(|run| !run.complete).count()
    }

    fn plugin_failures(&self) -> usize {
        self.runs.iter().filter(|run| run.plugin_failed).count()
    }
}

fn shown(value: f64) -> String {
    if value.is_finite() { short(value) } else { "unfinished".into() }
}

/// RFC 4180 §2.
fn csv_field(text: &str) -> String {
    if text.contains(['"', ',', '\r', '\n']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}

impl Results {
    fn flows(&self) -> usize {
        self.groups.iter().map(|group| group.flow).max().unwrap_or(0)
    }

    pub(super) fn to_text(&self) -> String {
        let mut text = format!("{}\n", self.title);
        for group in &self.groups {
            let name = match &*self.sweep.values[group.value] {
                "" => format!("flow {}", group.flow),
                value => format!("{}, flow {}", value.escape_debug(), group.flow),
            };
            let head = [name, "runs".into(), "mean".into()].into_iter();
            let mut rows =
                vec![head.chain(PERCENTILES.map(|percent| format!("{percent} %"))).collect()];
            rows.extend(group.spreads().map(|(measure, count, mean, percentiles)| {
                let start = [MEASURES[measure].title.into(), count.to_string(), shown(mean)];
                start.into_iter().chain(percentiles.map(shown)).collect::<Vec<_>>()
            }));
            text += &format!("\n{}", table(&rows, false));
            if let count @ 1.. = group.incomplete() {
                text += &format!("{count} of {} runs did not complete.\n", group.runs.len());
            }
            if let count @ 1.. = group.plugin_failures() {
                text += &format!(
                    "In {count} of them a plugin failed, and the built-in algorithm took over.\n"
                );
            }
        }
        text
    }

    pub(super) fn to_json(&self) -> Value {
        let group = |group: &Group| {
            let value =
                Some(&self.sweep.values[group.value]).filter(|_| !self.sweep.setting.is_empty());
            let mut fields = json!({
                "value": value,
                "flow": group.flow,
                "runs": group.runs.len(),
                "incomplete": group.incomplete(),
                "plugin_failures": group.plugin_failures(),
            });
            for (measure, count, mean, percentiles) in group.spreads() {
                let all = PERCENTILES
                    .iter()
                    .zip(percentiles)
                    .map(|(percent, it)| (format!("p{percent}"), it.into()));
                let start = [("runs".into(), count.into()), ("mean".into(), mean.into())];
                fields[MEASURES[measure].key] =
                    start.into_iter().chain(all).collect::<Map<_, _>>().into();
            }
            fields
        };
        let setting = Some(&self.sweep.setting).filter(|it| !it.is_empty());
        json!({ "setting": setting, "series": self.groups.iter().map(group).collect::<Value>() })
    }

    pub(super) fn to_csv(&self) -> String {
        let mut csv = format!(
            "format,setting,value,seed,flow,complete,{},plugin_failed\n",
            MEASURES.map(|it| it.key).join(",")
        );
        for group in &self.groups {
            let [setting, value] =
                [&self.sweep.setting, &self.sweep.values[group.value]].map(|it| csv_field(it));
            for run in &group.runs {
                let values = run
                    .values
                    .map(|it| it.map(|it| format!("{it:.4}")).unwrap_or_default())
                    .join(",");
                csv += &format!(
                    "{CSV_FORMAT},{setting},{value},{},{},{},{values},{}\n",
                    run.seed, group.flow, run.complete, run.plugin_failed
                );
            }
        }
        csv
    }

    pub(super) fn to_svg(&self) -> String {
        if self.sweep.setting.is_empty() { self.distributions() } else { self.over_values() }
    }

    /// Of the latency, or of the goodput if no flow has ended.
    fn distributions(&self) -> String {
        let has_latency = self.groups.iter().any(|group| group.values(LATENCY).next().is_some());
        let measure = if has_latency { LATENCY } else { GOODPUT };
        let line = |(style, group): (usize, &Group)| Distribution {
            label: format!("flow {}", group.flow),
            style,
            values: group.values(measure).collect(),
        };
        let axes = [MEASURES[measure].title, "Share of runs (%)"];
        plot::cdf(&self.title, axes, self.groups.iter().enumerate().map(line).collect())
    }

    fn over_values(&self) -> String {
        let has_seeds = self.groups.iter().any(|group| group.runs.len() > 1);
        let shown = &[(50, "median"), (5, "5th percentile"), (95, "95th percentile")]
            [..if has_seeds { 3 } else { 1 }];
        let series = || (1..=self.flows()).flat_map(|flow| shown.iter().map(move |it| (flow, it)));
        let labels: Vec<_> =
            series().map(|(flow, (_, name))| format!("flow {flow}, {name}")).collect();
        let panel = |measure: usize| {
            let line = |(flow, &(percent, _))| {
                let own = self.groups.iter().filter(|group| group.flow == flow);
                own.filter_map(|it| Some((it.value as f64, it.percentile(measure, percent)?)))
                    .filter(|point| point.1.is_finite())
                    .collect()
            };
            let lines: Vec<Vec<_>> = series().map(line).collect();
            lines
                .iter()
                .any(|line| !line.is_empty())
                .then(|| Panel::lines(MEASURES[measure].title, lines))
        };
        let x = (&*self.sweep.setting, &self.sweep.values[..]);
        plot::over_values(&self.title, &labels, x, (0..PLOTTED).filter_map(panel).collect())
    }
}
