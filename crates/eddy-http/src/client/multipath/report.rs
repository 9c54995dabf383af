//! Tells once when a link is lost, and once when it is back.
//!
//! A link is known by its addresses here, since its paths come and go under new IDs.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use eddy_quic::multipath::PathError;
use tokio::sync::{Mutex, mpsc};

/// Reports that nobody reads must not pile up.
const MAX_UNREAD: usize = 64;
/// How many links that do not work are remembered, so that their return can be reported.
const MAX_DOWN: usize = 64;

/// In so many samples in a row a link must have failed, so that a short stall is not reported.
const SAMPLES_TO_LOSE: u32 = 4;
const SAMPLES_TO_OPEN: u32 = 7;

/// A change in one of the paths that [`PathOptions`](crate::PathOptions) ask for. It displays as
/// a line for the user.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathReport {
    /// This end's address. It is unspecified if the report is about all paths.
    pub local: IpAddr,
    /// The server's address.
    pub remote: SocketAddr,
    /// What has happened.
    pub change: PathChange,
}

/// What has happened to a path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PathChange {
    /// It could not be opened. It is tried again if that can help.
    Failed(PathFailure),
    /// It has not worked for about two seconds, and is being tried again.
    Lost,
    /// It works, after `Failed`, or on an interface that has appeared.
    Joined,
    /// It works again, after `Lost`.
    Restored,
}

/// Why a path could not be opened.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PathFailure {
    /// The server does not offer multipath.
    #[error("the server does not support multipath")]
    Unsupported,
    /// For now, no interface but the first suits the server's address.
    #[error("no other interface suits the server's address")]
    NoInterface,
    /// The two addresses are of different families.
    #[error("one is IPv4 and one IPv6; name the server's other address after a =")]
    MixedFamilies,
    /// No interface has the local address.
    #[error("this machine does not have that address")]
    NoAddress,
    /// There is no socket for it, for example because there is no route.
    #[error(transparent)]
    Socket(Arc<io::Error>),
    /// The server has not answered on it.
    #[error("the server does not answer there")]
    Unanswered,
    /// The connection ended first.
    #[error("the transfer ended before the server answered there")]
    Ended,
    /// QUIC does not allow it.
    #[error(transparent)]
    Refused(PathError),
}

impl From<io::Error> for PathFailure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::AddrNotAvailable => Self::NoAddress,
            _ => Self::Socket(error.into()),
        }
    }
}

impl fmt::Display for PathReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { local, remote, change } = self;
        let path = format!("the path from {local} to {remote}");
        match change {
            PathChange::Failed(cause) if local.is_unspecified() => {
                write!(f, "cannot add a path to {remote}: {cause}")
            }
            PathChange::Failed(cause) => write!(f, "cannot open {path}: {cause}"),
            PathChange::Lost => write!(f, "{path} has stopped answering"),
            PathChange::Joined => write!(f, "{path} is now in use"),
            PathChange::Restored => write!(f, "{path} is back"),
        }
    }
}

/// The [`PathReport`]s of one connection. It does not keep the connection open. Each report goes to
/// one of its clones, and beyond 64 unread ones, new reports are dropped.
#[derive(Clone, Debug)]
pub struct PathReports(Arc<Mutex<mpsc::Receiver<PathReport>>>);

impl PathReports {
    /// The next report, or `None` once the connection has ended and all have been read.
    pub async fn next(&self) -> Option<PathReport> {
        self.0.lock().await.recv().await
    }
}

/// A link's local and remote address.
pub(super) type Ends = (IpAddr, SocketAddr);

/// How a link is doing at one moment.
#[derive(Clone, Debug)]
pub(super) enum Sample {
    Working,
    /// It may still open. If it does not, this is the cause.
    Waiting(PathFailure),
    Failed(PathFailure),
}

#[derive(Debug)]
struct History {
    ends: Ends,
    /// Whether it has ever worked.
    has_worked: bool,
    /// Whether its first success is news, because it was not there at the start.
    is_late: bool,
    /// In how many samples in a row it has not worked.
    misses: u32,
    /// Whether the last report on it said that it does not work.
    is_down: bool,
}

impl History {
    /// `None` stands for a link that is gone.
    fn on_sample(&mut self, sample: Option<&Sample>) -> Option<PathChange> {
        self.misses = self.misses.saturating_add(1);
        let change = match sample {
            Some(Sample::Working) => return self.on_working(),
            _ if self.is_down => return None,
            _ if self.has_worked => (self.misses >= SAMPLES_TO_LOSE).then_some(PathChange::Lost)?,
            Some(Sample::Waiting(_)) if self.misses < SAMPLES_TO_OPEN => return None,
            Some(Sample::Waiting(cause) | Sample::Failed(cause)) => {
                PathChange::Failed(cause.clone())
            }
            None => return None,
        };
        self.is_down = true;
        Some(change)
    }

    fn on_working(&mut self) -> Option<PathChange> {
        let change = match self.has_worked {
            true => self.is_down.then_some(PathChange::Restored),
            false => (self.is_down || self.is_late).then_some(PathChange::Joined),
        };
        (self.has_worked, self.misses, self.is_down) = (true, 0, false);
        change
    }
}

/// Turns samples of the links into reports.
pub(super) struct Reporter {
    links: Vec<History>,
    has_sampled: bool,
    reports: mpsc::Sender<PathReport>,
}

impl Reporter {
    pub(super) fn new() -> (Self, PathReports) {
        let (reports, receiver) = mpsc::channel(MAX_UNREAD);
        (
            Self { links: Vec::new(), has_sampled: false, reports },
            PathReports(Arc::new(receiver.into())),
        )
    }

    pub(super) fn report(&self, (local, remote): Ends, change: PathChange) {
        let report = PathReport { local, remote, change };
        tracing::debug!("{report}");
        _ = self.reports.try_send(report);
    }

    /// Takes a sample of every link there is. Where two have the same ends, the better one counts.
    pub(super) fn update(&mut self, samples: &[(Ends, Sample)]) {
        let is_late = std::mem::replace(&mut self.has_sampled, true);
        let mut links = std::mem::take(&mut self.links);
        for &(ends, _) in samples {
            if links.iter().all(|link| link.ends != ends) {
                links.push(History { ends, has_worked: false, is_late, misses: 0, is_down: false });
            }
        }
        let mut excess = links.len().saturating_sub(samples.len() + MAX_DOWN);
        links.retain_mut(|link| {
            let sample = best(samples, link.ends);
            link.on_sample(sample).into_iter().for_each(|change| self.report(link.ends, change));
            let is_forgotten = sample.is_none() && excess > 0;
            excess -= usize::from(is_forgotten);
            !is_forgotten
        });
        self.links = links;
    }

    /// The connection has ended, with these last `samples`. A link that never opened is reported.
    pub(super) fn finish(self, samples: &[(Ends, Sample)]) {
        for link in self.links.iter().filter(|link| !link.has_worked && !link.is_down) {
            if let Some(Sample::Waiting(_)) = best(samples, link.ends) {
                self.report(link.ends, PathChange::Failed(PathFailure::Ended));
            }
        }
    }
}

fn best(samples: &[(Ends, Sample)], ends: Ends) -> Option<&Sample> {
    let own = samples.iter().filter(|(of, _)| *of == ends).map(|(_, sample)| sample);
    own.max_by_key(|sample| matches!(sample, Sample::Working))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reports on a link that works at each `+`, waits at each `-`, and is gone at each space.
    fn reports(samples: &str) -> Vec<String> {
        let (mut reporter, reports) = Reporter::new();
        let ends = ([10, 0, 0, 1].into(), ([192, 0, 2, 1], 443).into());
        for sample in samples.chars() {
            match sample {
                '+' => reporter.update(&[(ends, Sample::Working)]),
                '-' => reporter.update(&[(ends, Sample::Waiting(PathFailure::Unanswered))]),
                _ => reporter.update(&[]),
            }
        }
        let mut unread = reports.0.try_lock().unwrap();
        std::iter::from_fn(|| unread.try_recv().ok()).map(|it| format!("{:?}", it.change)).collect()
    }

    #[test]
    fn each_loss_and_return_is_reported_once_and_a_short_stall_never() {
        assert_eq!(reports("--++---+---++"), [""; 0]);
        assert_eq!(reports("+-----------  --+++    +"), ["Lost", "Restored", "Lost", "Restored"]);
        assert_eq!(reports("------------++"), ["Failed(Unanswered)", "Joined"]);
        assert_eq!(reports("  -++"), ["Joined"]);
    }

    #[test]
    fn addresses_that_are_gone_do_not_pile_up() {
        let (mut reporter, _reports) = Reporter::new();
        for host in 0..1000u32 {
            let ends = (host.to_be_bytes().into(), ([192, 0, 2, 1], 443).into());
            reporter.update(&[(ends, Sample::Working)]);
        }
        assert_eq!(reporter.links.len(), MAX_DOWN + 1);
    }
}
