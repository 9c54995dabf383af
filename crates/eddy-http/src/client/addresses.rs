//! Finds a server by name, racing its IPv6 and IPv4 addresses (RFC 8305).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use eddy_quic::{ConnectionError, Unreachable};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::error::ConnectError;
use super::resolver::Resolver;

/// The head start of each address over the next (§5).
pub(super) const STAGGER: Duration = Duration::from_millis(250);
/// How long other attempts get once a server has answered and the handshake has failed.
pub(super) const SECOND_CHANCE: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 8;

/// The first success of an `attempt` on each address of `host` that `local_ip` can reach.
pub(super) async fn race<T, F>(
    (resolver, local_ip): (&Resolver, Option<IpAddr>),
    host: &str,
    port: u16,
    attempt: impl Fn(SocketAddr) -> F,
) -> Result<T, ConnectError>
where
    T: Send + 'static,
    F: Future<Output = Result<T, ConnectError>> + Send + 'static,
{
    let mut addresses = resolver.resolve(host, port).await.map_err(ConnectError::Resolve)?;
    let reason = if addresses.is_empty() {
        "it has no address"
    } else {
        "it has no address in the family of the local one"
    };
    addresses.retain(|it| local_ip.is_none_or(|ip| ip.is_ipv4() == it.is_ipv4()));
    let mut waiting = interleave(addresses).into_iter().take(MAX_ADDRESSES);
    let mut attempts = JoinSet::new();
    let mut failure = ConnectError::Resolve(io::Error::other(reason));
    let mut give_up = None;
    loop {
        // The next address starts when an attempt fails, or has had its head start.
        for address in waiting.by_ref() {
            attempts.spawn(attempt(address));
            // A head start spares the network, which loopback does not need.
            if !address.ip().is_loopback() {
                break;
            }
        }
        let next_start = (waiting.len() > 0).then(|| Instant::now() + STAGGER);
        let wake = next_start.or(give_up);
        tokio::select! {
            biased;
            ended = attempts.join_next() => match ended {
                Some(Ok(Ok(connection))) => return Ok(connection),
                Some(Ok(Err(error))) if says_more(&error, &failure) => failure = error,
                Some(_) => {}
                None => return Err(failure),
            },
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {
                if next_start.is_none() {
                    return Err(failure);
                }
            }
        }
        if failure.was_answered() {
            give_up.get_or_insert(Instant::now() + SECOND_CHANCE);
        }
    }
}

/// A server's answer says the most, and a missing address family the least.
pub(super) fn says_more(error: &ConnectError, than: &ConnectError) -> bool {
    use io::ErrorKind::{ConnectionRefused, TimedOut};
    let rank = |error: &ConnectError| match error {
        _ if error.was_answered() => 3,
        ConnectError::Handshake(ConnectionError::Unreachable(Unreachable::Network)) => 0,
        ConnectError::Handshake(ConnectionError::Unreachable(_)) => 1,
        ConnectError::Handshake(_) => 2,
        ConnectError::Tcp(error) if matches!(error.kind(), ConnectionRefused | TimedOut) => 1,
        _ => 0,
    };
    rank(error) >= rank(than)
}

/// Alternates the address families, and otherwise keeps the resolver's order (§4).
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
