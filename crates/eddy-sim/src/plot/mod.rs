//! Results as pictures.
//!
//! The module is not part of the API. It is public for the plugin bridge's tests, which draw with it.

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
        Chart { title, labels, x_title: "Virtual time (s)", x, panels }.to_svg()
    }
}

/// An SVG picture of `panels`, one above the other, whose x is virtual time in seconds.
pub fn over_time(title: &str, labels: &[String], panels: Vec<Panel>) -> String {
    let points = panels.iter().flat_map(|panel| panel.lines.iter().flatten());
    let x = 0.0..points.map(|point| point.0).fold(0.0, f64::max);
    Chart { title, labels, x_title: "Virtual time (s)", x, panels }.to_svg()
}

/// An SVG plot of the cumulative distribution of each labelled list of values.
pub(crate) fn cdf(title: &str, x_title: &'static str, series: Vec<(String, Vec<f64>)>) -> String {
    let (labels, series): (Vec<_>, Vec<_>) = series.into_iter().unzip();
    let values = || series.iter().flatten().copied();
    let x = values().fold(f64::MAX, f64::min)..values().fold(0.0, f64::max);
    let line = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        let step = 100.0 / values.len() as f64;
        values.into_iter().zip(1..).map(|(value, rank)| (value, f64::from(rank) * step)).collect()
    };
    let panel = Panel::lines("Share of networks (%)", series.into_iter().map(line).collect());
    Chart { title, labels: &labels, x_title, x, panels: vec![panel] }.to_svg()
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
