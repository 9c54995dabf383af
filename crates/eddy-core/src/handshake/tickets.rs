//! Binds a server's session tickets to the QUIC version and the limits they were issued under.
//!
//! A ticket from another version must not resume (RFC 9369 §5), and early data must not meet
//! lower limits than the client remembers (RFC 9000 §7.4.1). Such a ticket is simply not found.

use std::sync::Arc;

use rustls::server::{ProducesTickets, StoresServerSessions};

use crate::version::Version;
use crate::wire::params::Limits;

pub(super) fn bind(
    config: &mut rustls::ServerConfig,
    version: Version,
    limits: &Limits,
    extension_params: &[u8],
) {
    let version = version.number().to_be_bytes().to_vec();
    let mut context = version.clone();
    limits.encode(&mut context);
    context.push(context.len() as u8);
    context.reverse();
    // Early data may hold the frames of an extension, which must then still be there.
    context.extend((extension_params.len() as u16).to_be_bytes());
    context.extend(extension_params);
    config.session_storage =
        Arc::new(ScopedTicketStore { inner: config.session_storage.clone(), context });
    // rustls allows no early data with these tickets, so the limits do not matter.
    config.ticketer =
        Arc::new(ScopedTicketStore { inner: config.ticketer.clone(), context: version });
}

#[derive(Debug)]
struct ScopedTicketStore<T: ?Sized> {
    inner: Arc<T>,
    /// No context is the start of another.
    context: Vec<u8>,
}

impl<T: ?Sized> ScopedTicketStore<T> {
    fn prefixed(&self, bytes: &[u8]) -> Vec<u8> {
        [&self.context, bytes].concat()
    }
}

impl StoresServerSessions for ScopedTicketStore<dyn StoresServerSessions> {
    fn put(&self, key: Vec<u8>, value: Vec<u8>) -> bool {
        self.inner.put(self.prefixed(&key), value)
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.inner.get(&self.prefixed(key))
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.inner.take(&self.prefixed(key))
    }

    fn can_cache(&self) -> bool {
        self.inner.can_cache()
    }
}

impl ProducesTickets for ScopedTicketStore<dyn ProducesTickets> {
    fn enabled(&self) -> bool {
        self.inner.enabled()
    }

    fn lifetime(&self) -> u32 {
        self.inner.lifetime()
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        self.inner.encrypt(&zeroize::Zeroizing::new(self.prefixed(plain)))
    }

    fn decrypt(&self, cipher: &[u8]) -> Option<Vec<u8>> {
        let plain = zeroize::Zeroizing::new(self.inner.decrypt(cipher)?);
        plain.strip_prefix(&self.context[..]).map(Vec::from)
    }
}
