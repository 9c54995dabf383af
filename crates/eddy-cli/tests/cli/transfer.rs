//! Transfers that succeed, to every kind of output.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Output;
use std::time::Duration;

use rustix::process::Signal;

use crate::setup::{Home, Process, Server, fails, pattern, succeeds};

#[test]
fn a_file_arrives_in_every_version_with_its_statistics() {
    let (home, data) = (Home::new(), pattern(20_000_003));
    home.write("www/big", &data);
    let server = home.serve("");
    for (choice, version) in
        [("auto", "reverso"), ("v1", "v1"), ("v2", "v2"), ("reverso", "reverso")]
    {
        let url = &server.url;
        succeeds(home.run(&format!(
            "get -k {url}big -o out --quic-version {choice} --stats-json stats.json"
        )));
        assert!(home.read("out") == data && home.leftovers() == 0);

        let stats = home.stats();
        assert_eq!([&stats["quic_version"], &stats["http_version"]], [version, "3"]);
        assert_eq!(stats["bytes"], data.len());
        assert_eq!(stats["zero_rtt"], false);
        let number = |pointer| stats.pointer(pointer).unwrap().as_f64().unwrap();
        assert!(number("/seconds") > 0.0 && number("/paths/0/rtt_ms") > 0.0);
        assert!(number("/stream_bytes_received") > number("/bytes"));
        assert!(number("/paths/0/bytes_received") > number("/bytes"));
        assert!(version != "reverso" || number("/stream_bytes_copied") < number("/bytes") / 10.0);
        assert_eq!(stats["paths"][0]["remote"], server.address());
        assert!(stats["paths"][0]["local"].is_string());
    }
}

#[test]
fn small_packets_without_offload_work() {
    let (home, data) = (Home::new(), pattern(1 << 20));
    home.write("www/big", &data);
    let flags = "--no-gso --max-udp-payload 1200";
    let server = home.serve(flags);
    assert!(succeeds(home.run(&format!("get -k {}big {flags}", server.url))) == data);
}

#[test]
fn several_urls_share_a_connection_and_an_output() {
    let home = Home::new();
    home.write("www/empty", "");
    let server = home.serve("");
    let urls = format!("{0}hello.txt {0}empty {0}hello.txt", server.url);
    assert_eq!(
        succeeds(home.run(&format!("get -k {urls} --stats-json stats.json"))),
        b"hellohello"
    );
    assert_eq!(home.stats()["paths"].as_array().unwrap().len(), 1);
    succeeds(home.run(&format!("get -k {urls} -o out")));
    assert_eq!(home.read("out"), b"hellohello");
    succeeds(home.run(&format!("get -k {}empty -o out", server.url)));
    assert_eq!(home.read("out"), b"");
}

#[test]
fn localhost_is_found_on_either_family() {
    let home = Home::new();
    for listen in
        ["127.0.0.1:0", "[::1]:0"].into_iter().filter(|a| std::net::UdpSocket::bind(a).is_ok())
    {
        let server = Server::start(&mut home.eddy(&format!("serve www --listen {listen}")));
        let port = server.address().rsplit(':').next().unwrap();
        assert_eq!(succeeds(home.run(&format!("get -k localhost:{port}/hello.txt"))), b"hello");
    }
}

#[test]
fn devices_and_pipes_are_written_and_not_replaced() {
    let home = Home::new();
    let server = home.serve("");
    let get = |output: &str| home.eddy(&format!("get -k {}hello.txt -o {output}", server.url));
    assert_eq!(succeeds(get("-").output().unwrap()), b"hello");

    home.write("log", "before ");
    let log = File::options().append(true).open(home.path("log")).unwrap();
    succeeds(get("/dev/stdout").stdout(log).output().unwrap());
    assert_eq!(home.read("log"), b"before hello");

    succeeds(home.command("mkfifo").arg("fifo").output().unwrap());
    let child = get("fifo").spawn().unwrap();
    assert_eq!(home.read("fifo"), b"hello");
    succeeds(child.wait_with_output().unwrap());
    assert!(home.path("fifo").metadata().unwrap().file_type().is_fifo());

    // Only now that a special file is known to be safe from replacement.
    succeeds(get("/dev/null").output().unwrap());
}

#[test]
fn a_replaced_file_keeps_its_links_and_mode_and_may_have_a_long_name() {
    let home = Home::new();
    let server = home.serve("");
    let name = "n".repeat(255);
    home.write(&name, "old");
    fs::set_permissions(home.path(&name), Permissions::from_mode(0o4700)).unwrap();
    symlink(&name, home.path("link")).unwrap();
    succeeds(home.run(&format!("get -k {}hello.txt -o link", server.url)));
    assert_eq!(home.read(&name), b"hello");
    assert_eq!(home.path(&name).metadata().unwrap().permissions().mode() & 0o7777, 0o700);
}

#[test]
fn a_reader_that_stalls_beyond_the_timeout_and_a_shutdown_lose_nothing() {
    let (home, data) = (Home::new(), pattern(60 << 20));
    home.write("www/big", &data);
    let mut server = home.serve("");
    let mut client =
        Process(home.eddy(&format!("get -k {}big --timeout 2", server.url)).spawn().unwrap());
    let (mut output, mut received) = (client.0.stdout.take().unwrap(), vec![0]);
    output.read_exact(&mut received).unwrap();
    std::thread::sleep(Duration::from_secs(3));
    server.process.signal(Signal::TERM);
    output.read_to_end(&mut received).unwrap();
    assert!(client.0.wait().unwrap().success() && received == data);
    assert!(server.process.0.wait().unwrap().success());
}

#[test]
fn a_second_signal_cuts_a_transfer_off_and_the_client_says_why() {
    let home = Home::new();
    File::create(home.path("www/big")).unwrap().set_len(200 << 20).unwrap();
    let mut server = home.serve("");
    let mut client = home.eddy(&format!("get -k --retry-for 0 {}big", server.url)).spawn().unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    server.process.signal(Signal::INT);
    let mut notes = BufReader::new(server.process.0.stderr.take().unwrap()).lines();
    assert!(notes.any(|line| line.unwrap().contains("interrupt again")));
    server.process.signal(Signal::INT);
    assert!(server.process.0.wait().unwrap().success());
    let output = Output { stdout: Vec::new(), ..client.wait_with_output().unwrap() };
    fails(output, 6, &["cut off", "the server shut down"]);
}

#[test]
fn both_ends_log_their_keys_and_the_log_is_not_served() {
    let home = Home::new();
    let server =
        Server::start(home.eddy("serve www --listen 127.0.0.1:0").env("SSLKEYLOGFILE", "www/keys"));
    let output =
        home.eddy(&format!("get -k {}keys", server.url)).env("SSLKEYLOGFILE", "keys").output();
    assert_eq!(output.unwrap().status.code(), Some(5));
    let [ours, theirs] =
        ["keys", "www/keys"].map(|name| String::from_utf8(home.read(name)).unwrap());
    let secret = ours.lines().find(|line| line.starts_with("SERVER_TRAFFIC_SECRET_0")).unwrap();
    assert!(theirs.contains(secret));
}

#[test]
fn statistics_can_go_to_standard_output() {
    let home = Home::new();
    let server = home.serve("");
    let json = succeeds(home.run(&format!("get -k {}hello.txt -o out --stats-json -", server.url)));
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&json).unwrap()["bytes"], 5);
}

#[test]
fn statistics_have_the_fields_of_the_first_release() {
    let home = Home::new();
    let first = r#"{"format": 1, "quic_version": "reverso", "http_version": "3", "zero_rtt": false,
        "bytes": 5, "seconds": 0.004, "stream_bytes_received": 150, "stream_bytes_copied": 150,
        "paths": [{"local": "0.0.0.0:40000", "remote": "127.0.0.1:4433", "bytes_received": 4000,
        "rtt_ms": 0.5}]}"#;
    home.write("stats.json", first);
    let (server, first) = (home.serve(""), home.stats());
    succeeds(home.run(&format!("get -k {}hello.txt --stats-json stats.json", server.url)));
    let now = home.stats();
    for (first, now) in [(&first, &now), (&first["paths"][0], &now["paths"][0])] {
        assert!(first.as_object().unwrap().keys().all(|field| now.get(field).is_some()), "{now}");
    }
    assert_eq!([&now["format"], &now["bytes"]], [&first["format"], &first["bytes"]]);
}
