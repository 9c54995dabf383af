//! The end that the user runs: it finds the way to the other, and tries again after a break.

use std::path::{Path, PathBuf};
use std::time::Duration;

use eddy_http::{ClientError, ClientOptions, Connector};
use http::{HeaderMap, StatusCode};

use super::attempt::{Attempt, Route};
use super::end::{Ended, Role};
use super::error::Error;
use super::http::Direction;
use super::location::{Location, remote_path};
use super::message::{MAX_MESSAGE, Message, Placement};
use super::options::Options;
use super::path::TreePath;
use super::progress::{Counts, Event, Progress};
use super::receiver::Destination;
use super::sender::{Source, check_names, root_name};
use super::ssh::{Job, Ssh};
use crate::retry::{Backoff, DEFAULT_RETRY_TIME};

/// Copies files and trees, to or from another machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Copier {
    /// What is copied, and how fast.
    pub options: Options,
    /// Whether a file that differs stays as it is in a destination on this machine, and counts as
    /// failed. It is for sources whose names the other end chooses. Default: no.
    pub keep_existing: bool,
    /// For how long a copy that has begun is tried again without getting further. Default: 120 s.
    pub retry_for: Duration,
    /// The QUIC settings and the paths, and the trust for a URL without a fingerprint.
    pub connector: Connector,
    /// The HTTP client's settings. No redirect is followed.
    pub client_options: ClientOptions,
    /// More fields for the requests to a URL, such as a [token's](super::Token::authorization).
    pub headers: HeaderMap,
    /// How a far end is started.
    pub ssh: Ssh,
}

/// The sources that one connection carries, and this end's part in it.
struct Leg {
    role: Role,
    route: Route,
    options: Options,
}

impl Copier {
    /// A copier with default settings.
    pub fn new(connector: Connector) -> Self {
        let (options, client_options, headers, ssh) = Default::default();
        Self {
            options,
            keep_existing: false,
            retry_for: DEFAULT_RETRY_TIME,
            connector,
            client_options,
            headers,
            ssh,
        }
    }

    /// Copies the `sources` into the `destination` if that is a folder or ends with `/`. Otherwise
    /// the one source becomes the destination. `FOLDER/.` stands for a folder's content.
    ///
    /// When this succeeds, all but the [failed](Counts::failed) files are on the disk. Whenever it
    /// ends, each file there is whole, and the same call goes on from where it was.
    pub async fn copy(
        &self,
        sources: &[Location],
        destination: &Location,
        progress: &Progress,
    ) -> Result<Counts, Error> {
        let is_into = sources.len() > 1 || destination.names_folder();
        let is_together = |a: &Location, b: &Location| match (a, b) {
            (Location::Local(_), Location::Local(_)) => true,
            (Location::Ssh(a, _), Location::Ssh(b, _)) => a == b,
            _ => false,
        };
        check_names(sources.iter().map(name_of))?;
        let legs = sources.chunk_by(is_together).map(|sources| self.leg(sources, destination));
        for leg in legs.collect::<Result<Vec<_>, _>>()? {
            progress.begin_sources();
            self.persist(
                &leg,
                if is_into { Placement::Into } else { Placement::Undecided },
                progress,
            )
            .await?;
        }
        Ok(progress.counts())
    }

    fn leg(&self, sources: &[Location], destination: &Location) -> Result<Leg, Error> {
        let local = || {
            sources.iter().filter_map(|it| {
                if let Location::Local(path) = it { Some(path.clone()) } else { None }
            })
        };
        let send = || Role::Send(Source::local(local()));
        let receive = |to: &PathBuf| {
            let mut destination =
                Destination::local(to.clone()).expecting(sources.iter().map(name_of).collect());
            destination.keeps_existing = self.keep_existing;
            Role::Receive(destination)
        };
        let mut options = self.options.clone();
        let (role, route) = match (&sources[0], destination) {
            (Location::Local(_), Location::Local(to)) => {
                local().try_for_each(|from| check_outside(&from, to))?;
                (receive(to), Route::Local(send()))
            }
            (Location::Local(_), Location::Ssh(host, to)) => {
                (send(), Route::Ssh(host.clone(), Job::Receive(to.clone())))
            }
            (Location::Local(_), Location::Https(url)) => {
                (send(), Route::Https(url.clone(), Direction::Upload))
            }
            (Location::Ssh(host, _), Location::Local(to)) => {
                let paths = sources.iter().filter_map(|it| {
                    if let Location::Ssh(_, path) = it { Some(path.clone()) } else { None }
                });
                (receive(to), Route::Ssh(host.clone(), Job::Send(paths.collect())))
            }
            (Location::Https(url), Location::Local(to)) => {
                options.recursive |= url.is_pinned();
                let direction =
                    if url.is_content { Direction::DownloadContent } else { Direction::Download };
                (receive(to), Route::Https(url.clone(), direction))
            }
            _ => {
                return Err(Error::Invalid(
                    "the sources or the destination must be on this machine".into(),
                ));
            }
        };
        let mut encoded = Vec::new();
        Message::Open(options.clone(), Placement::Into).encode(&mut encoded);
        match encoded.len() > MAX_MESSAGE {
            true => Err(Error::Invalid(
                "the patterns to exclude are longer than 128 KiB together".into(),
            )),
            false => Ok(Leg { role, route, options }),
        }
    }

    /// Makes attempts for as long as they get further. One that never began is not repeated.
    async fn persist(
        &self,
        leg: &Leg,
        mut placement: Placement,
        progress: &Progress,
    ) -> Result<(), Error> {
        let (mut backoff, mut has_begun, mut avoids_quic) =
            (Backoff::new(self.retry_for), false, false);
        let mut furthest = (0, 0);
        loop {
            progress.begin_attempt();
            let ended = self.attempt(leg, placement, avoids_quic, progress).await;
            let Err(error) = ended.result else { return Ok(()) };
            let Counts { files_done, bytes_done, .. } = progress.counts();
            let has_got_further = files_done > furthest.0 || bytes_done > furthest.1;
            if has_got_further {
                furthest = (furthest.0.max(files_done), furthest.1.max(bytes_done));
                backoff.on_progress();
            }
            let was_connected = match &error {
                Error::Request(error) => !matches!(error, ClientError::Connect(..)),
                error => matches!(error, Error::CutOff(_)),
            };
            // A firewall may pass the handshake, and drop what follows.
            avoids_quic |= was_connected && !has_got_further;
            has_begun |= was_connected;

            placement = progress.placement().unwrap_or(placement);
            let is_busy = matches!(error, Error::Refused(StatusCode::SERVICE_UNAVAILABLE, _));
            if !((has_begun || is_busy) && error.is_transient() && backoff.allows_more()) {
                return Err(error);
            }
            if backoff.is_fresh() {
                progress.report(Event::Retrying(&error));
            }
            backoff.wait().await;
        }
    }

    async fn attempt(
        &self,
        leg: &Leg,
        placement: Placement,
        avoids_quic: bool,
        progress: &Progress,
    ) -> Ended {
        let (Leg { role, options, route }, Self { connector, client_options, .. }) = (leg, self);
        let attempt =
            Attempt { role, options, placement, progress, connector, client_options, avoids_quic };
        match route {
            Route::Local(other) => attempt.locally(other).await,
            Route::Https(url, direction) => {
                attempt.over_https(url, *direction, self.headers.clone()).await
            }
            Route::Ssh(host, job) => attempt.over_ssh(&self.ssh, host, job).await,
        }
    }
}

/// The name that a source has at the destination. It is empty if it may have any.
fn name_of(source: &Location) -> Vec<u8> {
    match source {
        Location::Local(path) => root_name(path).into(),
        Location::Ssh(_, path) => {
            remote_path(path).map(|it| root_name(&it).into()).unwrap_or_default()
        }
        Location::Https(url) if url.is_content || url.is_pinned() => Vec::new(),
        Location::Https(url) => {
            TreePath::from_url(url.uri.path()).map(|it| it.name().into()).unwrap_or_default()
        }
    }
}

/// A folder that is copied into itself would grow without end.
fn check_outside(from: &Path, to: &Path) -> Result<(), Error> {
    let to = std::path::absolute(to)
        .ok()
        .and_then(|it| it.ancestors().find_map(|it| it.canonicalize().ok()));
    match from
        .canonicalize()
        .ok()
        .zip(to)
        .is_some_and(|(from, to)| from.is_dir() && to.starts_with(from))
    {
        true => Err(Error::Invalid(format!("cannot copy {} into itself", from.display()))),
        false => Ok(()),
    }
}
