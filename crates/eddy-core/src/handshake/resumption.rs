//! Begins a client's TLS session with a ticket that suits its QUIC version.

use rustls::client::Resumption;
use rustls::pki_types::ServerName;

use super::negotiation::Negotiation;
use super::tls::Tls;
use crate::types::Side;
use crate::version::Version;
use crate::wire::params::TransportParameters;

/// As many as rustls's own store keeps for one server.
const MAX_TICKETS: usize = 8;

/// Also returns the server's remembered parameters, if they allow early data.
///
/// A ticket is not offered under other keys than it was issued under (RFC 9369 §5). rustls takes
/// one from its store unseen, so unsuitable ones are used up on sessions that are thrown away.
pub(super) fn begin(
    config: &rustls::ClientConfig,
    name: &ServerName<'static>,
    params: &[u8],
    versions: &Negotiation,
) -> Result<(Tls, Option<TransportParameters>), rustls::Error> {
    let version = versions.current;
    for _ in 0..MAX_TICKETS {
        let tls = Tls::client(config.clone(), name.clone(), params.to_vec())?;
        let remembered = tls.peer_params().map(|it| TransportParameters::decode(it, Side::Server));
        let Some(Ok(remembered)) = remembered else { return Ok((tls, None)) };
        // quiceh's VReverso, like version 1, needs no version information.
        let issued = remembered.versions.as_ref().map(|versions| versions.chosen);
        if (issued == Some(Version::V2.number())) == (version == Version::V2) {
            // After a switch early data is refused, and its streams may have the wrong numbers.
            let will_stay = remembered.versions.as_ref().is_none_or(|it| versions.stays_with(it));
            return Ok((tls, will_stay.then_some(remembered)));
        }
    }
    let mut config = config.clone();
    config.resumption = Resumption::disabled();
    Ok((Tls::client(config, name.clone(), params.to_vec())?, None))
}
