//! One connection's turn at the sockets.

use std::net::IpAddr;
use std::sync::MutexGuard;

use eddy_core::{DeliveryError, Route, Side, Transmit};

use super::source_addresses::SourceAddresses;
use crate::clock;
use crate::shared::{ConnectionInner, State};
use crate::socket::{Burst, Socket};

/// The most that one call to the kernel takes. Without GSO they go out one by one.
const MAX_DATAGRAMS: usize = 64;
/// Then other connections, and the application, get their turn.
const BURSTS_PER_ROUND: usize = 4;

/// How a connection's turn at sending ended.
#[derive(PartialEq)]
pub(super) enum SendOutcome {
    Done,
    Interrupted,
    SocketFull,
}

/// Sends a connection's bursts, and leaves it locked so that nothing changes before it is served.
pub(super) fn take_turn<'a>(
    shared: &'a ConnectionInner,
    sources: &mut SourceAddresses,
    sockets: &mut [Socket],
    buffer: &mut [u8],
) -> (SendOutcome, MutexGuard<'a, State>) {
    for _ in 0..BURSTS_PER_ROUND {
        let (mut state, now) = (shared.lock(), clock::now());
        state.close_if_flushed(now);
        if has_no_way_out(&state.core, sockets) {
            return (SendOutcome::SocketFull, state);
        }
        let Some(transmit) = state.core.poll_transmit(now, MAX_DATAGRAMS, buffer) else {
            return (SendOutcome::Done, state);
        };
        let Transmit { mut route, ecn, segment_size, len, .. } = transmit;
        let lacks_source = route.local.ip().is_unspecified() && state.core.side() == Side::Client;
        drop(state);
        if lacks_source {
            route = sources.resolve(route, now, |route| source_for(sockets, route));
        }
        if let Some(error) = send(sockets, Burst { route, ecn, segment_size, data: &buffer[..len] })
        {
            tracing::debug!(remote = %route.remote, ?error, "sending failed");
            shared.lock().core.handle_send_error(clock::now(), &transmit, error);
            sources.on_send_failed(transmit.route, shared, |route| source_for(sockets, route));
        }
    }
    (SendOutcome::Interrupted, shared.lock())
}

/// Sends from the socket that has the burst's local address.
pub(super) fn send(sockets: &mut [Socket], burst: Burst<&[u8]>) -> Option<DeliveryError> {
    sockets.iter_mut().find(|socket| socket.binding.owns(burst.route.local))?.send(burst)
}

/// The source address that the kernel would use over `route`, if it would send at all.
pub(super) fn source_for(sockets: &[Socket], route: Route) -> Option<IpAddr> {
    #[cfg(all(test, target_os = "linux"))]
    if let Some(ip) = super::tests::PREFERRED_SOURCE.get() {
        return Some(if route.local.ip().is_unspecified() { ip } else { route.local.ip() });
    }
    sockets.iter().find(|socket| socket.binding.owns(route.local))?.source_for(route)
}

/// While one path's socket has room, a full one keeps what it can in its backlog and drops the rest.
fn has_no_way_out(connection: &eddy_core::Connection, sockets: &[Socket]) -> bool {
    let full = || sockets.iter().filter(|socket| socket.is_blocked());
    full().next().is_some()
        && connection.routes().all(|route| full().any(|socket| socket.binding.owns(route.local)))
}
