//! Whether a client's first packet may begin a connection (RFC 9000 §5.2.2 and §8.1).

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use super::stateless;
use crate::config::ServerConfig;
use crate::connection::setup::{self, InitialPacketInfo};
use crate::error::ErrorCode;
use crate::load::{Load, high_water};
use crate::registry::Registry;
use crate::token::{Salt, ValidatedToken};
use crate::types::Route;
use crate::wire::header::LongHeader;

/// Between one and two times this many used tokens are remembered (RFC 9000 §8.1.4).
const USED_TOKENS: usize = 1 << 15;

pub(super) enum Verdict {
    Admit(InitialPacketInfo),
    Answer(Vec<u8>),
    /// The client will send its packet again (RFC 9002 §6.2), as one that finds TCP's backlog full does.
    Ignore,
}

#[derive(Clone, Default)]
pub(super) struct Admission {
    /// The newer generation first. Shards share them, since a token may come to any.
    used_tokens: Arc<Mutex<[HashSet<Salt>; 2]>>,
    pub(super) is_draining: bool,
}

impl Admission {
    pub(super) fn judge(
        &self,
        registry: &Registry,
        config: &ServerConfig,
        initial: &LongHeader<'_>,
        route: Route,
    ) -> Verdict {
        let mut contact = InitialPacketInfo {
            route,
            version: initial.version,
            source: initial.source,
            original_destination: initial.destination,
            retry_source: None,
            address_validated: true,
        };
        let refuse = |contact: &InitialPacketInfo, code| {
            registry.counters().refusals.fetch_add(1, Relaxed);
            Verdict::Answer(stateless::refusal(contact, code))
        };
        let load = &*registry.load;
        if self.is_draining || is_full(load, config) {
            return refuse(&contact, ErrorCode::CONNECTION_REFUSED);
        }
        if is_out_of_memory(load) {
            registry.counters().refusals.fetch_add(1, Relaxed);
            return Verdict::Ignore;
        }
        let token_context = setup::token_context(config, route, initial.version);
        let proof = token_context.map(|token_context| {
            registry.secrets.check_token(initial.token, token_context, &initial.destination)
        });
        match (proof.unwrap_or(ValidatedToken::None), token_context) {
            (ValidatedToken::StaleRetry, _) => return refuse(&contact, ErrorCode::INVALID_TOKEN),
            (ValidatedToken::Retry { original_destination }, _) => {
                (contact.original_destination, contact.retry_source) =
                    (original_destination, Some(initial.destination));
            }
            (ValidatedToken::Earlier(token), _) if self.is_first_use(token) => {}
            (_, Some(token_context)) if is_busy(load, config) => {
                registry.counters().retries.fetch_add(1, Relaxed);
                return Verdict::Answer(stateless::retry(registry, &contact, token_context));
            }
            _ => contact.address_validated = false,
        }
        if has_its_share(route.remote.ip(), load, config) {
            return refuse(&contact, ErrorCode::CONNECTION_REFUSED);
        }
        Verdict::Admit(contact)
    }

    fn is_first_use(&self, token: Salt) -> bool {
        let [newer, older] = &mut *self.used_tokens.lock().unwrap_or_else(PoisonError::into_inner);
        if newer.len() == USED_TOKENS {
            *older = std::mem::take(newer);
        }
        !older.contains(&token) && newer.insert(token)
    }
}

fn is_busy(load: &Load, config: &ServerConfig) -> bool {
    let (counts, memory) = (load.stats(), load.exact_usage());
    counts.handshakes >= config.retry_above.min(high_water(config.max_handshakes))
        || counts.connections >= high_water(config.max_connections)
        || memory.buffers >= high_water(memory.buffer_limit())
}

fn is_full(load: &Load, config: &ServerConfig) -> bool {
    let counts = load.stats();
    counts.handshakes >= config.max_handshakes || counts.connections >= config.max_connections
}

/// The shortage is temporary: buffers drain, and connections that hold more than their share are closed.
fn is_out_of_memory(load: &Load) -> bool {
    let memory = load.exact_usage();
    memory.buffers >= memory.buffer_limit()
}

fn has_its_share(client: IpAddr, load: &Load, config: &ServerConfig) -> bool {
    let connections = config.connections_per_address();
    // One that may take every connection, as a load balancer does, may take every handshake too.
    let is_limited = connections < config.max_connections;
    load.connections_by_address.get(client) >= connections
        || is_limited && load.handshakes_by_address.get(client) >= high_water(config.max_handshakes)
}
