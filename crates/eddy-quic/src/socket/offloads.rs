//! Sends a burst with GSO and ECN, and without them to a peer whose route refuses them.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use eddy_core::{DeliveryError, Unreachable};

use super::Burst;

/// How many peers' fallbacks are remembered. A forgotten one is found again by one failed call.
const MAX_PEERS: usize = 4096;

/// Why a call has sent nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SendError {
    /// The socket has no room for now.
    Full,
    /// A full queue has dropped the datagrams. To QUIC this is loss.
    Dropped,
    /// EINVAL or EIO, which may be due to GSO, to the ECN mark or to the route.
    Invalid,
    Delivery(DeliveryError),
    Other,
}

impl From<&io::Error> for SendError {
    fn from(error: &io::Error) -> Self {
        use io::ErrorKind::*;
        #[cfg(unix)]
        use nix::libc::{EIO, EMSGSIZE, ENOBUFS, ENODEV};

        let unreachable = |cause| Self::Delivery(DeliveryError::Unreachable(cause));
        match (error.kind(), error.raw_os_error()) {
            (WouldBlock, _) => Self::Full,
            (InvalidInput, _) => Self::Invalid,
            (NetworkUnreachable | NetworkDown | AddrNotAvailable, _) => {
                unreachable(Unreachable::Network)
            }
            (HostUnreachable, _) => unreachable(Unreachable::Host),
            (PermissionDenied, _) => unreachable(Unreachable::Prohibited),
            #[cfg(unix)]
            (_, Some(ENODEV)) => unreachable(Unreachable::Network),
            #[cfg(unix)]
            (_, Some(EIO)) => Self::Invalid,
            #[cfg(unix)]
            (_, Some(ENOBUFS)) => Self::Dropped,
            (_, Some(EMSGSIZE)) => Self::Delivery(DeliveryError::TooBig(None)),
            _ => Self::Other,
        }
    }
}

/// WSAEMSGSIZE.
#[cfg(not(unix))]
const EMSGSIZE: i32 = 10040;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Support {
    /// How many datagrams go in one call.
    max_segments: usize,
    ecn: bool,
}

/// What a socket's calls may use, for each peer.
#[derive(Debug)]
pub(super) struct Offloads {
    usual: Support,
    fallbacks: HashMap<IpAddr, Support>,
}

impl Offloads {
    pub(super) fn new(max_segments: usize) -> Self {
        Self { usual: Support { max_segments, ecn: true }, fallbacks: HashMap::new() }
    }

    /// Passes `burst` to `call` in as few pieces as GSO allows. Returns how many bytes are dealt
    /// with, and why some of those were not sent, if the connection should know.
    pub(super) fn send(
        &mut self,
        burst: Burst<'_>,
        mut call: impl FnMut(Burst<'_>) -> Result<(), SendError>,
    ) -> (usize, Option<DeliveryError>) {
        let (Burst { data, segment_size, .. }, peer) = (burst, burst.route.remote.ip());
        // An empty map answers without hashing.
        let mut support = self.fallbacks.get(&peer).copied().unwrap_or(self.usual);
        let (mut sent, mut error) = (0, None);
        while sent < data.len() {
            let end = data.len().min(sent + support.max_segments * segment_size);
            let piece =
                Burst { ecn: burst.ecn.filter(|_| support.ecn), data: &data[sent..end], ..burst };
            match call(piece).map(|()| None).or_else(|it| fall_back(piece, it, support, &mut call))
            {
                Ok(None) => sent = end,
                Ok(Some(reduced)) => {
                    (support, sent) = (reduced, end.min(sent + segment_size));
                    self.remember(peer, reduced);
                }
                Err(SendError::Full) => break,
                Err(SendError::Dropped | SendError::Other) => sent = end,
                Err(SendError::Invalid) => {
                    return (data.len(), Some(DeliveryError::Unreachable(Unreachable::Network)));
                }
                Err(SendError::Delivery(cause)) => {
                    // A shorter last datagram may still fit, and its loss would pass for congestion.
                    let last = data.len() - data.len() % segment_size;
                    let may_fit = matches!(cause, DeliveryError::TooBig(_)) && last > sent;
                    (sent, error) =
                        (if may_fit { last } else { data.len() }, error.or(Some(cause)));
                }
            }
        }
        (sent, error)
    }

    fn remember(&mut self, peer: IpAddr, support: Support) {
        let (gso, ecn) = (support.max_segments > 1, support.ecn);
        tracing::debug!(%peer, gso, ecn, "the route to a peer refuses GSO or ECN");
        if self.fallbacks.len() == MAX_PEERS {
            self.fallbacks.clear();
        }
        self.fallbacks.insert(peer, support);
    }
}

/// Sends the first datagram of a `piece` that has failed: alone, and then without its ECN mark.
/// A bad route gives the same errors, so an offload is blamed only if a call works without it.
fn fall_back(
    piece: Burst<'_>,
    mut error: SendError,
    support: Support,
    call: &mut impl FnMut(Burst<'_>) -> Result<(), SendError>,
) -> Result<Option<Support>, SendError> {
    let first = Burst { data: &piece.data[..piece.data.len().min(piece.segment_size)], ..piece };
    // Linux states the interface's MTU only when it refuses a single datagram.
    let is_too_big = matches!(error, SendError::Delivery(DeliveryError::TooBig(_)));
    if piece.data.len() > first.data.len() && (error == SendError::Invalid || is_too_big) {
        match call(first) {
            Ok(()) => return Ok(Some(Support { max_segments: 1, ..support })),
            Err(alone) => error = alone,
        }
    }
    if error == SendError::Invalid && piece.ecn.is_some() {
        return call(Burst { ecn: None, ..first })
            .map(|()| Some(Support { ecn: false, ..support }));
    }
    Err(error)
}

#[cfg(test)]
mod tests {
    use eddy_core::{Ecn, Route};

    use super::*;

    type Calls = Vec<(usize, bool)>;

    /// Sends three datagrams to `peer`. Returns each call's size and mark, and the outcome.
    fn send(
        offloads: &mut Offloads,
        peer: u8,
        mut error: impl FnMut(usize, bool) -> Option<SendError>,
    ) -> (Calls, (usize, Option<DeliveryError>)) {
        let route = Route { local: ([0; 4], 1).into(), remote: ([192, 0, 2, peer], 1).into() };
        let burst = Burst { route, ecn: Some(Ecn::Ect0), segment_size: 10, data: &[0; 25][..] };
        let mut calls = Vec::new();
        let outcome = offloads.send(burst, |piece| {
            calls.push((piece.data.len(), piece.ecn.is_some()));
            error(piece.data.len(), piece.ecn.is_some()).map_or(Ok(()), Err)
        });
        (calls, outcome)
    }

    fn next_calls(offloads: &mut Offloads, peer: u8) -> Calls {
        send(offloads, peer, |_, _| None).0
    }

    #[test]
    fn a_burst_that_gso_refuses_is_resent_unsegmented_at_once_and_so_are_that_peers_later_ones() {
        let mut offloads = Offloads::new(64);
        let sent = send(&mut offloads, 1, |len, _| (len > 10).then_some(SendError::Invalid));
        assert_eq!(sent, (vec![(25, true), (10, true), (10, true), (5, true)], (25, None)));
        assert_eq!(next_calls(&mut offloads, 1), sent.0[1..]);
        assert_eq!(next_calls(&mut offloads, 2), [(25, true)]);
    }

    #[test]
    fn a_burst_whose_ecn_mark_is_refused_is_resent_without_it() {
        let mut offloads = Offloads::new(64);
        let sent = send(&mut offloads, 1, |_, is_marked| is_marked.then_some(SendError::Invalid));
        assert_eq!(sent, (vec![(25, true), (10, true), (10, false), (15, false)], (25, None)));
        assert_eq!(next_calls(&mut offloads, 1), [(25, false)]);
        assert_eq!(next_calls(&mut offloads, 2), [(25, true)]);
    }

    #[test]
    fn a_route_that_takes_nothing_turns_nothing_off() {
        let mut offloads = Offloads::new(64);
        let (_, outcome) = send(&mut offloads, 1, |_, _| Some(SendError::Invalid));
        assert_eq!(outcome, (25, Some(DeliveryError::Unreachable(Unreachable::Network))));
        assert_eq!(next_calls(&mut offloads, 1), [(25, true)]);
    }

    #[test]
    fn of_a_burst_that_is_too_big_the_short_last_datagram_is_still_sent() {
        let limit = DeliveryError::TooBig(Some(8));
        let sent = send(&mut Offloads::new(64), 1, |len, _| match len {
            25 => Some(SendError::Invalid),
            10 => Some(SendError::Delivery(limit)),
            _ => None,
        });
        assert_eq!(sent, (vec![(25, true), (10, true), (5, true)], (25, Some(limit))));
    }

    #[test]
    fn a_full_socket_keeps_the_rest_but_a_full_queue_is_only_loss() {
        let mut errors = [Some(SendError::Dropped), None, Some(SendError::Full)].into_iter();
        assert_eq!(send(&mut Offloads::new(1), 1, |_, _| errors.next().unwrap()).1, (20, None));
    }
}
