//! Two peers without a certificate authority. Each listens and dials on one socket, and trusts the
//! other by the fingerprint of its certificate.

use std::net::UdpSocket;

use eddy_quic::tls::{self, Certificates, ClientAuth, Fingerprint, Identity, Trust};
use eddy_quic::{ClientConfig, Endpoint, ServerConfig};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ALPN: &[&str] = &["peers"];

#[tokio::main]
async fn main() -> Result<()> {
    // Real peers exchange their fingerprints and addresses through some other channel.
    let (first, second) = (Identity::self_signed(&["peer"])?, Identity::self_signed(&["peer"])?);
    let (dialer, listener) =
        (peer(&first, second.fingerprint())?, peer(&second, first.fingerprint())?);

    // The name is not checked, since the fingerprint says who the peer is.
    let dialing = dialer.connect(listener.local_addr()?, "peer")?;
    let accepted = listener.accept().await.ok_or("the endpoint is closed")?.await?;
    let dialed = dialing.await?;
    dialed.open_uni().await?.finish_with(&mut ["hello".into()]).await?;

    let greeting = accepted.accept_uni().await?.read_to_end(64).await?;
    let chain = accepted.peer_certificates().ok_or("the peer has no certificate")?;
    println!("{} from {}", String::from_utf8(greeting)?, Fingerprint::of(&chain[0]));
    Ok(())
}

fn peer(own: &Identity, other: Fingerprint) -> Result<Endpoint> {
    // This is the moment to use the socket for STUN, or to set options on it.
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let clients = ClientAuth::Fingerprints(vec![other]);
    let server = ServerConfig::new(tls::server_with(Certificates::new([own])?, clients, ALPN)?);
    let endpoint = Endpoint::builder().socket(socket).server_config(server).build()?;
    let client = tls::client_as(own, Trust::Fingerprints(vec![other]), ALPN)?;
    endpoint.set_default_client_config(ClientConfig::new(client));
    Ok(endpoint)
}
