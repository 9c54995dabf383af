//! `--metrics`: serves Prometheus.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, SystemTime};

use eddy_quic::Endpoint;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;

use super::plain_http::{self, PlainHttp};
use crate::failure::{Exit, Failure};

const MAX_CONNECTIONS: usize = 16;
/// How often the samples of histograms are sorted into buckets. Until then they take memory.
const UPKEEP: Duration = Duration::from_secs(1);
/// Every histogram is of seconds.
const BUCKETS: [f64; 17] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5,
    10.0, 60.0,
];
const RELOADS: &str = "eddy_reloads_total";
const EXPIRY: &str = "eddy_certificate_expiry_timestamp_seconds";

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address =
        super::listen::every_interface(text).or_else(|| text.to_socket_addrs().ok()?.next());
    address.ok_or("expected a port, or an address and a port such as 10.0.0.1:9464")
}

/// Records the metrics from now on, and returns where they are served.
pub(super) fn start(address: SocketAddr) -> Result<SocketAddr, Failure> {
    try_start(address).map_err(|error| {
        let failure = Exit::Local.with(format_args!("cannot serve metrics on {address}: {error}"));
        failure.advise("choose another address with --metrics")
    })
}

fn try_start(address: SocketAddr) -> io::Result<SocketAddr> {
    let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    let recorder =
        recorder.and_then(PrometheusBuilder::install_recorder).map_err(io::Error::other)?;
    metrics::describe_counter!(RELOADS, "Reloads of the configuration");
    [true, false].into_iter().for_each(|is_applied| reloads(is_applied).increment(0));
    metrics::describe_gauge!(EXPIRY, "When a certificate expires, in seconds since 1970");

    let scraped = recorder.clone();
    let mut server = PlainHttp::new(MAX_CONNECTIONS, move |request| answer(request, &scraped));
    let bound = server.listen(address)?;
    let upkeep = async move {
        loop {
            sleep(UPKEEP).await;
            recorder.run_upkeep();
        }
    };
    server.start("metrics", upkeep).map(|()| bound)
}

/// The certificates that have been reported.
#[derive(Debug, Default)]
pub(super) struct Expiries(BTreeSet<String>);

impl Expiries {
    /// A series cannot be removed, so a certificate that is no longer in use gets NaN, which sets off
    /// no alert.
    pub(super) fn report(&mut self, in_use: impl Iterator<Item = (String, SystemTime)>) {
        let gauge = |name: &String| metrics::gauge!(EXPIRY, "certificate" => name.clone());
        let earlier = std::mem::take(&mut self.0);
        for (name, expiry) in in_use {
            gauge(&name).set(expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
            self.0.insert(name);
        }
        earlier.difference(&self.0).for_each(|name| gauge(name).set(f64::NAN));
    }
}

fn reloads(is_applied: bool) -> metrics::Counter {
    metrics::counter!(RELOADS, "result" => if is_applied { "applied" } else { "refused" })
}

pub(super) fn count_reload(is_applied: bool) {
    reloads(is_applied).increment(1);
}

/// Reports the load on `endpoint`. It has no arm: a client gets one only when it is admitted.
pub(super) async fn follow(endpoint: Endpoint) {
    let gauge = |name: &'static str, help: &'static str| {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name)
    };
    let counter = |name: &'static str, help: &'static str| {
        metrics::describe_counter!(name, help);
        metrics::counter!(name)
    };
    let connections = gauge("eddy_endpoint_connections", "Connections, closing ones included");
    let handshakes = gauge("eddy_endpoint_handshakes", "Handshakes under way");
    let buffers = gauge("eddy_endpoint_buffer_bytes", "Memory in QUIC's buffers");
    let retries = counter("eddy_endpoint_retries_total", "Retry packets sent");
    let refusals = counter(
        "eddy_endpoint_refusals_total",
        "First packets refused, or ignored for lack of memory",
    );
    let forwarded = counter("eddy_endpoint_forwarded_total", "Datagrams passed between workers");
    let dropped = counter("eddy_endpoint_dropped_total", "Datagrams dropped at a full queue");
    loop {
        let stats = endpoint.stats();
        connections.set(stats.connections as f64);
        handshakes.set(stats.handshakes as f64);
        buffers.set(stats.buffer_memory as f64);
        retries.absolute(stats.retries);
        refusals.absolute(stats.refusals);
        forwarded.absolute(stats.forwarded_datagrams);
        dropped.absolute(stats.dropped_datagrams);
        sleep(UPKEEP).await;
    }
}

fn answer<B>(request: &Request<B>, recorder: &PrometheusHandle) -> Response<String> {
    let (status, text) = match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => (StatusCode::OK, recorder.render()),
        ("/metrics", _) => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics\n".into()),
    };
    let mut response = plain_http::text(status, text);
    response.headers_mut().extend([
        (
            header::CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        ),
        (header::ALLOW, HeaderValue::from_static("GET, HEAD")),
    ]);
    response
}
