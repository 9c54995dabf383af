//! What has become of the requests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use eddy_http::ClientError;
use hdrhistogram::Histogram;
use http::StatusCode;

use crate::client::explain;
use crate::client::url::Url;
use crate::failure::{Exit, Failure};

/// A cause can quote the server, which could make up any number of them.
const MAX_CAUSES: usize = 20;
const OTHER_CAUSES: &str = "other causes";
const LONGEST_LATENCY: Duration = Duration::from_secs(86_400);
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone, Debug)]
pub(super) struct Counters {
    /// In microseconds, of the requests that succeeded.
    pub(super) latencies: Histogram<u64>,
    /// The content of successful responses, whole or not.
    pub(super) bytes: u64,
    /// Requests that had begun and not ended when the run stopped.
    pub(super) unfinished: u64,
    /// The longest that all of those on one connection had stood still by then.
    pub(super) silence: Duration,
    pub(super) reconnections: u64,
    pub(super) quic_versions: BTreeSet<String>,
    failures: BTreeMap<String, u64>,
    /// Whether anything worse than a status is among the failures.
    has_broken: bool,
}

impl Counters {
    pub(super) fn new() -> Self {
        let latencies = Histogram::new_with_max(micros(LONGEST_LATENCY), SIGNIFICANT_DIGITS);
        Self {
            latencies: latencies.expect("the bounds are constant and valid"),
            bytes: 0,
            unfinished: 0,
            silence: Duration::ZERO,
            reconnections: 0,
            quic_versions: BTreeSet::new(),
            failures: BTreeMap::new(),
            has_broken: false,
        }
    }

    pub(super) fn succeed(&mut self, latency: Duration) {
        self.latencies.saturating_record(micros(latency));
    }

    pub(super) fn refuse(&mut self, status: StatusCode) {
        self.count(explain::status_line(status), 1);
    }

    pub(super) fn break_off(&mut self, error: &ClientError, requests: u64) {
        self.has_broken = true;
        self.count(explain::cause(error), requests);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.latencies += other.latencies;
        self.bytes += other.bytes;
        self.unfinished += other.unfinished;
        self.silence = self.silence.max(other.silence);
        self.reconnections += other.reconnections;
        self.quic_versions.extend(other.quic_versions);
        self.has_broken |= other.has_broken;
        other.failures.into_iter().for_each(|(cause, requests)| self.count(cause, requests));
    }

    pub(super) fn failed(&self) -> u64 {
        self.failures.values().sum()
    }

    /// Each cause of failure with its number of requests, the most frequent first.
    pub(super) fn causes(&self) -> Vec<(&str, u64)> {
        let mut causes: Vec<_> = self.failures.iter().map(|(cause, &n)| (&**cause, n)).collect();
        causes.sort_by_key(|&(_, requests)| std::cmp::Reverse(requests));
        causes
    }

    /// A run fails if a request has, or if it has measured nothing.
    pub(super) fn verdict(&self, url: &Url) -> Result<(), Failure> {
        let (failed, succeeded) = (self.failed(), self.latencies.len());
        if let Some((cause, _)) = self.causes().first() {
            let exit = if self.has_broken { Exit::Transfer } else { Exit::HttpStatus };
            let all = failed + succeeded;
            return Err(
                exit.with(format_args!("{url}: {failed} of {all} requests failed: {cause}"))
            );
        }
        if succeeded == 0 && self.bytes == 0 {
            let failure = Exit::Transfer.with(format_args!("{url}: nothing arrived in time"));
            return Err(failure.advise("try a longer --duration"));
        }
        Ok(())
    }

    fn count(&mut self, cause: String, requests: u64) {
        let has_room = self.failures.len() < MAX_CAUSES || self.failures.contains_key(&cause);
        let cause = if has_room { cause } else { OTHER_CAUSES.into() };
        *self.failures.entry(cause).or_default() += requests;
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_tallies_keep_every_request_under_few_causes() {
        let mut tallies = [Counters::new(), Counters::new()];
        for code in 400..500 {
            let counters = &mut tallies[usize::from(code % 2)];
            counters.refuse(StatusCode::from_u16(code).unwrap());
            counters.succeed(Duration::from_millis(u64::from(code) - 399));
        }
        let [mut all, other] = tallies;
        all.merge(other);
        assert_eq!((all.failed(), all.latencies.len()), (100, 100));
        assert_eq!((all.causes().len(), all.causes()[0]), (MAX_CAUSES + 1, (OTHER_CAUSES, 80)));
        assert!(all.latencies.value_at_quantile(0.9).abs_diff(90_000) < 90);
    }
}
