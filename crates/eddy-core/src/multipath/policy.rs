//! The schedulers that come with Eddy.

use std::fmt;
use std::str::FromStr;

use super::scheduler::{Candidate, Repeat, Scheduler, SchedulerFactory};
use crate::types::PathId;

/// Eddy's own schedulers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// `lowest-rtt`: the quickest path that is ready, with [`Repeat::Late`].
    #[default]
    LowestRtt,
    /// `round-robin`: the ready paths in turn.
    RoundRobin,
    /// `first-available`: the oldest path that is ready.
    FirstAvailable,
    /// `redundant`: everything on every path, for the lowest delay.
    Redundant,
}

impl Policy {
    /// Every one of them.
    pub const ALL: &[Self] =
        &[Self::LowestRtt, Self::RoundRobin, Self::FirstAvailable, Self::Redundant];

    fn name(self) -> &'static str {
        match self {
            Self::LowestRtt => "lowest-rtt",
            Self::RoundRobin => "round-robin",
            Self::FirstAvailable => "first-available",
            Self::Redundant => "redundant",
        }
    }
}

impl SchedulerFactory for Policy {
    fn scheduler(&self) -> Box<dyn Scheduler> {
        match self {
            Self::LowestRtt => Box::new(LowestRtt(Repeat::Late)),
            Self::RoundRobin => Box::new(RoundRobin(None)),
            Self::FirstAvailable => Box::new(FirstAvailable),
            Self::Redundant => Box::new(LowestRtt(Repeat::Always)),
        }
    }
}

fn ready(paths: &[Candidate]) -> impl Iterator<Item = (usize, &Candidate)> {
    paths.iter().enumerate().filter(|(_, path)| path.ready)
}

#[derive(Debug)]
struct LowestRtt(Repeat);

impl Scheduler for LowestRtt {
    fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
        ready(paths).min_by_key(|(_, path)| path.rtt.smoothed()).map(|(index, _)| index)
    }

    fn repeats(&self) -> Repeat {
        self.0
    }
}

/// Remembers the path that it chose last.
#[derive(Debug)]
struct RoundRobin(Option<PathId>);

impl Scheduler for RoundRobin {
    fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
        let (index, path) =
            ready(paths).min_by_key(|(_, path)| (Some(path.id) <= self.0, path.id))?;
        self.0 = Some(path.id);
        Some(index)
    }
}

#[derive(Debug)]
struct FirstAvailable;

impl Scheduler for FirstAvailable {
    fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
        paths.iter().position(|path| path.ready)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not one of a [`Policy`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown scheduler {0:?}: expected lowest-rtt, round-robin, first-available or redundant")]
pub struct UnknownPolicy(String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let spelt = name.replace('_', "-");
        let found = Self::ALL.iter().find(|policy| policy.name().eq_ignore_ascii_case(&spelt));
        found.copied().ok_or_else(|| UnknownPolicy(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::rtt::Rtt;

    fn choices(policy: Policy, paths: [(bool, u64); 3]) -> [Option<usize>; 4] {
        let mut ids = 0..;
        let paths = paths.map(|(ready, millis)| Candidate {
            id: PathId(ids.next().unwrap()),
            ready,
            rtt: Rtt::new(Duration::from_millis(millis)),
            window: 0,
            in_flight: 0,
        });
        let mut scheduler = policy.scheduler();
        [(); 4].map(|()| scheduler.choose(&paths))
    }

    #[test]
    fn each_policy_picks_among_the_ready_paths() {
        let paths = [(true, 30), (false, 10), (true, 20)];
        assert_eq!(choices(Policy::LowestRtt, paths), [Some(2); 4]);
        assert_eq!(choices(Policy::FirstAvailable, paths), [Some(0); 4]);
        assert_eq!(choices(Policy::RoundRobin, paths), [0, 2, 0, 2].map(Some));
    }

    #[test]
    fn every_name_parses_back_and_is_in_the_error() {
        let error = "blest".parse::<Policy>().unwrap_err().to_string();
        assert!(
            Policy::ALL.iter().all(|it| it.name().parse() == Ok(*it) && error.contains(it.name()))
        );
    }
}
