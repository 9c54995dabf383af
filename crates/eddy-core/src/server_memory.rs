//! What a client remembers of the servers it has met, beside rustls's session tickets.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::version::Version;

/// As many as rustls keeps tickets for by default.
const MAX_SERVERS: usize = 256;

#[derive(Debug)]
struct Entry {
    name: String,
    version: Version,
    alpn: Option<Vec<u8>>,
    token: Option<Vec<u8>>,
}

#[derive(Debug, Default)]
pub(crate) struct ServerMemory(Mutex<VecDeque<Entry>>);

impl ServerMemory {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes what `name` has negotiated.
    pub(crate) fn remember(&self, name: &str, version: Version, alpn: Option<&[u8]>) {
        let mut entries = self.lock();
        entries.retain(|entry| entry.name != name);
        entries.truncate(MAX_SERVERS - 1);
        entries.push_front(Entry {
            name: name.into(),
            version,
            alpn: alpn.map(Vec::from),
            token: None,
        });
    }

    pub(crate) fn alpn(&self, name: &str) -> Option<Vec<u8>> {
        self.lock().iter().find(|entry| entry.name == name)?.alpn.clone()
    }

    pub(crate) fn store_token(&self, name: &str, version: Version, token: &[u8]) {
        let suits = |entry: &&mut Entry| entry.name == name && entry.version == version;
        if let Some(entry) = self.lock().iter_mut().find(suits) {
            entry.token = Some(token.into());
        }
    }

    pub(crate) fn version(&self, name: &str) -> Option<Version> {
        self.lock().iter().find(|entry| entry.name == name).map(|entry| entry.version)
    }

    /// A token is used once, so that it cannot link connections (RFC 9000 §8.1.3), and only with
    /// the keys under which it was given (RFC 9369 §5).
    pub(crate) fn take_token(&self, name: &str, version: Version) -> Option<Vec<u8>> {
        let suits =
            |entry: &&mut Entry| entry.name == name && entry.version.recipe() == version.recipe();
        self.lock().iter_mut().find(suits)?.token.take()
    }
}
