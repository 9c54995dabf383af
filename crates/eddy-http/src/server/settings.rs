//! What all connections of a server share.

use std::sync::Arc;

use eddy_h3::webtransport::Draft;
use eddy_h3::{Config, ConnectProtocol};
use tokio::sync::watch;

use super::access_log::AccessLog;
use super::eviction::Connections;
use super::limits::Limits;
use crate::budget::Budget;

#[derive(Debug, Default)]
pub(super) struct Settings {
    pub(super) config: Config,
    pub(super) limits: Limits,
    pub(super) early_data: bool,
    pub(super) webtransport: bool,
    pub(super) connect_udp: bool,
    pub(super) alt_svc: bool,
    /// The port for `alt-svc`, if QUIC shares none with TCP.
    pub(super) quic_port: Option<u16>,
    /// Whether requests on TCP are refused.
    pub(super) needs_quic: bool,
    pub(super) access_log: Option<AccessLog>,
}

impl Settings {
    /// `config`, with what the tunnels need.
    pub(super) fn http3(&self) -> Config {
        let mut config = self.config.clone();
        config.webtransport |= self.webtransport;
        config.datagrams |= self.connect_udp;
        config.extended_connect |= self.connect_udp;
        config
    }

    /// Whether the server itself runs the tunnels of this `protocol`.
    pub(super) fn runs_tunnels_of(&self, protocol: &ConnectProtocol) -> bool {
        match Draft::of(protocol) {
            Some(_) => self.webtransport || self.config.webtransport,
            None => self.connect_udp && *protocol == ConnectProtocol::CONNECT_UDP,
        }
    }
}

/// A connection's view of its server.
#[derive(Clone, Debug)]
pub(super) struct Context {
    pub(super) settings: Arc<Settings>,
    pub(super) budget: Arc<Budget>,
    pub(super) connections: Arc<Connections>,
    draining: watch::Receiver<bool>,
}

impl Context {
    pub(super) fn new(settings: Settings, budget: Budget, draining: watch::Receiver<bool>) -> Self {
        let (settings, budget) = (Arc::new(settings), Arc::new(budget));
        Self { settings, budget, connections: Arc::default(), draining }
    }

    pub(super) fn is_draining(&self) -> bool {
        *self.draining.borrow()
    }

    /// Waits until the server begins to shut down.
    pub(super) async fn draining(&self) {
        _ = self.draining.clone().wait_for(|&draining| draining).await;
    }
}
