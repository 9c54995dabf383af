//! WebTransport over HTTP/3: QUIC's streams and datagrams for a browser, or for any client.
//!
//! A server takes a request with [`Upgrade`], and a client makes one with [`Session::connect`].
//!
//! ```
//! use axum::{Router, routing::connect};
//! use eddy_http::webtransport::{Session, Upgrade};
//! use eddy_http::{BoxError, Connector, Server};
//!
//! async fn echo(session: Session) -> Result<(), BoxError> {
//!     loop {
//!         let (mut send, mut recv) = session.accept_bi().await?;
//!         let message = recv.read_to_end(1 << 16).await?;
//!         send.finish_with(&mut [message.into()]).await?;
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! # use eddy_http::{ALPN, quic::ClientConfig, tls};
//! # let identity = tls::Identity::self_signed(&["127.0.0.1"])?;
//! # let tls = tls::client(tls::Trust::Fingerprints(vec![identity.fingerprint()]), ALPN)?;
//! let app = Router::new().route("/echo", connect(async |it: Upgrade| it.on_upgrade(echo)));
//! let server = Server::bind("127.0.0.1:0".parse()?, &identity)?.webtransport(true);
//! let url = format!("https://{}/echo", server.local_addr()?);
//! tokio::spawn(server.serve(app));
//!
//! let session = Session::connect(&Connector::new(ClientConfig::new(tls)), url).await?;
//! let (mut send, mut recv) = session.open_bi().await?;
//! send.finish_with(&mut ["hello".into()]).await?;
//! assert_eq!(recv.read_to_end(64).await?, b"hello");
//! session.close_gracefully(0, "done").await?;
//! # Ok(()) }
//! ```

mod client;
mod session;
mod upgrade;

pub use eddy_h3::webtransport::{Draft, offer_protocols};
pub use session::Session;
pub use upgrade::Upgrade;

pub use crate::tunnel::SendDatagramError;
