//! Where an application listens, and which version of HTTP it speaks.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use http::Uri;
use http::uri::Authority;

/// Why a URL cannot be a [`Proxy`](super::Proxy)'s target.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}, as in http://127.0.0.1:8080, h2c://127.0.0.1:50051 or unix:/run/app.sock")]
pub struct InvalidUpstream(&'static str);

#[derive(Clone, Debug)]
pub(super) struct Upstream {
    pub(super) authority: Authority,
    /// A Unix socket, to connect to in place of the authority.
    pub(super) socket: Option<Arc<Path>>,
    /// HTTP/2 with prior knowledge (RFC 9113 §3.3).
    pub(super) is_http2: bool,
}

impl Upstream {
    pub(super) fn parse(url: &str) -> Result<Self, InvalidUpstream> {
        match url.split_once(':') {
            // `unix:80` is a host and a port.
            Some((scheme @ ("unix" | "h2c+unix"), path)) if path.parse::<u16>().is_err() => {
                Self::of_socket(path, scheme != "unix")
            }
            _ if url.contains("://") => Self::of_url(url),
            Some(("", _)) => Self::of_url(&format!("http://localhost{url}")),
            _ => Self::of_url(&format!("http://{url}")),
        }
    }

    fn of_socket(path: &str, is_http2: bool) -> Result<Self, InvalidUpstream> {
        if path.is_empty() {
            return Err(InvalidUpstream("give the path of the socket"));
        }
        #[cfg(unix)]
        if std::os::unix::net::SocketAddr::from_pathname(path).is_err() {
            return Err(InvalidUpstream("give a shorter path for the socket"));
        }
        let (authority, socket) = (Authority::from_static("localhost"), Path::new(path).into());
        Ok(Self { authority, socket: Some(socket), is_http2 })
    }

    fn of_url(url: &str) -> Result<Self, InvalidUpstream> {
        const NO_URL: InvalidUpstream = InvalidUpstream("give the application's host and port");
        let uri: Uri = url.parse().or(Err(NO_URL))?;
        let authority = uri.authority().ok_or(NO_URL)?;
        let (host, is_http2) = (authority.host(), uri.scheme().is_some_and(|it| it == "h2c"));
        if !is_http2 && uri.scheme().is_none_or(|it| it != "http") {
            Err(InvalidUpstream("the application must speak HTTP without TLS"))
        } else if uri.path() != "/" || uri.query().is_some() || authority.as_str().contains('@') {
            Err(InvalidUpstream("give no path, query or user name"))
        } else if host.bytes().all(|byte| byte.is_ascii_digit())
            || (authority.port().is_none() && authority.as_str() != host)
        {
            // A port alone would be taken for an IPv4 address, and a bad port for 80.
            Err(NO_URL)
        } else {
            Ok(Self { authority: authority.clone(), socket: None, is_http2 })
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.socket, self.is_http2) {
            (Some(path), true) => write!(f, "h2c+unix:{}", path.display()),
            (Some(path), false) => write!(f, "unix:{}", path.display()),
            (None, true) => write!(f, "h2c://{}", self.authority),
            (None, false) => write!(f, "http://{}", self.authority),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_is_a_host_and_a_port_or_a_socket() {
        for (url, shown) in [
            ("http://127.0.0.1:8080/", "http://127.0.0.1:8080"),
            ("localhost:3000", "http://localhost:3000"),
            (":8080", "http://localhost:8080"),
            ("HTTP://app", "http://app"),
            ("[::1]:80", "http://[::1]:80"),
            ("unix:80", "http://unix:80"),
            ("h2c://app:50051", "h2c://app:50051"),
            ("unix:/run/a b.sock", "unix:/run/a b.sock"),
            ("h2c+unix:app.sock", "h2c+unix:app.sock"),
        ] {
            assert_eq!(Upstream::parse(url).unwrap().to_string(), shown);
        }
        let wrong = ["8080", ":", "::1", "a:99999", "a b", "https://a", "a/b", "a?b", "user@a"];
        for url in wrong.into_iter().chain(["", "unix:", "h2c://a/b"]) {
            assert!(Upstream::parse(url).is_err(), "{url}");
        }
    }
}
