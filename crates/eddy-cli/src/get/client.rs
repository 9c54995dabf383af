//! Connections to the servers of a download, and what to say when one fails.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ALPN, ClientConnection, Code, ConnectError, Connector, Error, RecvBody};
use eddy_quic::rustls::{self, CertificateError, KeyLogFile};
use eddy_quic::tls::{self, Trust};
use eddy_quic::{ClientConfig, Connection, ConnectionError, Version};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;

use super::url::{Origin, Url};
use crate::failure::{Exit, Failure};
use crate::network::NetworkArgs;

const USER_AGENT: &str = concat!("eddy/", env!("CARGO_PKG_VERSION"));
const GIVE_IT: &str = "give the server's certificate or its CA with --cacert FILE";

#[derive(Debug, clap::Args)]
pub(super) struct ClientArgs {
    /// Trust the certificates in FILE, PEM or DER, instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Accept any certificate, and so any impostor
    #[arg(short = 'k', long)]
    insecure: bool,
    /// The QUIC version
    #[arg(long, value_name = "VERSION", default_value = "auto")]
    quic_version: VersionChoice,
    /// Give up when the server is silent for this long [default: 10 to connect, then 30, or 300 if
    /// it keeps the connection alive]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum VersionChoice {
    /// Start in v1, and switch to VReverso during the handshake if the server has it
    Auto,
    /// Only v1
    V1,
    /// Start in v1, and switch to v2 during the handshake if the server has it
    V2,
    /// Start in VReverso, and fall back if the server lacks it
    Reverso,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 86400")
}

impl ClientArgs {
    fn tls(&self) -> Result<rustls::ClientConfig, Failure> {
        let trust = match &self.cacert {
            _ if self.insecure => Ok(Trust::Insecure),
            Some(path) => Trust::from_file(path),
            None => Ok(Trust::Platform),
        };
        let mut tls =
            trust.and_then(|trust| tls::client(trust, ALPN)).map_err(|error| match error {
                tls::Error::Contents { .. } => Exit::Local.with(error),
                _ => Exit::Local.with(error).advise(GIVE_IT),
            })?;
        tls.key_log = Arc::new(KeyLogFile::new());
        tls.enable_early_data = true;
        Ok(tls)
    }

    fn quic(&self) -> Result<ClientConfig, Failure> {
        let mut transport = self.network.transport()?;
        let idle_timeout = self.timeout.unwrap_or(Duration::from_secs(30));
        transport.handshake_timeout = self.timeout.unwrap_or(Duration::from_secs(10));
        transport.idle_timeout = Some(idle_timeout);
        // While a slow reader holds the transfer up, nothing else is sent. And after a NAT has
        // rebound, the server learns the new address only from a packet of ours.
        transport.keep_alive = Some((idle_timeout / 4).min(Duration::from_secs(1)));

        let mut config = ClientConfig::new(self.tls()?);
        config.transport = Arc::new(transport);
        match self.quic_version {
            VersionChoice::Auto => {}
            VersionChoice::V1 => config.versions = vec![Version::V1],
            VersionChoice::V2 => config.versions = vec![Version::V2, Version::V1],
            VersionChoice::Reverso => config.first_version = Version::Reverso,
        }
        Ok(config)
    }
}

/// Sends GET requests, over one connection for each origin.
#[derive(Debug)]
pub(super) struct Client {
    connector: Connector,
    connections: Vec<(Origin, ClientConnection)>,
    /// How long a response may make no progress. QUIC's own timeout does not notice that, because
    /// the server acknowledges our keep-alives.
    patience: Duration,
}

impl Client {
    pub(super) fn new(args: &ClientArgs) -> Result<Self, Failure> {
        let mut connector = Connector::new(args.quic()?);
        connector.gso = args.network.gso();
        let patience = args.timeout.unwrap_or(Duration::from_secs(300));
        Ok(Self { connector, connections: Vec::new(), patience })
    }

    pub(super) async fn get(
        &mut self,
        url: &Url,
        mut headers: HeaderMap,
    ) -> Result<Response<RecvBody>, Failure> {
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        let mut request = Request::new(String::new());
        (*request.uri_mut(), *request.headers_mut()) = (url.uri.clone(), headers);
        let connection = match self.resume(&url.origin).await {
            Some(resumed) => resumed,
            None => self.connection(&url.origin).await?,
        };
        let mut result = self.patiently(connection.send(request.clone())).await;
        let try_again = match &result {
            // Servers end a connection after so many requests, and one may have crossed the GOAWAY.
            Err(Error::Rejected) => true,
            // The server may have left the address at which we tried to resume.
            Err(_) => connection.quic().handshake().await.is_err(),
            // RFC 8470 §5.2
            Ok(response) => {
                response.status() == StatusCode::TOO_EARLY
                    && connection.quic().handshake().await.is_ok()
            }
        };
        if try_again {
            let connection = self.connection(&url.origin).await?;
            result = self.patiently(connection.send(request)).await;
        }
        result.map_err(|error| {
            Exit::Transfer.with(format_args!("{url}: no response: {}", cause(&error)))
        })
    }

    /// The next content of a response, or `None` at its end.
    pub(super) async fn read(&self, body: &mut RecvBody) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.patiently(async { body.frame().await.transpose() }).await? {
            if let Ok(data) = frame.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    async fn patiently<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let result = tokio::time::timeout(self.patience, work).await;
        result.unwrap_or(Err(Error::Connection(ConnectionError::TimedOut)))
    }

    /// A successor, with early data, to a connection that the server has ended.
    async fn resume(&mut self, origin: &Origin) -> Option<ClientConnection> {
        let (_, last) = self.connections.iter().rfind(|(o, _)| o == origin)?;
        let address = (!last.is_open()).then(|| last.quic().remote_address())?;
        let connection = self.connector.resume(&origin.host, address).await.ok()?;
        self.connections.push((origin.clone(), connection.clone()));
        Some(connection)
    }

    async fn connection(&mut self, origin: &Origin) -> Result<ClientConnection, Failure> {
        if let Some((_, open)) = self.connections.iter().find(|(o, c)| o == origin && c.is_open()) {
            return Ok(open.clone());
        }
        let connection = self.connector.connect(&origin.host, origin.port).await;
        let connection = connection.map_err(|error| explain(origin, &error))?;
        self.connections.push((origin.clone(), connection.clone()));
        Ok(connection)
    }

    pub(super) fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.connections.iter().map(|(_, connection)| connection.quic())
    }

    /// Tells the servers, so that they need not wait for a time-out.
    pub(super) async fn close(self) {
        for (_, connection) in &self.connections {
            connection.close().await;
        }
    }
}

/// Why a transfer broke off.
pub(super) fn cause(error: &Error) -> String {
    match error {
        Error::Connection(ConnectionError::TimedOut) => "the server stopped answering".into(),
        Error::Connection(ConnectionError::PeerApplication { code, .. })
            if code.into_inner() == Code::H3_NO_ERROR.0 =>
        {
            "the server shut down".into()
        }
        Error::Aborted(code) => format!("the server aborted the response ({code})"),
        other => other.to_string(),
    }
}

fn explain(origin: &Origin, error: &ConnectError) -> Failure {
    use ConnectionError::{HandshakeTimedOut, TimedOut, Transport, VersionMismatch};

    let unreachable = Exit::Unreachable.with(format_args!("cannot connect to {origin}: {error}"));
    match error {
        ConnectError::Resolve(_) => unreachable.advise("check the host name in the URL"),
        ConnectError::Handshake(HandshakeTimedOut | TimedOut) => Exit::Unreachable
            .with(format_args!("no answer from {origin}"))
            .advise("check that the server is running, speaks HTTP/3, and that no firewall blocks this UDP port"),
        ConnectError::Handshake(VersionMismatch) => unreachable.advise("try another --quic-version"),
        ConnectError::Handshake(Transport(error)) => match error.tls_error() {
            Some(rustls::Error::InvalidCertificate(problem)) => distrust(origin, problem),
            _ => unreachable,
        },
        ConnectError::Handshake(_) => unreachable.advise("check that the server speaks HTTP/3 and accepts connections"),
        _ => unreachable,
    }
}

fn distrust(origin: &Origin, problem: &CertificateError) -> Failure {
    use CertificateError::*;

    let (cause, advice) = match problem {
        UnknownIssuer | BadSignature => ("no trusted authority signed it".into(), GIVE_IT),
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            ("it names no host".into(), "make one with the host in its subjectAltName")
        }
        NotValidForName | NotValidForNameContext { .. } => {
            (problem.to_string(), "use a name in the URL that the certificate covers")
        }
        Expired | ExpiredContext { .. } => {
            ("it has expired".into(), "renew it or correct this machine's clock")
        }
        NotValidYet | NotValidYetContext { .. } => {
            ("it is not valid yet".into(), "correct this machine's clock")
        }
        other => (other.to_string(), GIVE_IT),
    };
    let failure =
        Exit::Untrusted.with(format_args!("the certificate of {origin} is not trusted: {cause}"));
    failure.advise(format_args!("{advice}, or skip the check with --insecure"))
}
