//! A host and a port.

use std::fmt;
use std::net::IpAddr;

use http::Uri;
use http::uri::{Authority, Scheme};

/// The origin of an `https` URL (RFC 6454), or the place of an alternative service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Origin {
    /// In lower case, and an IPv6 address in brackets. Its zone keeps its case.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Origin {
    /// The error completes "the URL ...".
    pub(super) fn of(uri: &Uri) -> Result<Self, &'static str> {
        if uri.scheme() != Some(&Scheme::HTTPS) {
            return Err("does not start with https://");
        }
        let authority = uri.authority().ok_or("has no host")?;
        if authority.as_str().contains('@') {
            return Err("has a user name, which belongs in an authorization field");
        }
        let port = match &authority.as_str()[authority.host().len()..] {
            "" | ":" => Some(443),
            _ => authority.port_u16(),
        };
        port.and_then(|port| Self::new(authority.host(), port)).ok_or("has an invalid host or port")
    }

    /// `None` unless `host` is a host alone, as in a URL, and of a length that DNS allows.
    pub(super) fn new(host: &str, port: u16) -> Option<Self> {
        let is_host = host.parse::<Authority>().is_ok_and(|authority| authority.host() == host);
        let (name, zone) = host.split_at(host.find('%').unwrap_or(host.len()));
        (is_host && host.len() <= 255 && port > 0)
            .then(|| Self { host: name.to_ascii_lowercase() + zone, port })
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || server_name(&self.host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// The name or the address that a certificate for a URL's `host` has.
pub(super) fn server_name(host: &str) -> &str {
    let host = without_brackets(host);
    host.split_once('%').filter(|(ip, _)| ip.contains(':')).map_or(host, |(ip, _zone)| ip)
}

/// A URL's `host` as the resolver takes it, with a bare `%` before a zone (RFC 6874 §2).
pub(super) fn resolver_name(host: &str) -> String {
    without_brackets(host).replacen("%25", "%", 1)
}

/// A zone means something on this machine only, and is not sent (RFC 6874 §4).
pub(super) fn remove_zone(uri: &mut Uri) {
    let Some(host) = uri.host().filter(|host| host.contains('%')) else { return };
    let plain = uri.to_string().replacen(host, &format!("[{}]", server_name(host)), 1);
    if let Ok(plain) = plain.parse() {
        *uri = plain;
    }
}
