//! The flags that reach into QUIC, and the logs that show what it did.

use std::convert::Infallible;
use std::fs;

use eddy_http::{ALPN, ClientConnection, Connector, RequestBody};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, Endpoint, ServerConfig, ZeroRtt};
use http::{Request, Response};
use rustix::process::Signal;
use serde_json::Value;

use crate::setup::{Home, Server, fails, pattern, succeeds};

/// The records of each qlog file in a folder.
fn qlogs(home: &Home, folder: &str) -> Vec<Vec<Value>> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let text = fs::read_to_string(entry.unwrap().path()).unwrap();
        text.split('\x1e').skip(1).map(|record| serde_json::from_str(record).unwrap()).collect()
    };
    fs::read_dir(home.path(folder)).unwrap().map(read).collect()
}

async fn visit(connector: &Connector, server: &Server) -> ClientConnection {
    let client = connector.resume("localhost", server.address().parse().unwrap()).await.unwrap();
    let request = Request::get(format!("{}hello.txt", server.url)).body(String::new()).unwrap();
    assert_eq!(client.send(request).await.unwrap().status(), 200);
    client
}

#[tokio::test]
async fn retry_and_early_data_are_used_only_on_request() {
    let home = Home::new();
    for (flag, retried, zero_rtt) in [
        ("", false, ZeroRtt::Unused),
        ("--retry", true, ZeroRtt::Unused),
        ("--early-data", false, ZeroRtt::Accepted),
    ] {
        let server = home.serve(flag);
        let mut tls = tls::client(Trust::Insecure, ALPN).unwrap();
        tls.enable_early_data = true;
        let connector = Connector::new(ClientConfig::new(tls));
        assert_eq!(visit(&connector, &server).await.quic().stats().retried, retried);
        assert_eq!(visit(&connector, &server).await.quic().stats().zero_rtt, zero_rtt);
        assert_eq!(succeeds(home.run(&format!("get -k {}hello.txt", server.url))), b"hello");
    }
}

#[test]
fn a_second_connection_resumes_with_early_data() {
    let (home, runtime) = (Home::new(), tokio::runtime::Runtime::new().unwrap());
    let _context = runtime.enter();
    for opted_in in [true, false] {
        let mut tls = tls::server(&Identity::self_signed(&["localhost"]).unwrap(), ALPN).unwrap();
        tls.max_early_data_size = u32::MAX;
        let endpoint =
            Endpoint::server(ServerConfig::new(tls), ([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("https://{}/", endpoint.local_addr().unwrap());
        runtime.spawn(answer_once_then_serve(endpoint, opted_in));
        let output = home.run(&format!("get -k {url} {url} --stats-json stats.json"));
        assert_eq!(succeeds(output), b"firstsecond");
        assert_eq!(home.stats()["zero_rtt"], true);
    }
}

/// Plays a server whose first connection takes one request.
async fn answer_once_then_serve(endpoint: Endpoint, early_data: bool) {
    let quic = endpoint.accept().await.unwrap().await.unwrap();
    let (mut response, _request) = quic.accept_bi().await.unwrap();
    let mut control = quic.open_uni().await.unwrap();
    // SETTINGS and GOAWAY, then a 200 with its content.
    let excluded = u64::from(response.id()) as u8 + 4;
    control.write_all(&[0, 4, 0, 7, 1, excluded]).await.unwrap();
    response.write_all(b"\x01\x03\0\0\xd9\x00\x05first").await.unwrap();
    response.finish().unwrap();
    let second = tower::service_fn(async |_: Request<RequestBody>| {
        Ok::<_, Infallible>(Response::new("second".to_owned()))
    });
    eddy_http::Server::new(endpoint).early_data(early_data).serve(second).await;
}

#[test]
fn every_congestion_controller_moves_a_file() {
    let (home, data) = (Home::new(), pattern(4 << 20));
    home.write("www/big", &data);
    for name in ["eddy", "cubic", "newreno", "bbr"] {
        let server = home.serve(&format!("--cc {name}"));
        assert!(succeeds(home.run(&format!("get -k {}big --cc {name}", server.url))) == data);
    }
}

#[test]
fn qlog_files_are_whole_when_the_processes_exit_and_are_not_served() {
    let home = Home::new();
    let mut server =
        Server::start(home.eddy("serve www --listen 127.0.0.1:0").env("QLOGDIR", "www/logs"));
    let get = |path: &str, logs| {
        home.eddy(&format!("get -k {}{path}", server.url)).env("QLOGDIR", logs).output().unwrap()
    };
    succeeds(get("hello.txt", "logs"));
    let log = fs::read_dir(home.path("www/logs")).unwrap().next().unwrap().unwrap().file_name();
    fails(get(&format!("logs/{}", log.display()), "logs"), 5, &["404"]);
    fails(get("hello.txt", "www/hello.txt"), 1, &["QLOGDIR"]);
    server.process.signal(Signal::TERM);
    assert!(server.process.0.wait().unwrap().success());

    let files = [qlogs(&home, "logs"), qlogs(&home, "www/logs")].concat();
    assert_eq!(files.len(), 4);
    for records in files {
        assert!(records.iter().any(|record| record["name"] == "quic:connection_closed"));
    }
}

#[test]
fn verbose_shows_connections_and_requests() {
    let home = Home::new();
    let mut server = home.serve("-v");
    let log = |flag| home.run(&format!("get -k {}hello.txt {flag}", server.url)).stderr;
    assert!(!String::from_utf8(log("")).unwrap().contains("connected"));
    let ours = String::from_utf8(log("--verbose")).unwrap();
    server.process.signal(Signal::TERM);
    let theirs = std::io::read_to_string(server.process.0.stderr.take().unwrap()).unwrap();
    for log in [ours, theirs] {
        assert!(log.contains("connected") && log.contains(r#""/hello.txt" status=200"#), "{log}");
    }
}

#[tokio::test]
async fn a_ticket_in_a_shared_folder_brings_early_data_to_a_later_server() {
    let home = Home::new();
    let mut tls = tls::client(Trust::Insecure, ALPN).unwrap();
    tls.enable_early_data = true;
    let connector = Connector::new(ClientConfig::new(tls));
    for (folder, zero_rtt) in
        [("a", ZeroRtt::Unused), ("a", ZeroRtt::Accepted), ("b", ZeroRtt::Rejected)]
    {
        let server = home.serve(&format!("--early-data --ticket-dir {folder}"));
        let client = visit(&connector, &server).await;
        client.quic().handshake().await.unwrap();
        assert_eq!(client.quic().stats().zero_rtt, zero_rtt);
    }
    fails(home.run("serve www --early-data --ticket-dir www"), 1, &["www", "chmod 700"]);
}
