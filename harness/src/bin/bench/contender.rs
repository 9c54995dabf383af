//! Who takes part.

use clap::ValueEnum;
use harness::stacks::{Offer, Stack, Version};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    /// Eddy speaking VReverso
    Eddy,
    EddyV1,
    Quinn,
    /// quinn-proto handing out packet-sized chunks instead of contiguous bytes (pipe only)
    QuinnChunks,
    Quiche,
    /// quiceh speaking VReverso
    Quiceh,
    QuicehV1,
    /// rustls over TCP (loopback only)
    Tcp,
}

impl Contender {
    /// The name on the command line and in results.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no variant is skipped").get_name().into()
    }

    /// The stack that stands for it on sockets.
    pub fn stack(self) -> Option<Stack> {
        match self {
            Self::Eddy => Some(Stack::Eddy(Offer::Default)),
            Self::EddyV1 => Some(Stack::Eddy(Offer::OnlyV1)),
            Self::Quinn => Some(Stack::Quinn),
            Self::QuinnChunks => None,
            Self::Quiche => Some(Stack::Quiche),
            Self::Quiceh => Some(Stack::Quiceh(Version::Reverso)),
            Self::QuicehV1 => Some(Stack::Quiceh(Version::V1)),
            Self::Tcp => Some(Stack::Tcp),
        }
    }

    /// The QUIC version that it must turn out to use.
    pub fn version(self) -> Option<Version> {
        match self {
            Self::Eddy | Self::Quiceh => Some(Version::Reverso),
            Self::Tcp => None,
            _ => Some(Version::V1),
        }
    }
}
