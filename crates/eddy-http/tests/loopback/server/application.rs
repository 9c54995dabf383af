//! An application behind the proxy, which a test plays byte by byte.

use eddy_http::Proxy;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub(super) const OK: &str = "HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nok";

pub(super) struct Application(TcpListener);

impl Application {
    pub(super) async fn new() -> (Self, Proxy) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::new(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        (Self(listener), proxy)
    }

    /// The next connection, and the head of its request.
    pub(super) async fn accept(&self) -> (TcpStream, String) {
        let (mut stream, _) = self.0.accept().await.unwrap();
        let head = read_through(&mut stream, "\r\n\r\n").await;
        (stream, head)
    }

    /// Answers one request and closes. Returns the request's lines in sorted order.
    pub(super) async fn answer(&self, response: &str) -> Vec<String> {
        let (mut stream, head) = self.accept().await;
        stream.write_all(response.as_bytes()).await.unwrap();
        let mut lines: Vec<_> = head.trim_end().lines().map(String::from).collect();
        lines.sort();
        lines
    }
}

pub(super) async fn read_through(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(stream.read_u8().await.unwrap().into());
    }
    text
}
