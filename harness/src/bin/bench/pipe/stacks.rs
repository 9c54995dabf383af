//! Each contender's two ends.

use anyhow::{Context, Result, bail};
use eddy_core::TransportConfig;
use harness::setup::Setup;
use harness::stacks::quiche_like::{Quiceh, Quiche};
use harness::stacks::{Version, noq, quinn};

use super::eddy::Eddy;
use super::pair::End;
use super::quiche_like::QuicheLike;
use super::quinn_like::{Delivery, Noq, Quinn};
use crate::contender::Contender as C;

pub fn version(contender: C) -> Result<Version> {
    contender.version().context("it does not speak QUIC")
}

/// Undoes what [`Setup`] does to fill every batch. Eddy then does more work than the peers, who
/// do not pace.
fn with_defaults(transport: &mut TransportConfig) {
    let TransportConfig { pacing, congestion, ack_frequency, .. } = TransportConfig::default();
    (transport.pacing, transport.congestion, transport.ack_frequency) =
        (pacing, congestion, ack_frequency);
}

pub fn sender(contender: C, setup: &Setup) -> Result<Box<dyn End>> {
    let version = version(contender)?;
    Ok(match contender {
        C::Eddy | C::EddyV1 | C::EddyV1Copy => {
            Box::new(Eddy::client(setup, version, &with_defaults)?.counting_batches())
        }
        C::QuinnAckFrequency => {
            let mut config = quinn::client_config(setup)?;
            config.transport_config(quinn::with_ack_frequency(setup)?);
            Box::new(Quinn::client(config)?)
        }
        C::Quinn | C::QuinnContiguous | C::EddyFromQuinn => {
            Box::new(Quinn::client(quinn::client_config(setup)?)?)
        }
        C::Noq => Box::new(Noq::client(noq::client_config(setup)?)?),
        C::Quiche | C::EddyFromQuiche => Box::new(QuicheLike::<Quiche>::client(setup, version)?),
        C::Quiceh | C::QuicehV1 => Box::new(QuicheLike::<Quiceh>::client(setup, version)?),
        C::S2n
        | C::Tcp
        | C::EddyC
        | C::EddyWebtransport
        | C::Wtransport
        | C::WtransportAckFrequency => bail!("it needs sockets"),
    })
}

/// It will be sent to over so many `paths`.
pub fn receiver(contender: C, setup: &Setup, paths: u32) -> Result<Box<dyn End>> {
    let version = version(contender)?;
    Ok(match contender {
        C::Eddy | C::EddyV1 | C::EddyFromQuinn | C::EddyFromQuiche => {
            Box::new(Eddy::server(setup, &with_defaults)?.counting_batches())
        }
        C::EddyV1Copy => {
            let tune = |transport: &mut TransportConfig| {
                with_defaults(transport);
                transport.speculate = false;
            };
            Box::new(Eddy::server(setup, &tune)?.counting_batches())
        }
        C::QuinnContiguous => {
            Box::new(Quinn::server(quinn::server_config(setup)?, Delivery::Contiguous))
        }
        C::Quinn | C::QuinnAckFrequency => {
            Box::new(Quinn::server(quinn::server_config(setup)?, Delivery::Chunks))
        }
        C::Noq => Box::new(Noq::server(noq::server_config(setup, paths)?, Delivery::Chunks)),
        C::Quiche => Box::new(QuicheLike::<Quiche>::server(setup, version)?),
        C::Quiceh | C::QuicehV1 => Box::new(QuicheLike::<Quiceh>::server(setup, version)?),
        C::S2n
        | C::Tcp
        | C::EddyC
        | C::EddyWebtransport
        | C::Wtransport
        | C::WtransportAckFrequency => bail!("it needs sockets"),
    })
}
