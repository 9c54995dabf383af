//! What `eddy serve` does besides sending files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::time::Duration;

use rustix::process::Signal;

use crate::scrape::Scrape;
use crate::setup::{Home, Process, Server, fails, succeeds, wait_for};

#[test]
fn a_transport_that_is_turned_off_leaves_its_port_to_others() {
    let home = Home::new();
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    for (taken, flag, cause, banner) in [
        (tcp.local_addr().unwrap(), "--no-tcp", "TCP port is in use", "over HTTP/3 at"),
        (
            udp.local_addr().unwrap(),
            "--no-quic",
            "UDP port is in use",
            "over HTTP/2 and HTTP/1.1 at",
        ),
    ] {
        fails(home.run(&format!("serve www --listen {taken}")), 1, &[cause]);
        let server = Server::start(&mut home.eddy(&format!("serve www --listen {taken} {flag}")));
        assert!(server.banner.contains(banner), "{}", server.banner);
    }
}

#[test]
fn flags_that_make_no_sense_are_refused() {
    let home = Home::new();
    for (flags, phrase) in [
        ("--no-tcp --no-quic", "cannot be used with"),
        ("www --proxy 127.0.0.1:1", "cannot be used with"),
        ("--proxy https://127.0.0.1:1", "without TLS"),
        ("--proxy 8080", "host and port"),
        ("--max-body lots", "such as 4096"),
        ("--max-head 1", "from 1kB"),
        ("--send-timeout NaN", "number of seconds"),
    ] {
        let output = home.run(&format!("serve --listen 127.0.0.1:0 {flags}"));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(phrase), "{message}");
    }
    fails(home.run("serve www --listen 127.0.0.1:0 --access-log ."), 1, &["access log"]);
    fails(home.run("serve --listen 127.0.0.1:0 --access-log www/log"), 2, &["www/log is inside"]);
    fails(home.run("serve --listen 127.0.0.1:0 --client-ca www/hello.txt"), 1, &["--client-ca"]);
}

#[test]
fn a_folder_is_listed_only_on_request() {
    let home = Home::new();
    let (plain, listing) = (home.serve(""), home.serve("--listing"));
    fails(home.run(&format!("get -k {}", plain.url)), 5, &["404"]);
    let page = String::from_utf8(succeeds(home.run(&format!("get -k {}", listing.url)))).unwrap();
    assert!(page.contains(r#"<a href="hello.txt">hello.txt</a>"#), "{page}");
}

#[test]
fn the_proxy_forwards_and_says_why_it_could_not() {
    let (home, application) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let flags = format!(
        "serve --metrics 0 --listen 127.0.0.1:0 --proxy {}",
        application.local_addr().unwrap()
    );
    let mut server = Server::start(&mut home.eddy(&flags));
    let exchange = |response: &str| {
        let client = home.eddy(&format!("get -k {}", server.url)).spawn().unwrap();
        let (mut stream, _) = application.accept().unwrap();
        assert!(BufReader::new(&stream).lines().any(|line| line.unwrap().is_empty()));
        stream.write_all(response.as_bytes()).unwrap();
        drop(stream);
        client.wait_with_output().unwrap()
    };
    assert_eq!(succeeds(exchange("HTTP/1.0 200 OK\r\n\r\nfrom behind")), b"from behind");
    fails(exchange(""), 5, &["502"]);
    assert!(!exchange("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").status.success());
    wait_for(&mut server, "no answer from http://127.0.0.1:");

    let scrape = Scrape::when(&server, "http_errors_total cause=body", 1.0);
    assert_eq!(scrape.sum("http_errors_total"), 1.0);
    assert_eq!(scrape.sum("http_requests_total status=5xx"), 1.0);
}

#[test]
fn the_access_log_is_rotated_flushed_and_not_served() {
    let home = Home::new();
    let mut server = home.serve("--access-log log");
    let get = |path: &str| home.run(&format!("get -k {}{path}", server.url));
    let lines = |name| String::from_utf8(home.read(name)).unwrap();
    fails(get("log"), 5, &["404"]);
    while lines("log").is_empty() {
        std::thread::sleep(Duration::from_millis(10));
    }
    fs::rename(home.path("log"), home.path("log.1")).unwrap();
    server.process.signal(Signal::HUP);
    while !home.path("log").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    succeeds(get("hello.txt?%0Aforged"));
    server.process.signal(Signal::TERM);
    assert!(server.process.0.wait().unwrap().success());
    for (name, parts) in [("log.1", ["GET /log ", " 404 0 "]), ("log", ["%0Aforged ", " 200 5 "])] {
        let text = lines(name);
        assert!(
            text.lines().count() == 1 && parts.iter().all(|part| text.contains(part)),
            "{text}"
        );
    }
    home.write("www/old.log", home.read("log.1"));
    let later = home.serve("");
    fails(home.run(&format!("get -k {}old.log", later.url)), 5, &["404"]);
}

#[test]
fn renewed_certificates_are_picked_up_and_broken_ones_are_not() {
    let home = Home::new();
    home.identity("ip", "127.0.0.1");
    home.identity("name", "localhost");
    let mut server = home.serve("--cert ip.crt --key ip.key --cert name.crt --key name.key");
    let by_name = server.url.replace("127.0.0.1", "localhost");
    let get = |cacert, url: &str| home.run(&format!("get --cacert {cacert} {url}hello.txt"));
    succeeds(get("ip.crt", &server.url));
    succeeds(get("name.crt", &by_name));

    home.identity("name", "localhost");
    wait_for(&mut server, "reloaded the certificates");
    succeeds(get("name.crt", &by_name));
    server.process.signal(Signal::HUP);
    wait_for(&mut server, "reloaded the configuration");

    home.write("name.key", "damaged");
    wait_for(&mut server, "keeping the old certificates: \"name.key\"");
    server.process.signal(Signal::HUP);
    wait_for(&mut server, "keeping the running configuration: \"name.key\"");
    succeeds(get("name.crt", &by_name));
}

#[test]
fn the_drain_timeout_cuts_a_transfer_off() {
    let home = Home::new();
    File::create(home.path("www/big")).unwrap().set_len(200 << 20).unwrap();
    let mut server = home.serve("--drain-timeout 0.1");
    let mut client =
        Process(home.eddy(&format!("get -k --retry-for 0 {}big", server.url)).spawn().unwrap());
    client.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    server.process.signal(Signal::TERM);
    assert!(server.process.0.wait().unwrap().success());
    let rest = std::io::copy(client.0.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
    assert!(rest < 100 << 20 && !client.0.wait().unwrap().success());
}

#[test]
fn a_certificate_file_is_served_only_if_it_holds_no_key() {
    let home = Home::new();
    home.identity("www/a", "localhost");
    home.write("www/both.pem", [home.read("www/a.crt"), home.read("www/a.key")].concat());
    let server = home.serve("--cert www/both.pem --key www/a.key --cert www/a.crt --key www/a.key");
    fails(home.run(&format!("get -k {}both.pem", server.url)), 5, &["404"]);
    succeeds(home.run(&format!("get -k {}a.crt", server.url)));
}

#[test]
fn a_file_for_its_owner_alone_needs_a_flag_or_a_certificate_and_the_log_says_so() {
    let home = Home::new();
    home.identity("ann", "ann");
    succeeds(home.command("chmod").args(["600", "www/hello.txt"]).output().unwrap());
    let get = |server: &Server| {
        home.run(&format!("get -k --cert ann.crt --key ann.key {}hello.txt", server.url))
    };
    let mut server = home.serve("");
    fails(get(&server), 5, &["404"]);
    wait_for(&mut server, r#"not serving "/hello.txt": only its owner may read it"#);
    for flags in ["--owner-only-files", "--client-ca ann.crt"] {
        assert_eq!(succeeds(get(&home.serve(flags))), b"hello");
    }
}

#[cfg(feature = "plugins")]
#[test]
fn a_client_on_tcp_gets_no_content_past_a_protecting_plugin() {
    let home = Home::new();
    let marker = [("protects_traffic", "(i64.const 0)")];
    home.write("own.wasm", crate::plugin::assembler::assemble(&marker));
    let get = |server: &Server, flag| home.run(&format!("get -k {flag} {}hello.txt", server.url));
    let server = home.serve("--plugin own.wasm");
    ["--http2", "--http1.1"].into_iter().for_each(|flag| fails(get(&server, flag), 5, &["505"]));
    succeeds(get(&server, "--http3-only"));
    succeeds(get(&home.serve("--plugin own.wasm --unprotected-tcp"), "--http2"));

    home.write("eddy.toml", "dir = 'www'");
    let mut server = home.serve("--config eddy.toml");
    home.write("eddy.toml", "dir = 'www'\n[arm.all]\nweight = 1\nplugin = 'own.wasm'");
    assert!(crate::setup::reload(&mut server).contains("cannot be added while TCP is served"));
}
