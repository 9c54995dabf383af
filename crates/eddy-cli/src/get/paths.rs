//! `--path` and `--multipath`: more network paths for each connection, opened while it transfers.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::str::FromStr;

use eddy_http::ClientConnection;
use eddy_quic::multipath::{CloseReason, PathError, PathEvent, PathState, PathStatus};
use eddy_quic::{Connection, Endpoint, PathStats};
use futures_util::future::join_all;
use if_addrs::Interface;

use super::terminal::warn;

#[derive(Clone, Debug, clap::Args)]
pub(super) struct PathArgs {
    /// Add a path from this address, to the server or to its other IP or IP:PORT; can be repeated,
    /// and implies --http3-only
    #[arg(long = "path", value_name = "LOCAL_IP[=REMOTE_ADDR]", conflicts_with_all = ["http2", "http1"])]
    paths: Vec<Wish>,
    /// Add a path from every other suitable interface; implies --http3-only
    #[arg(long, conflicts_with_all = ["http2", "http1"])]
    multipath: bool,
}

/// The value of `--path`. What it leaves out is as on the first path.
#[derive(Clone, Debug, PartialEq)]
struct Wish {
    local: IpAddr,
    remote: Option<IpAddr>,
    port: Option<u16>,
}

impl FromStr for Wish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ip = |text: &str| {
            text.trim_matches(['[', ']']).parse().ok().map(|ip: IpAddr| ip.to_canonical())
        };
        let (local, remote) = text.split_once('=').map_or((text, None), |(l, r)| (l, Some(r)));
        let local = ip(local).ok_or("expected an IP address of this machine, such as 192.0.2.7")?;
        let (remote, port) = match remote.map(|text| (ip(text), text.parse::<SocketAddr>())) {
            None => (None, None),
            Some((Some(ip), _)) => (Some(ip), None),
            Some((_, Ok(address))) => (Some(address.ip().to_canonical()), Some(address.port())),
            Some(_) => return Err("expected IP or IP:PORT after the ="),
        };
        Ok(Self { local, remote, port })
    }
}

#[derive(Clone, Copy)]
struct Route {
    local: IpAddr,
    remote: SocketAddr,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the path from {} to {}", self.local, self.remote)
    }
}

impl PathArgs {
    pub(super) fn are_wanted(&self) -> bool {
        self.multipath || !self.paths.is_empty()
    }

    /// Opens the paths and warns of those that fail, until the connection ends.
    pub(super) async fn tend(self, connection: ClientConnection) {
        let (quic, Some(endpoint)) = (connection.quic(), connection.endpoint()) else { return };
        if quic.handshake().await.is_err() {
            return;
        }
        let first = quic.remote_address();
        if !quic.is_multipath() {
            return warn(format_args!("cannot add a path: {first} does not support multipath"));
        }
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let attempts = self.routes(first, &interfaces).into_iter().map(async |route| {
            if let Err(cause) = open(quic, endpoint, route, &interfaces).await {
                warn(format_args!("cannot open {route}: {cause}"));
            }
        });
        tokio::join!(join_all(attempts), report_losses(quic));
    }

    fn routes(&self, first: SocketAddr, interfaces: &[Interface]) -> Vec<Route> {
        let complete = |wish: &Wish| {
            let mut remote = first;
            wish.remote.into_iter().for_each(|ip| remote.set_ip(ip));
            remote.set_port(wish.port.unwrap_or(first.port()));
            Route { local: wish.local, remote }
        };
        let mut routes: Vec<_> = self.paths.iter().map(complete).collect();
        if self.multipath {
            let any = if first.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let used = routes.iter().map(|route| route.local).chain(source(any, first)).collect();
            let others = other_addresses(interfaces, used, first.ip());
            routes.extend(others.into_iter().map(|local| Route { local, remote: first }));
            if routes.is_empty() {
                warn(format_args!("cannot add a path: no other interface suits {first}"));
            }
        }
        routes
    }
}

/// One address of each interface that might reach `remote`, and has none of those `used`.
fn other_addresses(interfaces: &[Interface], used: Vec<IpAddr>, remote: IpAddr) -> Vec<IpAddr> {
    let mut names: Vec<_> =
        interfaces.iter().filter(|i| used.contains(&i.ip())).map(|i| &i.name).collect();
    let mut addresses = Vec::new();
    for interface in interfaces {
        let suits = interface.ip().is_ipv4() == remote.is_ipv4()
            && !interface.is_link_local()
            && (remote.is_loopback() || !interface.is_loopback());
        if interface.is_oper_up() && suits && !names.contains(&&interface.name) {
            names.push(&interface.name);
            addresses.push(interface.ip());
        }
    }
    addresses
}

/// The address that a socket bound to `local` sends from to `remote`. This sends nothing.
fn source(local: IpAddr, remote: SocketAddr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind((local, 0))?;
    socket.connect(remote)?;
    Ok(socket.local_addr()?.ip())
}

async fn open(
    quic: &Connection,
    endpoint: &Endpoint,
    route: Route,
    interfaces: &[Interface],
) -> Result<(), String> {
    if route.local.is_ipv4() != route.remote.is_ipv4() {
        return Err("one is IPv4 and one IPv6; name the server's other address after a =".into());
    }
    let local = bind(endpoint, route, interfaces).map_err(|error| match error.kind() {
        io::ErrorKind::AddrNotAvailable => "this machine does not have that address".into(),
        _ => error.to_string(),
    })?;
    match quic.open_path(local, route.remote, PathStatus::Available).await {
        Ok(_) => Ok(()),
        Err(PathError::ConnectionClosed) => {
            Err("the transfer ended before the server answered there".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

/// Linux chooses an interface by the destination alone, unless the socket is tied to one.
fn bind(
    endpoint: &Endpoint,
    Route { local, remote }: Route,
    interfaces: &[Interface],
) -> io::Result<SocketAddr> {
    let owner = |ip| interfaces.iter().find(|interface| interface.ip() == ip);
    let leaves_host = !remote.ip().is_loopback() && owner(remote.ip()).is_none();
    let address = SocketAddr::new(local, 0);
    if let Some(interface) =
        owner(local).filter(|interface| leaves_host && !interface.is_loopback())
        && let Ok(bound) = endpoint.bind_to_interface(address, &interface.name)
    {
        return Ok(bound);
    }
    // This names a missing route at once, where QUIC would only see silence.
    source(local, remote)?;
    endpoint.bind(address)
}

async fn report_losses(quic: &Connection) {
    while let Ok(event) = quic.path_event().await {
        if let PathEvent::Closed(id, CloseReason::TimedOut) = event
            && let Some(path) = quic.paths().iter().find(|path| path.id == id)
        {
            warn(format_args!(
                "{} has stopped answering",
                Route { local: path.local.ip(), remote: path.remote }
            ));
        }
    }
}

/// The paths on which the server has answered.
pub(super) fn opened(quic: &Connection) -> impl Iterator<Item = PathStats> + use<> {
    use PathState::{Closed, Opening};
    quic.paths()
        .into_iter()
        .filter(|path| !matches!(path.state, Opening | Closed(CloseReason::Unreachable)))
}

#[cfg(test)]
mod tests {
    use if_addrs::{IfAddr, IfOperStatus, Ifv4Addr};

    use super::*;

    #[test]
    fn a_wish_names_as_much_as_it_likes() {
        let parse = |text: &str| {
            text.parse().ok().map(|w: Wish| format!("{} {:?} {:?}", w.local, w.remote, w.port))
        };
        assert_eq!(parse("10.0.0.1").unwrap(), "10.0.0.1 None None");
        assert_eq!(parse("10.0.0.1=10.0.0.2:8").unwrap(), "10.0.0.1 Some(10.0.0.2) Some(8)");
        assert_eq!(parse("[::1]=::2").unwrap(), "::1 Some(::2) None");
        assert_eq!(parse("::1=[::2]:8").unwrap(), "::1 Some(::2) Some(8)");
        assert_eq!(
            ["", "eth0", "10.0.0.1:8", "10.0.0.1=", "::1=a.test"].map(parse),
            [const { None }; 5]
        );
    }

    #[test]
    fn each_other_usable_interface_gives_one_address() {
        let interfaces = [
            ("lo", [127, 0, 0, 1], IfOperStatus::Up),
            ("first", [10, 0, 0, 9], IfOperStatus::Up),
            ("first", [10, 0, 0, 1], IfOperStatus::Up),
            ("second", [169, 254, 0, 1], IfOperStatus::Up),
            ("second", [10, 0, 1, 1], IfOperStatus::Up),
            ("second", [10, 0, 1, 2], IfOperStatus::Up),
            ("unplugged", [10, 0, 2, 1], IfOperStatus::Down),
        ]
        .map(|(name, ip, oper_status)| {
            let address = Ifv4Addr {
                ip: ip.into(),
                netmask: Ipv4Addr::BROADCAST,
                prefixlen: 32,
                broadcast: None,
            };
            Interface {
                name: name.into(),
                addr: IfAddr::V4(address),
                index: None,
                oper_status,
                #[cfg(windows)]
                adapter_name: String::new(),
            }
        });
        let others = |remote| other_addresses(&interfaces, vec![[10, 0, 0, 1].into()], remote);
        assert_eq!(others([192, 0, 2, 1].into()), [IpAddr::from([10, 0, 1, 1])]);
        assert!(others(Ipv6Addr::LOCALHOST.into()).is_empty());
    }
}
