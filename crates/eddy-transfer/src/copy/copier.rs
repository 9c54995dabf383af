//! The end that the user runs: it finds the way to the other, and tries again after a break.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eddy_http::tls::{self, Trust};
use eddy_http::{ALPN, Client, ClientError, ClientOptions, Connector, Protocols};
use http::{HeaderMap, StatusCode, Uri};
use tokio::time::timeout;

use super::end::{End, Ended, Opening, Role};
use super::error::Error;
use super::http::{Direction, Target};
use super::location::{Location, SshHost, Url, remote_path};
use super::message::{MAX_MESSAGE, Message, Placement};
use super::options::Options;
use super::path::TreePath;
use super::progress::{Counts, Event, Progress};
use super::receiver::Destination;
use super::sender::{Source, check_names, root_name};
use super::ssh::{Job, Ssh};
use crate::retry::{Backoff, DEFAULT_RETRY_TIME};

/// Lets CONNECTION_CLOSE go out. Its answer is not worth a round trip.
const CLOSE_WAIT: Duration = Duration::from_millis(2);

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

enum Route {
    /// The other end's part, in this process.
    Local(Role),
    Ssh(SshHost, Job),
    Https(Url, Direction),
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
            // A firewall may pass the handshake, and drop what follows.
            let was_connected = match &error {
                Error::Request(error) => !matches!(error, ClientError::Connect(..)),
                error => matches!(error, Error::CutOff(_)),
            };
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
        let start = || {
            (leg.role.clone(), Opening::Client(leg.options.clone(), placement), progress.clone())
        };
        match &leg.route {
            Route::Local(other) => copy_locally(start(), other.clone()).await,
            Route::Https(url, direction) => match self.client(url) {
                Ok(client) => {
                    copy_over(&client, (url.uri.clone(), *direction, self.headers.clone()), start())
                        .await
                }
                Err(error) => error.into(),
            },
            Route::Ssh(host, job) => self.copy_over_ssh(host, job, avoids_quic, start).await,
        }
    }

    fn client(&self, url: &Url) -> Result<Client, Error> {
        let (mut connector, mut options) = (self.connector.clone(), self.client_options.clone());
        options.max_redirects = None;
        if let Some(fingerprint) = url.fingerprint {
            let tls = tls::client(Trust::Fingerprints(vec![fingerprint]), ALPN);
            let mut tls = tls.map_err(|error| Error::Start(std::io::Error::other(error)))?;
            tls.key_log = connector.quic.tls.key_log.clone();
            tls.client_auth_cert_resolver = connector.quic.tls.client_auth_cert_resolver.clone();
            connector.quic.tls = Arc::new(tls);
        }
        Ok(Client::with_options(connector, options))
    }

    /// Whether the settings rule out TCP, and so ssh.
    fn needs_quic(&self) -> bool {
        let is_protected = self
            .connector
            .quic
            .transport
            .extension
            .as_ref()
            .is_some_and(|it| it.protects_traffic());
        self.client_options.protocols == Protocols::Http3
            || (is_protected && !self.client_options.unprotected_fallback)
    }

    async fn copy_over_ssh(
        &self,
        host: &SshHost,
        job: &Job,
        avoids_quic: bool,
        start: impl Fn() -> Start,
    ) -> Ended {
        let mut remote = match self.ssh.start(host, job.clone()).await {
            Ok(remote) => remote,
            Err(error) => return error.into(),
        };
        let direction =
            if matches!(job, Job::Send(_)) { Direction::Download } else { Direction::Upload };
        let needs_quic = self.needs_quic();
        let reason =
            match remote.client(self.connector.clone(), self.client_options.clone()) {
                _ if matches!(self.client_options.protocols, Protocols::Tcp | Protocols::Http1) => {
                    let (role, opening, progress) = start();
                    return remote.copy(role, opening, progress).await;
                }
                Err(reason) if needs_quic => return Error::Ssh(reason).into(),
                Ok(_) if avoids_quic && !needs_quic => "QUIC stopped after its handshake".into(),
                Ok(client) => match remote
                    .beside(
                        copy_over(
                            &client,
                            (Uri::from_static("https://eddy/"), direction, HeaderMap::new()),
                            start(),
                        ),
                        &start().2,
                    )
                    .await
                {
                    Ended {
                        result: Err(Error::Request(ClientError::Connect(_, cause))), ..
                    } if !needs_quic => cause.to_string(),
                    ended => {
                        remote.close().await;
                        return ended;
                    }
                },
                Err(reason) => reason,
            };
        let (role, opening, progress) = start();
        progress.begin_attempt();
        progress.report(Event::ThroughSsh(&reason));
        remote.copy(role, opening, progress).await
    }
}

/// What this end starts with.
type Start = (Role, Opening, Progress);

async fn copy_over(
    client: &Client,
    (uri, direction, headers): (Uri, Direction, HeaderMap),
    (role, opening, progress): Start,
) -> Ended {
    let ended = Target { client, uri, direction, headers }.copy(role, opening, progress).await;
    _ = timeout(CLOSE_WAIT, client.close()).await;
    tokio::task::yield_now().await;
    ended
}

async fn copy_locally((role, opening, progress): Start, other: Role) -> Ended {
    let (near, from_near, to_near) = End::start(role, opening, progress);
    let (far, from_far, to_far) = End::start(other, Opening::Server, Progress::default());
    let near = near.finish(async move { to_near.feed(from_far, |never| match never {}).await });
    let far = far.finish(async move { to_far.feed(from_near, |never| match never {}).await });
    tokio::join!(near, far).0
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
