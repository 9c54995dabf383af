//! Serves an axum router over HTTP/3 on loopback, and fetches a page from it.

use axum::{Router, routing::get};
use eddy_http::tls::{self, Identity, Trust};
use eddy_http::{ALPN, BoxError, Client, Server};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let identity = Identity::self_signed(&["localhost"])?;
    let server = Server::bind("127.0.0.1:0".parse()?, &identity)?;
    let port = server.local_addr()?.port();
    let app = Router::new().route("/", get(async || "Hello over HTTP/3"));
    tokio::spawn(server.serve(app));

    let trust = Trust::Certificates(identity.certificates().to_vec());
    let client = Client::new(tls::client(trust, ALPN)?);
    let response = client.get(format!("https://localhost:{port}/")).await?;
    let body = response.into_body().bytes(1024).await?;
    println!("{}", String::from_utf8_lossy(&body));
    Ok(())
}
