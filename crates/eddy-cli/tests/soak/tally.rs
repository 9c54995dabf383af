//! Counts what has happened, to show that the run has covered it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use crate::Result;

pub(crate) const CONNECTIONS: &str = "QUIC connections";

#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<&'static str, u64>>);

impl Tally {
    pub(crate) fn add(&self, what: &'static str, count: impl Into<u64>) {
        *self.0.lock().unwrap().entry(what).or_default() += count.into();
    }

    pub(crate) fn get(&self, what: &str) -> u64 {
        self.0.lock().unwrap().get(what).copied().unwrap_or_default()
    }

    /// Fails if something was tried, and never came about.
    pub(crate) fn check_coverage(&self) -> Result {
        let counts = self.0.lock().unwrap();
        let missing = counts.iter().find(|&(_, &count)| count == 0);
        missing.map_or(Ok(()), |(what, _)| Err(format!("there were no {what}").into()))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lock().unwrap().iter().try_for_each(|(what, count)| writeln!(f, "{count:14} {what}"))
    }
}
