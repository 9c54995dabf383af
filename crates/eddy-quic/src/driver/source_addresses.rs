//! The source addresses of a client whose socket is bound to a wildcard address.
//!
//! Left to itself, the kernel would change the source without notice, and an observer would see one
//! connection ID on both addresses (RFC 9000 §9.5). So each route keeps to the source that it began
//! with. When a send fails or the route is silent, the kernel is asked which source it would choose
//! now, and the connection decides whether to move there.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use eddy_core::Route;
use eddy_core::multipath::PathState;

use crate::shared::ConnectionInner;

/// A silent route is checked after this long, and then ever less often up to `MAX_INTERVAL`.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
const MAX_PROBED: usize = 8;

#[derive(Default)]
pub(super) struct SourceAddresses(Vec<Source>);

struct Source {
    /// As the connection knows it, with an unspecified local IP.
    route: Route,
    /// `None` leaves the choice to the kernel, until a lookup succeeds.
    ip: Option<IpAddr>,
    check_at: Instant,
    interval: Duration,
    /// The other sources that have already caused a probe from `ip`. A probe for each check would
    /// keep an idle connection alive.
    probed: Vec<IpAddr>,
}

impl SourceAddresses {
    /// The addresses to send with, for a `route` whose local IP is unspecified.
    pub(super) fn resolve(&mut self, route: Route, shared: &ConnectionInner) -> Route {
        let index = self.0.iter().position(|source| source.route == route).unwrap_or_else(|| {
            let (check_at, interval) = (shared.now() + MIN_INTERVAL, MIN_INTERVAL);
            self.0.push(Source {
                route,
                ip: shared.environment.bindings.source_for(route),
                check_at,
                interval,
                probed: Vec::new(),
            });
            self.0.len() - 1
        });
        self.0[index].resolved()
    }

    pub(super) fn on_received(&mut self, route: Route, now: Instant) {
        for source in self.0.iter_mut().filter(|source| source.carries(route)) {
            (source.check_at, source.interval) = (now + MIN_INTERVAL, MIN_INTERVAL);
        }
    }

    pub(super) fn on_send_failed(&mut self, route: Route, shared: &ConnectionInner) {
        if let Some(source) = self.0.iter_mut().find(|source| source.route == route) {
            source.check(shared);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.iter().map(|source| source.check_at).min()
    }

    pub(super) fn on_timeout(&mut self, now: Instant, shared: &ConnectionInner) {
        self.0.retain_mut(|source| {
            let is_due = source.check_at <= now;
            let is_kept = !is_due || source.is_in_use(&shared.lock().core);
            if is_due && is_kept {
                source.check(shared);
            }
            is_kept
        });
    }
}

impl Source {
    fn resolved(&self) -> Route {
        let local = self.ip.map(|ip| SocketAddr::new(ip, self.route.local.port()));
        Route { local: local.unwrap_or(self.route.local), ..self.route }
    }

    fn carries(&self, route: Route) -> bool {
        self.route.remote == route.remote && self.route.local.port() == route.local.port()
    }

    fn is_in_use(&self, connection: &eddy_core::Connection) -> bool {
        connection.routes().any(|route| route == self.route)
            || connection.paths().iter().any(|path| path.state == PathState::Opening)
    }

    fn check(&mut self, shared: &ConnectionInner) {
        let lookup = |route| shared.environment.bindings.source_for(route);
        let preferred = lookup(self.route);
        let mut is_settled = preferred.is_some();
        self.ip = self.ip.or(preferred);
        if let Some(new) = preferred.filter(|_| preferred != self.ip) {
            let is_news = self.probed.len() < MAX_PROBED && !self.probed.contains(&new);
            self.probed.extend(is_news.then_some(new));
            let probe = is_news || lookup(self.resolved()).is_none();
            if shared.lock().core.handle_source_change(shared.now(), self.route, probe) {
                tracing::debug!(old = ?self.ip, %new, "the source address has changed");
                (self.ip, self.probed) = (preferred, Vec::new());
            }
            is_settled = !probe;
        }
        self.interval = if is_settled { MAX_INTERVAL.min(2 * self.interval) } else { MIN_INTERVAL };
        self.check_at = shared.now() + self.interval;
    }
}
