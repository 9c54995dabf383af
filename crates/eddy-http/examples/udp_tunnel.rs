//! Forwards a local UDP port through a CONNECT-UDP proxy, or is that proxy.
//!
//! ```sh
//! udp_tunnel proxy 127.0.0.1:4433 127.0.0.53/32 53    # prints its certificate's fingerprint
//! udp_tunnel forward 127.0.0.1:5300 https://127.0.0.1:4433 127.0.0.53 53 FINGERPRINT
//! ```

use std::net::SocketAddr;

use eddy_http::connect_udp::{self, DEFAULT_PATH, IpNet, SendDatagramError, UdpProxy, UdpTunnel};
use eddy_http::http::Request;
use eddy_http::quic::ClientConfig;
use eddy_http::tls::{self, Identity, Trust};
use eddy_http::{ALPN, BoxError, Connector, Server};
use tokio::net::UdpSocket;

const USAGE: &str = "usage: udp_tunnel proxy ADDRESS ALLOWED_NETWORK ALLOWED_PORT
       udp_tunnel forward ADDRESS PROXY_URL HOST PORT [FINGERPRINT]";

async fn proxy(address: SocketAddr, network: IpNet, port: u16) -> Result<(), BoxError> {
    let identity = Identity::self_signed(&["localhost"])?;
    let server = Server::bind(address, &identity)?.connect_udp(true);
    println!("https://{} has the fingerprint {}", server.local_addr()?, identity.fingerprint());
    let proxy = UdpProxy::default().allow(network, port..=port);
    server.serve(axum::Router::new().route_service(DEFAULT_PATH, proxy)).await;
    Ok(())
}

/// The port serves one program at a time: answers go to whoever sent last.
async fn forward(address: SocketAddr, request: Request<()>, trust: Trust) -> Result<(), BoxError> {
    let socket = UdpSocket::bind(address).await?;
    let connector = Connector::new(ClientConfig::new(tls::client(trust, ALPN)?));
    let tunnel = UdpTunnel::connect(&connector, request).await?;
    println!("Forwarding {}", socket.local_addr()?);
    let (mut buffer, mut program) = (vec![0; 1 << 16], None);
    loop {
        tokio::select! {
            received = socket.recv_from(&mut buffer) => {
                let (len, sender) = received?;
                program = Some(sender);
                match tunnel.send(&buffer[..len]).await {
                    // Any link drops what exceeds its MTU.
                    Err(SendDatagramError::TooLarge(_)) => {}
                    sent => sent?,
                }
            }
            payload = tunnel.recv() => {
                if let (payload, Some(program)) = (payload?, program) {
                    socket.send_to(&payload, program).await?;
                }
            }
        }
    }
}

async fn run(arguments: &[&str]) -> Result<(), BoxError> {
    match *arguments {
        ["proxy", address, network, port] => {
            proxy(address.parse()?, network.parse()?, port.parse()?).await
        }
        ["forward", address, proxy, host, port, ref rest @ ..] => {
            let trust = match rest {
                [] => Trust::Platform,
                [fingerprint] => Trust::Fingerprints(vec![fingerprint.parse()?]),
                _ => return Err(USAGE.into()),
            };
            forward(address.parse()?, connect_udp::request(proxy, host, port.parse()?)?, trust)
                .await
        }
        _ => Err(USAGE.into()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let Err(error) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
