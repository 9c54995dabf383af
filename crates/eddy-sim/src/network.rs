//! Addresses, the links behind them, NAT, and the datagrams under way.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use eddy_core::{Ecn, Route};
use fastrand::Rng;

use crate::link::{Link, LinkStats, Pipe, UdpPayload};

/// The most that GRO hands over at once.
const MAX_BATCH: usize = 65_535;
const MAX_BYTES_UNDER_WAY: usize = 2_000_000_000;

/// Names a link of a [`Network`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(usize);

/// Names a host: one QUIC endpoint, with one address or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostId(pub(crate) usize);

/// The links between an address and the middle of the network, in the order that datagrams cross
/// them. Addresses that name the same link share it. The default is no link at all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Access {
    /// What the address sends through.
    pub up: Vec<LinkId>,
    /// What the address receives through.
    pub down: Vec<LinkId>,
}

impl Access {
    /// Sends through `up` and receives through `down`.
    pub fn new(up: impl Into<Vec<LinkId>>, down: impl Into<Vec<LinkId>>) -> Self {
        Self { up: up.into(), down: down.into() }
    }
}

/// A datagram that a host is sending, as [`Network::inspect`] shows it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The virtual time.
    pub at: Duration,
    /// Its source, before any NAT.
    pub from: SocketAddr,
    /// Its destination.
    pub to: SocketAddr,
    /// Its ECN mark.
    pub ecn: Option<Ecn>,
    /// Its UDP payload.
    pub payload: &'a [u8],
}

/// What an inspector decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// The datagram goes on to the links.
    Pass,
    /// The datagram is lost.
    Drop,
}

struct Interface {
    host: HostId,
    address: SocketAddr,
    /// What the others see: `address`, unless there is a NAT.
    public: SocketAddr,
    access: Access,
}

/// The access links that a datagram is on, by the index of their interface.
#[derive(Clone, Copy, PartialEq)]
enum Leg {
    Up(usize),
    Down(usize),
}

#[derive(Clone)]
struct InFlight {
    leg: Leg,
    links_crossed: usize,
    from: SocketAddr,
    to: SocketAddr,
    udp: UdpPayload,
}

/// Datagrams that reach a host together, end to end.
pub(crate) struct Delivery {
    pub(crate) host: HostId,
    pub(crate) route: Route,
    pub(crate) udp: UdpPayload,
    pub(crate) segment_size: usize,
}

type Inspector = Box<dyn FnMut(&Datagram<'_>) -> Fate>;

/// A star: a datagram crosses its sender's uplinks and then its receiver's downlinks.
pub struct Network {
    rng: Rng,
    pipes: Vec<Pipe>,
    interfaces: Vec<Interface>,
    inspector: Option<Inspector>,
    /// By the time at which they leave their link, and then by the order in which they entered.
    under_way: BTreeMap<(Duration, u64), Box<InFlight>>,
    bytes_under_way: usize,
    serial: u64,
}

impl Network {
    pub(crate) fn new(rng: Rng) -> Self {
        let (pipes, interfaces, under_way) = Default::default();
        Self { rng, pipes, interfaces, inspector: None, under_way, bytes_under_way: 0, serial: 0 }
    }

    /// Adds one direction of a link.
    pub fn add_link(&mut self, link: Link) -> LinkId {
        self.pipes.push(Pipe::new(link, self.rng.fork()));
        LinkId(self.pipes.len() - 1)
    }

    /// Adds a link with the same properties in both directions.
    pub fn add_duplex(&mut self, link: Link) -> Access {
        Access::new([self.add_link(link.clone())], [self.add_link(link)])
    }

    /// A link's properties. A change affects the datagrams that enter from now on. For a new rate
    /// that reaches the queued ones too, set [`Link::rate_changes`] before they enter.
    pub fn link_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.pipes[id.0].link
    }

    /// What a link has done so far.
    pub fn link_stats(&self, id: LinkId) -> LinkStats {
        self.pipes[id.0].stats
    }

    /// Gives a host another address.
    ///
    /// # Panics
    /// If the address is taken.
    pub fn attach(&mut self, host: HostId, address: SocketAddr, access: Access) {
        assert!(self.host_at(address).is_none(), "{address} is attached already");
        self.interfaces.push(Interface { host, address, public: address, access });
    }

    /// Has a NAT show `address` as `public` from now on, without telling its host. The NAT is
    /// beyond the address's links, and drops what is sent to the earlier mapping.
    ///
    /// # Panics
    /// If no host has the address.
    pub fn rebind(&mut self, address: SocketAddr, public: SocketAddr) {
        let interface = self.interfaces.iter_mut().find(|it| it.address == address);
        interface.unwrap_or_else(|| panic!("no host has the address {address}")).public = public;
    }

    /// Shows `inspector` every datagram as it is sent, and lets it drop some. It replaces the
    /// previous one.
    pub fn inspect(&mut self, inspector: impl FnMut(&Datagram<'_>) -> Fate + 'static) {
        self.inspector = Some(Box::new(inspector));
    }

    pub(crate) fn host_at(&self, address: SocketAddr) -> Option<HostId> {
        self.interfaces.iter().find(|it| it.address == address).map(|it| it.host)
    }

    /// A datagram from or to an unknown address is lost.
    pub(crate) fn send(&mut self, now: Duration, route: Route, udp: UdpPayload) {
        let Some(sender) = self.interfaces.iter().position(|it| it.address == route.local) else {
            return;
        };
        let (from, to) = (route.local, route.remote);
        let datagram = Datagram { at: now, from, to, ecn: udp.ecn, payload: &udp.payload };
        if self.inspector.as_mut().is_none_or(|inspect| inspect(&datagram) == Fate::Pass) {
            let datagram = InFlight { leg: Leg::Up(sender), links_crossed: 0, from, to, udp };
            self.forward(now, Box::new(datagram));
        }
    }

    fn next_link(&self, datagram: &InFlight) -> Option<LinkId> {
        let links = match datagram.leg {
            Leg::Up(sender) => &self.interfaces[sender].access.up,
            Leg::Down(receiver) => &self.interfaces[receiver].access.down,
        };
        links.get(datagram.links_crossed).copied()
    }

    fn forward(&mut self, now: Duration, mut datagram: Box<InFlight>) {
        if let (Leg::Up(sender), None) = (datagram.leg, self.next_link(&datagram)) {
            // The middle of the network, where NAT applies.
            let receiver = self.interfaces.iter().position(|it| it.public == datagram.to);
            let Some(receiver) = receiver else { return };
            (datagram.from, datagram.to) =
                (self.interfaces[sender].public, self.interfaces[receiver].address);
            (datagram.leg, datagram.links_crossed) = (Leg::Down(receiver), 0);
        }
        let Some(link) = self.next_link(&datagram) else { return self.schedule(now, datagram) };
        let overhead = if datagram.to.is_ipv4() { 20 + 8 } else { 40 + 8 };
        let Some(exit) = self.pipes[link.0].carry(now, &mut datagram.udp, overhead) else { return };
        datagram.links_crossed += 1;
        if exit.twice {
            self.schedule(exit.at, datagram.clone());
        }
        self.schedule(exit.at, datagram);
    }

    fn schedule(&mut self, at: Duration, datagram: Box<InFlight>) {
        self.serial += 1;
        self.bytes_under_way += datagram.udp.payload.len();
        self.under_way.insert((at, self.serial), datagram);
    }

    fn take_next(&mut self) -> Option<(Duration, Box<InFlight>)> {
        let ((at, _), datagram) = self.under_way.pop_first()?;
        self.bytes_under_way -= datagram.udp.payload.len();
        Some((at, datagram))
    }

    pub(crate) fn is_overloaded(&self) -> bool {
        self.bytes_under_way > MAX_BYTES_UNDER_WAY
    }

    /// When [`advance`](Self::advance) is next needed.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.under_way.first_key_value().map(|(&(at, _), _)| at)
    }

    /// Moves the next datagram on: into its next link, or to its host.
    pub(crate) fn advance(&mut self) -> Option<Delivery> {
        let (now, mut datagram) = self.take_next()?;
        let (Leg::Down(receiver), None) = (datagram.leg, self.next_link(&datagram)) else {
            self.forward(now, datagram);
            return None;
        };
        let segment_size = datagram.udp.payload.len();
        while let Some(next) = self.take_follower(now, &datagram, segment_size) {
            datagram.udp.payload.extend_from_slice(&next.udp.payload);
        }
        let (host, route) =
            (self.interfaces[receiver].host, Route { local: datagram.to, remote: datagram.from });
        Some(Delivery { host, route, udp: datagram.udp, segment_size })
    }

    /// The next datagram, if GRO would add it to `batch`.
    fn take_follower(
        &mut self,
        now: Duration,
        batch: &InFlight,
        size: usize,
    ) -> Option<Box<InFlight>> {
        let (_, next) = self.under_way.first_key_value().filter(|((at, _), _)| *at == now)?;
        let kind = |it: &InFlight| (it.from, it.leg, it.links_crossed, it.udp.ecn);
        let (held, added) = (batch.udp.payload.len(), next.udp.payload.len());
        let fits = held.is_multiple_of(size) && added <= size && held + added <= MAX_BATCH;
        (fits && kind(next) == kind(batch)).then(|| self.take_next())?.map(|(_, it)| it)
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("under_way", &self.under_way.len()).finish_non_exhaustive()
    }
}
