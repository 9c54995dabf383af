//! The load generator.

use std::collections::HashSet;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::UdpSocket;
use std::process::Output;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{Peer, RequestBody};
use http::{Request, Response};
use http_body_util::channel::Channel;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::requests::Mirror;
use crate::scrape::Scrape;
use crate::setup::{Home, fails, pattern, succeeds};

/// A server whose `answer` gets each request with its number.
fn serving<F>(answer: impl Fn(usize, Request<RequestBody>) -> F + Clone + Send + 'static) -> Mirror
where
    F: Future<Output = Response<Channel<Bytes, io::Error>>> + Send + 'static,
{
    let count = Arc::new(AtomicUsize::new(0));
    Mirror::serving(tower::service_fn(move |request| {
        let response = answer(count.fetch_add(1, Ordering::Relaxed), request);
        async { Ok::<_, Infallible>(response.await) }
    }))
}

/// Five bytes, after which the body ends or breaks off.
async fn reply(status: u16, breaks: bool) -> Response<Channel<Bytes, io::Error>> {
    let (mut sender, body) = Channel::new(1);
    sender.send_data("hello".into()).await.unwrap();
    if breaks {
        sender.abort(io::Error::other("broken"));
    }
    Response::builder().status(status).body(body).unwrap()
}

fn bench(server: &Mirror, flags: &str) -> Output {
    server.home.run(&format!("bench -k --json {} {flags}", server.url))
}

/// Checks the exit code and the message, and returns the report.
#[track_caller]
fn report(output: Output, code: i32, phrase: &str) -> Value {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(message.contains(phrase), "{message}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn counts(report: &Value) -> [u64; 3] {
    ["succeeded", "failed", "unfinished"].map(|key| report[key].as_u64().unwrap())
}

#[test]
fn it_counts_requests_and_bytes_from_a_trusted_server() {
    let home = Home::new();
    home.identity("a", "127.0.0.1");
    home.write("www/file", pattern(3000));
    let server = home.serve("--cert a.crt --key a.key");
    let bench = |flags| home.run(&format!("bench {}file --cacert a.crt {flags}", server.url));

    let report = report(bench("-n 100 -c 3 -t 2 --quic-version v1 --json"), 0, "");
    assert_eq!((counts(&report), &report["bytes"]), ([100, 0, 0], &json!(300_000)));
    assert_eq!((&report["quic_versions"], &report["errors"]), (&json!(["v1"]), &json!([])));
    let figure = |key: &str| report[key].as_f64().unwrap();
    assert!((figure("requests_per_second") * figure("seconds") - 100.0).abs() < 1e-6);

    let text = String::from_utf8(succeeds(bench("-n 7"))).unwrap();
    for phrase in ["7 succeeded, 0 failed", "21.0 kB", "reverso", "requests/s", "p99.9"] {
        assert!(text.contains(phrase), "{text}");
    }
}

#[test]
fn every_stream_of_every_connection_is_in_use_at_once() {
    let (peers, all) =
        (Arc::new(Mutex::new(HashSet::new())), Arc::new(tokio::sync::Barrier::new(15)));
    let seen = peers.clone();
    let server = serving(move |_, request| {
        seen.lock().unwrap().insert(request.extensions().get::<Peer>().unwrap().address());
        let (all, status) =
            (all.clone(), if request.headers()["x-key"] == "1" { 200 } else { 403 });
        async move {
            all.wait().await;
            reply(status, false).await
        }
    });
    // There are as many requests as streams, and then fewer.
    for (flags, connections) in [("-c 3 -s 5 -t 2", 3), ("-c 7 -s 16 -t 1", 7)] {
        let report = report(bench(&server, &format!("{flags} -n 15 -H x-key:1")), 0, "");
        let used = peers.lock().unwrap().drain().count();
        assert_eq!((counts(&report), used), ([15, 0, 0], connections));
    }
}

#[test]
fn a_slow_response_shows_in_the_high_percentiles() {
    let server = serving(|number, _| async move {
        tokio::time::sleep(Duration::from_millis(if number == 3 { 300 } else { 0 })).await;
        reply(200, false).await
    });
    let report = report(bench(&server, "-c 1 -s 1 -n 20"), 0, "");
    let latencies = ["min", "p50", "p90", "p99", "p99_9", "max"];
    let latencies = latencies.map(|key| report["latency_ms"][key].as_f64().unwrap());
    assert!(
        latencies.is_sorted() && latencies[1] < latencies[3] && latencies[3] >= 300.0,
        "{report}"
    );
}

#[test]
fn failures_are_counted_by_cause() {
    let server = serving(|number, _| reply(if number % 4 == 0 { 503 } else { 200 }, false));
    let refused = report(bench(&server, "-n 40"), 5, "10 of 40 requests failed: HTTP 503");
    assert_eq!((counts(&refused), &refused["bytes"]), ([30, 10, 0], &json!(150)));
    assert_eq!(
        refused["errors"],
        json!([{"cause": "HTTP 503 Service Unavailable", "requests": 10}])
    );

    let server = serving(|number, _| reply(200, number % 2 == 0));
    let broken = report(bench(&server, "-n 10"), 6, "5 of 10 requests failed: the server aborted");
    assert_eq!(counts(&broken), [5, 5, 0]);
}

#[test]
fn a_server_that_never_answers_fails_the_run() {
    let server = serving(|_, _| pending());
    let short = report(bench(&server, "-c 2 -s 3 -d 0.5"), 6, "nothing arrived");
    assert_eq!((counts(&short), &short["latency_ms"]), ([0, 0, 6], &Value::Null));
    assert!(short["silent_seconds"].as_f64().unwrap() > 0.0);
    let stalled = report(bench(&server, "-c 2 -s 3 -n 99 --timeout 2"), 6, "stopped answering");
    assert_eq!(counts(&stalled), [0, 6, 0]);
}

#[test]
fn an_interrupted_run_still_reports() {
    let (sender, numbers) = mpsc::channel();
    let server = serving(move |number, _| {
        _ = sender.send(number);
        reply(200, false)
    });
    let command = format!("bench -k --json {} -c 1 -s 1 -d 60", server.url);
    let child = server.home.eddy(&command).spawn().unwrap();
    while numbers.recv_timeout(Duration::from_secs(30)).unwrap() < 3 {}
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(counts(&report(child.wait_with_output().unwrap(), 130, "interrupted"))[0] >= 3);
}

#[test]
fn without_its_connections_it_reports_nothing() {
    let home = Home::new();
    home.identity("other", "127.0.0.1");
    let server = home.serve("");
    fails(home.run(&format!("bench {} --cacert other.crt", server.url)), 4, &["not trusted"]);
    fails(home.run(&format!("bench {} -H no-colon", server.url)), 2, &["NAME: VALUE"]);
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let command = format!("bench -k {} --timeout 0.2", silent.local_addr().unwrap());
    fails(home.run(&command), 3, &["no answer"]);
}

#[test]
fn a_server_that_falls_silent_before_the_end_is_pointed_out() {
    let server = serving(|number, _| async move {
        if number > 0 {
            pending::<()>().await;
        }
        reply(200, false).await
    });
    let output = server.home.run(&format!("bench -k {} -c 1 -s 1 -d 3", server.url));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("0 failed, 1 unfinished") && text.contains("got nothing in"), "{text}");
}

#[test]
fn a_server_that_resets_every_request_is_not_taken_for_a_silent_one() {
    let server = Mirror::serving(tower::service_fn(|_| async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Err::<Response<String>, _>(io::Error::other("broken"))
    }));
    let report = report(bench(&server, "-c 1 -s 1 -n 50 --timeout 2"), 6, "the server aborted");
    assert_eq!(counts(&report), [0, 50, 0]);
}

#[test]
fn a_server_that_dies_less_than_the_timeout_before_the_end_fails_the_run() {
    for signal in [Signal::KILL, Signal::TERM] {
        let home = Home::new();
        let server = home.serve("--metrics 0");
        let flags = "-k -c 2 -s 2 -d 3 --timeout 4 --json";
        let child = home.eddy(&format!("bench {}hello.txt {flags}", server.url)).spawn().unwrap();
        Scrape::when(&server, "http_requests_total", 10.0);
        server.process.signal(signal);
        let report = report(child.wait_with_output().unwrap(), 6, "requests failed");
        assert!(matches!(counts(&report), [(1..), (4..), 0]), "{report}");
    }
}

#[test]
fn a_live_server_passes_a_timed_run() {
    let server = serving(|_, _| reply(200, false));
    let command = format!("bench -k {} -c 2 -s 3 -d 1500ms --stats-json stats.json", server.url);
    assert!(String::from_utf8(succeeds(server.home.run(&command))).unwrap().contains("0 failed"));
    let report = server.home.stats();
    assert!(matches!(counts(&report), [(1..), 0, 6]) && report["format"] == 1, "{report}");
}

#[test]
fn the_requests_in_flight_are_capped() {
    let output = Home::new().run("bench localhost:9 -c 10000 -s 21");
    fails(output, 2, &["210000 requests at once", "--streams"]);
}
