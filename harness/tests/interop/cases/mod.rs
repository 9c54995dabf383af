//! The QUIC Interop Runner's cases: the `hq-interop` binary against ngtcp2 and quinn.

mod contract;
mod endpoint;
mod handshakes;
mod ngtcp2;
mod paths;
mod quinn;
mod scenario;
mod transfers;

use eddy_quic::Side;

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// Speaks HTTP/3 in every case.
    Ngtcp2,
    /// Speaks HTTP/0.9.
    Quinn,
}

/// Who runs a case.
#[derive(Clone, Copy)]
pub struct Pairing {
    peer: Peer,
    eddy: Side,
}

/// Makes a module for each case, with a test for each of its pairings: by default all four.
macro_rules! cases {
    ($file:ident: $($case:ident),+) => {
        $(cases!($file: $case only ngtcp2_to_eddy, eddy_to_ngtcp2, quinn_to_eddy, eddy_to_quinn);)+
    };
    ($file:ident: $case:ident only $($pairing:ident),+) => {
        mod $case {$(
            #[test]
            fn $pairing() -> anyhow::Result<()> {
                super::$file::$case(super::Pairing::$pairing())
            }
        )+}
    };
}

impl Pairing {
    fn ngtcp2_to_eddy() -> Self {
        Self { peer: Peer::Ngtcp2, eddy: Side::Server }
    }

    fn eddy_to_ngtcp2() -> Self {
        Self { peer: Peer::Ngtcp2, eddy: Side::Client }
    }

    fn quinn_to_eddy() -> Self {
        Self { peer: Peer::Quinn, eddy: Side::Server }
    }

    fn eddy_to_quinn() -> Self {
        Self { peer: Peer::Quinn, eddy: Side::Client }
    }
}

cases!(handshakes: handshake, longrtt, chacha20, retry, resumption, zerortt);
cases!(handshakes: amplificationlimit, handshakeloss, handshakecorruption);
cases!(handshakes: v2 only ngtcp2_to_eddy, eddy_to_ngtcp2);
cases!(transfers: transfer, multiplexing, keyupdate, transferloss, transfercorruption);
cases!(transfers: http3 only ngtcp2_to_eddy, eddy_to_ngtcp2);
cases!(paths: blackhole, ecn, ipv6, rebind_port, rebind_addr);
cases!(paths: connectionmigration only ngtcp2_to_eddy, eddy_to_ngtcp2, quinn_to_eddy);
