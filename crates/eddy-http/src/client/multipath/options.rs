//! Which paths a connection is to have.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

/// The paths that each connection of a [`Connector`](crate::Connector) gets beside the one that
/// the routing table chooses. Any of them can carry the handshake, and each is kept for as long as
/// the connection lives, whether or not it works at first.
///
/// ```
/// # use eddy_http::tls::{self, Trust};
/// # use eddy_http::{ALPN, Connector, quic::ClientConfig};
/// # let config = ClientConfig::new(tls::client(Trust::Platform, ALPN)?);
/// let mut connector = Connector::new(config);
/// connector.paths.all_interfaces = true;
/// connector.paths.extra.push("192.168.8.2".parse()?);
/// # Ok::<(), eddy_http::BoxError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PathOptions {
    /// Whether to use every suitable interface, also one that appears later. Default: false.
    pub all_interfaces: bool,
    /// Paths from particular addresses. Default: none.
    pub extra: Vec<ExtraPath>,
}

impl PathOptions {
    /// Whether they ask for any path beside the first.
    pub fn is_enabled(&self) -> bool {
        self.all_interfaces || !self.extra.is_empty()
    }
}

/// A path from a local address. It is parsed from `LOCAL_IP`, `LOCAL_IP=IP` or `LOCAL_IP=IP:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExtraPath {
    /// An address of this machine.
    pub local: IpAddr,
    /// Another IP of the server. Without one, that of the URL's host is used.
    pub remote_ip: Option<IpAddr>,
    /// Another port of the server. Without one, the URL's is used.
    pub remote_port: Option<u16>,
}

impl ExtraPath {
    /// A path from `local` to the address of the URL's host.
    pub fn new(local: IpAddr) -> Self {
        Self { local: local.to_canonical(), remote_ip: None, remote_port: None }
    }

    pub(super) fn remote(&self, mut server: SocketAddr) -> SocketAddr {
        self.remote_ip.into_iter().for_each(|ip| server.set_ip(ip.to_canonical()));
        self.remote_port.into_iter().for_each(|port| server.set_port(port));
        server
    }
}

/// Why a text is not an [`ExtraPath`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidExtraPath(&'static str);

impl FromStr for ExtraPath {
    type Err = InvalidExtraPath;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ip = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let (local, remote) = text.split_once('=').map_or((text, None), |(l, r)| (l, Some(r)));
        let no_ip = InvalidExtraPath("expected an IP address of this machine, such as 192.0.2.7");
        let path = Self::new(ip(local).ok_or(no_ip)?);
        let (remote_ip, remote_port) = match remote.map(|it| (ip(it), it.parse::<SocketAddr>())) {
            None => (None, None),
            Some((Some(ip), _)) => (Some(ip), None),
            Some((_, Ok(address))) => (Some(address.ip()), Some(address.port())),
            Some(_) => return Err(InvalidExtraPath("expected IP or IP:PORT after the =")),
        };
        Ok(Self { remote_ip, remote_port, ..path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_path_leaves_out_is_as_on_the_first() {
        let server = SocketAddr::from(([192, 0, 2, 1], 443));
        let parse = |text: &str| {
            text.parse().ok().map(|it: ExtraPath| format!("{} {}", it.local, it.remote(server)))
        };
        assert_eq!(parse("10.0.0.1").unwrap(), "10.0.0.1 192.0.2.1:443");
        assert_eq!(parse("10.0.0.1=10.0.0.2:8").unwrap(), "10.0.0.1 10.0.0.2:8");
        assert_eq!(parse("[::1]=::2").unwrap(), "::1 [::2]:443");
        assert_eq!(parse("::1=[::2]:8").unwrap(), "::1 [::2]:8");
        assert_eq!(
            ["", "eth0", "10.0.0.1:8", "10.0.0.1=", "::1=a.test"].map(parse),
            [const { None }; 5]
        );
    }
}
