//! What a server has its clients keep: address tokens (RFC 9000 §8.1) and session tickets.

use std::net::{IpAddr, SocketAddr};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use zeroize::Zeroizing;

use crate::types::ConnectionId;
use crate::version::Version;
use crate::wire::cursor::{Forward, Reader, Writer};

/// A client ignores longer tokens: its Initial packets would have no room for anything else.
pub(crate) const MAX_TOKEN_LEN: usize = 900;

const RETRY: u8 = 0xe0;
const NEW_TOKEN: u8 = 0xe1;
const TICKET: u8 = 0xe2;
const RETRY_LIFETIME_SECS: u64 = 15;
const NEW_TOKEN_LIFETIME_SECS: u64 = 3600;
pub(crate) const TICKET_LIFETIME_SECS: u32 = 24 * 3600;

/// Makes each token's key unique, so that no nonce needs counting.
pub(crate) type Salt = [u8; 16];

/// What a client's token shows.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ValidatedToken {
    None,
    /// It has answered our Retry to an Initial that was sent to this ID.
    Retry {
        original_destination: ConnectionId,
    },
    /// It had this address on an earlier connection.
    Earlier(Salt),
    /// It is our Retry token, but late or from elsewhere. The client will not take another.
    StaleRetry,
}

/// The client, and the time in seconds since 1970.
#[derive(Clone, Copy)]
pub(crate) struct TokenContext {
    pub(crate) address: SocketAddr,
    pub(crate) version: Version,
    pub(crate) time: u64,
}

impl TokenContext {
    /// What a NEW_TOKEN token is bound to. The port will differ next time.
    fn host(&self) -> Vec<u8> {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        [&ip.octets()[..], self.version.key_params().label_prefix].concat()
    }

    /// What a Retry token is bound to.
    fn attempt(&self, retry_source: &[u8]) -> Vec<u8> {
        [&self.host()[..], &self.address.port().to_be_bytes(), retry_source].concat()
    }
}

struct Unsealed {
    kind: u8,
    salt: Salt,
    age: u64,
    /// The binding with its length, and the content.
    body: Zeroizing<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) struct TokenKey(pub(crate) hmac::Key);

impl TokenKey {
    pub(crate) fn retry(
        &self,
        salt: Salt,
        token_context: TokenContext,
        original: &[u8],
        source: &[u8],
    ) -> Vec<u8> {
        self.seal(RETRY, salt, token_context.time, &token_context.attempt(source), original)
    }

    pub(crate) fn new_token(&self, salt: Salt, token_context: TokenContext) -> Vec<u8> {
        self.seal(NEW_TOKEN, salt, token_context.time, &token_context.host(), &[])
    }

    pub(crate) fn ticket(&self, salt: Salt, time: u64, session: &[u8]) -> Vec<u8> {
        self.seal(TICKET, salt, time, &[], session)
    }

    /// rustls does not look at a ticket's age unless it comes with early data.
    pub(crate) fn open_ticket(&self, ticket: &[u8], time: u64) -> Option<Vec<u8>> {
        let Unsealed { kind, age, body, .. } = self.unseal(ticket, time)?;
        let session = body.strip_prefix(&[0])?;
        (kind == TICKET && age <= TICKET_LIFETIME_SECS.into()).then(|| session.to_vec())
    }

    fn key(&self, salt: &Salt) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&AES_256_GCM, hmac::sign(&self.0, salt).as_ref());
        let key = key.expect("SHA-256 gives the 32 bytes of an AES-256 key");
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }

    fn seal(&self, kind: u8, salt: Salt, time: u64, binding: &[u8], content: &[u8]) -> Vec<u8> {
        let mut sealed = time.to_be_bytes().to_vec();
        sealed.short_counted(binding);
        sealed.bytes(content);
        let (key, nonce) = self.key(&salt);
        key.seal_in_place_append_tag(nonce, Aad::from([kind]), &mut sealed)
            .expect("tokens are short");
        [&[kind][..], &salt, &sealed].concat()
    }

    fn unseal(&self, token: &[u8], time: u64) -> Option<Unsealed> {
        let mut r = Forward::new(token);
        let (kind, salt) = (r.u8().ok()?, r.array().ok()?);
        let ((key, nonce), mut sealed) = (self.key(&salt), Zeroizing::new(r.rest().to_vec()));
        let plain = key.open_in_place(nonce, Aad::from([kind]), &mut sealed).ok()?;
        let (issued, body) = plain.split_first_chunk()?;
        let age = time.abs_diff(u64::from_be_bytes(*issued));
        Some(Unsealed { kind, salt, age, body: Zeroizing::new(body.to_vec()) })
    }

    /// Checks the token of an Initial packet that was sent to `destination`.
    pub(crate) fn check(
        &self,
        token: &[u8],
        token_context: TokenContext,
        destination: &[u8],
    ) -> ValidatedToken {
        self.open(token, token_context, destination).unwrap_or(ValidatedToken::None)
    }

    fn open(
        &self,
        token: &[u8],
        token_context: TokenContext,
        destination: &[u8],
    ) -> Option<ValidatedToken> {
        let Unsealed { kind, salt, age, body } = self.unseal(token, token_context.time)?;
        let mut r = Forward::new(&body);
        let binding = r.short_counted().ok()?;
        match kind {
            RETRY
                if age <= RETRY_LIFETIME_SECS && binding == token_context.attempt(destination) =>
            {
                Some(ValidatedToken::Retry { original_destination: ConnectionId::new(r.rest())? })
            }
            RETRY => Some(ValidatedToken::StaleRetry),
            _ => (age <= NEW_TOKEN_LIFETIME_SECS && binding == token_context.host())
                .then_some(ValidatedToken::Earlier(salt)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(secret: u8) -> TokenKey {
        TokenKey(hmac::Key::new(hmac::HMAC_SHA256, &[secret; 32]))
    }

    fn token_context(address: &str, time: u64) -> TokenContext {
        TokenContext { address: address.parse().unwrap(), version: Version::V1, time }
    }

    #[test]
    fn a_retry_token_is_bound_to_one_attempt() {
        let client = token_context("192.0.2.1:5", 100);
        let token = key(1).retry([0; 16], client, &[7; 8], b"source");
        let proof = ValidatedToken::Retry { original_destination: [7; 8].into() };
        assert_eq!(key(1).check(&token, token_context("192.0.2.1:5", 115), b"source"), proof);
        assert_eq!(
            key(1).check(&token, token_context("192.0.2.1:5", 116), b"source"),
            ValidatedToken::StaleRetry
        );
        assert_eq!(
            key(1).check(&token, token_context("192.0.2.1:6", 100), b"source"),
            ValidatedToken::StaleRetry
        );
        assert_eq!(key(1).check(&token, client, b"other"), ValidatedToken::StaleRetry);
        assert_eq!(key(2).check(&token, client, b"source"), ValidatedToken::None);
        for len in 0..token.len() {
            assert_eq!(key(1).check(&token[..len], client, b"source"), ValidatedToken::None);
        }
    }

    #[test]
    fn a_ticket_opens_for_a_day_under_its_own_key() {
        let ticket = key(1).ticket([3; 16], 100, b"session");
        assert_eq!(key(1).open_ticket(&ticket, 100 + 86_400).unwrap(), b"session");
        assert_eq!(key(1).open_ticket(&ticket, 101 + 86_400), None);
        assert_eq!(key(2).open_ticket(&ticket, 100), None);
        assert!((0..ticket.len()).all(|len| key(1).open_ticket(&ticket[..len], 100).is_none()));
    }

    #[test]
    fn a_new_token_is_bound_to_a_host() {
        let token = key(1).new_token([3; 16], token_context("192.0.2.1:5", 0));
        let check = |token_context| key(1).check(&token, token_context, b"any");
        assert_eq!(check(token_context("192.0.2.1:6", 3600)), ValidatedToken::Earlier([3; 16]));
        assert_eq!(check(token_context("192.0.2.1:5", 3601)), ValidatedToken::None);
        assert_eq!(check(token_context("192.0.2.2:5", 0)), ValidatedToken::None);
        assert_eq!(
            check(TokenContext { version: Version::V2, ..token_context("192.0.2.1:5", 0) }),
            ValidatedToken::None
        );
    }
}
