//! HTTP/1.1 responses that are written by hand.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Output;

use eddy_quic::rustls::{ServerConnection, StreamOwned};
use eddy_quic::tls::{self, Identity};

use crate::setup::{Home, fails, succeeds};

/// What `eddy get` makes of `response`.
fn get(response: String, flags: &str) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let config = tls::server(&Identity::self_signed(&["a.test"]).unwrap(), &["http/1.1"]).unwrap();
    std::thread::spawn(move || {
        let tls = ServerConnection::new(config.into()).unwrap();
        let mut stream = StreamOwned::new(tls, listener.accept().unwrap().0);
        assert!(BufReader::new(&mut stream).lines().any(|line| line.unwrap().is_empty()));
        _ = stream.write_all(response.as_bytes());
        stream.conn.send_close_notify();
        _ = stream.flush();
    });
    Home::new().run(&format!("get -k --http1.1 {address} {flags}"))
}

#[test]
fn what_curl_reads_is_read() {
    let many = "set-cookie: a=b\r\n".repeat(2000);
    let chunked = "transfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n";
    for (rest, shown) in [
        (format!("{many}content-length: 5\r\n\r\nhello"), "set-cookie: a=b"),
        (format!("{chunked}{many}\r\n"), "chunked"),
        ("x-folded: a\r\n b\r\n\r\nhello".into(), "x-folded: a b"),
        ("content-length : 5\r\n\r\nhello and more".into(), "content-length: 5"),
        ("a name: b\r\n: c\r\nx: y\n\nhello".into(), "x: y"),
    ] {
        let text =
            String::from_utf8(succeeds(get(format!("HTTP/1.1 200\r\n{rest}"), "-i"))).unwrap();
        assert!(text.contains(shown) && text.ends_with("\r\n\r\nhello"), "{text}");
    }
}

#[test]
fn a_transfer_coding_that_is_not_undone_is_an_error() {
    for (codings, more) in [
        ("gzip, chunked", ""),
        ("chunked, identity", ""),
        ("chunked, chunked", ""),
        ("identity", "content-length: 20\r\n"),
    ] {
        let head = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: {codings}\r\n{more}\r\n");
        fails(get(head + "1\r\nx\r\n0\r\n\r\n", ""), 6, &[&format!("transfer coding {codings:?}")]);
    }
}
