//! Which addresses a socket serves.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};

use eddy_core::Route;
use socket2::{Domain, Type};

use super::sys;
use crate::shared::lock;

#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub(crate) address: SocketAddr,
    /// An IPv6 socket that also carries IPv4. The core sees plain IPv4 addresses.
    pub(super) dual_stack: bool,
    /// The only interface that it uses.
    pub(super) interface: Option<Arc<str>>,
}

impl Binding {
    pub(crate) fn reaches(&self, other: SocketAddr) -> bool {
        self.address.is_ipv4() == other.is_ipv4() || self.dual_stack
    }

    pub(crate) fn owns(&self, local: SocketAddr) -> bool {
        let ip = self.address.ip();
        self.address.port() == local.port()
            && (ip == local.ip() || (ip.is_unspecified() && self.reaches(local)))
    }

    /// The source address that the kernel would use over `route`, if it would send at all.
    pub(super) fn source_for(&self, route: Route) -> Option<IpAddr> {
        // Connecting a UDP socket looks the route up, and sends nothing.
        let probe =
            socket2::Socket::new(Domain::for_address(route.remote), Type::DGRAM, None).ok()?;
        self.interface.as_ref().map_or(Ok(()), |name| sys::bind_device(&probe, name)).ok()?;
        if !route.local.ip().is_unspecified() {
            // A link-local source has the scope of its destination.
            let mut source = route.remote;
            source.set_ip(route.local.ip());
            source.set_port(0);
            probe.bind(&source.into()).ok()?;
        }
        probe.connect(&route.remote.into()).ok()?;
        Some(probe.local_addr().ok()?.as_socket()?.ip())
            .filter(|&ip| can_answer(route.remote.ip(), ip))
    }
}

/// While an interface has no other IPv6 address, the kernel picks the link-local one for any peer.
pub(super) fn can_answer(peer: IpAddr, source: IpAddr) -> bool {
    let is_link_local = |ip| matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    !source.is_unspecified() && (is_link_local(peer) || !is_link_local(source))
}

/// The addresses of an endpoint's sockets, in the order in which they were bound.
#[derive(Debug, Default)]
pub(crate) struct Bindings(Mutex<Vec<Binding>>);

impl Bindings {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Vec<Binding>> {
        lock(&self.0)
    }

    /// The address of the first socket that can send to `remote`.
    pub(crate) fn first_reaching(&self, remote: SocketAddr) -> Option<SocketAddr> {
        self.lock().iter().find(|it| it.reaches(remote)).map(|it| it.address)
    }

    /// Whether a socket can send over `route`.
    pub(crate) fn serve(&self, route: Route) -> bool {
        self.lock().iter().any(|it| it.owns(route.local) && it.reaches(route.remote))
    }

    /// The source address that the kernel would use over `route`, if it would send at all.
    pub(crate) fn source_for(&self, route: Route) -> Option<IpAddr> {
        #[cfg(all(test, target_os = "linux"))]
        if let Some(ip) = crate::driver::tests::PREFERRED_SOURCE.get() {
            return Some(if route.local.ip().is_unspecified() { ip } else { route.local.ip() });
        }
        let binding = self.lock().iter().find(|it| it.owns(route.local)).cloned();
        binding?.source_for(route)
    }
}

/// An IPv4-mapped address as the IPv4 address that it stands for.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
