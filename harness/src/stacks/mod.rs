//! Every stack as a server and as a client on loopback sockets.

mod asynchronous;
pub mod eddy;
mod exchange;
pub mod noq;
pub mod quiche_like;
pub mod quinn;
mod s2n;
mod tcp;

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;

use self::eddy::Eddy;
pub use self::eddy::Offer;
pub use self::exchange::{Fetched, Reply, Service, Version};
use self::quiche_like::{Quiceh, Quiche};
use self::quinn::Quinn;
use self::s2n::S2n;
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
        }
    }
}
