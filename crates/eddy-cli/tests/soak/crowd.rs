//! What all the clients share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eddy_http::{ALPN, Client, ClientOptions, Connector, Protocols};
use eddy_quic::plugin::{Limits, Plugin, PluginSet, Plugins};
use eddy_quic::tls::{self, Trust};
use eddy_quic::{ClientConfig, Endpoint, Version};
use fastrand::Rng;

use crate::Result;
use crate::files::Files;
use crate::setup::Home;
use crate::tally::Tally;

/// The server also takes this long to notice a client that has vanished.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Crowd {
    pub(crate) server: SocketAddr,
    /// One for the whole run, so that whatever a connection leaves in it adds up.
    pub(crate) endpoint: Endpoint,
    pub(crate) files: Files,
    pub(crate) tally: Tally,
    configs: [ClientConfig; 4],
    plugins: Arc<Plugins>,
}

impl Crowd {
    pub(crate) fn new(home: &Home, server: SocketAddr) -> Result<Self> {
        let config = |version| client_config(home, version);
        let reverso = config(Version::Reverso)?;
        let configs = [reverso.clone(), reverso, config(Version::V1)?, config(Version::V2)?];
        let any_port = "127.0.0.1:0".parse()?;
        let endpoint = Endpoint::builder().bind(any_port).build()?;
        endpoint.bind(any_port)?;
        let plugins = [Plugin::load("dummy-frame")?, Plugin::load("probe-path")?];
        let plugins = Arc::new(Plugins::new(PluginSet::new(plugins, Limits::default())?));
        let (files, tally) = (Files::create(home), Tally::default());
        Ok(Self { server, endpoint, files, tally, configs, plugins })
    }

    /// The settings of one connection, in any version and perhaps with plugins.
    pub(crate) fn config(&self, rng: &mut Rng) -> ClientConfig {
        let mut config = self.configs[rng.usize(..self.configs.len())].clone();
        if rng.u8(..3) == 0 {
            Arc::make_mut(&mut config.transport).extension = Some(self.plugins.clone());
        }
        config
    }

    pub(crate) fn tcp_client(&self, rng: &mut Rng) -> Client {
        let mut options = ClientOptions::default();
        options.protocols = if rng.bool() { Protocols::Tcp } else { Protocols::Http1 };
        Client::with_options(Connector::new(self.configs[0].clone()), options)
    }
}

/// Each version needs its own tickets, or 0-RTT would keep all clients in the one that they share.
fn client_config(home: &Home, version: Version) -> Result<ClientConfig> {
    let mut tls = tls::client(Trust::from_file(home.path("server.crt"))?, ALPN)?;
    tls.enable_early_data = true;
    let mut config = ClientConfig::new(tls);
    config.versions = vec![version];
    let transport = Arc::make_mut(&mut config.transport);
    transport.idle_timeout = Some(IDLE_TIMEOUT);
    // A client that only receives must speak up after its NAT has forgotten it.
    transport.keep_alive = Some(Duration::from_millis(300));
    Ok(config)
}
