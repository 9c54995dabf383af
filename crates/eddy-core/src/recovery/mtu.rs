//! Finds the largest datagram that a path carries (RFC 9000 §14.3, RFC 8899).

use std::time::{Duration, Instant};

use crate::types::MIN_DATAGRAM;

const ATTEMPTS: u8 = 3;
/// A search stops when it could gain less than this many bytes.
const RESOLUTION: usize = 16;
const SEARCH_INTERVAL: Duration = Duration::from_secs(600);
/// This many rounds of lost large packets, and none delivered in between, are a black hole.
const BLACK_HOLE_ROUNDS: u8 = 3;

#[derive(Debug)]
pub(super) struct Mtu {
    current: usize,
    ceiling: usize,
    search: Search,
    /// When the newest acknowledged packet above the minimum size was sent.
    large_delivered: Option<Instant>,
    suspicious_rounds: u8,
    /// When a datagram that was too big last lowered `current`.
    lowered: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
enum Search {
    Off,
    Running { size: usize, at_most: usize, losses: u8, in_flight: bool },
    Resting { until: Instant },
}

impl Mtu {
    pub(super) fn new() -> Self {
        Self {
            current: MIN_DATAGRAM,
            ceiling: MIN_DATAGRAM,
            search: Search::Off,
            large_delivered: None,
            suspicious_rounds: 0,
            lowered: None,
        }
    }

    /// Allows datagrams up to `ceiling`: after probing with `discover`, and otherwise on trust.
    pub(super) fn raise(&mut self, ceiling: usize, discover: bool) {
        self.ceiling = ceiling;
        match discover {
            true => self.restart(),
            false => self.current = ceiling,
        }
    }

    /// Starts again from the minimum, as on a new network.
    pub(super) fn reset(&mut self) {
        if !matches!(self.search, Search::Off) {
            (self.current, self.suspicious_rounds) = (MIN_DATAGRAM, 0);
            self.restart();
        }
    }

    /// Most paths carry the ceiling, so that is tried first.
    fn restart(&mut self) {
        if self.ceiling > self.current {
            self.search = Search::Running {
                size: self.ceiling,
                at_most: self.ceiling,
                losses: 0,
                in_flight: false,
            };
        }
    }

    fn narrow(&mut self, at_most: usize, now: Instant) {
        self.search = match at_most >= self.current + RESOLUTION {
            true => Search::Running {
                size: self.current.midpoint(at_most),
                at_most,
                losses: 0,
                in_flight: false,
            },
            false => Search::Resting { until: now + SEARCH_INTERVAL },
        };
    }

    pub(super) fn current(&self) -> usize {
        self.current
    }

    /// The size of the probe to send, if one is due.
    #[inline]
    pub(super) fn probe_due(&mut self, now: Instant) -> Option<usize> {
        if matches!(self.search, Search::Resting { until } if self.current < self.ceiling && until <= now)
        {
            self.restart();
        }
        match self.search {
            Search::Running { size, in_flight: false, .. } => Some(size),
            _ => None,
        }
    }

    pub(super) fn on_probe_sent(&mut self) {
        if let Search::Running { in_flight, .. } = &mut self.search {
            *in_flight = true;
        }
    }

    pub(super) fn on_probe_acked(&mut self, probed: usize, now: Instant) {
        if let Search::Running { size, at_most, .. } = self.search
            && size == probed
        {
            self.current = size;
            self.narrow(at_most, now);
        }
    }

    pub(super) fn on_probe_lost(&mut self, probed: usize, now: Instant) {
        if let Search::Running { size, losses, in_flight, .. } = &mut self.search
            && *size == probed
        {
            (*losses, *in_flight) = (*losses + 1, false);
            if *losses == ATTEMPTS {
                self.narrow(probed - 1, now);
            }
        }
    }

    /// A datagram of `size` bytes was too big for the path, which carries `limit` if that is known.
    /// This never raises the MTU (RFC 9000 §14.2.1), but it may choose the next probe.
    pub(super) fn on_too_big(&mut self, limit: Option<usize>, size: usize, now: Instant) {
        let at_most = limit.unwrap_or(size - 1).max(MIN_DATAGRAM);
        let falls = at_most < self.current;
        if falls {
            self.current = if limit.is_some() { at_most } else { MIN_DATAGRAM };
            (self.lowered, self.suspicious_rounds) = (Some(now), 0);
        }
        match self.search {
            Search::Off => {}
            Search::Running { size: probed, .. } if probed <= at_most && !falls => {}
            Search::Resting { .. } if !falls => {}
            _ if limit.is_some() && at_most > self.current => {
                self.search =
                    Search::Running { size: at_most, at_most, losses: 0, in_flight: false };
            }
            _ => self.narrow(at_most, now),
        }
    }

    /// Whether a lost packet of this `size` was `sent` before the path turned out not to carry it.
    /// Its loss is then no sign of congestion.
    pub(super) fn explains_loss(&self, size: usize, sent: Instant) -> bool {
        size > self.current && Some(sent) <= self.lowered
    }

    pub(super) fn on_large_acked(&mut self, sent: Instant) {
        (self.large_delivered, self.suspicious_rounds) = (self.large_delivered.max(Some(sent)), 0);
    }

    /// Packets above the minimum size were lost together, the newest of them `sent` then.
    pub(super) fn on_large_lost(&mut self, sent: Instant) {
        if self.current > MIN_DATAGRAM && self.large_delivered < Some(sent) {
            self.suspicious_rounds = self.suspicious_rounds.saturating_add(1);
            if self.suspicious_rounds == BLACK_HOLE_ROUNDS {
                self.reset();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(mtu: &mut Mtu, link: usize, now: Instant) -> usize {
        while let Some(size) = mtu.probe_due(now) {
            mtu.on_probe_sent();
            match size <= link {
                true => mtu.on_probe_acked(size, now),
                false => mtu.on_probe_lost(size, now),
            }
        }
        mtu.current()
    }

    #[test]
    fn the_search_ends_just_below_the_link() {
        for link in 1200..1500 {
            let mut mtu = Mtu::new();
            mtu.raise(1452, true);
            let found = search(&mut mtu, link, Instant::now());
            assert!(found <= link && found + RESOLUTION > link.min(1452), "{found} on {link}");
        }
    }

    #[test]
    fn a_reported_limit_is_probed_before_it_is_used_unless_it_is_lower() {
        let (mut mtu, now) = (Mtu::new(), Instant::now());
        mtu.raise(1452, true);
        mtu.on_too_big(Some(1372), 1452, now);
        assert_eq!((mtu.current(), mtu.probe_due(now)), (1200, Some(1372)));
        assert_eq!(search(&mut mtu, 1372, now), 1372);
        mtu.on_too_big(Some(1400), 1401, now);
        assert_eq!((mtu.current(), mtu.probe_due(now)), (1372, None));
        mtu.on_too_big(Some(1300), 1372, now);
        assert_eq!((mtu.current(), mtu.probe_due(now)), (1300, None));
        mtu.on_too_big(None, 1300, now);
        assert_eq!((mtu.current(), mtu.probe_due(now)), (1200, Some(1249)));
        assert_eq!(search(&mut mtu, 1250, now), 1249);
        mtu.on_too_big(Some(500), 1249, now);
        assert_eq!(mtu.current(), 1200);
        assert_eq!(search(&mut mtu, 1500, now + SEARCH_INTERVAL), 1452);
    }

    #[test]
    fn a_black_hole_restarts_the_search_but_congestion_does_not() {
        let (mut mtu, now) = (Mtu::new(), Instant::now());
        mtu.raise(1452, true);
        search(&mut mtu, 1500, now);
        mtu.on_large_acked(now);
        (0..9).for_each(|_| mtu.on_large_lost(now));
        assert_eq!(mtu.current(), 1452);
        (0..3).for_each(|_| mtu.on_large_lost(now + Duration::from_secs(1)));
        assert_eq!(mtu.current(), 1200);
        assert_eq!(search(&mut mtu, 1330, now), 1325);
        assert_eq!(search(&mut mtu, 1500, now + SEARCH_INTERVAL), 1452);
    }
}
