//! What the servers of a fleet share, and the keys that are derived from it.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use aws_lc_rs::hmac;
use rustls::server::ProducesTickets;
use rustls::time_provider::TimeProvider;

use crate::token::{TICKET_LIFETIME_SECS, TokenContext, TokenKey, ValidatedToken};
use crate::types::ResetToken;

/// The keys of one secret.
pub(crate) struct Keys {
    reset: hmac::Key,
    pub(crate) token: TokenKey,
    ticket: TokenKey,
}

impl Keys {
    fn derive(secret: &[u8; 32]) -> Arc<Self> {
        let master = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let derive = |purpose: &[u8]| {
            hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&master, purpose).as_ref())
        };
        Arc::new(Self {
            reset: derive(b"stateless reset"),
            token: TokenKey(derive(b"address token")),
            ticket: TokenKey(derive(b"session ticket")),
        })
    }

    /// RFC 9000 §10.3.2. With the `server` in it, one that gets another's packet cannot end that
    /// connection (§21.11).
    pub(crate) fn reset_token(&self, server: &[u8], id: &[u8]) -> ResetToken {
        let tag = hmac::sign(&self.reset, &[&[id.len() as u8], id, server].concat());
        std::array::from_fn(|i| tag.as_ref()[i])
    }
}

/// The secrets behind address tokens, stateless resets and session tickets.
///
/// The current one issues them. What the older ones have issued stays good. Clones are the same
/// set, so [`replace`](Self::replace) reaches every endpoint and TLS configuration that has one.
#[derive(Clone)]
pub struct Secrets(Arc<RwLock<Arc<[Arc<Keys>]>>>);

impl Secrets {
    /// Each secret must be random.
    pub fn new(current: &[u8; 32], older: &[[u8; 32]]) -> Self {
        Self(Arc::new(RwLock::new([current].into_iter().chain(older).map(Keys::derive).collect())))
    }

    /// Takes the secrets of `other` from now on. No connection is disturbed.
    pub fn replace(&self, other: &Self) {
        let keys = other.all();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = keys;
    }

    /// Has `tls` issue tickets that any server with these secrets resumes, for a day.
    ///
    /// It changes nothing if `tls` resumes no sessions. Nor if it accepts 0-RTT, which rustls does
    /// only with the single-use tickets of its own store.
    pub fn protect_tickets(&self, tls: &mut rustls::ServerConfig) {
        if tls.session_storage.can_cache() && tls.max_early_data_size == 0 {
            let clock = tls.time_provider.clone();
            tls.ticketer = Arc::new(Ticketer { secrets: self.clone(), clock });
        }
    }

    /// The current secret's keys come first.
    fn all(&self) -> Arc<[Arc<Keys>]> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn current(&self) -> Arc<Keys> {
        self.all()[0].clone()
    }

    /// A connection ID does not say which secret its reset token came from. So resets take the
    /// current one half of the time and the others in turn, and a peer's next packets try again.
    pub(crate) fn guess(&self, random: u8) -> Arc<Keys> {
        let all = self.all();
        let older = usize::from(random / 2).checked_rem(all.len() - 1).filter(|_| random % 2 == 1);
        all[older.map_or(0, |index| 1 + index)].clone()
    }

    pub(crate) fn check_token(
        &self,
        token: &[u8],
        token_context: TokenContext,
        destination: &[u8],
    ) -> ValidatedToken {
        let all = self.all();
        let mut proofs = all.iter().map(|keys| keys.token.check(token, token_context, destination));
        proofs.find(|proof| *proof != ValidatedToken::None).unwrap_or(ValidatedToken::None)
    }
}

impl From<[u8; 32]> for Secrets {
    fn from(secret: [u8; 32]) -> Self {
        Self::new(&secret, &[])
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").field("count", &self.all().len()).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Ticketer {
    secrets: Secrets,
    clock: Arc<dyn TimeProvider>,
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TICKET_LIFETIME_SECS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let time = self.clock.current_time()?.as_secs();
        Some(self.secrets.current().ticket.ticket(rand::random(), time, session))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let time = self.clock.current_time()?.as_secs();
        self.secrets.all().iter().find_map(|keys| keys.ticket.open_ticket(ticket, time))
    }
}
