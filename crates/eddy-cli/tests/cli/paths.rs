//! `--path` and `--multipath`. Only Linux has all of 127.0.0.0/8 on loopback.
#![cfg(target_os = "linux")]

use std::net::UdpSocket;

use eddy_http::ALPN;
use eddy_quic::tls::{self, Identity};
use eddy_quic::{Endpoint, ServerConfig, TransportConfig};

use crate::setup::{Home, pattern, succeeds};

/// Each path's local IP, remote address and bytes.
fn paths(home: &Home) -> Vec<(String, String, u64)> {
    let path = |path: &serde_json::Value| {
        let (local, _port) = path["local"].as_str().unwrap().split_once(':').unwrap();
        let remote = path["remote"].as_str().unwrap();
        (local.into(), remote.into(), path["bytes_received"].as_u64().unwrap())
    };
    home.stats()["paths"].as_array().unwrap().iter().map(path).collect()
}

#[test]
fn a_download_is_spread_over_the_paths_given() {
    let (home, data) = (Home::new(), pattern(30 << 20));
    home.write("www/big", &data);
    let server = home.serve("--listen 127.0.0.4:0 --scheduler round-robin");
    let other =
        server.banner.split(['/', ' ', '\n']).find(|word| word.starts_with("127.0.0.4:")).unwrap();
    let flags = format!("--path 127.0.0.2 --path 127.0.0.3={other} --stats-json stats.json");
    let output = home.run(&format!("get -k {}big {flags}", server.url));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(succeeds(output) == data);

    let mut paths = paths(&home);
    paths[1..].sort();
    let routes: Vec<_> =
        paths[1..].iter().map(|(local, remote, _)| (&**local, &**remote)).collect();
    assert_eq!(routes, [("127.0.0.2", server.address()), ("127.0.0.3", other)]);
    assert!(paths.iter().all(|(.., bytes)| *bytes > 100_000), "{paths:?}");
}

#[test]
fn a_path_that_cannot_be_opened_is_a_warning_with_its_cause() {
    let (home, deaf) = (Home::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let server = home.serve("");
    let unanswered = format!("127.0.0.2={}", deaf.local_addr().unwrap());
    for (path, cause) in
        [("192.0.2.1", "does not have that address"), ("::1", "IPv6"), (&unanswered, "answer")]
    {
        let output = home
            .run(&format!("get -k {}hello.txt --path {path} --stats-json stats.json", server.url));
        let warning = String::from_utf8(output.stderr.clone()).unwrap();
        assert!(
            warning.contains("cannot open the path from") && warning.contains(cause),
            "{warning}"
        );
        assert_eq!((succeeds(output), paths(&home).len()), (b"hello".into(), 1));
    }
}

#[test]
fn the_handshake_takes_another_path_if_the_first_is_dead() {
    let (home, deaf) = (Home::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (server, first) = (home.serve(""), deaf.local_addr().unwrap());
    let flags = format!("--path 127.0.0.2={} --stats-json stats.json", server.address());
    let output = home.run(&format!("get -k {first}/hello.txt {flags}"));
    let warning = String::from_utf8(output.stderr.clone()).unwrap();
    assert!(
        warning.contains(&format!("cannot open the path from 127.0.0.1 to {first}")),
        "{warning}"
    );
    assert_eq!(succeeds(output), b"hello");
    let locals: Vec<_> = paths(&home).into_iter().map(|(local, ..)| local).collect();
    assert_eq!(locals, ["127.0.0.2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_multipath_is_a_warning() {
    let mut transport = TransportConfig::default();
    transport.multipath.max_paths = 1;
    let mut config =
        ServerConfig::new(tls::server(&Identity::self_signed(&["a"]).unwrap(), ALPN).unwrap());
    config.transport = transport.into();
    let endpoint = Endpoint::server(config, ([127, 0, 0, 1], 0).into()).unwrap();
    let get = format!("get -k {} --multipath", endpoint.local_addr().unwrap());
    let service =
        tower::service_fn(async |_| std::io::Result::Ok(http::Response::new("one".to_owned())));
    tokio::spawn(eddy_http::Server::new(endpoint).serve(service));
    let output = Home::new().run(&get);
    assert!(String::from_utf8_lossy(&output.stderr).contains("does not support multipath"));
    assert_eq!(succeeds(output), b"one");
}
