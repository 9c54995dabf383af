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
async fn race<F>(first: F, others: impl Iterator<Item = F>) -> Result<Winner, ConnectError>
where
    F: Future<Output = Result<Winner, ConnectError>> + Send + 'static,
{
    let (mut first, mut attempts, mut failure) = (Box::pin(first), JoinSet::new(), None);
    match timeout(STAGGER, &mut first).await {
        Ok(Ok(winner)) => return Ok(winner),
        Ok(Err(error)) => failure = Some(error),
        Err(_) => _ = attempts.spawn(first),
    }
    // A server that has refused the handshake on one link would refuse it on all.
    let is_final = |failure: &Option<_>| failure.as_ref().is_some_and(ConnectError::was_answered);
    if !is_final(&failure) {
        others.for_each(|attempt| _ = attempts.spawn(attempt));
    }
    while !is_final(&failure)
        && let Some(ended) = attempts.join_next().await
    {
        match ended {
            Ok(Ok(winner)) => return Ok(winner),
            // Between two that say as much, the earlier one stays.
            Ok(Err(error)) if failure.as_ref().is_none_or(|known| !says_more(known, &error)) => {
                failure = Some(error);
            }
            _ => {}
        }
    }
    Err(failure.unwrap_or(ConnectError::Handshake(eddy_quic::ConnectionError::LocallyClosed)))
}
