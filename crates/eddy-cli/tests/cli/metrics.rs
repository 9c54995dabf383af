//! `--metrics`.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use eddy_http::{ALPN, RequestBody, Server};
use eddy_quic::rustls::{ClientConnection, StreamOwned};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{Arm, ClientConfig, Endpoint, ServerConfig};
use http::{Request, Response};
use http_body_util::channel::Channel;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::scrape::{self, Scrape};
use crate::setup::{Home, Process, fails, pattern, succeeds};

#[test]
fn transfers_are_counted_and_every_metric_is_in_the_manual() {
    let home = Home::new();
    home.write("www/big", pattern(300_000));
    let server = home.serve("--metrics 0 --retry");
    let get = |flags: &str, path| home.run(&format!("get -k {flags} {}{path}", server.url));
    succeeds(get("--quic-version v1", "big"));
    for version in ["--http2", "--http1.1"] {
        succeeds(get(version, "big"));
        succeeds(get(&format!("{version} --head"), "big"));
        fails(get(version, "a-clients-own-text"), 5, &["404"]);
    }
    Scrape::when(&server, "http_requests_total", 7.0);
    Scrape::when(&server, "quic_closed_total", 1.0);
    Scrape::when(&server, "endpoint_retries_total", 1.0);
    let scrape = Scrape::when(&server, "http_request_seconds_count", 7.0);
    for (query, value) in [
        ("quic_handshakes_total version=v1 kind=full", 1.0),
        ("quic_handshakes_retried_total", 1.0),
        ("quic_handshake_seconds_count", 1.0),
        ("quic_handshakes_failed_total", 0.0),
        ("quic_closed_total reason=peer", 1.0),
        ("quic_connections", 0.0),
        ("quic_paths", 0.0),
        ("http_requests_total status=2xx", 5.0),
        ("http_requests_total status=4xx protocol=h1", 1.0),
        ("http_response_bytes_total protocol=h3", 300_000.0),
        ("http_errors_total", 0.0),
    ] {
        assert_eq!(scrape.sum(query), value, "{query}\n{}", scrape.0);
    }
    let fresh =
        scrape.sum("quic_stream_sent_bytes_total") - scrape.sum("quic_stream_resent_bytes_total");
    assert!((300_000.0..301_000.0).contains(&fresh) && scrape.sum("quic_sent_bytes_total") > fresh);
    assert!(scrape.sum("quic_rtt_seconds_sum") > 0.0 && !scrape.0.contains("own-text"));

    let manual = include_str!("../../../../docs/operations.md");
    for line in scrape.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
    let mut of_traffic =
        scrape.samples().filter(|it| it.contains("_quic_") || it.contains("_http_"));
    assert!(of_traffic.all(|line| line.contains("arm=\"default\"")));
}

#[test]
fn a_connection_shows_while_it_lives_and_its_request_when_it_is_abandoned() {
    let home = Home::new();
    std::fs::File::create(home.path("www/big")).unwrap().set_len(1 << 30).unwrap();
    let server = home.serve("--metrics 0");
    let command = format!("get -k --http3-only {}big", server.url);
    let mut client = Process(home.eddy(&command).spawn().unwrap());
    client.0.stdout.as_mut().unwrap().read_exact(&mut [0; 100_000]).unwrap();
    Scrape::when(&server, "quic_paths", 1.0);
    let scrape = Scrape::when(&server, "quic_stream_sent_bytes_total", 100_000.0);
    for query in ["quic_connections", "quic_paths", "http_requests_in_flight"] {
        assert_eq!(scrape.sum(query), 1.0, "{query}");
    }
    drop(client.0.stdout.take());
    Scrape::when(&server, "http_errors_total cause=abandoned", 1.0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn early_data_paths_and_bad_heads_are_counted() {
    let home = Home::new();
    let server = home.serve("--metrics 0 --early-data");
    let endpoint = Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut tls = tls::client(Trust::Insecure, &["h3"]).unwrap();
    tls.enable_early_data = true;
    let (config, to) = (ClientConfig::new(tls), server.address().parse().unwrap());
    let connect = || endpoint.connect_with(config.clone(), to, "localhost").unwrap();

    let first = connect().await.unwrap();
    let second_socket = endpoint.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let available = eddy_quic::multipath::PathStatus::Available;
    first.open_path(second_socket, to, available).await.unwrap();
    let (mut send, mut recv) = first.open_bi().await.unwrap();
    // A HEADERS frame without any field.
    send.write_all(&[1, 2, 0, 0]).await.unwrap();
    _ = recv.read_to_end(1000).await;
    let _second = connect().await.unwrap();

    Scrape::when(&server, "quic_handshakes_total kind=0rtt", 1.0);
    Scrape::when(&server, "quic_paths_opened_total", 1.0);
    let scrape = Scrape::when(&server, "http_errors_total cause=head", 1.0);
    assert_eq!(scrape.sum("quic_handshakes_total kind=full"), 1.0);
    assert_eq!(scrape.sum("quic_paths_opened_total"), 1.0);
}

#[test]
fn malformed_and_oversized_heads_are_counted_on_http1() {
    let home = Home::new();
    let server = home.serve("--metrics 0 --max-head 1000");
    let tls = Arc::new(tls::client(Trust::Insecure, &["http/1.1"]).unwrap());
    for (field, status) in [("no colon".into(), "400"), (format!("a: {}", "b".repeat(2000)), "431")]
    {
        let session = ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(session, TcpStream::connect(server.address()).unwrap());
        stream.write_all(format!("GET / HTTP/1.1\r\n{field}\r\n\r\n").as_bytes()).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert!(start.ends_with(status.as_bytes()), "{start:?}");
    }
    let scrape = Scrape::when(&server, "http_errors_total protocol=h1 cause=head", 2.0);
    assert_eq!(scrape.sum("http_errors_total"), 2.0);
}

async fn misbehave(request: Request<RequestBody>) -> io::Result<Response<Channel<bytes::Bytes>>> {
    let (mut sender, body) = Channel::new(1);
    sender.send_data("short".into()).await.unwrap();
    match request.uri().path() {
        "/fails" => Err(io::Error::other("broken")),
        "/panics" => panic!("on purpose"),
        _ => Ok(Response::builder().header("content-length", 9).body(body).unwrap()),
    }
}

/// No site of `eddy serve` fails, so this server is the library's. Other tests have such servers
/// too, and the arm keeps their requests apart.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_failing_service_is_not_blamed_on_the_client() {
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let identity = Identity::self_signed(&["a.test"]).unwrap();
    let config = ServerConfig::new(tls::server(&identity, ALPN).unwrap());
    config.experiment.replace([Arm::new("failing", 1)]);
    let server = Server::builder(config).bind(([127, 0, 0, 1], 0).into()).build().unwrap();
    let (home, address) = (Home::new(), server.local_addr().unwrap());
    tokio::spawn(server.serve(tower::service_fn(misbehave)));

    let get = |rest| home.run(&format!("get -k --http3-only {address}/{rest}"));
    for path in ["fails", "panics", "short"] {
        assert!(!get(path).status.success(), "{path}");
    }
    succeeds(get("short --head"));
    let scrape = || Scrape(recorder.render());
    // A request's time is recorded last, and a scrape reads the counters first.
    Scrape::until(scrape, "http_request_seconds_count arm=failing", 4.0);
    let scrape = scrape();
    let errors = |cause| scrape.sum(&format!("http_errors_total arm=failing cause={cause}"));
    assert_eq!(["service", "body", "abandoned"].map(errors), [2.0, 1.0, 0.0]);
    assert_eq!(scrape.sum("http_requests_total arm=failing status=none"), 2.0);
}

#[test]
fn the_endpoint_is_bounded_and_idle_clients_do_not_lock_it() {
    let home = Home::new();
    let server = home.serve("--metrics localhost:0");
    let mut idle: Vec<_> = (0..40).map(|_| scrape::connect(&server)).collect();
    assert!(Scrape::of(&server).0.contains("eddy_reloads_total"));
    idle[0].set_read_timeout(Some(std::time::Duration::from_secs(5))).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);

    assert!(scrape::ask(&server, "GET / HTTP/1.1").starts_with("HTTP/1.1 404"));
    assert!(scrape::ask(&server, "POST /metrics HTTP/1.1").starts_with("HTTP/1.1 405"));
    let large = format!("GET /metrics HTTP/1.1\r\na: {}", "b".repeat(100_000));
    assert!(!scrape::ask(&server, &large).contains("eddy_"));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let command = format!("serve www --listen 0 --metrics {}", taken.local_addr().unwrap());
    fails(home.run(&command), 1, &["cannot serve metrics on 127.0.0.1:", "--metrics"]);
}
