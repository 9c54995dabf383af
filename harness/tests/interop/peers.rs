//! Peer against peer. If these fail too, the fault is in the harness or a peer, not in Eddy.
//!
//! No loss here: quiceh's VReverso receiver can panic on its own sender's retransmissions.

use anyhow::Result;
use harness::setup::Purpose::{Http3, Streams};
use harness::stacks::Stack::{Quiceh, Quiche, Quinn};
use harness::stacks::Version::{Reverso, V1};

use crate::external::{AES_128, curl, gtlsclient, with_gtlsserver};
use crate::fixture::Work::ManyStreams;
use crate::fixture::{Fixture, exchange};

#[test]
fn quinn_and_quiche() -> Result<()> {
    exchange(Quinn, Quiche, Streams, V1, ManyStreams)?;
    exchange(Quiche, Quinn, Streams, V1, ManyStreams)
}

#[test]
fn quiche_and_quiceh_over_http3() -> Result<()> {
    exchange(Quiche, Quiceh(Reverso), Http3, V1, ManyStreams)?;
    exchange(Quiceh(V1), Quiche, Http3, V1, ManyStreams)
}

#[test]
fn quiceh_with_itself() -> Result<()> {
    exchange(Quiceh(Reverso), Quiceh(Reverso), Streams, Reverso, ManyStreams)?;
    exchange(Quiceh(Reverso), Quiceh(Reverso), Http3, Reverso, ManyStreams)
}

#[test]
fn gtlsclient_and_curl_with_gtlsserver() -> Result<()> {
    let fixture = Fixture::new(ManyStreams)?;
    with_gtlsserver(&fixture, AES_128, |server| {
        gtlsclient(&fixture, server, AES_128)?;
        curl(&fixture, server)
    })
}
