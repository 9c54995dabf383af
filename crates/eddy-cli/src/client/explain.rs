//! What to say when a request fails.

use eddy_http::{ClientError, Code, ConnectError, Error};
use eddy_quic::rustls::CertificateError;
use eddy_quic::{ConnectionError, Unreachable};
use http::{Response, StatusCode, header};

use super::url::Url;
use crate::failure::{Exit, Failure};

pub(crate) const GIVE_IT: &str = "give the server's certificate or its CA with --cacert FILE";
const CHECK_UDP: &str =
    "check that the server is running, speaks HTTP/3, and that no firewall blocks this UDP port";
const CHECK_HTTPS: &str = "check that the server is running and speaks HTTPS";
const CHECK_BOTH: &str =
    "check that the server is running, speaks HTTPS, and that no firewall blocks this port";

pub(crate) fn no_response(url: &Url, error: &ClientError) -> Failure {
    match error {
        ClientError::Connect(origin, error) => no_connection(origin, error),
        ClientError::Url(_) => Exit::Usage.with(format_args!("{url}: {error}")),
        ClientError::Redirect { .. } => Exit::HttpStatus.with(format_args!("{url}: {error}")),
        ClientError::Body(_) | ClientError::BodyStalled => {
            Exit::Local.with(format_args!("{url}: {error}"))
        }
        _ => Exit::Transfer.with(format_args!("{url}: no response: {}", cause(error))),
    }
}

/// A response's body has failed after `position` bytes.
pub(crate) fn cut_off(
    url: &Url,
    position: u64,
    total: Option<u64>,
    error: &ClientError,
) -> Failure {
    let is_local = matches!(error, ClientError::Body(_) | ClientError::BodyStalled);
    let exit = if is_local { Exit::Local } else { Exit::Transfer };
    let of_total = total.map(|total| format!(" of {total}")).unwrap_or_default();
    exit.with(format_args!("{url}: cut off after {position}{of_total} bytes: {}", cause(error)))
}

pub(crate) fn unfinished_upload(url: &Url, error: &ClientError) -> Failure {
    let (exit, cause) = match error {
        ClientError::Body(_) | ClientError::BodyStalled => (Exit::Local, error.to_string()),
        ClientError::Http3(Error::Aborted(code)) => {
            (Exit::Transfer, format!("the server aborted it ({code})"))
        }
        _ => (Exit::Transfer, cause(error)),
    };
    exit.with(format_args!("{url}: the upload was cut off: {cause}"))
}

pub(crate) fn bad_status<B>(url: &Url, response: &Response<B>) -> Failure {
    let status = response.status();
    let failure = Exit::HttpStatus.with(format_args!("{url}: {}", status_line(status)));
    match response.headers().get(header::LOCATION).filter(|_| status.is_redirection()) {
        Some(to) => {
            let to = String::from_utf8_lossy(to.as_bytes());
            failure.advise(format_args!("get {to} instead, or add -L"))
        }
        None => failure,
    }
}

pub(crate) fn status_line(status: StatusCode) -> String {
    let reason = status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
    format!("HTTP {}{reason}", status.as_u16())
}

/// Why a transfer broke off.
pub(crate) fn cause(error: &ClientError) -> String {
    let ClientError::Http3(error) = error else { return error.to_string() };
    match error {
        Error::Connection(ConnectionError::TimedOut) => ClientError::TimedOut.to_string(),
        Error::Connection(ConnectionError::PeerApplication { code, .. })
            if code.into_inner() == Code::H3_NO_ERROR.0 =>
        {
            "the server shut down".into()
        }
        Error::Aborted(code) => format!("the server aborted the response ({code})"),
        other => other.to_string(),
    }
}

pub(crate) fn no_connection(origin: &str, error: &ConnectError) -> Failure {
    use ConnectError::{Both, Handshake, Proxy, Resolve, Tcp, Tls};
    use ConnectionError::{HandshakeTimedOut, TimedOut, VersionMismatch};

    if let Some(problem) = error.certificate_error() {
        return distrust(origin, problem);
    }
    let unreachable = Exit::Unreachable.with(format_args!("cannot connect to {origin}: {error}"));
    match error {
        Proxy { .. } => {
            unreachable.advise("check the proxy, or name the host in no_proxy or --noproxy")
        }
        Resolve(_) => unreachable.advise("check the host name in the URL"),
        Handshake(HandshakeTimedOut | TimedOut) => {
            Exit::Unreachable.with(format_args!("no answer from {origin}")).advise(CHECK_UDP)
        }
        Both { quic, tcp, .. } if matches!(**quic, Handshake(HandshakeTimedOut | TimedOut)) => {
            Exit::Unreachable
                .with(format_args!("no answer from {origin} over QUIC, and over TCP: {tcp}"))
                .advise(CHECK_BOTH)
        }
        Handshake(ConnectionError::Unreachable(cause)) => unreachable.advise(remedy(*cause)),
        Both { quic, tcp, .. } if matches!(**tcp, Tcp(_)) => match **quic {
            Handshake(ConnectionError::Unreachable(cause)) if cause != Unreachable::Port => {
                unreachable.advise(remedy(cause))
            }
            _ => unreachable.advise(CHECK_HTTPS),
        },
        Handshake(VersionMismatch) => unreachable.advise("try another --quic-version"),
        Handshake(_) => {
            unreachable.advise("check that the server speaks HTTP/3 and accepts connections")
        }
        Both { .. } | Tcp(_) | Tls(_) => unreachable.advise(CHECK_HTTPS),
        _ => unreachable,
    }
}

fn remedy(cause: Unreachable) -> &'static str {
    match cause {
        Unreachable::Port => "check the port, and that the server is running and speaks HTTP/3",
        Unreachable::Host => "check the address, and that the server's machine is up",
        Unreachable::Prohibited => "check that no firewall blocks this UDP port",
        Unreachable::Mtu => "raise the interface's MTU to at least 1280",
        _ => "check the address, and this machine's network connection",
    }
}

fn distrust(origin: &str, problem: &CertificateError) -> Failure {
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
        InvalidPurpose | InvalidPurposeContext { .. } => {
            ("it is not for servers".into(), "make one with serverAuth in its extendedKeyUsage")
        }
        UnhandledCriticalExtension => {
            ("it has a critical extension that Eddy does not know".into(), "make one without")
        }
        Other(cause) => {
            (cause.to_string(), "give the server another certificate, or change --cacert")
        }
        other => (other.to_string(), "give the server another certificate"),
    };
    let failure =
        Exit::Untrusted.with(format_args!("the certificate of {origin} is not trusted: {cause}"));
    failure.advise(format_args!("{advice}, or skip the check with --insecure"))
}
