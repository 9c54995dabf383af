//! Who takes part in the pipe and on loopback.

use clap::ValueEnum;
use harness::stacks::{Offer, Stack, Version};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    /// Eddy speaking VReverso
    Eddy,
    EddyV1,
    /// Eddy on v1 without guessing where data belongs, and so with a copy
    EddyV1Copy,
    /// Eddy receiving what quinn sends (pipe only)
    EddyFromQuinn,
    /// Eddy receiving what quiche sends (pipe only)
    EddyFromQuiche,
    Quinn,
    /// quinn with its ACK frequency extension on
    QuinnAckFrequency,
    /// quinn, and then a copy that makes its chunks contiguous as the others' are (pipe only)
    QuinnContiguous,
    /// s2n-quic (loopback only)
    S2n,
    /// noq-proto (pipe only)
    Noq,
    Quiche,
    /// quiceh speaking VReverso
    Quiceh,
    QuicehV1,
    /// rustls over TCP (loopback only)
    Tcp,
    /// A stream or datagrams of Eddy's WebTransport (apis only)
    EddyWebtransport,
    /// The `wtransport` crate (apis only)
    Wtransport,
    WtransportAckFrequency,
    /// A program in C on Eddy's C library (apis only)
    EddyC,
}

/// What a choice is called on the command line and in results.
pub fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no variant is skipped").get_name().into()
}

impl Contender {
    pub fn name(self) -> String {
        name_of(&self)
    }

    /// Whether it is another QUIC stack, with no work added.
    pub fn is_peer(self) -> bool {
        use Contender::*;
        matches!(
            self,
            Quinn
                | QuinnAckFrequency
                | Noq
                | S2n
                | Quiche
                | Quiceh
                | QuicehV1
                | Wtransport
                | WtransportAckFrequency
        )
    }

    /// The stack that stands for it on sockets.
    pub fn stack(self) -> Option<Stack> {
        match self {
            Self::Eddy => Some(Stack::Eddy(Offer::Default)),
            Self::EddyV1 | Self::EddyV1Copy => Some(Stack::Eddy(Offer::OnlyV1)),
            Self::Quinn => Some(Stack::Quinn),
            Self::QuinnAckFrequency => Some(Stack::QuinnAckFrequency),
            Self::S2n => Some(Stack::S2n),
            Self::Quiche => Some(Stack::Quiche),
            Self::Quiceh => Some(Stack::Quiceh(Version::Reverso)),
            Self::QuicehV1 => Some(Stack::Quiceh(Version::V1)),
            Self::Tcp => Some(Stack::Tcp),
            Self::EddyWebtransport => Some(Stack::EddyWebTransport),
            Self::Wtransport => Some(Stack::Wtransport { ack_frequency: false }),
            Self::WtransportAckFrequency => Some(Stack::Wtransport { ack_frequency: true }),
            Self::EddyC
            | Self::EddyFromQuinn
            | Self::EddyFromQuiche
            | Self::QuinnContiguous
            | Self::Noq => None,
        }
    }

    /// The QUIC version that it must turn out to use.
    pub fn version(self) -> Option<Version> {
        match self {
            Self::Eddy | Self::EddyWebtransport | Self::Quiceh => Some(Version::Reverso),
            Self::Tcp => None,
            _ => Some(Version::V1),
        }
    }
}

/// Who serves many connections.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Server {
    /// Eddy's library, answering from memory
    Eddy,
    /// quinn, with h3 for HTTP/3, answering from memory
    Quinn,
    /// `eddy serve` on 1,000 files
    EddyServe,
    /// nginx on the same files
    Nginx,
}

impl Server {
    pub fn name(self) -> String {
        name_of(&self)
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::Quinn | Self::Nginx)
    }
}
