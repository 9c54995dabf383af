//! The list of settings, for help texts and error messages.

/// What a setting is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The whole run. In a file it stands before any table.
    Run,
    /// The bottleneck. In a file it stands under `[link]`, `[down]` or `[up]`.
    Link,
    /// A download. In a file it stands under `[[flow]]`.
    Flow,
}

/// One key of a scenario file, which is also a flag of `eddy sim`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// What it is about.
    pub scope: Scope,
    /// Its name, with underscores.
    pub name: &'static str,
    /// What stands for its value in a help text. `None` if that is `true` or `false`.
    pub value: Option<&'static str>,
    /// Whether each value adds to the earlier ones.
    pub repeats: bool,
    /// What it does, in a line.
    pub help: &'static str,
}

type Text = &'static str;

const fn one(scope: Scope, name: Text, value: Text, help: Text) -> Setting {
    Setting { scope, name, value: Some(value), repeats: false, help }
}

const fn many(scope: Scope, name: Text, value: Text, help: Text) -> Setting {
    Setting { repeats: true, ..one(scope, name, value, help) }
}

const fn switch(scope: Scope, name: Text, help: Text) -> Setting {
    Setting { scope, name, value: None, repeats: false, help }
}

use Scope::{Flow, Link, Run};

/// Every setting. `preset` is first, since others are meant to override it.
pub const SETTINGS: &[Setting] = &[
    one(Run, "preset", "NAME", "Start from a typical network"),
    one(Run, "seed", "N", "Decides every random choice [default: 0]"),
    one(Run, "duration", "TIME", "Stop at this virtual time [default: 1h]"),
    many(
        Run,
        "path",
        "LINK",
        "Add a path: a preset, link settings, or both, as in 'mobile rtt=80ms'",
    ),
    many(Run, "rebind_port", "TIME", "Have a NAT change the clients' ports then"),
    many(Run, "rebind_address", "TIME", "Have a NAT change the clients' addresses then"),
    one(Link, "rate", "RATE", "The bandwidth [default: 100Mbit]"),
    many(Link, "rate_change", "CHANGE", "Change the bandwidth, as in '10Mbit at 5s'"),
    one(Link, "trace", "FILE", "Replay a Mahimahi trace in place of a rate"),
    one(Link, "rtt", "TIME", "The round-trip time with an empty queue [default: 50ms]"),
    one(Link, "delay", "TIME", "The one-way delay, in place of the RTT"),
    one(Link, "jitter", "TIME", "Add up to this delay at random, keeping the order"),
    one(Link, "aggregation", "TIME", "Deliver in batches this far apart"),
    one(Link, "queue", "SIZE", "The tail-drop queue: 200kB, 20ms or 2bdp [default: 1bdp]"),
    one(Link, "aqm", "AQM", "Manage the queue: codel, which marks ECN, or 'codel noecn'"),
    one(Link, "policer", "RATE", "Drop what exceeds a token bucket, as in '10Mbit burst 100kB'"),
    many(Link, "cross_traffic", "RATE", "Add unresponsive traffic: 5Mbit or '5Mbit on 1s off 2s'"),
    one(Link, "loss", "PERCENT", "Lose datagrams independently, as in 0.5%"),
    one(Link, "burst_loss", "PERCENT", "Lose datagrams in bursts"),
    one(Link, "burst_length", "N", "The mean number of datagrams in a burst [default: 4]"),
    one(Link, "reorder", "PERCENT", "Hold datagrams back, so that others overtake them"),
    one(Link, "reorder_delay", "TIME", "For how long [default: 1ms]"),
    one(Link, "duplicate", "PERCENT", "Deliver datagrams twice"),
    one(Link, "corrupt", "PERCENT", "Flip a bit in datagrams"),
    one(Link, "mtu", "BYTES", "The largest IP packet [default: 1500]"),
    one(Link, "ecn", "POLICY", "pass, bleach, drop, or mark above a queueing delay such as 5ms"),
    many(Link, "outage", "FROM..TO", "Lose everything in this period, as in 5s..7s"),
    one(
        Flow,
        "workload",
        "KIND",
        "download, search, page, video, 'page of 80' or 'video 3Mbit for 1min'",
    ),
    one(Flow, "size", "SIZE", "The download [default: 10MB, or endless with a duration]"),
    one(Flow, "flows", "N", "How many such downloads there are [default: 1]"),
    one(Flow, "start", "TIME", "When the client connects [default: 0]"),
    one(
        Flow,
        "earlier_size",
        "SIZE",
        "Download this much first, on a connection that is not measured",
    ),
    one(Flow, "pause", "TIME", "How long the client stays away after that [default: 1s]"),
    one(Flow, "extra_rtt", "TIME", "Lengthen this flow's round trip"),
    one(Flow, "cc", "NAME", "The congestion controller"),
    one(Flow, "scheduler", "NAME", "How data is spread over several paths [default: lowest-rtt]"),
    many(Flow, "plugin", "PLUGIN", "Run a plugin on both ends"),
    many(Flow, "client_plugin", "PLUGIN", "Run a plugin on the client only"),
    many(Flow, "server_plugin", "PLUGIN", "Run a plugin on the server only"),
    one(Flow, "quic_version", "VERSION", "v1, v2 or reverso [default: reverso]"),
    switch(Flow, "zero_rtt", "Resume an earlier session and ask in 0-RTT"),
    switch(Flow, "retry", "Have the server check a new client's address with a Retry"),
    one(Flow, "max_udp_payload", "BYTES", "The largest UDP payload to try [default: 1452]"),
    one(Flow, "window", "SIZE", "A fixed flow-control window [default: follows the path]"),
    one(Flow, "keep_alive", "TIME", "Send a PING after this much silence"),
];

/// Names are the same in any case, and with hyphens as with underscores.
pub(super) fn find(name: &str) -> Option<&'static Setting> {
    let name = name.trim().to_ascii_lowercase().replace('-', "_");
    SETTINGS.iter().find(|setting| setting.name == name)
}
