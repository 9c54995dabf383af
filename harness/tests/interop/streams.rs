//! Raw streams: the server echoes what the client sends.

use anyhow::Result;
use harness::setup::Purpose::Streams;
use harness::stacks::Offer::{self, ReversoFirst};
use harness::stacks::Stack::{self, Eddy, Quiceh, Quiche, Quinn};
use harness::stacks::Version::{Reverso, V1};

use crate::fixture::{Work, each_work, exchange};

const EDDY: Stack = Eddy(Offer::Default);

each_work! {
    eddy_to_quinn: |work| exchange(EDDY, Quinn, Streams, V1, work);
    quinn_to_eddy: |work| exchange(Quinn, EDDY, Streams, V1, work);
    eddy_to_quiche: |work| exchange(EDDY, Quiche, Streams, V1, work);
    quiche_to_eddy: |work| exchange(Quiche, EDDY, Streams, V1, work);
    eddy_to_quiceh: |work| exchange(Eddy(ReversoFirst), Quiceh(Reverso), Streams, Reverso, work);
    quiceh_to_eddy: |work| exchange(Quiceh(Reverso), EDDY, Streams, Reverso, work);
    eddy_to_eddy: |work| exchange(EDDY, EDDY, Streams, Reverso, work);
}

/// quiceh has VReverso but not compatible version negotiation.
#[test]
fn default_client_stays_on_v1_with_quiceh() -> Result<()> {
    exchange(EDDY, Quiceh(Reverso), Streams, V1, Work::Bulk)
}

#[test]
fn server_stays_on_v1_with_a_v1_quiceh() -> Result<()> {
    exchange(Quiceh(V1), EDDY, Streams, V1, Work::Bulk)
}

#[test]
fn reverso_client_falls_back_with_quinn() -> Result<()> {
    exchange(Eddy(ReversoFirst), Quinn, Streams, V1, Work::Bulk)
}

#[test]
fn reverso_client_falls_back_with_quiche() -> Result<()> {
    exchange(Eddy(ReversoFirst), Quiche, Streams, V1, Work::Bulk)
}
