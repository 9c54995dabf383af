//! The results, as text and as JSON. Scripts rely on the names of the fields.

use std::time::Duration;

use bytesize::ByteSize;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::counters::Counters;
use super::load::Load;
use crate::failure::one_line;

/// A server that hangs less than `--timeout` before the end fails no request, so the text says it.
const NOTABLE_SILENCE: f64 = 1.0;

#[derive(Debug, Serialize)]
pub(super) struct Report<'a> {
    url: String,
    quic_versions: Vec<&'a str>,
    connections: usize,
    streams: usize,
    threads: usize,
    seconds: f64,
    succeeded: u64,
    failed: u64,
    unfinished: u64,
    silent_seconds: f64,
    reconnections: u64,
    requests_per_second: f64,
    bytes: u64,
    bytes_per_second: f64,
    latency_ms: Option<Latency>,
    errors: Vec<Cause<'a>>,
}

#[derive(Debug, Serialize)]
struct Latency {
    min: f64,
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

#[derive(Debug, Serialize)]
struct Cause<'a> {
    cause: &'a str,
    requests: u64,
}

impl Latency {
    fn new(micros: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        (!micros.is_empty()).then(|| Self {
            min: at(0.0),
            mean: micros.mean().round() / 1e3,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            max: at(1.0),
        })
    }

    fn text(&self) -> String {
        let Self { min, mean, p50, p90, p99, p99_9, max } = self;
        format!(
            "p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, p99.9 {p99_9:.2} \
             (min {min:.2}, mean {mean:.2}, max {max:.2})"
        )
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(load: &Load, counters: &'a Counters, elapsed: Duration) -> Self {
        let (seconds, succeeded) = (elapsed.as_secs_f64(), counters.latencies.len());
        let cause = |(cause, requests)| Cause { cause, requests };
        Self {
            url: load.url.redacted(),
            quic_versions: counters.quic_versions.iter().map(String::as_str).collect(),
            connections: load.connections,
            streams: load.streams,
            threads: load.threads,
            seconds,
            succeeded,
            failed: counters.failed(),
            unfinished: counters.unfinished,
            silent_seconds: counters.silence.as_secs_f64(),
            reconnections: counters.reconnections,
            requests_per_second: succeeded as f64 / seconds,
            bytes: counters.bytes,
            bytes_per_second: counters.bytes as f64 / seconds,
            latency_ms: Latency::new(&counters.latencies),
            errors: counters.causes().into_iter().map(cause).collect(),
        }
    }

    pub(super) fn text(&self) -> String {
        let Self { connections, streams, threads, seconds, succeeded, failed, unfinished, .. } =
            self;
        let (versions, again) = (self.quic_versions.join(" and "), self.reconnections);
        let (content, mbit) = (ByteSize(self.bytes).display().si(), self.bytes_per_second * 8e-6);
        let mut lines = vec![
            ("URL", self.url.clone()),
            (
                "Load",
                format!("connections {connections}, streams on each {streams}, threads {threads}"),
            ),
            ("QUIC", format!("{versions}, reconnections {again}")),
            (
                "Requests",
                format!("{succeeded} succeeded, {failed} failed, {unfinished} unfinished"),
            ),
            ("Rate", format!("{:.1} requests/s for {seconds:.2} s", self.requests_per_second)),
            ("Throughput", format!("{mbit:.1} Mbit/s, {content} of content")),
            ("Latency, ms", self.latency_ms.as_ref().map_or("-".into(), Latency::text)),
        ];
        if self.silent_seconds >= NOTABLE_SILENCE {
            let silence = self.silent_seconds;
            lines.push(("Warning", format!("a connection got nothing in the last {silence:.1} s")));
        }
        let error = |it: &Cause<'_>| ("Error", format!("{} x {}", it.requests, one_line(it.cause)));
        lines.extend(self.errors.iter().map(error));
        lines.iter().map(|(label, text)| format!("{label:13}{text}\n")).collect()
    }
}
