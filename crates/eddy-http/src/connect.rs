//! Finds a server by name, racing its IPv6 and IPv4 addresses (RFC 8305).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use eddy_quic::{ClientConfig, Connecting, Connection, ConnectionError, Endpoint};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{ClientConnection, Config};

/// The head start of each address over the next (RFC 8305 §5).
const STAGGER: Duration = Duration::from_millis(250);
/// How long the other addresses get once a server has answered and the handshake has failed.
const SECOND_CHANCE: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 8;

/// Why no connection could be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The name has no address.
    #[error("the name cannot be resolved: {0}")]
    Resolve(io::Error),
    /// No UDP socket could be opened.
    #[error("no UDP socket can be opened: {0}")]
    Socket(io::Error),
    /// The name or the settings are unusable.
    #[error(transparent)]
    Start(eddy_quic::ConnectError),
    /// The handshake failed or timed out.
    #[error(transparent)]
    Handshake(ConnectionError),
}

impl ConnectError {
    fn was_answered(&self) -> bool {
        use ConnectionError::{HandshakeTimedOut, TimedOut};
        matches!(self, Self::Handshake(error) if !matches!(error, HandshakeTimedOut | TimedOut))
    }
}

/// Makes HTTP/3 connections, each on a UDP socket of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Connector {
    /// The QUIC and TLS settings, which must offer [`ALPN`](crate::ALPN).
    pub quic: ClientConfig,
    /// The HTTP/3 limits.
    pub http: Config,
    /// Whether to use segmentation offload where the system has it. The default is true.
    pub gso: bool,
}

impl Connector {
    /// A connector with the default HTTP/3 limits.
    pub fn new(quic: ClientConfig) -> Self {
        Self { quic, http: Config::default(), gso: true }
    }

    /// Connects to the first address of `host` that answers. `host` is written as in a URL.
    pub async fn connect(&self, host: &str, port: u16) -> Result<ClientConnection, ConnectError> {
        let name = without_brackets(host);
        let addresses = resolve(name, port).await.map_err(ConnectError::Resolve)?;
        let mut attempts = JoinSet::new();
        let mut delay = Duration::ZERO;
        for address in interleave(addresses).into_iter().take(MAX_ADDRESSES) {
            attempts.spawn(self.clone().attempt(address, name.to_owned(), delay));
            // A head start spares the network, which loopback does not need.
            if !address.ip().is_loopback() {
                delay += STAGGER;
            }
        }
        first_success(attempts).await
    }

    /// Connects to an address at which `host` has answered before.
    ///
    /// If the TLS settings have `enable_early_data` and the server's ticket allows it, this returns
    /// at once and requests go out in 0-RTT. A failed handshake then shows in their results.
    pub async fn resume(
        &self,
        host: &str,
        address: SocketAddr,
    ) -> Result<ClientConnection, ConnectError> {
        let (endpoint, connecting) = self.start(address, without_brackets(host))?;
        self.finish(endpoint, connecting.with_early_data().await)
    }

    async fn attempt(
        self,
        address: SocketAddr,
        name: String,
        delay: Duration,
    ) -> Result<ClientConnection, ConnectError> {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let (endpoint, connecting) = self.start(address, &name)?;
        self.finish(endpoint, connecting.await)
    }

    fn start(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> Result<(Endpoint, Connecting), ConnectError> {
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let endpoint = Endpoint::builder().bind(SocketAddr::new(any, 0)).gso(self.gso).build();
        let endpoint = endpoint.map_err(ConnectError::Socket)?;
        let connecting = endpoint.connect_with(self.quic.clone(), address, name);
        Ok((endpoint, connecting.map_err(ConnectError::Start)?))
    }

    fn finish(
        &self,
        endpoint: Endpoint,
        quic: Result<Connection, ConnectionError>,
    ) -> Result<ClientConnection, ConnectError> {
        let quic = quic.map_err(ConnectError::Handshake)?;
        let mut connection = ClientConnection::new(quic, &self.http);
        connection.endpoint = Some(endpoint);
        Ok(connection)
    }
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

async fn resolve(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    // RFC 6761 §6.3. Many hosts files list only one of the two.
    if name.eq_ignore_ascii_case("localhost") {
        return Ok(vec![(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()]);
    }
    Ok(tokio::net::lookup_host((name, port)).await?.collect())
}

/// Alternates the address families, and otherwise keeps the resolver's order (RFC 8305 §4).
fn interleave(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let mut counts = [0; 2];
    let mut ranked = Vec::new();
    for address in addresses {
        let count = &mut counts[usize::from(address.is_ipv6())];
        *count += 1;
        ranked.push((*count, address));
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

/// Of several failures, a server's answer says the most and a missing address family the least.
async fn first_success(
    mut attempts: JoinSet<Result<ClientConnection, ConnectError>>,
) -> Result<ClientConnection, ConnectError> {
    let mut failure = ConnectError::Resolve(io::Error::other("it has no address"));
    loop {
        let next = if failure.was_answered() {
            timeout(SECOND_CHANCE, attempts.join_next()).await.unwrap_or(None)
        } else {
            attempts.join_next().await
        };
        match next {
            Some(Ok(Ok(connection))) => return Ok(connection),
            Some(Ok(Err(error)))
                if error.was_answered() || !matches!(failure, ConnectError::Handshake(_)) =>
            {
                failure = error;
            }
            Some(_) => {}
            None => return Err(failure),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_alternate() {
        let parse = |list: [&str; 4]| list.map(|address| address.parse().unwrap()).to_vec();
        assert_eq!(
            interleave(parse(["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4"])),
            parse(["[::1]:1", "127.0.0.1:4", "[::1]:2", "[::1]:3"]),
        );
    }
}
