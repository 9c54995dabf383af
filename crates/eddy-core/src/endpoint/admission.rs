//! Whether a client's first packet may begin a connection (RFC 9000 §5.2.2 and §8.1).

use std::collections::HashSet;

use super::stateless;
use crate::config::ServerConfig;
use crate::connection::setup::{self, FirstContact};
use crate::error::ErrorCode;
use crate::registry::Registry;
use crate::token::{Proof, Salt};
use crate::types::Route;
use crate::wire::header::LongHeader;

/// Between one and two times this many used tokens are remembered (RFC 9000 §8.1.4).
const USED_TOKENS: usize = 1 << 15;

pub(super) enum Verdict {
    Admit(FirstContact),
    Answer(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Admission {
    /// The newer generation first.
    used_tokens: [HashSet<Salt>; 2],
}

impl Admission {
    pub(super) fn judge(
        &mut self,
        registry: &Registry,
        config: &ServerConfig,
        initial: &LongHeader<'_>,
        route: Route,
    ) -> Verdict {
        let refuse = |code| Verdict::Answer(stateless::refusal(initial, code));
        let load = registry.load();
        if load.connections >= config.max_connections || load.handshakes >= config.max_handshakes {
            return refuse(ErrorCode::CONNECTION_REFUSED);
        }
        let bearer = setup::bearer(config, route, initial.version);
        let proof = bearer
            .map(|bearer| registry.token_key.check(initial.token, bearer, &initial.destination));
        let mut contact = FirstContact {
            route,
            version: initial.version,
            source: initial.source,
            original_destination: initial.destination,
            retry_source: None,
            address_validated: true,
        };
        match (proof.unwrap_or(Proof::None), bearer) {
            (Proof::StaleRetry, _) => return refuse(ErrorCode::INVALID_TOKEN),
            (Proof::Retry { original_destination }, _) => {
                (contact.original_destination, contact.retry_source) =
                    (original_destination, Some(initial.destination));
            }
            (Proof::Earlier(token), _) if self.is_first_use(token) => {}
            (_, Some(bearer)) if load.handshakes >= config.retry_above => {
                return Verdict::Answer(stateless::retry(registry, initial, bearer));
            }
            _ => contact.address_validated = false,
        }
        Verdict::Admit(contact)
    }

    fn is_first_use(&mut self, token: Salt) -> bool {
        let [newer, older] = &mut self.used_tokens;
        if newer.len() == USED_TOKENS {
            *older = std::mem::take(newer);
        }
        !older.contains(&token) && newer.insert(token)
    }
}
