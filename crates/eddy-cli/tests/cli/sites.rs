//! `[[site]]` tables.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use eddy_quic::rustls::{ClientConnection, StreamOwned};
use eddy_quic::tls::{self, Trust};

use crate::scrape::Scrape;
use crate::setup::{DATA, Home, Server, fails, reload, succeeds};

const SITES: &str = r#"
[[site]]
names = ["A.test.", "bücher.test"]
dir = "www"
fallback = "hello.txt"
headers = { cache-control = "max-age=9", link = ["<a>", """
    <b>
"""] }
proxy = { "/api" = "unix:api.sock", "/api/v2/" = "unix:v2.sock" }

[[site]]
names = "b.test"
dir = "other"
"#;

fn start(settings: &str) -> (Home, Server) {
    let home = Home::new();
    fs::create_dir(home.path("other")).unwrap();
    home.write("other/index.html", "other");
    home.write("other/404.html", "lost");
    home.write("eddy.toml", format!("listen = '127.0.0.1:0'\n{settings}\n{SITES}"));
    for name in ["api", "v2"] {
        let listener = UnixListener::bind(home.path(&format!("{name}.sock"))).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let target = head[0].split(' ').nth(1).unwrap();
                write!(stream, "HTTP/1.0 200 OK\r\ncache-control: private\r\n\r\n{name} {target}")
                    .unwrap();
            }
        });
    }
    // From another folder, since paths start from the file's.
    let server =
        Server::start(home.eddy("serve --config ../eddy.toml").current_dir(home.path("www")));
    (home, server)
}

/// The head and the content of the response. No client would leave these targets as they are.
fn exchange(mut stream: impl Read + Write, host: &str, target: &str) -> (String, String) {
    write!(stream, "GET {target} HTTP/1.0\r\nhost: {host}\r\n\r\n").unwrap();
    let mut response = Vec::new();
    _ = stream.read_to_end(&mut response);
    let (head, content) = str::from_utf8(&response).unwrap().split_once("\r\n\r\n").unwrap();
    (head.into(), content.into())
}

fn ask(server: &Server, host: &str, target: &str) -> (String, String) {
    let tls = Arc::new(tls::client(Trust::Insecure, &["http/1.1"]).unwrap());
    let tls = ClientConnection::new(tls, "a.test".try_into().unwrap()).unwrap();
    exchange(StreamOwned::new(tls, TcpStream::connect(server.address()).unwrap()), host, target)
}

fn summary(server: &Server, host: &str, target: &str) -> String {
    let (head, content) = ask(server, host, target);
    format!("{} {content}", &head[9..12])
}

#[test]
fn a_name_and_a_path_reach_only_what_they_should() {
    let (home, server) = start("");
    home.write("www/secret.txt", "file");
    for (host, target, expected) in [
        ("a.test", "/secret.txt", "200 file"),
        ("A.TEST.:1", "/orders/7", "200 hello"),
        ("xn--bcher-kva.test", "/api", "200 api /api"),
        ("a.test", "/api/v2x?a=/../b", "200 api /api/v2x?a=/../b"),
        ("a.test", "/api/v2/x", "200 v2 /api/v2/x"),
        ("a.test", "/apix", "200 hello"),
        ("a.test", "/api%2fx", "400 "),
        ("a.test", "//api/x", "400 "),
        ("a.test", "/api//v2/x", "400 "),
        ("a.test", "/api/v2;a/x", "400 "),
        ("a.test", "/api/x;a=b", "200 api /api/x;a=b"),
        ("a.test", "/api/a%2fb//c", "200 api /api/a%2fb//c"),
        ("a.test", "/api/../secret.txt", "400 "),
        ("a.test", "/api/%2e%2e/secret", "400 "),
        ("a.test", "/api/v2/..;/secret", "400 "),
        ("a.test", "/api%2f..", "400 "),
        ("b.test", "/", "200 other"),
        ("b.test", "/api", "404 lost"),
        ("b.test", "/../www/secret.txt", "404 lost"),
        ("a.test", "https://b.test/", "200 other"),
        ("c.test", "/", "421 "),
        ("www.a.test", "/", "421 "),
        ("127.0.0.1", "/", "421 "),
        ("", "/", "421 "),
    ] {
        assert_eq!(summary(&server, host, target), expected, "{host} {target}");
    }
    let caching = |target| {
        let head = ask(&server, "a.test", target).0;
        assert!(head.contains("link: <a>\r\nlink: <b>\r\n"), "{head}");
        Vec::from_iter(
            head.lines().filter_map(|it| it.strip_prefix("cache-control: ")).map(String::from),
        )
    };
    assert_eq!(["/", "/api", "/a.js"].map(caching), [&["max-age=9"][..], &["private"], &[]]);
}

#[test]
fn a_reload_adds_and_removes_names_and_the_certificate_follows() {
    let (home, mut server) = start("metrics = 0");
    let port = server.address().rsplit(':').next().unwrap().to_owned();
    let configure = |sites: &str| {
        home.write("eddy.toml", format!("listen = '127.0.0.1:0'\nmetrics = 0\n{sites}"))
    };
    configure("[[site]]\nnames = ['c.test', 'c.localhost', '127.0.0.1']\ndir = 'absent'");
    assert!(reload(&mut server).contains("eddy.toml:5: cannot serve"));
    assert_eq!(summary(&server, "b.test", "/"), "200 other");

    configure("[[site]]\nnames = ['c.test', 'c.localhost', '127.0.0.1']\ndir = 'other'");
    assert_eq!(reload(&mut server), "eddy: reloaded the configuration");
    assert_eq!(["b.test", "c.test"].map(|host| summary(&server, host, "/")), ["421 ", "200 other"]);
    let cacert = home.path(DATA).join("eddy/cert.pem");
    let mut get = home.eddy(&format!("get https://127.0.0.1:{port}/ --cacert"));
    assert_eq!(succeeds(get.arg(&cacert).output().unwrap()), b"other");
    let tls = Arc::new(tls::client(Trust::from_file(&cacert).unwrap(), &["http/1.1"]).unwrap());
    let mut tls = ClientConnection::new(tls, "c.test".try_into().unwrap()).unwrap();
    tls.complete_io(&mut TcpStream::connect(server.address()).unwrap()).unwrap();
    Scrape::when(&server, "certificate_expiry_timestamp_seconds", 2e9);
}

#[test]
fn plain_http_is_redirected_for_the_sites_names() {
    let (home, server) = start("listen-http = '127.0.0.1:0'");
    let plain = server.banner.split_once("http://").unwrap().1.split('/').next().unwrap();
    let head = |host| exchange(TcpStream::connect(plain).unwrap(), host, "//a/b?c").0;
    let location = format!(
        "location: https://b.test:{}//a/b?c\r\n",
        server.address().rsplit(':').next().unwrap()
    );
    assert!(head("b.test:80").contains(" 308 ") && head("b.test:80").contains(&location));
    assert!(head("c.test").contains(" 421 ") && !head("c.test").contains("location"));
    let second = home.run(&format!("serve www --listen 0 --listen-http {plain}"));
    fails(second, 1, &["cannot listen on", "--listen-http"]);
}

#[test]
fn the_log_in_json_has_the_host_and_is_never_served() {
    let (home, mut server) = start("access-log = 'log'\naccess-log-format = 'json'");
    ask(&server, "b.test", "/a\\b");
    while home.read("log").last() != Some(&b'\n') {
        assert!(server.process.0.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    let line: serde_json::Value = serde_json::from_slice(&home.read("log")).unwrap();
    assert_eq!([&line["host"], &line["target"]], ["b.test", "/a\\b"]);
    assert_eq!([&line["status"], &line["bytes"]], [404, 4]);
    home.write("other/copy.txt", home.read("log"));
    assert_eq!(summary(&server, "b.test", "/copy.txt"), "404 lost");
}

#[test]
fn a_mistake_in_a_site_is_named_with_its_line() {
    let home = Home::new();
    let site = |rest| format!("[[site]]\nnames = 'a.test'\ndir = 'www'\n{rest}");
    for (text, code, message) in [
        ("[[site]]\ndir = 'www'".into(), 2, ":1: the site needs names"),
        ("[[site]]\nnames = 'a'".into(), 2, ":1: the site has nothing to serve"),
        (
            "[[site]]\nnames = [\n'a',\n'https://b',\n]".into(),
            2,
            ":4: names: \"https://b\" is not valid",
        ),
        ("[[site]]\nnames = '*.a'".into(), 2, ":2: names: "),
        ("[[site]]\nnames = 'a, b'".into(), 2, ":2: names: "),
        ("[[site]]\nnames = 'a'\nfallback = 'x'".into(), 2, ":3: fallback needs dir"),
        ("names = 'a'".into(), 2, ":1: names is for a site"),
        (
            site("[[site]]\nnames = 'A.test'\ndir = 'www'"),
            2,
            ":4: the site on line 1 has a.test already",
        ),
        (site("header = {}"), 2, r#":4: unknown key "header"; did you mean "headers"?"#),
        (site("acme-email = 'a@b'"), 2, ":4: acme-email is for the whole server"),
        (site("headers = { content-length = 1 }"), 2, ":4: content-length: the server sets"),
        (site("headers = { 'a b' = 1 }"), 2, ":4: a b: this is no name"),
        (site("headers = { a = \"b\\u0001\" }"), 2, "has a control character"),
        (site("proxy = { api = ':1' }"), 2, ":4: api: expected the start of a path"),
        (site("proxy = { '/a' = ':1', '/a/' = ':2' }"), 2, "has an upstream already"),
        (
            site("proxy = { '/a' = 'http://b/c' }"),
            2,
            ":4: /a: \"http://b/c\" is not valid: give no path",
        ),
        (site("proxy = ':1'"), 2, "no request would reach dir"),
        (site("fallback = 'www/hello.txt'"), 1, ":4: --fallback www/hello.txt is no file"),
        (site("fallback = '../eddy.toml'"), 1, ":4: --fallback ../eddy.toml is no file"),
        (site("headers = { a = false }"), 2, ":4: a: expected a text"),
        ("dir = 'www'\nproxy = false".into(), 2, ":2: proxy: expected a text"),
        ("proxy = { '/a' = ':1' }".into(), 2, "prefixes go into a [[site]]"),
        ("dir = 'www'\nlisten = 8443\nlisten-http = 8443".into(), 2, ":3: --listen-http cannot"),
        ("dir = 'www'\nlisten = ':8443'\nlisten-http = '127.0.0.1:8443'".into(), 2, "-http cannot"),
        (
            format!("dir = 'www'\n{}", site("")),
            2,
            ":2: [[site]] tables in a configuration file cannot be used with dir",
        ),
        (format!("acme-email = 'a'\n{}", site("")), 2, ":1: acme-email: "),
        ("dir = 'www'\nacme = true".into(), 2, ":2: acme needs [[site]]"),
    ] {
        home.write("eddy.toml", text);
        fails(home.run("serve --config eddy.toml --check"), code, &["eddy: eddy.toml:", message]);
    }
    home.write("eddy.toml", format!("acme-email = 'a@b'\naccess-log = 'www/log'\n{}", site("")));
    fails(home.run("serve --config eddy.toml --check"), 2, &["is inside the folder"]);
    assert!(!home.path(DATA).exists());
}

#[cfg(unix)]
#[test]
fn a_fallback_for_its_owner_alone_needs_clients_with_certificates() {
    use std::os::unix::fs::PermissionsExt;
    let home = Home::new();
    home.identity("ca", "a.test");
    std::fs::set_permissions(home.path("www/hello.txt"), PermissionsExt::from_mode(0o600)).unwrap();
    let check = "serve www --fallback hello.txt --check";
    fails(home.run(check), 1, &["others must be able to read it"]);
    assert!(home.run(&format!("{check} --client-ca ca.crt")).status.success());
}

#[test]
fn a_flag_for_tickets_does_not_replace_the_check_of_clients() {
    let home = Home::new();
    home.identity("ca", "a.test");
    home.write("eddy.toml", "dir = 'www'\nclient-ca = 'ca.crt'");
    let check = "serve --config eddy.toml --check --early-data --ticket-dir tickets";
    fails(home.run(check), 2, &[":2: client-ca cannot be used with --ticket-dir"]);
}
