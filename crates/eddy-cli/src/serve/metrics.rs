//! `--metrics`: serves Prometheus from a thread of its own, so that a scrape holds up no packet.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use eddy_quic::Endpoint;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{interval, sleep, timeout};

use crate::failure::{Exit, Failure};

/// One more ends the oldest, so that idle clients cannot lock Prometheus out.
const MAX_CONNECTIONS: usize = 16;
const MAX_HEAD: usize = 16 << 10;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the samples of histograms are sorted into buckets. Until then they take memory.
const UPKEEP: Duration = Duration::from_secs(1);
/// The pause after a failure to accept. A lack of file descriptors would otherwise spin.
const PAUSE: Duration = Duration::from_millis(100);
/// Every histogram is of seconds.
const BUCKETS: [f64; 17] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5,
    10.0, 60.0,
];
const RELOADS: &str = "eddy_reloads_total";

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
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    let recorder =
        recorder.and_then(PrometheusBuilder::install_recorder).map_err(io::Error::other)?;
    metrics::describe_counter!(RELOADS, "Reloads of the configuration");
    [true, false].into_iter().for_each(|is_applied| reloads(is_applied).increment(0));

    let thread = std::thread::Builder::new().name("metrics".into());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    thread.spawn(move || runtime.block_on(serve(listener, recorder)))?;
    Ok(bound)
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
    let refusals = counter("eddy_endpoint_refusals_total", "Packets answered with a refusal");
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

async fn serve(listener: TcpListener, recorder: PrometheusHandle) {
    let (mut scrapes, mut upkeep) = (VecDeque::<JoinHandle<()>>::new(), interval(UPKEEP));
    loop {
        tokio::select! {
            _ = upkeep.tick() => recorder.run_upkeep(),
            accepted = listener.accept() => {
                let Ok((stream, _)) = accepted else {
                    sleep(PAUSE).await;
                    continue;
                };
                scrapes.retain(|scrape| !scrape.is_finished());
                if scrapes.len() == MAX_CONNECTIONS {
                    scrapes.drain(..1).for_each(|oldest| oldest.abort());
                }
                scrapes.push_back(tokio::spawn(scrape(stream, recorder.clone())));
                // The oldest is closed, and this one read, before the next is accepted.
                tokio::task::yield_now().await;
            }
        }
    }
}

async fn scrape(stream: TcpStream, recorder: PrometheusHandle) {
    let service = service_fn(|request| ready(Ok::<_, Infallible>(answer(&request, &recorder))));
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
    _ = timeout(SCRAPE_TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer<B>(request: &Request<B>, recorder: &PrometheusHandle) -> Response<String> {
    let (status, text) = match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => (StatusCode::OK, recorder.render()),
        ("/metrics", _) => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().extend([
        (
            header::CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        ),
        (header::ALLOW, HeaderValue::from_static("GET, HEAD")),
    ]);
    response
}
