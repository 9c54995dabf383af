//! The results for scripts, which rely on these names.

use std::time::Duration;

use eddy_sim::quic::{PathStats, ZeroRtt};
use eddy_sim::{FlowReport, LinkStats, Sample};
use serde_json::{Value, json};

use super::{Controller, Outcome};

pub(super) fn render(Outcome { controllers, report, .. }: &Outcome) -> Value {
    json!({
        "seed": report.seed,
        "seconds": report.elapsed.as_secs_f64(),
        "fairness": report.fairness(),
        "flows": report.flows.iter().zip(controllers).map(flow).collect::<Value>(),
        "down": link(&report.down),
        "up": link(&report.up),
        "more_paths": report.more_paths.iter().map(path).collect::<Value>(),
    })
}

fn path([down, up]: &[LinkStats; 2]) -> Value {
    json!({ "down": link(down), "up": link(up) })
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn flow((flow, controller): (&FlowReport, &Controller)) -> Value {
    let path = flow.server.paths.first();
    let packets = |count: fn(&PathStats) -> u64| flow.server.paths.iter().map(count).sum::<u64>();
    json!({
        "cc": controller.cc.to_string(),
        "cc_plugin": controller.plugin,
        "plugin_failed": controller.has_fallen_back,
        "quic_version": flow.version.to_string(),
        "complete": flow.complete,
        "error": flow.error.as_ref().map(ToString::to_string),
        "bytes": flow.received,
        "start_seconds": flow.start.as_secs_f64(),
        "seconds": (flow.end - flow.start).as_secs_f64(),
        "bytes_per_second": flow.goodput() / 8.0,
        "first_byte_ms": flow.first_byte.map(millis),
        "latency_ms": flow.latency.map(millis),
        "rebuffer_rate": flow.rebuffer_rate,
        "mean_rtt_ms": flow.mean_rtt().map(millis),
        "min_rtt_ms": path.map(|path| millis(path.min_rtt)),
        "max_udp_payload": path.map(|path| path.mtu),
        "migrations": path.map(|path| path.migrations),
        "zero_rtt": flow.client.zero_rtt == ZeroRtt::Accepted,
        "retried": flow.client.retried,
        "packets_sent": packets(|it| it.packets.sent),
        "packets_lost": packets(|it| it.packets.lost),
        "packets_spuriously_lost": packets(|it| it.packets.spuriously_lost),
        "packets_ce_marked": packets(|it| it.packets.ce_marked),
        "stream_bytes_received": flow.client.stream_bytes_received,
        "stream_bytes_copied": flow.client.stream_bytes_copied,
        "samples": flow.samples.iter().map(sample).collect::<Value>(),
    })
}

fn sample(sample: &Sample) -> Value {
    json!({
        "seconds": sample.at.as_secs_f64(),
        "bytes": sample.received,
        "stream_bytes_received": sample.arrived,
        "window": sample.window,
        "in_flight": sample.in_flight,
        "rtt_ms": millis(sample.rtt),
        "packets_lost": sample.lost,
    })
}

fn link(link: &LinkStats) -> Value {
    json!({
        "datagrams": link.datagrams,
        "overflowed": link.overflowed,
        "policed": link.policed,
        "aqm_dropped": link.aqm_dropped,
        "lost": link.lost,
        "blacked_out": link.blacked_out,
        "too_large": link.too_large,
        "reordered": link.reordered,
        "duplicated": link.duplicated,
        "corrupted": link.corrupted,
        "marked": link.marked,
        "max_queue_delay_ms": millis(link.max_queue_delay),
        "mean_queue_delay_ms": millis(link.mean_queue_delay()),
        "cross_packets": link.cross_packets,
        "cross_dropped": link.cross_dropped,
    })
}
