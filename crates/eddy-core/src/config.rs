//! Settings for endpoints and connections.

mod experiment;
mod transport;

use std::net::{SocketAddrV4, SocketAddrV6};
use std::sync::Arc;

use crate::balancer::QuicLb;
use crate::known_servers::KnownServerCache;
use crate::load::{DEFAULT_BUFFER_MEMORY, high_water};
use crate::secrets::Secrets;
use crate::version::Version;
pub use experiment::{Arm, Experiment};
pub(crate) use transport::MAX_DATAGRAM;
pub use transport::{TransportConfig, Window};

/// Settings for connecting.
///
/// ```
/// use std::sync::Arc;
///
/// use eddy_core::{ClientConfig, Version, rustls};
///
/// # let roots = rustls::RootCertStore::empty();
/// let mut tls = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
/// tls.alpn_protocols = vec![b"h3".to_vec()];
///
/// let mut config = ClientConfig::new(tls);
/// config.versions = vec![Version::V1];
/// Arc::make_mut(&mut config.transport).max_uni_streams = 3;
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// Trust, ALPN and resumption. Set its `enable_early_data` to use 0-RTT.
    pub tls: Arc<rustls::ClientConfig>,
    /// The settings of each connection.
    pub transport: Arc<TransportConfig>,
    /// The version of the first flight. Default: version 1, which every server reads.
    pub first_version: Version,
    /// The versions that the server may switch to, the most wanted first (RFC 9368).
    /// Default: VReverso, version 1, version 2.
    pub versions: Vec<Version>,
    /// Shared by clones, as rustls's session tickets are.
    pub(crate) memory: Arc<KnownServerCache>,
}

impl ClientConfig {
    /// Default settings around a TLS configuration.
    pub fn new(tls: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        Self {
            tls: tls.into(),
            transport: Arc::default(),
            first_version: Version::V1,
            versions: Version::ALL.to_vec(),
            memory: Arc::default(),
        }
    }
}

/// Settings for accepting connections.
///
/// ```
/// use std::sync::Arc;
///
/// use eddy_core::{ServerConfig, rustls};
///
/// # let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
/// # let (chain, key) = (vec![identity.cert.into()], identity.signing_key.into());
/// let mut tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
/// tls.alpn_protocols = vec![b"h3".to_vec()];
///
/// let mut config = ServerConfig::new(tls);
/// config.max_connections = 10_000;
/// Arc::make_mut(&mut config.transport).max_bidi_streams = 1000;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerConfig {
    /// Certificates, ALPN and resumption. Set its `max_early_data_size` to `u32::MAX` to accept
    /// 0-RTT.
    pub tls: Arc<rustls::ServerConfig>,
    /// The settings of each connection.
    pub transport: Arc<TransportConfig>,
    /// The versions spoken. Among them the client's preference decides. Default: all.
    pub versions: Vec<Version>,
    /// Varies `transport` and `versions` from connection to connection. Default: no arms.
    pub experiment: Experiment,
    /// Set in the copy that a connection in an arm gets.
    pub(crate) arm: Option<Arc<str>>,
    /// With this many handshakes under way, a client must prove its address by a Retry first.
    /// Zero asks every client. Default: 512.
    pub retry_above: usize,
    /// With this many handshakes under way, clients are refused. Default: 4096.
    pub max_handshakes: usize,
    /// With this many connections, clients are refused. From three quarters of it they get a
    /// Retry first. Default: 100,000.
    pub max_connections: usize,
    /// With this many connections from one address, or from one IPv6 /64, that address is refused.
    /// Default: none, which stands for three quarters of `max_connections`.
    pub max_connections_per_address: Option<usize>,
    /// With this many bytes in the buffers of all connections and [in the application's], new
    /// clients wait, and connections that hold more than their share unread are closed. From three
    /// quarters of it clients get a Retry first, and send buffers shrink so as to stay below that.
    /// Windows and send buffers that grow for a long path come out of the first half.
    /// Default: 1 GiB.
    ///
    /// [in the application's]: crate::MemoryBudget
    pub max_buffer_memory: usize,
    /// Whether clients may move to other addresses on purpose. Default: true.
    pub migration: bool,
    /// Where IPv4 clients should move after the handshake (RFC 9000 §9.6). Default: none.
    pub preferred_address_v4: Option<SocketAddrV4>,
    /// Where IPv6 clients should move after the handshake. Default: none.
    pub preferred_address_v6: Option<SocketAddrV6>,
}

impl ServerConfig {
    /// Default settings around a TLS configuration.
    pub fn new(tls: impl Into<Arc<rustls::ServerConfig>>) -> Self {
        Self {
            tls: tls.into(),
            transport: Arc::default(),
            versions: Version::ALL.to_vec(),
            experiment: Experiment::default(),
            arm: None,
            retry_above: 512,
            max_handshakes: 4096,
            max_connections: 100_000,
            max_connections_per_address: None,
            max_buffer_memory: DEFAULT_BUFFER_MEMORY,
            migration: true,
            preferred_address_v4: None,
            preferred_address_v6: None,
        }
    }

    /// What [`max_connections_per_address`](Self::max_connections_per_address) comes to.
    pub fn connections_per_address(&self) -> usize {
        self.max_connections_per_address.unwrap_or(high_water(self.max_connections))
    }

    /// The settings of a new connection, in the arm that `random` picks.
    pub(crate) fn assign(self: Arc<Self>, random: impl FnOnce() -> u64) -> Arc<Self> {
        let Some(arm) = self.experiment.draw(random) else { return self };
        let mut config = Self { transport: arm.vary(&self.transport), ..Self::clone(&self) };
        config.versions.retain(|version| !arm.excluded.contains(version));
        config.arm = Some(arm.name);
        Arc::new(config)
    }
}

/// Settings for an endpoint.
///
/// ```
/// use eddy_core::{Endpoint, EndpointConfig, QuicLb};
///
/// // The load balancer knows this server as 0x002a, and expects nonces of six bytes.
/// let mut config = EndpointConfig::default();
/// config.quic_lb = Some(QuicLb::new(0, &[0x00, 0x2a], 6)?);
/// assert_eq!(Endpoint::new(&config, None).id_len(), 1 + 2 + 6);
/// # Ok::<_, eddy_core::InvalidQuicLb>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EndpointConfig {
    /// What stateless resets and address tokens are derived from. An endpoint that is restarted
    /// with the same secrets and `name` can reset its old connections. Default: random.
    pub secrets: Option<Secrets>,
    /// Tells this server from others with the same secrets, so that it cannot reset their
    /// connections (RFC 9000 §21.11). It must be unique among them, and should outlast a restart.
    /// With `quic_lb`, the server's ID is used instead. Default: empty, which stands for a random
    /// name, so that the server resets only the connections of this run.
    pub name: String,
    /// Puts the server's ID into connection IDs, for a load balancer. Default: none.
    pub quic_lb: Option<QuicLb>,
    /// The memory within which the send buffers and growing receive windows of all connections
    /// stay. On a server, [`ServerConfig::max_buffer_memory`] replaces it. Default: none, which
    /// stands for 1 GiB.
    pub max_buffer_memory: Option<usize>,
    /// Makes connection IDs and every other random choice outside TLS repeatable, and so
    /// predictable. For simulations only. Default: none.
    pub seed: Option<u64>,
}
