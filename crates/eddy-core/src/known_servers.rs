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
    /// With the port that it came from. Another port may be another server, and some refuse a
    /// token that is not theirs.
    token: Option<(u16, Vec<u8>)>,
}

#[derive(Debug, Default)]
pub(crate) struct KnownServerCache(Mutex<VecDeque<Entry>>);

impl KnownServerCache {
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

    pub(crate) fn store_token(&self, (name, port): (&str, u16), version: Version, token: &[u8]) {
        let suits = |entry: &&mut Entry| entry.name == name && entry.version == version;
        if let Some(entry) = self.lock().iter_mut().find(suits) {
            entry.token = Some((port, token.into()));
        }
    }

    pub(crate) fn version(&self, name: &str) -> Option<Version> {
        self.lock().iter().find(|entry| entry.name == name).map(|entry| entry.version)
    }

    /// A token is used once, so that it cannot link connections (RFC 9000 §8.1.3), and only with
    /// the keys under which it was given (RFC 9369 §5).
    pub(crate) fn take_token(
        &self,
        (name, port): (&str, u16),
        version: Version,
    ) -> Option<Vec<u8>> {
        let suits = |entry: &&mut Entry| {
            entry.name == name && entry.version.key_params() == version.key_params()
        };
        let token = self.lock().iter_mut().find(suits)?.token.take_if(|(from, _)| *from == port);
        token.map(|(_, token)| token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_back_once_and_only_to_its_port() {
        let memory = KnownServerCache::default();
        memory.remember("host", Version::V1, None);
        memory.store_token(("host", 443), Version::V1, b"token");
        let taken = [8443, 443, 443].map(|port| memory.take_token(("host", port), Version::V1));
        assert_eq!(taken, [None, Some(b"token".to_vec()), None]);
    }
}
