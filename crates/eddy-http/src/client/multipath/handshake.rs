//! Races the handshake over all links, since the one that the routing table chooses may be dead.
//!
//! QUIC cannot add or move a path before its handshake is confirmed, so each link gets a
//! connection of its own, and all but the first to complete are dropped.

use std::net::SocketAddr;

use eddy_quic::{ClientConfig, Connection, Endpoint};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::links::{Interfaces, Link};
use super::monitor::Monitor;
use super::options::PathOptions;
use super::report::{PathReports, Reporter};
use crate::client::addresses::{STAGGER, says_more};
use crate::client::error::ConnectError;

/// Beside the default one. A server sees so many handshakes at most.
const MAX_RACING: usize = 8;

/// A connection, and the socket and link of its handshake if that was not the default one.
struct Winner {
    endpoint: Endpoint,
    quic: Connection,
    link: Option<(Link, SocketAddr)>,
}

/// Connects to `server`, and starts the task that looks after the connection's paths.
/// `new_endpoint` makes an endpoint with one socket, on every address.
pub(in crate::client) async fn connect(
    new_endpoint: impl Fn() -> Result<Endpoint, ConnectError>,
    (config, options): (&ClientConfig, &PathOptions),
    mut server: SocketAddr,
    name: &str,
) -> Result<(Endpoint, Connection, PathReports), ConnectError> {
    server.set_ip(server.ip().to_canonical());
    let interfaces = Interfaces::list(server).await.unwrap_or(Interfaces::unknown(server));
    let attempt = |link: Option<Link>| {
        let (endpoint, config, name) = (new_endpoint(), config.clone(), name.to_owned());
        async move { handshake(endpoint?, link, config, server, &name).await }
    };
    let others = interfaces.choose(options, interfaces.routed, &[]).into_iter();
    let others = others.filter(Link::has_one_family).take(MAX_RACING).map(Some).map(&attempt);
    let Winner { endpoint, quic, link } = race(attempt(None), others).await?;

    let (reporter, reports) = Reporter::new();
    let monitor = Monitor {
        quic: quic.clone(),
        endpoint: endpoint.clone(),
        options: options.clone(),
        server,
        default_socket: Some(endpoint.local_addr().map_err(ConnectError::Socket)?),
        first_source: interfaces.routed,
        default_source: interfaces.routed,
        interfaces,
        received: Vec::new(),
        links: link.map(|(link, socket)| (link, Ok(socket))).into_iter().collect(),
    };
    tokio::spawn(monitor.run(reporter));
    Ok((endpoint, quic, reports))
}

async fn handshake(
    endpoint: Endpoint,
    link: Option<Link>,
    config: ClientConfig,
    server: SocketAddr,
    name: &str,
) -> Result<Winner, ConnectError> {
    let (local, remote) = match &link {
        Some(link) => (link.bind(&endpoint), link.remote),
        None => (endpoint.local_addr(), server),
    };
    let local = local.map_err(ConnectError::Socket)?;
    let connecting = endpoint.connect_from(config, local, remote, name);
    let quic = connecting.map_err(ConnectError::Start)?.await.map_err(ConnectError::Handshake)?;
    Ok(Winner { endpoint, quic, link: link.map(|link| (link, local)) })
}

/// The `others` start together when the `first` has failed or has had its head start.
async fn race<F, T>(first: F, others: impl Iterator<Item = F>) -> Result<T, ConnectError>
where
    F: Future<Output = Result<T, ConnectError>> + Send + 'static,
    T: Send + 'static,
{
    let (mut first, mut attempts, mut failure) = (Box::pin(first), JoinSet::new(), None);
    let mut first_id = None;
    // A server that has refused the handshake would refuse it on every link. But what answers on
    // another link than the default one may be another host.
    match timeout(STAGGER, &mut first).await {
        Ok(Err(error)) if !error.was_answered() => failure = Some(error),
        Ok(outcome) => return outcome,
        Err(_) => first_id = Some(attempts.spawn(first).id()),
    }
    others.for_each(|attempt| _ = attempts.spawn(attempt));
    while let Some(ended) = attempts.join_next_with_id().await {
        match ended {
            Ok((_, Ok(winner))) => return Ok(winner),
            Ok((id, Err(error))) if Some(id) == first_id && error.was_answered() => {
                return Err(error);
            }
            // Between two that say as much, the earlier one stays.
            Ok((_, Err(error)))
                if failure.as_ref().is_none_or(|known| !says_more(known, &error)) =>
            {
                failure = Some(error);
            }
            _ => {}
        }
    }
    Err(failure.unwrap_or(ConnectError::Handshake(eddy_quic::ConnectionError::LocallyClosed)))
}

#[cfg(test)]
mod tests {
    use eddy_quic::ConnectionError;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_refusal_on_the_default_link_ends_the_race() {
        let attempt = async |(staggers, outcome): (u32, Result<&'static str, ConnectionError>)| {
            tokio::time::sleep(staggers * STAGGER).await;
            outcome.map_err(ConnectError::Handshake)
        };
        let refused = || Err(ConnectionError::VersionMismatch);
        let winner = race(attempt((9, Ok("first"))), [attempt((0, refused()))].into_iter());
        assert_eq!(winner.await.ok(), Some("first"));
        let winner = race(attempt((2, refused())), [attempt((9, Ok("other")))].into_iter());
        assert_eq!(winner.await.ok(), None);
    }
}
