//! One attempt at a copy, over whatever leads to the other end.

use std::sync::Arc;
use std::time::Duration;

use eddy_http::tls::{self, Trust};
use eddy_http::{ALPN, Client, ClientError, ClientOptions, Connector, Protocols};
use http::{HeaderMap, Uri};
use tokio::time::timeout;

use super::end::{End, Ended, Opening, Role};
use super::error::Error;
use super::http::{Direction, Target};
use super::location::{SshHost, Url};
use super::message::Placement;
use super::options::Options;
use super::progress::{Event, Progress};
use super::ssh::{Job, Remote, Ssh};

/// Lets CONNECTION_CLOSE go out. Its answer is not worth a round trip.
const CLOSE_WAIT: Duration = Duration::from_millis(2);

/// The way to the other end.
pub(super) enum Route {
    /// That end's role, in this process.
    Local(Role),
    Ssh(SshHost, Job),
    Https(Url, Direction),
}

pub(super) struct Attempt<'a> {
    pub(super) role: &'a Role,
    pub(super) options: &'a Options,
    pub(super) placement: Placement,
    pub(super) progress: &'a Progress,
    pub(super) connector: &'a Connector,
    pub(super) client_options: &'a ClientOptions,
    /// Whether an earlier attempt has connected, and then got nothing through.
    pub(super) avoids_quic: bool,
}

impl Attempt<'_> {
    fn opening(&self) -> Opening {
        Opening::Client(self.options.clone(), self.placement)
    }

    pub(super) async fn locally(&self, other: &Role) -> Ended {
        let (near, from_near, to_near) =
            End::start(self.role.clone(), self.opening(), self.progress.clone());
        let (far, from_far, to_far) =
            End::start(other.clone(), Opening::Server, Progress::default());
        let near = near.finish(async move { to_near.feed(from_far, |never| match never {}).await });
        let far = far.finish(async move { to_far.feed(from_near, |never| match never {}).await });
        tokio::join!(near, far).0
    }

    pub(super) async fn over_https(
        &self,
        url: &Url,
        direction: Direction,
        headers: HeaderMap,
    ) -> Ended {
        match self.client(url) {
            Ok(client) => {
                self.post(Target { client: &client, uri: url.uri.clone(), direction, headers })
                    .await
            }
            Err(error) => Error::Start(std::io::Error::other(error)).into(),
        }
    }

    fn client(&self, url: &Url) -> Result<Client, tls::Error> {
        let (mut connector, mut options) = (self.connector.clone(), self.client_options.clone());
        options.max_redirects = None;
        if let Some(fingerprint) = url.fingerprint {
            let mut tls = tls::client(Trust::Fingerprints(vec![fingerprint]), ALPN)?;
            tls.key_log = connector.quic.tls.key_log.clone();
            tls.client_auth_cert_resolver = connector.quic.tls.client_auth_cert_resolver.clone();
            connector.quic.tls = Arc::new(tls);
        }
        Ok(Client::with_options(connector, options))
    }

    async fn post(&self, target: Target<'_>) -> Ended {
        let ended = target.copy(self.role.clone(), self.opening(), self.progress.clone()).await;
        _ = timeout(CLOSE_WAIT, target.client.close()).await;
        tokio::task::yield_now().await;
        ended
    }

    pub(super) async fn over_ssh(&self, ssh: &Ssh, host: &SshHost, job: &Job) -> Ended {
        let mut remote = match ssh.start(host, job.clone()).await {
            Ok(remote) => remote,
            Err(error) => return error.into(),
        };
        if !matches!(self.client_options.protocols, Protocols::Tcp | Protocols::Http1) {
            match self.over_quic(&mut remote, job).await {
                Ok(ended) => {
                    remote.close().await;
                    return ended;
                }
                Err(reason) if self.needs_quic() => {
                    return Error::Ssh(format!(
                        "UDP does not get through to {}: {reason}",
                        host.host
                    ))
                    .into();
                }
                Err(reason) => self.progress.report(Event::ThroughSsh(&reason)),
            }
        }
        self.progress.begin_attempt();
        remote.copy(self.role.clone(), self.opening(), self.progress.clone()).await
    }

    /// The error says why QUIC cannot be used. The far end has then not begun.
    async fn over_quic(&self, remote: &mut Remote, job: &Job) -> Result<Ended, String> {
        if self.avoids_quic && !self.needs_quic() {
            return Err("QUIC stopped after its handshake".into());
        }
        let client = &remote.client(self.connector.clone(), self.client_options.clone())?;
        let direction =
            if matches!(job, Job::Send(_)) { Direction::Download } else { Direction::Upload };
        let target = Target {
            client,
            uri: Uri::from_static("https://eddy/"),
            direction,
            headers: HeaderMap::new(),
        };
        let ended = remote.beside(self.post(target), self.progress).await;
        match &ended.result {
            Err(Error::Request(ClientError::Connect(_, cause))) => Err(cause.to_string()),
            _ => Ok(ended),
        }
    }

    /// Whether the settings rule out TCP, and so ssh.
    fn needs_quic(&self) -> bool {
        let (options, extension) =
            (self.client_options, self.connector.quic.transport.extension.as_ref());
        let is_protected = extension.is_some_and(|it| it.protects_traffic());
        options.protocols == Protocols::Http3 || (is_protected && !options.unprotected_fallback)
    }
}
