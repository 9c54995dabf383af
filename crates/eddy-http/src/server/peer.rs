//! What a request's extensions say about where it came from.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use eddy_quic::rustls::pki_types::CertificateDer;
use eddy_quic::{Arm, Connection};

use super::meter::Meter;
use crate::budget::Account;

/// The client, in the extensions of every request.
#[derive(Clone, Debug)]
pub struct Peer {
    address: SocketAddr,
    handshake: Arc<Handshake>,
}

#[derive(Debug)]
struct Handshake {
    server_name: Option<String>,
    certificates: Vec<CertificateDer<'static>>,
    /// `None` spares most connections an allocation.
    arm: Option<String>,
    /// Weak, so that a stored `Peer` does not keep the connection.
    quic: Weak<Connection>,
    meter: Meter,
    account: Arc<Account>,
}

impl Peer {
    pub(super) fn new(
        address: SocketAddr,
        server_name: Option<String>,
        certificates: Option<Vec<CertificateDer<'static>>>,
        account: Arc<Account>,
    ) -> Self {
        let certificates = certificates.unwrap_or_default();
        let handshake = Handshake {
            server_name,
            certificates,
            arm: None,
            quic: Weak::new(),
            meter: Meter::default(),
            account,
        };
        Self { address, handshake: Arc::new(handshake) }
    }

    pub(super) fn of_quic(quic: &Arc<Connection>, account: Arc<Account>) -> Self {
        let handshake = Handshake {
            server_name: quic.server_name(),
            certificates: quic.peer_certificates().unwrap_or_default(),
            arm: Some(quic.arm()).filter(|arm| arm != Arm::DEFAULT),
            quic: Arc::downgrade(quic),
            meter: Meter::default(),
            account,
        };
        Self { address: quic.remote_address(), handshake: Arc::new(handshake) }
    }

    pub(super) fn meter(&self) -> &Meter {
        &self.handshake.meter
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        &self.handshake.account
    }

    /// The same client after a move.
    pub(super) fn at(&self, address: SocketAddr) -> Self {
        Self { address, handshake: self.handshake.clone() }
    }

    /// Its address when the request began. A request with [`EarlyData`] may have forged it.
    pub fn address(&self) -> SocketAddr {
        match self.address.ip().to_canonical() {
            ip if ip.is_ipv4() => SocketAddr::new(ip, self.address.port()),
            _ => self.address,
        }
    }

    /// The name that it asked TLS for. The request's host can be another.
    pub fn server_name(&self) -> Option<&str> {
        self.handshake.server_name.as_deref()
    }

    /// Its connection's arm in the server's [`Experiment`](eddy_quic::Experiment). Outside one,
    /// and so on TCP, that is [`Arm::DEFAULT`].
    pub fn arm(&self) -> &str {
        self.handshake.arm.as_deref().unwrap_or(Arm::DEFAULT)
    }

    /// On HTTP/3 its connection while that is open, for the statistics, the paths or exported keying
    /// material. Streams that a handler accepts from it are lost to the server.
    pub fn quic(&self) -> Option<Connection> {
        self.handshake.quic.upgrade().as_deref().cloned()
    }

    /// Its verified certificate chain, its own first. Without mutual TLS this is empty.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.handshake.certificates
    }
}

/// The account of the connection that a request with these `extensions` came on.
pub(crate) fn account_of(extensions: &http::Extensions) -> Arc<Account> {
    let peer = extensions.get::<Peer>();
    peer.map_or_else(Account::without_memory_limit, |peer| peer.account().clone())
}

/// In the extensions of a request that came in 0-RTT, of which an attacker may have sent a copy to
/// another server (RFC 8470). A service that must not act twice answers with status 425.
///
/// See [`Server::early_data`](crate::Server::early_data).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EarlyData;
