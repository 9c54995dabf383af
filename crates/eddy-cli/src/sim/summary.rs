//! The results for people.

use std::time::Duration;

use eddy_sim::{FlowReport, Link, LinkStats, Scenario};

use super::{Controller, Outcome};
use crate::failure::one_line;

const COLUMNS: [&str; 9] =
    ["flow", "received", "time", "goodput", "first byte", "mean RTT", "lost", "copied", "outcome"];

pub(super) fn render(outcome: &Outcome) -> String {
    let Outcome { scenario, report, .. } = outcome;
    let mut rows = vec![COLUMNS.map(String::from).into()];
    rows.extend(
        labels(outcome).into_iter().zip(&report.flows).map(|(label, flow)| row(label, flow).into()),
    );
    let mut text = format!("{}\n\n{}\n", headline(scenario), table(&rows, true));
    for (number, flow) in (1..).zip(&report.flows) {
        if let (Some(latency), Some(rate)) = (flow.latency.map(time), flow.rebuffer_rate) {
            let stalled = short(100.0 * rate);
            text += &format!(
                "video {number} began after {latency}, and stood still for {stalled} % of the time\n"
            );
        }
    }
    text += &format!("down: {}\nup:   {}\n", fates(&report.down), fates(&report.up));
    for (number, [down, up]) in (2..).zip(&report.more_paths) {
        text +=
            &format!("path {number} down: {}\npath {number} up:   {}\n", fates(down), fates(up));
    }
    if let Some(index) = report.fairness().filter(|_| report.flows.len() > 1) {
        text += &format!("fairness (Jain) while all flows ran: {index:.3}\n");
    }
    text
}

pub(super) fn headline(scenario: &Scenario) -> String {
    format!("{}, seed {}", network(scenario), scenario.seed)
}

pub(super) fn network(scenario: &Scenario) -> String {
    let Link { rate, delay, queue, loss, .. } = scenario.down;
    let (rate, queue) = (scaled(rate.unwrap_or(0) as f64, "bit/s"), scaled(queue as f64, "B"));
    let (rtt, loss) = (time(delay + scenario.up.delay), short(100.0 * loss));
    let course = match &scenario.down {
        Link { trace: Some(_), .. } => " on average",
        Link { rate_changes, .. } if !rate_changes.is_empty() => " at first",
        _ => "",
    };
    let more = match scenario.more_paths.len() {
        0 => String::new(),
        count => format!(", first of {} paths", count + 1),
    };
    format!("{rate}{course}, RTT {rtt}, queue {queue}, random loss {loss} %{more}")
}

/// The share of the server's packets that it has declared lost.
pub(super) fn lost_percent(flow: &FlowReport) -> f64 {
    let packets = || flow.server.paths.iter().map(|path| path.packets);
    100.0 * packets().map(|it| it.lost).sum::<u64>() as f64
        / packets().map(|it| it.sent).sum::<u64>().max(1) as f64
}

pub(super) fn labels(outcome: &Outcome) -> Vec<String> {
    let label = |((number, controller), flow): ((u32, &Controller), &FlowReport)| {
        let Controller { cc, plugin, has_fallen_back } = controller;
        let name = plugin.as_ref().map_or(cc.to_string(), |it| format!("plugin {}", one_line(it)));
        let failure = if *has_fallen_back { " (a plugin failed)" } else { "" };
        format!("{number}: {name}, {}{failure}", flow.version)
    };
    (1..).zip(&outcome.controllers).zip(&outcome.report.flows).map(label).collect()
}

fn row(label: String, flow: &FlowReport) -> [String; COLUMNS.len()] {
    let ending = match (flow.complete, &flow.error) {
        (true, _) => "complete",
        (false, None) => "time was up",
        (false, Some(_)) => "failed",
    };
    [
        label,
        scaled(flow.received as f64, "B"),
        time(flow.end - flow.start),
        scaled(flow.goodput(), "bit/s"),
        flow.first_byte.map_or("-".into(), time),
        flow.mean_rtt().map_or("-".into(), time),
        format!("{:.2} %", lost_percent(flow)),
        percent(flow.client.stream_bytes_copied, flow.client.stream_bytes_received),
        ending.into(),
    ]
}

/// The first column is aligned to the left, and so is the last if it `ends_with_text`.
pub(super) fn table(rows: &[Vec<String>], ends_with_text: bool) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match column {
        0 => format!("{text:<0$}", width(0)),
        _ if ends_with_text && column == rows[0].len() - 1 => format!("  {text}"),
        _ => format!("  {text:>0$}", width(column)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>() + "\n").collect()
}

/// What a link did, leaving out what it never did.
fn fates(link: &LinkStats) -> String {
    let counts = [
        (link.overflowed, "overflowed the queue"),
        (link.policed, "policed"),
        (link.aqm_dropped, "dropped by CoDel"),
        (link.lost, "lost"),
        (link.blacked_out, "lost in outages"),
        (link.too_large, "over the MTU"),
        (link.reordered, "reordered"),
        (link.duplicated, "duplicated"),
        (link.corrupted, "corrupted"),
        (link.marked, "marked CE"),
    ];
    let fates = counts.iter().filter(|(count, _)| *count > 0);
    let fates: String = fates.map(|(count, fate)| format!(", {count} {fate}")).collect();
    let (longest, mean) = (time(link.max_queue_delay), time(link.mean_queue_delay()));
    let cross = match link.cross_packets {
        0 => String::new(),
        all => format!("; {} of {all} packets of cross traffic dropped", link.cross_dropped),
    };
    let datagrams = link.datagrams;
    format!("{datagrams} datagrams{fates}; queued for up to {longest}, {mean} on average{cross}")
}

/// Three significant digits or the whole part, without trailing zeros.
pub(super) fn short(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 6.0) as i32;
    let scale = 10f64.powi(decimals);
    ((number * scale).round() / scale).to_string()
}

fn scaled(number: f64, unit: &str) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (factor, prefix) = prefixes.into_iter().find(|it| number >= it.0).unwrap_or((1.0, ""));
    format!("{} {prefix}{unit}", short(number / factor))
}

fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..1.0 => format!("{} ms", short(seconds * 1e3)),
        seconds => format!("{} s", short(seconds)),
    }
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.2} %", 100.0 * part as f64 / whole.max(1) as f64)
}
