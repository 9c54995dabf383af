//! The pooled client.

mod addressing;
mod contiguous;
mod discovery;
mod firewall;
mod long_path;
mod pool;
mod redirects;
mod uploads;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use eddy_http::{ALPN, Client, ClientError, ClientOptions, Connector, HttpService, Link};
use eddy_http::{Protocols, RequestBody, ResponseBody, Server};
use eddy_quic::tls::{self, Identity, Trust};
use eddy_quic::{ClientConfig, ServerConfig};
use http::{Request, Response, Version};
use http_body_util::BodyExt;

const EACH: [(Protocols, Version); 3] = [
    (Protocols::Http3, Version::HTTP_3),
    (Protocols::Tcp, Version::HTTP_2),
    (Protocols::Http1, Version::HTTP_11),
];

/// Servers with one certificate, and clients that trust it.
struct Web {
    identity: Identity,
    /// The connections that the clients have made.
    links: Arc<Mutex<Vec<Link>>>,
}

impl Web {
    fn new() -> Self {
        Self {
            identity: Identity::self_signed(&["127.0.0.1", "eddy.test"]).unwrap(),
            links: Arc::default(),
        }
    }

    fn server(&self, quic: bool, tcp: bool) -> Server {
        let config = ServerConfig::new(tls::server(&self.identity, ALPN).unwrap());
        Server::builder(config)
            .bind(([127, 0, 0, 1], 0).into())
            .quic(quic)
            .tcp(tcp)
            .build()
            .unwrap()
    }

    fn serve(&self, service: impl HttpService) -> SocketAddr {
        start(self.server(true, true), service)
    }

    /// QUIC wins every race that it can finish, however loaded the machine is.
    fn client(&self, configure: impl FnOnce(&mut ClientOptions)) -> Client {
        self.client_with(|_| {}, configure)
    }

    fn client_with(
        &self,
        connect: impl FnOnce(&mut Connector),
        configure: impl FnOnce(&mut ClientOptions),
    ) -> Client {
        let (mut options, links) = (ClientOptions::default(), self.links.clone());
        options.head_start = Duration::from_secs(30);
        options.on_connect(move |link| links.lock().unwrap().push(link.clone()));
        configure(&mut options);
        let trust = Trust::Certificates(self.identity.certificates().to_vec());
        let config = ClientConfig::new(tls::client(trust, ALPN).unwrap());
        let mut connector = Connector::new(config);
        connect(&mut connector);
        Client::with_options(connector, options)
    }

    fn take_links(&self) -> Vec<Link> {
        std::mem::take(&mut self.links.lock().unwrap())
    }
}

fn start(server: Server, service: impl HttpService) -> SocketAddr {
    let address = server.local_addr().unwrap();
    tokio::spawn(server.serve(service));
    address
}

/// Redirects `/STATUS?LOCATION`, advertises `/alt?PORT`, and describes any other request.
fn describe() -> impl HttpService {
    tower::service_fn(async |request: Request<RequestBody>| {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let response = match &path[1..] {
            "alt" => Response::builder().header("alt-svc", format!("h3=\":{query}\"")),
            status if status.starts_with('3') => {
                Response::builder().status(status).header("location", query)
            }
            _ => Response::builder(),
        };
        let shown = ["alt-used", "authorization", "content-type", "cookie", "x-plain", "x-secret"];
        let names = shown.into_iter().filter(|&name| head.headers.contains_key(name));
        let text = format!(
            "{} {path} {} {}",
            head.method,
            body.len(),
            names.collect::<Vec<_>>().join(" ")
        );
        Ok::<_, Infallible>(response.body(text.trim().to_owned()).unwrap())
    })
}

async fn text(response: Result<Response<ResponseBody>, ClientError>) -> (Version, String) {
    let (head, body) = response.unwrap().into_parts();
    (head.version, String::from_utf8(body.bytes(1 << 20).await.unwrap().into()).unwrap())
}
