//! Reports requests through the `metrics` facade. No label has a client's text as its value.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use http::{Method, Response, StatusCode, Version};
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::budget::Budget;
use crate::send::announced_length;
use crate::sync::lock;

const STATUSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
/// In the order of [`Cause`].
const CAUSES: [&str; 4] = ["head", "service", "body", "abandoned"];

/// Why a request got no whole response.
#[derive(Clone, Copy)]
enum Cause {
    Head,
    Service,
    Body,
    Abandoned,
}

/// The metrics of one arm and protocol.
#[derive(Debug)]
struct Series {
    requests: [Counter; STATUSES.len()],
    errors: [Counter; CAUSES.len()],
    bytes: Counter,
    in_flight: Gauge,
    duration: Histogram,
}

impl Series {
    fn of(arm: &str, version: Version) -> Arc<Self> {
        type Key = (String, &'static str);
        static ALL: Mutex<BTreeMap<Key, Arc<Series>>> = Mutex::new(BTreeMap::new());
        let protocol = match version {
            Version::HTTP_3 => "h3",
            Version::HTTP_2 => "h2",
            _ => "h1",
        };
        let mut all = lock(&ALL);
        let entry = all.entry((arm.into(), protocol));
        entry.or_insert_with(|| Arc::new(Self::register(arm, protocol))).clone()
    }

    fn register(arm: &str, protocol: &str) -> Self {
        let labels = [("arm", arm.to_owned()), ("protocol", protocol.to_owned())];
        let with = |key, value: &str| [&labels[..], &[(key, value.to_owned())]].concat();
        metrics::describe_counter!("eddy_http_requests_total", "Requests ended");
        metrics::describe_counter!("eddy_http_errors_total", "Requests that broke off");
        metrics::describe_counter!("eddy_http_response_bytes_total", "Content taken for sending");
        metrics::describe_gauge!("eddy_http_requests_in_flight", "Requests being answered");
        metrics::describe_histogram!("eddy_http_request_seconds", "From head to last content");
        Self {
            requests: STATUSES.map(|it| counter!("eddy_http_requests_total", &with("status", it))),
            errors: CAUSES.map(|it| counter!("eddy_http_errors_total", &with("cause", it))),
            bytes: counter!("eddy_http_response_bytes_total", &labels),
            in_flight: gauge!("eddy_http_requests_in_flight", &labels),
            duration: histogram!("eddy_http_request_seconds", &labels),
        }
    }
}

/// What the server holds for its clients. A recorder may be installed at any time before.
pub(super) fn report_budget(budget: &Budget) {
    metrics::describe_gauge!("eddy_server_memory_bytes", "Memory held for clients");
    metrics::describe_gauge!("eddy_server_descriptors", "File descriptors held for clients");
    metrics::describe_counter!("eddy_server_evictions_total", "Connections closed to make room");
    let memory = budget.memory.usage();
    gauge!("eddy_server_memory_bytes").set((memory.connections + memory.buffers) as f64);
    gauge!("eddy_server_descriptors").set(budget.descriptors.used() as f64);
    count_evictions(0);
}

pub(super) fn count_evictions(count: usize) {
    counter!("eddy_server_evictions_total").increment(count as u64);
}

/// A connection's metrics, which its first request looks up.
#[derive(Debug, Default)]
pub(super) struct Meter(OnceLock<Arc<Series>>);

impl Meter {
    fn series(&self, arm: &str, version: Version) -> &Arc<Series> {
        self.0.get_or_init(|| Series::of(arm, version))
    }

    pub(super) fn begin(&self, arm: &str, version: Version) -> RequestMetrics {
        let series = self.series(arm, version).clone();
        series.in_flight.increment(1);
        let cause = Some(Cause::Abandoned);
        RequestMetrics { series, began: Instant::now(), status: None, remaining: None, cause }
    }

    /// A request's head was malformed, too large or too late.
    pub(super) fn on_bad_head(&self, arm: &str, version: Version) {
        self.series(arm, version).errors[Cause::Head as usize].increment(1);
    }
}

/// A request that is counted when this is dropped, however it ends.
pub(super) struct RequestMetrics {
    series: Arc<Series>,
    began: Instant,
    status: Option<StatusCode>,
    /// Of an announced length. hyper does not ask a body for more than that.
    remaining: Option<u64>,
    /// What it would mean if the request ended now.
    cause: Option<Cause>,
}

impl RequestMetrics {
    pub(super) fn on_response<B>(&mut self, response: &Response<B>, method: &Method) {
        self.remaining = announced_length(response.headers());
        self.status = Some(response.status());
        let has_none = matches!(response.status().as_u16(), 100..200 | 204 | 304);
        if has_none || method == Method::HEAD || self.remaining == Some(0) {
            self.remaining = None;
            self.on_end();
        }
    }

    pub(super) fn on_content(&mut self, length: usize) {
        self.series.bytes.increment(length as u64);
        self.remaining = self.remaining.map(|left| left.saturating_sub(length as u64));
        if self.remaining == Some(0) {
            self.on_end();
        }
    }

    /// A body that ends short of its announced length has failed.
    pub(super) fn on_end(&mut self) {
        self.cause = self.remaining.is_some_and(|left| left > 0).then_some(Cause::Body);
    }

    /// The service has failed, or the body of its response.
    pub(super) fn on_failure(&mut self) {
        self.cause = Some(if self.status.is_some() { Cause::Body } else { Cause::Service });
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.on_failure();
        }
        let series = &*self.series;
        // RFC 9110 §15: a status beyond 599 is treated as a server's error.
        let class = self.status.map_or(0, |status| usize::from(status.as_u16() / 100).min(5));
        series.requests[class].increment(1);
        if let Some(cause) = self.cause {
            series.errors[cause as usize].increment(1);
        }
        series.duration.record(self.began.elapsed());
        series.in_flight.decrement(1);
    }
}
