//! Which end of the handshake this is, with its settings and what a client remembers of a server.

use std::sync::Arc;

use rustls::pki_types::ServerName;

use crate::config::{ClientConfig, ServerConfig};
use crate::token::MAX_TOKEN_LEN;
use crate::types::Side;
use crate::version::Version;

pub(crate) enum Role {
    Client(Client),
    Server(Arc<ServerConfig>),
}

impl Role {
    #[inline]
    pub(super) fn side(&self) -> Side {
        if matches!(self, Self::Client(_)) { Side::Client } else { Side::Server }
    }

    pub(super) fn versions(&self) -> &[Version] {
        match self {
            Self::Client(client) => &client.config.versions,
            Self::Server(config) => &config.versions,
        }
    }
}

pub(crate) struct Client {
    pub(super) config: Box<ClientConfig>,
    pub(super) name: ServerName<'static>,
    port: u16,
    /// The protocol that the server chose last time, which early data is written for.
    early_alpn: Option<Vec<u8>>,
}

impl Client {
    /// Also returns the version of the first flight.
    pub(crate) fn new(
        mut config: ClientConfig,
        name: ServerName<'static>,
        port: u16,
    ) -> (Self, Version) {
        // Early data is in the first flight's version, and a ticket is for one version only.
        let remembered = config.memory.version(&name.to_str());
        let is_needed = |version: &Version| config.tls.enable_early_data || *version == Version::V2;
        let resumable =
            remembered.filter(is_needed).filter(|version| config.versions.contains(version));
        if let Some(version) = resumable {
            config.versions.sort_by_key(|&other| other != version);
        }
        let first = resumable.unwrap_or(config.first_version);
        let early_alpn = config.memory.alpn(&name.to_str());
        (Self { config: Box::new(config), name, port, early_alpn }, first)
    }

    /// Notes what has been negotiated, for the next connection.
    pub(super) fn remember(&self, version: Version, alpn: Option<&[u8]>) {
        self.config.memory.remember(&self.name.to_str(), version, alpn);
    }

    /// Whether early data may have been written for another protocol than `alpn`.
    pub(super) fn expected_other_than(&self, alpn: Option<&[u8]>) -> bool {
        self.config.tls.alpn_protocols.len() > 1 && self.early_alpn.as_deref() != alpn
    }

    pub(super) fn store_token(&self, version: Version, token: &[u8]) {
        if token.len() <= MAX_TOKEN_LEN {
            self.config.memory.store_token((&self.name.to_str(), self.port), version, token);
        }
    }

    /// Empty if there is none.
    pub(super) fn take_token(&self, version: Version) -> Vec<u8> {
        self.config.memory.take_token((&self.name.to_str(), self.port), version).unwrap_or_default()
    }
}
