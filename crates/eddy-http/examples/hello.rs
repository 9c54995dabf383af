//! Serves an axum router over HTTP/3 on loopback, and fetches a page from it.

use axum::{Router, routing::get};
use eddy_http::{ALPN, BoxError, Connector, Server};
use eddy_quic::ClientConfig;
use eddy_quic::tls::{self, Identity, Trust};
use http_body_util::BodyExt;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let identity = Identity::self_signed(&["localhost"])?;
    let server = Server::bind("127.0.0.1:0".parse()?, &identity)?;
    let port = server.local_addr()?.port();
    let app = Router::new().route("/", get(async || "Hello over HTTP/3"));
    tokio::spawn(server.serve(app));

    let trust = Trust::Certificates(identity.certificates().to_vec());
    let connector = Connector::new(ClientConfig::new(tls::client(trust, ALPN)?));
    let client = connector.connect("localhost", port).await?;
    let request = http::Request::get(format!("https://localhost:{port}/")).body(String::new())?;
    let body = client.send(request).await?.into_body().collect().await?.to_bytes();
    println!("{}", String::from_utf8_lossy(&body));
    Ok(())
}
