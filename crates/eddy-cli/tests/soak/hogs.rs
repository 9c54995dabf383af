//! Clients that make a server hold as much as they can, and an application that helps them.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::tls::{self, Trust};
use eddy_http::{ALPN, Client, ClientOptions, Connector, Protocols};
use eddy_quic::{ClientConfig, Window};
use http::Request;
use http_body_util::channel::Channel;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::Result;

static ZEROS: [u8; 1 << 20] = [0; 1 << 20];
pub(crate) const LARGE: u64 = 1 << 30;
/// A sign of a hang, not a measure of speed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Habit {
    /// Asks for this path, and reads nothing.
    Stall(&'static str),
    /// Sends an announced length to an application that reads nothing.
    Upload,
    /// Sends a megabyte without a length, and then nothing.
    Pause,
    /// Connects on TCP, and says nothing.
    Idle,
}

/// So many connections with so many requests each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wave(pub(crate) Habit, pub(crate) Protocols, pub(crate) usize, pub(crate) usize);

/// Its windows are small, which spares this process and changes nothing for a server that waits.
pub(crate) fn client(protocols: Protocols) -> Result<Client> {
    let (mut config, mut options) =
        (ClientConfig::new(tls::client(Trust::Insecure, ALPN)?), ClientOptions::default());
    let transport = Arc::make_mut(&mut config.transport);
    (transport.stream_window, transport.connection_window) =
        (Window::fixed(64 << 10), Window::fixed(256 << 10));
    // On TCP a client waits in the backlog behind the hogs that came before it.
    (transport.handshake_timeout, transport.idle_timeout) = (PATIENCE, Some(PATIENCE));
    (options.protocols, options.timeout) = (protocols, Some(PATIENCE));
    Ok(Client::with_options(Connector::new(config), options))
}

impl Wave {
    /// The clients leave when the result is dropped.
    pub(crate) fn start(self, server: SocketAddr) -> Result<JoinSet<()>> {
        let (Self(habit, protocols, connections, requests), mut hogs) = (self, JoinSet::new());
        for _ in 0..connections {
            let client = client(protocols)?;
            for _ in 0..requests {
                hogs.spawn(hog(habit, client.clone(), server));
            }
        }
        Ok(hogs)
    }
}

/// The server may refuse or close it at any point.
async fn hog(habit: Habit, client: Client, server: SocketAddr) {
    let (mut sender, body) = Channel::<Bytes, Infallible>::new(1);
    let put = Request::put(format!("https://{server}/sink"));
    let (request, megabytes) = match habit {
        Habit::Stall(path) => {
            let request = Request::get(format!("https://{server}{path}")).body(String::new());
            let _held = client.send(request.unwrap()).await;
            return pending().await;
        }
        Habit::Idle => {
            let _held = TcpStream::connect(server).await;
            return pending().await;
        }
        Habit::Upload => (put.header("content-length", LARGE), LARGE >> 20),
        Habit::Pause => (put, 1),
    };
    let feed = async {
        for _ in 0..megabytes {
            _ = sender.send_data(Bytes::from_static(&ZEROS)).await;
        }
        pending().await
    };
    tokio::select! {
        _ = client.send(request.body(body).unwrap()) => {}
        () = feed => {}
    }
}

/// Answers `/hello.txt` and `/large`, and reads nothing of any other request.
pub(crate) async fn application(listener: TcpListener) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(answer(stream));
    }
}

async fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    let mut line = String::new();
    BufReader::new(&mut stream).read_line(&mut line).await?;
    let head = |length| format!("HTTP/1.0 200 OK\r\ncontent-length: {length}\r\n\r\n");
    match line.split(' ').nth(1) {
        Some("/hello.txt") => stream.write_all((head(5) + "hello").as_bytes()).await,
        Some("/large") => {
            stream.write_all(head(LARGE).as_bytes()).await?;
            loop {
                stream.write_all(&ZEROS).await?;
            }
        }
        // It outlasts a wave, and cannot see the proxy's close behind the unread upload.
        _ => {
            tokio::time::sleep(PATIENCE).await;
            Ok(())
        }
    }
}
