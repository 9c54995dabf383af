//! Chooses the links that a connection should use, and gives each a socket.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use eddy_quic::Endpoint;
use if_addrs::Interface;

use super::options::PathOptions;

/// A local address that is to have a socket and a path of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub(super) local: IpAddr,
    pub(super) remote: SocketAddr,
    /// The name and index of the interface that has the address. An interface that is made anew
    /// has another index, and needs another socket.
    interface: Option<(String, Option<u32>)>,
    /// Linux chooses an interface by the destination alone, unless the socket is tied to one.
    is_tied: bool,
}

impl Link {
    pub(super) fn has_one_family(&self) -> bool {
        self.local.is_ipv4() == self.remote.is_ipv4()
    }

    /// Adds its socket to `endpoint`.
    pub(super) fn bind(&self, endpoint: &Endpoint) -> io::Result<SocketAddr> {
        let address = SocketAddr::new(self.local, 0);
        if let Some((name, _)) = self.interface.as_ref().filter(|_| self.is_tied)
            && let Ok(bound) = endpoint.bind_to_interface(address, name)
        {
            return Ok(bound);
        }
        // This names a missing route at once.
        source(self.local, self.remote)?;
        endpoint.bind(address)
    }
}

/// The machine's addresses at one moment.
pub(super) struct Interfaces {
    all: Vec<Interface>,
    server: SocketAddr,
    /// The address that the routing table chooses for reaching the server.
    pub(super) routed: Option<IpAddr>,
}

impl Interfaces {
    /// `None` if the system does not tell.
    pub(super) async fn list(server: SocketAddr) -> Option<Self> {
        let list = move || {
            let all = if_addrs::get_if_addrs().ok()?;
            Some(Self { all, server, routed: source(unspecified(server), server).ok() })
        };
        tokio::task::spawn_blocking(list).await.ok()?
    }

    /// Stands in for a list that cannot be had. Links that are named still work.
    pub(super) fn unknown(server: SocketAddr) -> Self {
        Self { all: Vec::new(), server, routed: None }
    }

    fn owner(&self, ip: IpAddr) -> Option<&Interface> {
        self.all.iter().find(|interface| interface.ip() == ip)
    }

    pub(super) fn is_down(&self, ip: IpAddr) -> bool {
        self.owner(ip).is_some_and(|interface| !interface.is_oper_up())
    }

    fn link(&self, local: IpAddr, remote: SocketAddr) -> Link {
        let owner = self.owner(local);
        let leaves_host = !remote.ip().is_loopback() && self.owner(remote.ip()).is_none();
        let is_tied = leaves_host && owner.is_some_and(|interface| !interface.is_loopback());
        Link { local, remote, interface: owner.map(|it| (it.name.clone(), it.index)), is_tied }
    }

    /// The links to use beside the socket on every address, which sends from `default`. Of the
    /// `current` ones, each stays for as long as its interface has its address.
    pub(super) fn choose(
        &self,
        options: &PathOptions,
        default: Option<IpAddr>,
        current: &[Link],
    ) -> Vec<Link> {
        let extra = options.extra.iter();
        let mut links: Vec<_> =
            extra.map(|it| self.link(it.local.to_canonical(), it.remote(self.server))).collect();
        let name_of = |ip| self.owner(ip).map(|interface| &interface.name);
        let mut used: Vec<_> = links.iter().filter_map(|link| name_of(link.local)).collect();
        for link in current.iter().filter(|link| link.remote == self.server) {
            if let Some(name) = name_of(link.local).filter(|name| !used.contains(name)) {
                used.push(name);
                links.push(self.link(link.local, self.server));
            }
        }
        used.extend(default.and_then(name_of));
        // The default socket does not move back when the link that it has left returns.
        let routed = self.routed.and_then(|ip| self.owner(ip));
        let others = self.all.iter().filter(|it| options.all_interfaces && self.suits(it));
        for interface in routed.into_iter().chain(others) {
            if !used.contains(&&interface.name) {
                used.push(&interface.name);
                links.push(self.link(interface.ip(), self.server));
            }
        }
        links
    }

    fn suits(&self, interface: &Interface) -> bool {
        interface.is_oper_up()
            && interface.ip().is_ipv4() == self.server.is_ipv4()
            && !interface.is_link_local()
            && (self.server.ip().is_loopback() || !interface.is_loopback())
    }
}

/// The address for a socket that reaches `remote` from wherever the routing table says.
pub(in crate::client) fn unspecified(remote: SocketAddr) -> IpAddr {
    if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// The address that a socket bound to `local` sends from to `remote`. This sends nothing.
fn source(local: IpAddr, remote: SocketAddr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind((local, 0))?;
    socket.connect(remote)?;
    Ok(socket.local_addr()?.ip())
}

#[cfg(test)]
mod tests {
    use if_addrs::IfOperStatus::{self, Down, Up};
    use if_addrs::{IfAddr, Ifv4Addr};

    use super::*;

    const ALL: PathOptions = PathOptions { all_interfaces: true, extra: Vec::new() };
    const FIRST: Option<IpAddr> = Some(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)));

    fn interfaces(list: &[(&str, [u8; 4], IfOperStatus)]) -> Interfaces {
        let interface = |(name, ip, oper_status): &(&str, [u8; 4], IfOperStatus)| Interface {
            name: name.to_string(),
            addr: IfAddr::V4(Ifv4Addr {
                ip: (*ip).into(),
                netmask: Ipv4Addr::BROADCAST,
                prefixlen: 32,
                broadcast: None,
            }),
            index: None,
            oper_status: oper_status.clone(),
            #[cfg(windows)]
            adapter_name: String::new(),
        };
        let all = list.iter().map(interface).collect();
        Interfaces { all, server: ([192, 0, 2, 1], 443).into(), routed: FIRST }
    }

    fn locals(links: &[Link]) -> Vec<String> {
        links.iter().map(|link| link.local.to_string()).collect()
    }

    #[test]
    fn each_other_usable_interface_gives_one_address() {
        let mut interfaces = interfaces(&[
            ("lo", [127, 0, 0, 1], Up),
            ("first", [10, 0, 0, 9], Up),
            ("first", [10, 0, 0, 1], Up),
            ("second", [169, 254, 0, 1], Up),
            ("second", [10, 0, 1, 1], Up),
            ("second", [10, 0, 1, 2], Up),
            ("unplugged", [10, 0, 2, 1], Down),
        ]);
        assert_eq!(locals(&interfaces.choose(&ALL, FIRST, &[])), ["10.0.1.1"]);
        (interfaces.server, interfaces.routed) = ((Ipv6Addr::LOCALHOST, 443).into(), None);
        assert!(interfaces.choose(&ALL, None, &[]).is_empty());
    }

    #[test]
    fn a_link_stays_while_its_address_does() {
        let first = ("first", [10, 0, 0, 1], Up);
        let choose = |second: &[_], current: &[Link]| {
            interfaces(&[std::slice::from_ref(&first), second].concat())
                .choose(&ALL, FIRST, current)
        };
        let links = choose(&[("second", [10, 0, 1, 1], Up)], &[]);
        let unplugged = [("second", [10, 0, 1, 2], Down), ("second", [10, 0, 1, 1], Down)];
        assert_eq!(choose(&unplugged, &links), links);
        assert_eq!(locals(&choose(&[("second", [10, 0, 1, 2], Up)], &links)), ["10.0.1.2"]);
        assert!(choose(&[], &links).is_empty());
    }

    #[test]
    fn the_routed_link_is_used_again_after_the_default_socket_has_left_it() {
        let both = interfaces(&[("first", [10, 0, 0, 1], Up), ("second", [10, 0, 1, 1], Up)]);
        let second = IpAddr::from([10, 0, 1, 1]);
        let options =
            PathOptions { all_interfaces: false, extra: vec![crate::ExtraPath::new(second)] };
        assert_eq!(locals(&both.choose(&options, FIRST, &[])), ["10.0.1.1"]);
        assert_eq!(locals(&both.choose(&options, Some(second), &[])), ["10.0.1.1", "10.0.0.1"]);
    }
}
