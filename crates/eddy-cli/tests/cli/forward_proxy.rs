//! `https_proxy` and the variables like it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::process::Output;
use std::sync::mpsc;
use std::thread;

use crate::setup::{Home, Server, fails, succeeds};

/// `eddy serve`, and a proxy that speaks CONNECT and SOCKS and takes every tunnel there.
struct Site {
    home: Home,
    server: Server,
    proxy: String,
    /// What each client has asked the proxy for.
    asked: mpsc::Receiver<String>,
}

impl Site {
    fn new() -> Self {
        let (home, listener) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (server, (report, asked)) = (home.serve(""), mpsc::channel());
        let (proxy, origin) =
            (listener.local_addr().unwrap().to_string(), server.address().to_owned());
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                report.send(handshake(&mut BufReader::new(&client))).unwrap();
                let origin = TcpStream::connect(&origin).unwrap();
                relay(client.try_clone().unwrap(), origin.try_clone().unwrap());
                relay(origin, client);
            }
        });
        Self { home, server, proxy, asked }
    }

    /// `PROXY` in a value stands for the proxy's address.
    fn run(&self, arguments: &str, variables: &[(&str, &str)]) -> Output {
        let variables = variables.iter().map(|(name, it)| (name, it.replace("PROXY", &self.proxy)));
        self.home.eddy(&arguments.replace("PROXY", &self.proxy)).envs(variables).output().unwrap()
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
}

fn handshake(client: &mut BufReader<&TcpStream>) -> String {
    let (mut out, version) = (*client.get_ref(), client.fill_buf().unwrap()[0]);
    if version == b'C' {
        let head: Vec<_> =
            client.lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        out.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        return head.join("\n");
    }
    let mut read = |count: u8| {
        let mut bytes = vec![0; count.into()];
        client.read_exact(&mut bytes).map(|()| bytes).unwrap()
    };
    let address = |bytes: &[u8]| Ipv4Addr::new(bytes[0], bytes[1], bytes[2], bytes[3]).to_string();
    if version == 4 {
        let request = read(9);
        out.write_all(&[0, 90, 0, 0, 0, 0, 0, 0]).unwrap();
        return format!("SOCKS4 {}", address(&request[4..]));
    }
    let methods = read(2)[1];
    read(methods);
    out.write_all(&[5, 0]).unwrap();
    let host = match read(4)[3] {
        1 => address(&read(4)),
        _ => {
            let length = read(1)[0];
            String::from_utf8(read(length)).unwrap()
        }
    };
    read(2);
    out.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
    format!("SOCKS5 {host}")
}

#[test]
fn the_variables_name_a_proxy_in_the_order_of_curl() {
    let site = Site::new();
    let port = site.server.address().rsplit(':').next().unwrap();
    let get = format!("get -k localhost:{port}/hello.txt");
    let connect = format!("CONNECT localhost:{port} ");
    for (flags, variables, asked) in [
        ("", &[("https_proxy", "http://PROXY"), ("HTTPS_PROXY", "socks5://PROXY")][..], &*connect),
        (
            "",
            &[("https_proxy", ""), ("HTTPS_PROXY", "a:b@PROXY/")],
            "Proxy-Authorization: Basic YTpi",
        ),
        ("", &[("ALL_PROXY", "socks5h://PROXY"), ("REQUEST_METHOD", "GET")], "SOCKS5 localhost"),
        ("", &[("all_proxy", "socks5://PROXY"), ("no_proxy", "other.test")], "SOCKS5 127.0.0.1"),
        ("-x socks4://PROXY", &[("https_proxy", "PROXY")], "SOCKS4 127.0.0.1"),
        ("--noproxy=", &[("https_proxy", "PROXY"), ("no_proxy", "*")], &connect),
    ] {
        assert_eq!(succeeds(site.run(&format!("{get} {flags}"), variables)), b"hello");
        let request = site.asked.try_recv().unwrap();
        assert!(request.contains(asked), "{request}");
    }
}

#[test]
fn a_host_is_reached_directly_only_if_it_is_an_exception() {
    let site = Site::new();
    let url = format!("-k {}hello.txt", site.server.url);
    let proxy = ("https_proxy", "PROXY");
    for exception in [("no_proxy", "*"), ("NO_PROXY", "a.test, 127.0.0.0/8")] {
        succeeds(site.run(&format!("get {url} --http3-only"), &[proxy, exception]));
    }
    succeeds(site.run(&format!("bench {url} -n 1 --noproxy 127.0.0.1"), &[proxy]));
    for command in ["get --http3-only", "get --multipath", "bench -n 1"] {
        fails(
            site.run(&format!("{command} {url}"), &[proxy]),
            3,
            &["cannot carry QUIC", "no_proxy"],
        );
    }
    assert!(site.asked.try_recv().is_err());

    let get = |proxy: &str| site.run(&format!("get {url}"), &[("https_proxy", proxy)]);
    fails(get("ftp://PROXY"), 3, &["https_proxy", "is not an http"]);
    // The server is no proxy, and its certificate is not the system's.
    fails(get(&site.server.url), 3, &["made no tunnel"]);
}
