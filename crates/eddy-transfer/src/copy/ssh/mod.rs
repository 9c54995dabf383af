//! Starts the far end with the user's ssh, which carries one-time fingerprints. The data then goes
//! over QUIC, or through ssh if that does not get through.

mod bootstrap;
mod far_end;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use eddy_http::tls::{self, Identity, Trust};
use eddy_http::{ALPN, Client, ClientOptions, Connector, Protocols, ProxyRules, Resolver};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::end::{Ended, LINGER, Opening, Role};
use super::error::Error;
use super::location::SshHost;
use super::pipe;
use super::progress::Progress;
pub(super) use bootstrap::Job;
use bootstrap::{Reply, Request, THROUGH_SSH};
pub use far_end::FarEnd;

/// UDP counts as blocked after this long. It allows for two lost flights on a path of 600 ms.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a copy may stand still once ssh has ended.
const MAX_STALL: Duration = Duration::from_secs(4);
/// How long the host's name is waited for once the far end has answered.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// How the far end is started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ssh {
    /// The program and its first arguments. As in rsync, `-l USER`, the host and the remote command
    /// follow. Default: `ssh`.
    pub command: Vec<OsString>,
    /// What the remote shell runs, which must call [`FarEnd::run`]. Default: `eddy far-end`.
    pub remote_command: String,
}

impl Default for Ssh {
    fn default() -> Self {
        Self { command: vec!["ssh".into()], remote_command: "eddy far-end".into() }
    }
}

/// A far end that has answered. Dropping it ends ssh.
pub(super) struct Remote {
    child: Child,
    input: BufReader<ChildStdout>,
    output: ChildStdin,
    identity: Identity,
    reply: Reply,
    /// Where the far end may be reached, the most likely first.
    addresses: Vec<IpAddr>,
}

impl Ssh {
    fn command(&self, host: &SshHost, option: Option<&str>) -> Command {
        let mut command = Command::new(self.command.first().cloned().unwrap_or_default());
        command.args(self.command.iter().skip(1)).args(option).kill_on_drop(true);
        command.args(host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(host.user.iter().flat_map(|user| ["-l", user])).arg(&host.host);
        command
    }

    fn is_openssh(&self) -> bool {
        self.command
            .first()
            .is_some_and(|it| Path::new(it).file_stem().is_some_and(|it| it == "ssh"))
    }

    pub(super) async fn start(&self, host: &SshHost, job: Job) -> Result<Remote, Error> {
        // A terminal, which the user's configuration may ask for, would change the bytes.
        let mut command = self.command(host, self.is_openssh().then_some("-T"));
        let spawned =
            command.arg(&self.remote_command).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let program = command.as_std().get_program().display();
        let mut child =
            spawned.map_err(|error| Error::Ssh(format!("cannot run {program}: {error}")))?;
        let (Some(mut output), Some(input)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(Error::closed());
        };
        let lookup = tokio::spawn(look_up(
            self.is_openssh().then(|| self.command(host, Some("-G"))),
            host.host.clone(),
        ));
        let identity = Identity::self_signed(&["eddy"])
            .map_err(|it| Error::Start(std::io::Error::other(it)))?;
        let (request, mut input) = (
            Request { fingerprint: identity.fingerprint().to_string(), job },
            BufReader::new(input),
        );
        // If the write fails, the exit code tells more.
        _ = bootstrap::write(&mut output, &request).await;
        let reply: Reply = match bootstrap::read(&mut input).await {
            Ok(reply) => reply,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Err(Error::Invalid(error.to_string()));
            }
            Err(_) => return Err(explain_exit(&mut child, &host.host).await),
        };
        let mut addresses =
            timeout(LOOKUP_TIMEOUT, lookup).await.ok().and_then(Result::ok).unwrap_or_default();
        // Behind a NAT, the far end's own address is of no use.
        addresses.sort_by_key(|&address| Some(address) != reply.address);
        addresses.extend(reply.address.filter(|address| !addresses.contains(address)));
        Ok(Remote { child, input, output, identity, reply, addresses })
    }
}

/// The addresses of `host`. It may be an alias, whose real name `print_config` then prints.
async fn look_up(print_config: Option<Command>, mut host: String) -> Vec<IpAddr> {
    if let Some(mut command) = print_config
        && let Ok(output) = command.stdin(Stdio::null()).output().await
        && let Some(name) = String::from_utf8_lossy(&output.stdout)
            .lines()
            .find_map(|it| it.strip_prefix("hostname "))
    {
        host = name.trim().into();
    }
    tokio::net::lookup_host((host, 0)).await.into_iter().flatten().map(|it| it.ip()).collect()
}

/// ssh or the remote shell has printed the details.
async fn explain_exit(child: &mut Child, host: &str) -> Error {
    let status = timeout(LINGER, child.wait()).await.ok().and_then(Result::ok);
    Error::Ssh(match status.and_then(|status| status.code()) {
        Some(255) => format!("ssh has not got through to {host}"),
        Some(126 | 127) => {
            format!("eddy cannot be run on {host}; install it there, or name it with --remote-eddy")
        }
        Some(2) => format!(
            "the eddy on {host} does not know this copy; install the same version at both ends"
        ),
        _ => format!("no far end has answered on {host}"),
    })
}

impl Remote {
    /// A client that reaches the far end under any name, and trusts only it. The error says why there is none.
    pub(super) fn client(
        &self,
        mut connector: Connector,
        mut options: ClientOptions,
    ) -> Result<Client, String> {
        let port = self.reply.port.clone()?;
        let trust = Trust::Fingerprints(vec![
            self.reply.fingerprint.parse().map_err(|it| format!("{it}"))?,
        ]);
        let mut tls = tls::client_as(&self.identity, trust, ALPN).map_err(|it| it.to_string())?;
        tls.key_log = connector.quic.tls.key_log.clone();
        connector.quic.tls = Arc::new(tls);
        let transport = Arc::make_mut(&mut connector.quic.transport);
        transport.handshake_timeout = transport.handshake_timeout.min(HANDSHAKE_TIMEOUT);
        transport.keep_alive = Some(Duration::from_secs(1));
        let addresses: Vec<_> =
            self.addresses.iter().map(|&ip| SocketAddr::new(ip, port)).collect();
        if addresses.is_empty() {
            return Err("the far end's address is not known".into());
        }
        connector.resolver = Resolver::new(move |_, _| std::future::ready(Ok(addresses.clone())));
        (options.protocols, options.proxy) = (Protocols::Http3, ProxyRules::default());
        Ok(Client::with_options(connector, options))
    }

    /// Runs a `copy` over QUIC. If ssh ends, either the far end has died or only TCP has, as after a
    /// change of address. So the copy then goes on for as long as it makes `progress`.
    pub(super) async fn beside(
        &mut self,
        copy: impl Future<Output = Ended>,
        progress: &Progress,
    ) -> Ended {
        let has_gone = async {
            _ = self.child.wait().await;
            let mut before = None;
            while before.replace(progress.counts()) != before {
                tokio::time::sleep(MAX_STALL).await;
            }
        };
        tokio::select! {
            ended = copy => ended,
            () = has_gone => Error::CutOff("ssh has ended, and the far end is silent".into()).into(),
        }
    }

    /// Makes one attempt through ssh.
    pub(super) async fn copy(mut self, role: Role, opening: Opening, progress: Progress) -> Ended {
        _ = self.output.write_u8(THROUGH_SSH).await;
        let ended = pipe::copy((self.input, self.output), role, opening, progress).await;
        _ = timeout(LINGER, self.child.wait()).await;
        ended
    }

    /// After a copy over QUIC, lets ssh end by itself if it does so at once. It may have to reset the terminal.
    pub(super) async fn close(mut self) {
        drop((self.input, self.output));
        _ = timeout(Duration::from_millis(20), self.child.wait()).await;
    }
}
