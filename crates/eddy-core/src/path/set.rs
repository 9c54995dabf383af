//! All paths of a connection. Without multipath there is one.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::single::Path;
use super::wanted::WantedRoutes;
use crate::multipath::PathState;
use crate::space::ReturnPaths;
use crate::stats::PathStats;
use crate::types::PathId;

/// How many paths stay in the statistics after they are gone.
const MAX_REMEMBERED: usize = 16;

/// A slice of paths, the oldest first, of which at least one is not closed.
///
/// An index is good until a path is removed, which only a timer does.
pub(crate) struct Paths {
    all: Vec<Path>,
    /// Those in [`PathState::Open`].
    live: Vec<PathId>,
    gone: VecDeque<PathStats>,
    pub(crate) wanted: WantedRoutes,
    /// The server's address during the handshake.
    pub(crate) first_remote: SocketAddr,
}

impl Paths {
    pub(crate) fn new(first: Path) -> Self {
        let (live, first_remote) = (vec![first.id], first.route().remote);
        let (gone, wanted) = Default::default();
        Self { all: vec![first], live, gone, wanted, first_remote }
    }

    pub(crate) fn add(&mut self, path: Path) -> usize {
        self.all.push(path);
        self.all.len() - 1
    }

    /// Takes back the last [`add`](Self::add).
    pub(crate) fn undo_add(&mut self) {
        self.all.pop();
    }

    /// Leaves nothing of a path but its last `stats`.
    pub(crate) fn remove(&mut self, index: usize, stats: PathStats) {
        self.all.remove(index);
        if self.gone.len() == MAX_REMEMBERED {
            // Failed attempts must not displace the paths that have carried data.
            let unused = self.gone.iter().position(|gone| gone.bytes_received == 0);
            self.gone.remove(unused.unwrap_or(0));
        }
        self.gone.push_back(stats);
    }

    pub(crate) fn gone(&self) -> impl Iterator<Item = &PathStats> {
        self.gone.iter()
    }

    #[inline]
    pub(crate) fn index_of(&self, id: PathId) -> Option<usize> {
        self.iter().position(|path| path.id == id)
    }

    /// The oldest of the paths that work best. It stands for the connection where one is wanted.
    #[inline]
    pub(crate) fn primary_index(&self) -> usize {
        let rank = |path: &Path| match path.state() {
            PathState::Open => 0,
            PathState::Stalled => 1,
            PathState::Opening => 2,
            PathState::Closed(_) => 3,
        };
        (0..self.len()).min_by_key(|&index| rank(&self[index])).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn primary(&self) -> &Path {
        &self[self.primary_index()]
    }

    /// The open path that is most likely to reach the peer.
    pub(crate) fn last_heard(&self) -> usize {
        let live = (0..self.len()).filter(|&index| self[index].state() == PathState::Open);
        live.max_by_key(|&index| self[index].last_heard()).unwrap_or(self.primary_index())
    }

    /// The paths that have been validated and not closed.
    #[inline]
    pub(crate) fn open(&self) -> impl Iterator<Item = &Path> + Clone {
        self.iter().filter(|path| path.is_open())
    }

    /// The index of the open path, if there is exactly one.
    #[inline]
    pub(crate) fn only_open(&self) -> Option<usize> {
        let mut open = (0..self.len()).filter(|&index| self[index].is_open());
        open.next().filter(|_| open.next().is_none())
    }

    /// Whether more than one path is open or opening.
    #[inline]
    pub(crate) fn has_several(&self) -> bool {
        self.iter().filter(|path| !path.is_closed()).nth(1).is_some()
    }

    /// The paths that are open and not stalled.
    #[inline]
    pub(crate) fn live(&self) -> &[PathId] {
        &self.live
    }

    /// What decides which acknowledgements `path` carries.
    #[inline]
    pub(crate) fn returns(&self, path: &Path) -> ReturnPaths<'_> {
        ReturnPaths { this: path.id, live: &self.live }
    }

    /// Follows a change in any path's state.
    pub(crate) fn update_live(&mut self) {
        self.live.clear();
        let live = self.all.iter().filter(|path| path.state() == PathState::Open);
        self.live.extend(live.map(|path| path.id));
    }

    /// What the timers of the whole connection are multiples of (multipath §2.5 and §2.6).
    #[inline]
    pub(crate) fn largest_pto(&self) -> Duration {
        self.iter().map(|path| path.recovery.pto()).max().unwrap_or_default()
    }

    /// How long the peer's packets may still come after a path or the connection is closed.
    pub(crate) fn drain_period(&self) -> Duration {
        // A peer's absurd delays must not keep what is closed around.
        (3 * self.largest_pto()).min(Duration::from_secs(10))
    }
}

impl Deref for Paths {
    type Target = [Path];

    #[inline]
    fn deref(&self) -> &[Path] {
        &self.all
    }
}

impl DerefMut for Paths {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Path] {
        &mut self.all
    }
}
