//! The parts of a scenario while their settings are still coming in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eddy_core::Window;
use eddy_core::congestion::Algorithm;
use eddy_core::multipath::Policy;

use super::units::{self, BadSetting, Parsed, expected};
use super::{clauses, mahimahi, workloads};
use crate::link::{EcnPolicy, Link, Trace};
use crate::scenario::{self, Flow};

const MAX_QUEUE: u64 = 1_000_000_000;
const MAX_SIZE: u64 = 1_000_000_000_000;
const MAX_CROSS_SOURCES: usize = 16;
const MAX_PLUGINS: usize = 32;
pub(super) const MAX_FLOWS: u64 = 100;

pub(super) fn unknown(name: &str) -> BadSetting {
    expected("the name of a setting", name)
}

/// A queue's size may depend on settings that come later.
#[derive(Clone, Copy, Debug)]
enum Queue {
    Usual,
    Bytes(u64),
    Time(Duration),
    Products(f64),
}

#[derive(Clone, Debug)]
pub(super) struct LinkDraft {
    pub(super) link: Link,
    queue: Queue,
}

impl Default for LinkDraft {
    fn default() -> Self {
        Self { link: Link::new(100_000_000, Duration::from_millis(25)), queue: Queue::Usual }
    }
}

impl LinkDraft {
    /// A trace's path starts from `folder`.
    pub(super) fn set(&mut self, name: &str, value: &str, folder: &Path) -> Parsed<()> {
        self.check_room(name)?;
        let link = &mut self.link;
        match name {
            "rate" => (link.rate, link.trace) = (Some(units::rate(value)?), None),
            "rate_change" => {
                link.rate_changes.extend([clauses::rate_change(value)?]);
                link.trace = None;
            }
            "trace" => self.replay(mahimahi::load(&folder.join(value))?),
            "rtt" => link.delay = units::time(value)? / 2,
            "delay" => link.delay = units::time(value)?,
            "jitter" => link.jitter = units::time(value)?,
            "aggregation" => link.aggregation = units::time(value)?,
            "queue" => self.queue = queue(value)?,
            "aqm" => link.codel = clauses::aqm(value)?,
            "policer" => link.policer = clauses::policer(value)?,
            "cross_traffic" => link.cross_traffic.push(clauses::cross_traffic(value)?),
            "loss" => link.loss = units::share(value)?,
            "burst_loss" => link.burst_loss = units::share(value)?,
            "burst_length" => {
                let length = units::multiple(value, "", 1.0..=10_000.0);
                link.burst_length = length.ok_or_else(|| expected("1 to 10000", value))?;
            }
            "reorder" => link.reorder = units::share(value)?,
            "reorder_delay" => link.reorder_delay = units::time(value)?,
            "duplicate" => link.duplicate = units::share(value)?,
            "corrupt" => link.corrupt = units::share(value)?,
            "mtu" => link.mtu = units::size(value, 576..=65_535)? as u16,
            "ecn" => link.ecn = ecn(value)?,
            "outage" => link.outages.push(units::period(value)?),
            _ => return Err(unknown(name)),
        }
        Ok(())
    }

    /// Whether the link can take another value of a setting that repeats.
    pub(super) fn check_room(&self, name: &str) -> Parsed<()> {
        if name == "cross_traffic" && self.link.cross_traffic.len() >= MAX_CROSS_SOURCES {
            return Err(BadSetting(format!("a link has at most {MAX_CROSS_SOURCES} sources")));
        }
        Ok(())
    }

    /// The trace's mean rate sizes the queue.
    pub(super) fn replay(&mut self, trace: Trace) {
        self.link.rate_changes.clear();
        (self.link.rate, self.link.trace) = (Some(trace.mean_rate()), Some(trace));
    }

    pub(super) fn finish(&self, rtt: Duration) -> Link {
        let rate = self.link.rate.unwrap_or_default();
        let bytes_in = |time: Duration| rate as f64 / 8.0 * time.as_secs_f64();
        let queue = match self.queue {
            Queue::Usual => Link::new(rate, rtt / 2).queue,
            Queue::Bytes(bytes) => bytes,
            Queue::Time(time) => bytes_in(time).round() as u64,
            Queue::Products(count) => (count * bytes_in(rtt)).round() as u64,
        };
        Link { queue, ..self.link.clone() }
    }
}

/// Both directions of a path.
#[derive(Clone, Debug, Default)]
pub(super) struct PathDraft {
    pub(super) down: LinkDraft,
    pub(super) up: LinkDraft,
}

impl PathDraft {
    pub(super) fn set(&mut self, name: &str, value: &str, folder: &Path) -> Parsed<()> {
        self.up.check_room(name)?;
        self.down.set(name, value, folder)?;
        match &self.down.link.trace {
            // The file may be a pipe, which can be read only once.
            Some(trace) if name == "trace" => self.up.replay(trace.clone()),
            _ => self.up.set(name, value, folder)?,
        }
        Ok(())
    }

    pub(super) fn finish(&self) -> scenario::Path {
        let rtt = self.down.link.delay + self.up.link.delay;
        scenario::Path { down: self.down.finish(rtt), up: self.up.finish(rtt) }
    }
}

/// A bare number could be packets or bytes, so it is refused.
fn queue(text: &str) -> Parsed<Queue> {
    let has_unit = text.contains(char::is_alphabetic);
    (units::multiple(text, "bdp", 0.0..=1000.0).map(Queue::Products))
        .or_else(|| units::time(text).ok().map(Queue::Time))
        .or_else(|| units::size(text, 0..=MAX_QUEUE).ok().filter(|_| has_unit).map(Queue::Bytes))
        .ok_or_else(|| expected("a size up to 1GB, a time, or a multiple such as 2bdp", text))
}

fn ecn(text: &str) -> Parsed<EcnPolicy> {
    match &*text.trim().to_ascii_lowercase() {
        "pass" => Ok(EcnPolicy::Pass),
        "bleach" => Ok(EcnPolicy::Bleach),
        "drop" => Ok(EcnPolicy::Drop),
        _ => units::time(text).map(EcnPolicy::MarkAbove).map_err(|_| {
            expected("pass, bleach, drop, or the queueing delay above which to mark", text)
        }),
    }
}

fn algorithm(name: &str) -> Parsed<Algorithm> {
    name.parse().map_err(|_| {
        let names: Vec<_> = Algorithm::ALL.iter().map(Algorithm::to_string).collect();
        expected(format_args!("one of {}", names.join(", ")), name)
    })
}

fn scheduler(name: &str) -> Parsed<Policy> {
    name.parse().map_err(|_| {
        let names: Vec<_> = Policy::ALL.iter().map(Policy::to_string).collect();
        expected(format_args!("one of {}", names.join(", ")), name)
    })
}

/// The plugins that a description names for a flow: files, or the names of bundled ones. The simulator
/// loads none itself; they go in the [`Flow`]'s extensions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlowPlugins {
    /// The client's, in order.
    pub client: Vec<PathBuf>,
    /// The server's.
    pub server: Vec<PathBuf>,
}

impl FlowPlugins {
    /// A name with neither a dot nor a slash is a bundled plugin's. Any other starts from `folder`.
    fn add(&mut self, setting: &str, name: &str, folder: &Path) -> Parsed<()> {
        if name.is_empty() || self.client.len().max(self.server.len()) >= MAX_PLUGINS {
            return Err(expected(
                format_args!("up to {MAX_PLUGINS} plugins, each with a name"),
                name,
            ));
        }
        let path = if name.contains(['.', '/', '\\']) { folder.join(name) } else { name.into() };
        self.client.extend((setting != "server_plugin").then(|| path.clone()));
        self.server.extend((setting != "client_plugin").then_some(path));
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(super) struct FlowDraft {
    flow: Flow,
    size: Option<u64>,
    /// The size that the workload has unless one is given.
    workload_size: Option<u64>,
    pub(super) algorithm: Algorithm,
    pub(super) plugins: FlowPlugins,
    pub(super) count: u64,
}

impl Default for FlowDraft {
    fn default() -> Self {
        let (size, workload_size, algorithm, plugins) = Default::default();
        Self { flow: Flow::new(0), size, workload_size, algorithm, plugins, count: 1 }
    }
}

impl FlowDraft {
    /// A plugin's path starts from `folder`.
    pub(super) fn set(&mut self, name: &str, value: &str, folder: &Path) -> Parsed<()> {
        let (flow, word) = (&mut self.flow, value.trim());
        match name {
            "size" => self.size = Some(units::size(value, 0..=MAX_SIZE)?),
            "workload" => (flow.workload, self.workload_size) = workloads::parse(value)?,
            "scheduler" => flow.transport.multipath.scheduler = Arc::new(scheduler(word)?),
            "plugin" | "client_plugin" | "server_plugin" => self.plugins.add(name, word, folder)?,
            "earlier_size" => flow.earlier_size = Some(units::size(value, 0..=MAX_SIZE)?),
            "pause" => flow.pause = units::time(value)?,
            "flows" => self.count = units::whole(value, 1..=MAX_FLOWS)?,
            "start" => flow.start = units::time(value)?,
            "extra_rtt" => flow.extra_rtt = units::time(value)?,
            "cc" => self.algorithm = algorithm(word)?,
            "quic_version" => {
                flow.version = word.parse().map_err(|_| expected("v1, v2 or reverso", value))?
            }
            "zero_rtt" => flow.zero_rtt = units::switch(value)?,
            "retry" => flow.retry = units::switch(value)?,
            "max_udp_payload" => {
                flow.transport.max_udp_payload = units::size(value, 1200..=65_507)? as u16
            }
            "window" => {
                let (transport, size) = (&mut flow.transport, units::size(value, 1..=1 << 30)?);
                (transport.stream_window, transport.connection_window) =
                    (Window::fixed(size), Window::fixed(size));
                transport.send_buffer = transport.send_buffer.max(size);
            }
            "keep_alive" => {
                let interval = Some(units::time(value)?).filter(|it| it.as_millis() > 0);
                flow.transport.keep_alive =
                    Some(interval.ok_or_else(|| expected("1ms or more", value))?);
            }
            _ => return Err(unknown(name)),
        }
        Ok(())
    }

    pub(super) fn finish(&self, usual_size: u64, paths: u32) -> Flow {
        let size = self.size.or(self.workload_size).unwrap_or(usual_size);
        let mut flow = Flow { size, ..self.flow.clone() };
        flow.transport.multipath.max_paths = flow.transport.multipath.max_paths.max(paths as _);
        flow.transport.congestion = Arc::new(self.algorithm);
        flow
    }
}
