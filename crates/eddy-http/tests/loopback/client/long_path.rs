//! HTTP/2 through a relay that delays both directions.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ALPN, Client, Protocols, RequestBody, Server};
use eddy_quic::{ServerConfig, tls};
use http::{Request, Response};
use http_body::Body;
use http_body_util::channel::Channel;
use http_body_util::{BodyExt, Full};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Web, start};
use crate::setup::run;

const MIB: usize = 1 << 20;
const ONE_WAY: Duration = Duration::from_millis(200);

/// The bytes that one direction of the relay holds, and the most that it has held. It takes all
/// that it is given, so only flow control limits them.
#[derive(Default)]
struct InFlight {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl InFlight {
    fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, in_flight: Arc<InFlight>) {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let counted = in_flight.clone();
    tokio::spawn(async move {
        let mut buffer = vec![0; MIB];
        while let Ok(len @ 1..) = from.read(&mut buffer).await {
            counted.peak.fetch_max(counted.now.fetch_add(len, Relaxed) + len, Relaxed);
            _ = queue.send((Instant::now() + ONE_WAY, buffer[..len].to_vec()));
        }
    });
    while let Some((due, data)) = queued.recv().await {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        _ = to.write_all(&data).await;
        in_flight.now.fetch_sub(data.len(), Relaxed);
    }
}

/// Relays one connection. Gives its address, and what is in flight up and down.
async fn relay(server: SocketAddr) -> (SocketAddr, [Arc<InFlight>; 2]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, counts) = (listener.local_addr().unwrap(), <[Arc<InFlight>; 2]>::default());
    let [up, down] = counts.clone();
    tokio::spawn(async move {
        let (from_client, to_client) = listener.accept().await.unwrap().0.into_split();
        let (from_server, to_server) = TcpStream::connect(server).await.unwrap().into_split();
        tokio::join!(delay(from_client, to_server, up), delay(from_server, to_client, down));
    });
    (address, counts)
}

fn content(len: usize) -> Full<Bytes> {
    Full::new(vec![0; len].into())
}

async fn length(mut body: impl Body<Data = Bytes, Error: std::fmt::Debug> + Unpin) -> usize {
    let mut len = 0;
    while let Some(frame) = body.frame().await {
        len += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    len
}

/// A client, and a server that answers with as many bytes as it was sent.
struct LongPath {
    client: Client,
    url: String,
    up: Arc<InFlight>,
    down: Arc<InFlight>,
}

impl LongPath {
    async fn new(configure: impl FnOnce(&mut ServerConfig)) -> Self {
        let web = Web::new();
        let mut config = ServerConfig::new(tls::server(&web.identity, ALPN).unwrap());
        configure(&mut config);
        let server = Server::builder(config).bind(([127, 0, 0, 1], 0).into()).quic(false);
        let service = tower::service_fn(async |request: Request<RequestBody>| {
            Ok::<_, Infallible>(Response::new(content(length(request.into_body()).await)))
        });
        let (address, [up, down]) = relay(start(server.build().unwrap(), service)).await;
        let client = web.client(|options| options.protocols = Protocols::Tcp);
        Self { client, url: format!("https://{address}/"), up, down }
    }

    fn put<B>(&self, body: B) -> Request<B> {
        Request::put(&self.url).body(body).unwrap()
    }
}

#[test]
fn windows_grow_for_an_upload_and_a_download_but_not_for_a_body_that_is_not_read() {
    run(async {
        let path = LongPath::new(|_| {}).await;
        let response = path.client.send(path.put(content(48 * MIB))).await.unwrap().into_body();
        sleep(4 * ONE_WAY).await;
        assert!(path.down.peak() < MIB + MIB / 8);
        assert_eq!(length(response).await, 48 * MIB);
        let peaks = [path.up.peak() / MIB, path.down.peak() / MIB];
        println!("{peaks:?} MiB in flight");
        assert!(peaks.iter().all(|&peak| peak >= 3), "{peaks:?}");
    });
}

#[test]
fn an_uploads_window_grows_only_within_the_servers_memory_limit() {
    run(async {
        let path = LongPath::new(|config| config.max_buffer_memory = 16 * MIB).await;
        path.client.send(path.put(content(24 * MIB))).await.unwrap();
        // Half of the connection's initial window, and at most a quarter of the limit.
        assert!((2 * MIB..8 * MIB).contains(&path.up.peak()), "{}", path.up.peak());
    });
}

/// A smaller SETTINGS_INITIAL_WINDOW_SIZE can leave the sender's window below zero, and only the
/// receiver can end that (RFC 9113 §6.9.2).
#[test]
fn an_upload_goes_on_after_a_pause_in_which_its_window_has_shrunk() {
    run(async {
        let path = LongPath::new(|_| {}).await;
        let (mut sender, body) = Channel::<Bytes, Infallible>::new(1);
        tokio::spawn(async move {
            sender.send_data(vec![0; 6 * MIB].into()).await.unwrap();
            sleep(40 * ONE_WAY).await;
            sender.send_data(vec![0; 2 * MIB].into()).await.unwrap();
        });
        let response = path.client.send(path.put(body)).await.unwrap();
        assert_eq!(length(response.into_body()).await, 8 * MIB);
    });
}
