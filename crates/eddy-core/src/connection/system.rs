//! What a driver learns from the operating system: failed sends, ICMP errors, a new source
//! address, and time spent suspended.

use std::time::{Duration, Instant};

use super::api::Connection;
use super::state::State;
use super::timers;
use crate::error::{ConnectionError, Unreachable};
use crate::handshake::Stage;
use crate::io::{DeliveryError, IcmpError, Transmit};
use crate::path::Path;
use crate::types::{MIN_DATAGRAM, Route, Side};
use crate::wire::header::{self, Invariant};

/// Reports from the operating system. A driver need not make them: without them the connection
/// finds out by loss and timeouts. After each it polls the connection as after a batch.
impl Connection {
    /// The system has refused to send `transmit`, or a part of it.
    ///
    /// That ends a client's handshake which the server has not answered yet. Otherwise the
    /// connection goes on: a size that is too big lowers the path's MTU, and any other error
    /// stalls a path that has others beside it.
    pub fn handle_send_error(&mut self, now: Instant, transmit: &Transmit, error: DeliveryError) {
        let state = &mut *self.state;
        let Some(index) = find_path(state, |path| path.route() == transmit.route) else { return };
        match error {
            DeliveryError::TooBig(limit) if transmit.segment_size > MIN_DATAGRAM => {
                let limit = limit.filter(|&limit| limit < transmit.segment_size);
                state.paths[index].recovery.on_too_big(limit, transmit.segment_size, now);
            }
            DeliveryError::TooBig(_) => on_send_failed(state, index, Unreachable::Mtu, now),
            DeliveryError::Unreachable(cause) => on_send_failed(state, index, cause, now),
        }
        state.observe_path(index, now);
    }

    /// An ICMP error has arrived. Returns whether it quotes a datagram of this connection, by its
    /// addresses and connection IDs (RFC 9000 §14.2.1). If not, it is ignored.
    ///
    /// ICMP is not authenticated, so it ends only a client's handshake which the server has not
    /// answered yet, and never takes the MTU below 1200 bytes.
    pub fn handle_icmp_error(&mut self, now: Instant, icmp: &IcmpError<'_>) -> bool {
        let state = &mut *self.state;
        let Some(index) = find_path(state, |path| is_quoted(state, path, icmp)) else {
            return false;
        };
        match icmp.error {
            DeliveryError::TooBig(Some(limit)) if limit >= MIN_DATAGRAM => {
                state.paths[index].recovery.on_too_big(Some(limit), limit + 1, now);
                state.observe_path(index, now);
            }
            DeliveryError::TooBig(_) => {}
            DeliveryError::Unreachable(cause) => end_unanswered_handshake(state, cause, now),
        }
        true
    }

    /// The system would now choose another source address for `route`, whose local IP is
    /// unspecified. Returns whether the client has moved there, with an unused connection ID and
    /// with a new window and RTT (RFC 9000 §9.4, §9.5). If not, the driver keeps to the old address.
    ///
    /// A path that still works is not moved. With `probe`, a PING then finds out whether it does.
    pub fn handle_source_change(&mut self, now: Instant, route: Route, probe: bool) -> bool {
        let state = &mut *self.state;
        let Some(index) = find_path(state, |path| path.route() == route) else { return false };
        let has_moved = state.manage_paths(now, |manager| manager.change_source(index));
        state.paths[index].ping |= probe && state.stage() == Stage::Confirmed;
        has_moved
    }

    /// The machine has been suspended for a `duration` that `now` does not include. It counts
    /// towards the idle and handshake timeouts, as it does at the peer.
    pub fn handle_suspend(&mut self, now: Instant, duration: Duration) {
        self.state.lifecycle.on_suspend(duration);
        timers::expire(&mut self.state, now);
    }
}

fn find_path(state: &State, matches: impl Fn(&Path) -> bool) -> Option<usize> {
    let index = state.paths.iter().position(|path| !path.is_closed() && matches(path));
    index.filter(|_| state.lifecycle.is_open())
}

fn is_quoted(state: &State, path: &Path, icmp: &IcmpError<'_>) -> bool {
    let (ours, theirs) = (path.route(), icmp.route);
    let ips = [ours.local.ip(), theirs.local.ip()];
    let same_addresses = ours.remote == theirs.remote
        && ours.local.port() == theirs.local.port()
        && (ips[0] == ips[1] || ips.iter().any(|ip| ip.is_unspecified()));
    let Some(ids) = state.path_ids.remote(path.id).filter(|_| same_addresses) else {
        return false;
    };
    let (destination, source) = (&**ids.current(), &*state.handshake.ids.local);
    match header::is_long(icmp.quoted) {
        true => Invariant::decode(icmp.quoted)
            .is_ok_and(|long| long.destination == destination && long.source == source),
        false => header::short_destination(icmp.quoted, destination.len()) == Some(destination),
    }
}

fn on_send_failed(state: &mut State, index: usize, cause: Unreachable, now: Instant) {
    end_unanswered_handshake(state, cause, now);
    if state.stage() == Stage::Confirmed && state.paths[index].is_open() {
        // If only acknowledgements have failed, nothing else would show when the path works again.
        let path = &mut state.paths[index];
        path.ping |= path.recovery.on_send_failed(now);
        state.manage_paths(now, |manager| manager.update_path_states());
    }
}

/// Once a server has answered, an error is more likely a passing outage or a forgery.
fn end_unanswered_handshake(state: &mut State, cause: Unreachable, now: Instant) {
    if state.side() == Side::Client && state.handshake.ids.remote.is_none() {
        state.close(ConnectionError::Unreachable(cause), None, now);
    }
}
