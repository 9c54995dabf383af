//! An echo server for WebTransport, and the page that uses it. Open the URL that it prints.
//!
//! A browser takes the short-lived certificate by its hash for WebTransport, but not for a page. So
//! this page comes over plain HTTP from the same port of TCP, which a browser allows on loopback.
//! With a certificate from an authority, one `Server::bind` and one router serve both.

use axum::Router;
use axum::response::Html;
use axum::routing::{connect, get};
use eddy_http::quic::ServerConfig;
use eddy_http::tls::{self, Identity};
use eddy_http::webtransport::{Session, Upgrade};
use eddy_http::{ALPN, BoxError, Server, shutdown_signal};

async fn echo(session: Session) -> Result<(), BoxError> {
    loop {
        tokio::select! {
            datagram = session.read_datagram() => session.send_datagram(datagram?).await?,
            stream = session.accept_bi() => {
                let (mut send, mut recv) = stream?;
                tokio::spawn(async move {
                    while let Some(chunk) = recv.read_chunk(usize::MAX).await? {
                        send.write_chunk(chunk).await?;
                    }
                    Ok::<_, BoxError>(send.finish()?)
                });
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:4433".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    let (identity, origin) = (Identity::short_lived(&["localhost"])?, format!("http://{address}"));
    let config = ServerConfig::new(tls::server(&identity, ALPN)?);
    let server = Server::builder(config).bind(address).tcp(false).build()?.webtransport(true);

    let page =
        include_str!("webtransport.html").replace("HASH", &identity.fingerprint().to_string());
    let page = Router::new().route("/", get(Html(page)));
    tokio::spawn(axum::serve(listener, page).into_future());
    println!("Open {origin}/");

    let accept = async move |upgrade: Upgrade| upgrade.allow_origin(&origin).on_upgrade(echo);
    let app = Router::new().route("/echo", connect(accept));
    tokio::select! {
        () = server.serve(app) => {}
        () = shutdown_signal() => {}
    }
    Ok(())
}
