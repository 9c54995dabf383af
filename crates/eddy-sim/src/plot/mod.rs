//! Results as pictures.
//!
//! The module is not part of the API. It is public for `eddy sim` and the plugin bridge's tests, which
//! draw with it.

mod chart;

use std::time::Duration;

use crate::scenario::{FlowReport, Report, Sample};
use chart::Chart;
pub use chart::{Panel, Point};

/// Throughput is averaged over about this fraction of a run.
const THROUGHPUT_BINS: u32 = 100;

impl Report {
    /// An SVG plot of each flow's throughput, congestion window and RTT over time. `labels` name
    /// the flows in the legend.
    pub fn to_svg(&self, title: &str, labels: &[String]) -> String {
        let lines =
            |line: &dyn Fn(&FlowReport) -> Vec<Point>| self.flows.iter().map(line).collect();
        let sampled = |value: fn(&Sample) -> f64| {
            lines(&|flow| flow.samples.iter().map(|it| (it.at.as_secs_f64(), value(it))).collect())
        };
        let bin = self.elapsed / THROUGHPUT_BINS;
        let panels = vec![
            Panel::lines("Throughput (Mbit/s)", lines(&|flow| throughput(flow, bin))),
            Panel::lines("Congestion window (kB)", sampled(|it| it.window as f64 / 1e3)),
            Panel::lines("Smoothed RTT (ms)", sampled(|it| it.rtt.as_secs_f64() * 1e3)),
        ];
        let x = 0.0..self.elapsed.as_secs_f64();
        Chart::new(title, labels, ("Virtual time (s)", x), panels).to_svg()
    }
}

/// An SVG picture of `panels`, one above the other, whose x is virtual time in seconds.
pub fn over_time(title: &str, labels: &[String], panels: Vec<Panel>) -> String {
    let points = panels.iter().flat_map(|panel| panel.lines.iter().flatten());
    let x = 0.0..points.map(|point| point.0).fold(0.0, f64::max);
    Chart::new(title, labels, ("Virtual time (s)", x), panels).to_svg()
}

/// An SVG picture of `panels` whose x counts the `values` of a `setting`, from 0. Numbers with one unit
/// are drawn to scale. Any others stand side by side, and are not joined by lines.
pub fn over_values(
    title: &str,
    labels: &[String],
    (setting, values): (&str, &[String]),
    mut panels: Vec<Panel>,
) -> String {
    let Some((numbers, unit)) = numbers_of(values) else {
        panels.iter_mut().for_each(|panel| panel.joined = false);
        let x = -0.2..values.len() as f64 - 0.8;
        return Chart { x_names: values, ..Chart::new(title, labels, (setting, x), panels) }
            .to_svg();
    };
    for line in panels.iter_mut().flat_map(|panel| &mut panel.lines) {
        line.iter_mut().for_each(|point| point.0 = numbers[point.0 as usize]);
        line.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let x =
        numbers.iter().copied().fold(f64::MAX, f64::min)..numbers.into_iter().fold(0.0, f64::max);
    let x_title = if unit.is_empty() { setting.into() } else { format!("{setting} ({unit})") };
    Chart::new(title, labels, (&x_title, x), panels).to_svg()
}

/// Two or more numbers, and the unit that they all have.
fn numbers_of(values: &[String]) -> Option<(Vec<f64>, &str)> {
    let unit = values.get(1)?.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let number =
        |value: &String| value.strip_suffix(unit)?.parse().ok().filter(|it: &f64| it.is_finite());
    Some((values.iter().map(number).collect::<Option<_>>()?, unit.trim()))
}

/// A list of values, for a [`cdf`].
#[derive(Debug)]
pub struct Distribution {
    /// Its name in the legend.
    pub label: String,
    /// The number of its colour and dashes. Sixteen differ.
    pub style: usize,
    /// In any order. An infinite one counts, but the line ends before it.
    pub values: Vec<f64>,
}

/// An SVG plot of cumulative distributions.
pub fn cdf(
    title: &str,
    [x_title, y_title]: [&'static str; 2],
    series: Vec<Distribution>,
) -> String {
    let values =
        || series.iter().flat_map(|it| it.values.iter().copied()).filter(|it| it.is_finite());
    let x = values().reduce(f64::min).unwrap_or(0.0)..values().fold(0.0, f64::max);
    let (labels, styles): (Vec<_>, _) =
        series.iter().map(|it| (it.label.clone(), it.style)).unzip();
    let line = |Distribution { mut values, .. }| {
        values.sort_by(f64::total_cmp);
        let step = 100.0 / values.len() as f64;
        let finite = values.into_iter().take_while(|it| it.is_finite());
        finite.zip(1..).map(|(value, rank)| (value, f64::from(rank) * step)).collect()
    };
    let mut panel = Panel::lines(y_title, series.into_iter().map(line).collect());
    panel.least_height = 100.0;
    Chart { styles, ..Chart::new(title, &labels, (x_title, x), vec![panel]) }.to_svg()
}

/// The rate at which stream bytes arrived in the `bin` before each sample. A bin is at least a
/// round trip long, or it would show the bursts within one.
fn throughput(flow: &FlowReport, bin: Duration) -> Vec<Point> {
    let bin = flow.server.paths.iter().map(|path| path.min_rtt).fold(bin, Duration::max);
    let rate = |sample: &Sample| {
        let older = flow.samples.partition_point(|it| it.at + bin <= sample.at);
        let (span, before) = match flow.samples[..older].last() {
            Some(base) => (sample.at - base.at, base.arrived),
            None => (bin, 0),
        };
        (sample.arrived - before) as f64 * 8e-6 / span.as_secs_f64().max(1e-9)
    };
    flow.samples.iter().map(|sample| (sample.at.as_secs_f64(), rate(sample))).collect()
}
