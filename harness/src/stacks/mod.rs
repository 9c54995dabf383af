//! Every stack as a server and as a client on loopback sockets.

mod asynchronous;
pub mod eddy;
mod exchange;
mod flood;
pub mod noq;
pub mod quiche_like;
pub mod quinn;
mod s2n;
mod tcp;
pub mod webtransport;

use std::net::SocketAddr;

use anyhow::{Result, bail};
use bytes::Bytes;

use self::eddy::Eddy;
pub use self::eddy::Offer;
pub use self::exchange::{Fetched, Reply, Service, Version};
pub use self::flood::{Arrivals, Flood};
use self::quiche_like::{Quiceh, Quiche};
use self::quinn::Quinn;
use self::s2n::S2n;
use self::webtransport::{EddyWebTransport, Wtransport};
use crate::data::Sink;
use crate::setup::Setup;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    Eddy(Offer),
    Quinn,
    QuinnAckFrequency,
    /// Only for benchmarks.
    S2n,
    Quiche,
    /// The version is the client's; the server follows.
    Quiceh(Version),
    /// rustls over TCP, for one request.
    Tcp,
    /// These two need a purpose with HTTP/3's ALPN.
    EddyWebTransport,
    Wtransport {
        ack_frequency: bool,
    },
}

impl Stack {
    fn quinn(self) -> Quinn {
        Quinn { ack_frequency: self == Self::QuinnAckFrequency }
    }

    /// Serves one connection until the client closes it, and says which QUIC version it used.
    pub fn serve(self, setup: &Setup, service: Service) -> Result<Option<Version>> {
        match self {
            Self::Eddy(offer) => asynchronous::serve(Eddy(offer), setup, service).map(Some),
            Self::Quinn | Self::QuinnAckFrequency => {
                asynchronous::serve(self.quinn(), setup, service).map(Some)
            }
            Self::S2n => asynchronous::serve(S2n, setup, service).map(Some),
            Self::Quiche => quiche_like::serve::<Quiche>(setup, Version::V1, service).map(Some),
            Self::Quiceh(first) => quiche_like::serve::<Quiceh>(setup, first, service).map(Some),
            Self::Tcp => tcp::serve(setup, service).map(|()| None),
            Self::EddyWebTransport => {
                asynchronous::serve(EddyWebTransport, setup, service).map(Some)
            }
            Self::Wtransport { ack_frequency } => {
                asynchronous::serve(Wtransport { ack_frequency }, setup, service).map(Some)
            }
        }
    }

    /// Sends all `requests` at once, each on a stream of its own, and takes in the replies.
    pub fn fetch<S: Sink>(
        self,
        setup: &Setup,
        server: SocketAddr,
        requests: &[Bytes],
    ) -> Result<Fetched<S>> {
        match self {
            Self::Eddy(offer) => asynchronous::fetch(Eddy(offer), setup, server, requests),
            Self::Quinn | Self::QuinnAckFrequency => {
                asynchronous::fetch(self.quinn(), setup, server, requests)
            }
            Self::S2n => asynchronous::fetch(S2n, setup, server, requests),
            Self::Quiche => quiche_like::fetch::<Quiche, S>(setup, Version::V1, server, requests),
            Self::Quiceh(first) => quiche_like::fetch::<Quiceh, S>(setup, first, server, requests),
            Self::Tcp => tcp::fetch(setup, server, requests),
            Self::EddyWebTransport => {
                asynchronous::fetch(EddyWebTransport, setup, server, requests)
            }
            Self::Wtransport { ack_frequency } => {
                asynchronous::fetch(Wtransport { ack_frequency }, setup, server, requests)
            }
        }
    }

    /// Sends a `flood` to one client.
    pub fn send_flood(
        self,
        setup: &Setup,
        flood: Flood,
        listening: impl FnOnce(SocketAddr),
    ) -> Result<()> {
        match self {
            Self::EddyWebTransport => flood.send(EddyWebTransport, setup, listening),
            Self::Wtransport { ack_frequency } => {
                flood.send(Wtransport { ack_frequency }, setup, listening)
            }
            _ => bail!("{self:?} is not WebTransport"),
        }
    }

    pub fn receive_flood(
        self,
        setup: &Setup,
        flood: Flood,
        server: SocketAddr,
    ) -> Result<Arrivals> {
        match self {
            Self::EddyWebTransport => flood.receive(EddyWebTransport, setup, server),
            Self::Wtransport { ack_frequency } => {
                flood.receive(Wtransport { ack_frequency }, setup, server)
            }
            _ => bail!("{self:?} is not WebTransport"),
        }
    }
}
