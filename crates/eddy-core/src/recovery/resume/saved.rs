//! What an endpoint remembers of the paths that its connections have used (§3.1, §4.1).

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::types::Route;

/// At least the newest so many paths are remembered, and at most twice as many.
const GENERATION: usize = 8192;

#[derive(Debug)]
pub(crate) struct SavedPath {
    pub(super) window: u64,
    pub(super) rtt: Duration,
    observed: Instant,
    lifetime: Duration,
    is_claimed: AtomicBool,
}

impl SavedPath {
    pub(crate) fn new(window: u64, rtt: Duration, observed: Instant, lifetime: Duration) -> Self {
        Self { window, rtt, observed, lifetime, is_claimed: AtomicBool::new(false) }
    }

    /// Only one connection may use it, and only within its lifetime (§3.2).
    pub(super) fn claim(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.observed) <= self.lifetime
            && !self.is_claimed.swap(true, Relaxed)
    }
}

type Generation = HashMap<(IpAddr, IpAddr), Arc<SavedPath>>;

/// Shared by an endpoint's shards. A path is known by its two IP addresses.
#[derive(Default)]
pub(crate) struct SavedPaths(Mutex<[Generation; 2]>);

impl SavedPaths {
    fn lock(&self) -> MutexGuard<'_, [Generation; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get(&self, route: Route) -> Option<Arc<SavedPath>> {
        let key = (route.local.ip(), route.remote.ip());
        self.lock().iter().find_map(|generation| generation.get(&key).cloned())
    }

    pub(crate) fn insert(&self, route: Route, path: SavedPath) {
        let [newer, older] = &mut *self.lock();
        if newer.len() == GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert((route.local.ip(), route.remote.ip()), Arc::new(path));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv4Addr;

    #[test]
    fn the_oldest_paths_are_forgotten() {
        let (paths, now, time) = (SavedPaths::default(), Instant::now(), Duration::from_secs(1));
        let route = |index: usize| Route {
            local: (Ipv4Addr::LOCALHOST, 443).into(),
            remote: (Ipv4Addr::from_bits(index as u32), 443).into(),
        };
        (0..50_000).for_each(|it| paths.insert(route(it), SavedPath::new(1, time, now, time)));
        let kept: Vec<_> = (0..50_000).filter(|&it| paths.get(route(it)).is_some()).collect();
        assert!(kept.len() <= 2 * GENERATION && kept.iter().copied().eq(kept[0]..50_000));
        assert!(kept.len() >= GENERATION);
    }
}
