//! The settings of multipath.

use std::sync::Arc;
use std::time::Duration;

use super::policy::Policy;
use super::scheduler::SchedulerFactory;

/// Every path costs each packet a little, so a connection has no more than this.
const MAX_PATHS: u8 = 32;

/// How a connection uses several paths.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MultipathConfig {
    /// How many paths there may be at once, up to 32. The lower of both ends' values applies.
    /// Below 2, multipath is not offered. Default: 4.
    pub max_paths: u8,
    /// [`Numbering::Shared`] takes effect only if both ends choose it. Default: per path.
    pub numbering: Numbering,
    /// Chooses the path for what this end sends. Default: [`Policy::LowestRtt`].
    pub scheduler: Arc<dyn SchedulerFactory>,
    /// A path that acknowledges nothing for this long, while another works, is closed. A client
    /// then tries its route again. Default: 30 s.
    pub path_timeout: Duration,
}

impl Default for MultipathConfig {
    fn default() -> Self {
        Self {
            max_paths: 4,
            numbering: Numbering::PerPath,
            scheduler: Arc::new(Policy::LowestRtt),
            path_timeout: Duration::from_secs(30),
        }
    }
}

impl MultipathConfig {
    /// The value of `initial_max_path_id`, if multipath is offered.
    pub(crate) fn max_path_id(&self) -> Option<u64> {
        (self.max_paths > 1).then(|| u64::from(self.max_paths.min(MAX_PATHS)) - 1)
    }

    pub(crate) fn shares_numbers(&self) -> bool {
        self.max_paths > 1 && self.numbering == Numbering::Shared
    }
}

/// How the packets of several paths are numbered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Numbering {
    /// Each path has a number space of its own, as in the draft.
    #[default]
    PerPath,
    /// All paths share one space and plain ACK frames. Only Eddy speaks this; it is for research.
    Shared,
}
