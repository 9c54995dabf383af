//! Where the server listens, and under which names clients reach it there.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::str::FromStr;

use eddy_quic::rustls::pki_types::DnsName;

use super::config::{Keys, Value};
use crate::failure::{Exit, Failure};

const DEFAULT_PORT: u16 = 4433;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct Transports {
    /// Serve only HTTP/3, which browsers do not find by themselves
    #[arg(long, conflicts_with = "no_quic")]
    pub(super) no_tcp: bool,
    /// Serve only HTTP/2 and HTTP/1.1
    #[arg(long)]
    pub(super) no_quic: bool,
    /// Serve requests on TCP even with a plugin that protects the traffic, such as privacy-padding
    #[arg(long)]
    pub(super) unprotected_tcp: bool,
}

impl Keys for Transports {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "no-tcp" => self.no_tcp = value.flag()?,
            "no-quic" => self.no_quic = value.flag()?,
            "unprotected-tcp" => self.unprotected_tcp = value.flag()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// The addresses of one `--listen`.
#[derive(Clone, Debug)]
pub(crate) struct Listen(Vec<SocketAddr>);

impl Listen {
    /// Both loopback addresses, unless the machine has no IPv6.
    fn loopback(port: u16) -> Self {
        let has_ipv6 = port != 0 && UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        let ipv6 = has_ipv6.then_some((Ipv6Addr::LOCALHOST, port).into());
        Self([(Ipv4Addr::LOCALHOST, port).into()].into_iter().chain(ipv6).collect())
    }
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse() {
            return Ok(Self::loopback(port));
        }
        if let Some(address) = every_interface(text) {
            return Ok(Self(vec![address]));
        }
        if let Ok(ip) = text.trim_matches(['[', ']']).parse() {
            return Ok(Self(vec![SocketAddr::new(ip, DEFAULT_PORT)]));
        }
        let addresses = text.to_socket_addrs().map(|addresses| Self(addresses.collect()));
        addresses.or(Err("expected an address and a port, such as 0.0.0.0:4433 or [::1]:4433"))
    }
}

/// `:443` as in Caddy, or `*:443` as in nginx. The IPv6 wildcard takes IPv4 too.
pub(crate) fn every_interface(text: &str) -> Option<SocketAddr> {
    let port = text.strip_prefix('*').unwrap_or(text).strip_prefix(':')?.parse().ok()?;
    let has_ipv6 = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    Some(if has_ipv6 {
        (Ipv6Addr::UNSPECIFIED, port).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, port).into()
    })
}

pub(crate) fn addresses(listen: &[Listen]) -> Vec<SocketAddr> {
    if listen.is_empty() {
        return Listen::loopback(DEFAULT_PORT).0;
    }
    let mut addresses = Vec::new();
    for &address in listen.iter().flat_map(|listen| &listen.0) {
        if address.port() == 0 || !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

/// The IP addresses at which a socket bound to `ip` is reached, loopback first.
pub(crate) fn reachable(ip: IpAddr) -> Vec<IpAddr> {
    if !ip.is_unspecified() {
        return vec![ip];
    }
    let loopback =
        if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let others = interfaces.filter(|i| !i.is_loopback() && !i.is_link_local()).map(|i| i.ip());
    // An IPv6 wildcard can take IPv4 as well.
    [loopback].into_iter().chain(others.filter(|other| ip.is_ipv6() || other.is_ipv4())).collect()
}

/// The names that a certificate for these addresses must cover.
pub(super) fn names(addresses: &[SocketAddr]) -> Vec<String> {
    let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    names.extend(addresses.iter().flat_map(|a| reachable(a.ip())).map(|ip| ip.to_string()));
    if addresses.iter().any(|address| !address.ip().is_loopback()) {
        let host = gethostname::gethostname().into_string().ok();
        names.extend(host.filter(|host| DnsName::try_from(host.as_str()).is_ok()));
    }
    names.sort();
    names.dedup();
    names
}

/// Says which address could not be bound, and what to do about it.
pub(crate) fn explain(
    addresses: &[SocketAddr],
    transports: Transports,
    error: io::Error,
) -> Failure {
    let on_tcp = addresses.iter().find(|a| !transports.no_tcp && TcpListener::bind(a).is_err());
    let culprit = on_tcp.or_else(|| addresses.iter().find(|a| UdpSocket::bind(a).is_err()));
    let list = culprit.map_or(addresses, std::slice::from_ref).iter().map(SocketAddr::to_string);
    let (cause, advice) = match error.kind() {
        ErrorKind::AddrInUse => (
            if on_tcp.is_some() { "the TCP port is in use" } else { "the UDP port is in use" },
            "stop the program that has it, or choose another with --listen",
        ),
        ErrorKind::PermissionDenied => (
            "permission denied",
            "choose a port from 1024 up with --listen, or run with the right to bind it",
        ),
        ErrorKind::AddrNotAvailable => (
            "this machine has no such address",
            "give one of its own, or 0.0.0.0 for all, with --listen",
        ),
        _ => (&*error.to_string(), "choose another address with --listen"),
    };
    let list = list.collect::<Vec<_>>().join(" and ");
    Exit::Local.with(format_args!("cannot listen on {list}: {cause}")).advise(advice)
}
