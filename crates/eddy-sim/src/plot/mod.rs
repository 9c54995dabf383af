//! A report as a picture.

mod axis;
mod chart;

use std::time::Duration;

use crate::scenario::{FlowReport, Report, Sample};
use chart::{Chart, Panel, Point};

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
            Panel { title: "Throughput (Mbit/s)", lines: lines(&|flow| throughput(flow, bin)) },
            Panel { title: "Congestion window (kB)", lines: sampled(|it| it.window as f64 / 1e3) },
            Panel { title: "Smoothed RTT (ms)", lines: sampled(|it| it.rtt.as_secs_f64() * 1e3) },
        ];
        let x_max = self.elapsed.as_secs_f64();
        Chart { title, labels, x_title: "Virtual time (s)", x_max, panels }.to_string()
    }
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
