//! Settings for one connection.

use std::sync::Arc;
use std::time::Duration;

use crate::ack_policy::AckPolicy;
use crate::congestion::{Algorithm, ControllerFactory};
use crate::extension::ExtensionFactory;
use crate::multipath::MultipathConfig;
use crate::observe::ObserverFactory;
use crate::types::MIN_DATAGRAM;

/// The largest UDP payload that IPv4 can carry.
pub(crate) const MAX_DATAGRAM: usize = 65_507;

/// A flow-control window.
///
/// While the reader keeps up, it is six times what arrives in a round trip, and up to twice that
/// while lost data is awaited. It grows only within the endpoint's memory limit, and shrinks back
/// when it is no longer needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// Its size at the start, in bytes.
    pub initial: u64,
    /// The size beyond which it does not grow.
    pub max: u64,
}

impl Window {
    /// A window that keeps its size.
    pub const fn fixed(size: u64) -> Self {
        Self { initial: size, max: size }
    }

    /// A window that starts at `initial` bytes, and may reach `max`.
    pub const fn growing(initial: u64, max: u64) -> Self {
        Self { initial, max }
    }

    /// The same within what the wire can express.
    pub(crate) fn clamped(self) -> Self {
        let initial = self.initial.clamp(1, 1 << 40);
        Self { initial, max: self.max.clamp(initial, 1 << 40) }
    }
}

/// Settings for one connection, in either role.
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
///
/// use eddy_core::{TransportConfig, Window, congestion::Algorithm};
///
/// let mut transport = TransportConfig::default();
/// transport.keep_alive = Some(Duration::from_secs(10));
/// transport.stream_window = Window::fixed(256 << 10);
/// transport.congestion = Arc::new(Algorithm::Bbr);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportConfig {
    /// The largest UDP payload to send or to invite, from 1200 to 65,507. Default: 1452.
    pub max_udp_payload: u16,
    /// Whether to start at 1200 bytes and probe upwards. If not, `max_udp_payload` is used right
    /// after the handshake, and the path must carry it. Default: true.
    pub mtu_discovery: bool,
    /// How long the peer may be silent. The shorter of both ends' values applies. Default: 30 s.
    pub idle_timeout: Option<Duration>,
    /// How long the handshake may take, until it is confirmed. Default: 10 s.
    pub handshake_timeout: Duration,
    /// Sends a PING after this much silence, or half the idle timeout if that is less.
    /// Default: none.
    pub keep_alive: Option<Duration>,
    /// How many bidirectional streams the peer may have open at once. Default: 100.
    pub max_bidi_streams: u32,
    /// How many unidirectional streams the peer may have open at once. Default: 100.
    pub max_uni_streams: u32,
    /// How much of one stream may be unread. Default: 1 MiB, growing to 384 MiB.
    pub stream_window: Window,
    /// How much of all streams may be unread. Default: 8 MiB, growing to 512 MiB.
    pub connection_window: Window,
    /// The most written data that may be unacknowledged. Below that, a connection holds up to
    /// eight congestion windows, or 4 MiB if that is more. Default: 384 MiB.
    pub send_buffer: u64,
    /// How many bytes of unreliable datagrams may wait, each way. Zero refuses them.
    /// Default: 1 MiB.
    pub datagram_buffer: usize,
    /// The round-trip time assumed until it is measured. Default: 100 ms.
    pub initial_rtt: Duration,
    /// The congestion controller. Default: [`Algorithm::Eddy`].
    pub congestion: Arc<dyn ControllerFactory>,
    /// For how long the capacity of a path is remembered, so that the endpoint's next connection to
    /// the same IP address reaches it sooner (Careful Resume). Default: 10 minutes.
    pub careful_resume: Option<Duration>,
    /// Whether to spread a window of packets over the round trip. Default: true.
    pub pacing: bool,
    /// Whether to mark packets for ECN on paths where that works. Default: true.
    pub ecn: bool,
    /// Whether to ask a peer that can to acknowledge less often at high speed. Default: true.
    pub ack_frequency: bool,
    /// How this end acknowledges.
    pub acks: AckPolicy,
    /// Whether and how several paths are used. Default: up to four, if the peer agrees.
    pub multipath: MultipathConfig,
    /// Whether to vary the fixed bit, and to send a reserved version and transport parameter, so
    /// that middleboxes do not come to rely on them. Default: true.
    pub grease: bool,
    /// Whether, under QUIC v1 and v2, to guess where a packet's data belongs and decrypt it there.
    /// A wrong guess costs a copy. Default: true.
    pub speculate: bool,
    /// Updates the keys after this many packets. They are updated at half the cipher's limit in
    /// any case. Default: none.
    pub key_update_interval: Option<u64>,
    /// Watches each connection, for example to write qlog. Default: none.
    pub observer: Option<Arc<dyn ObserverFactory>>,
    /// Makes an [extension](crate::extension) for each connection. Default: none.
    pub extension: Option<Arc<dyn ExtensionFactory>>,
}

impl Default for TransportConfig {
    fn default() -> Self {
        Self {
            max_udp_payload: 1452,
            mtu_discovery: true,
            idle_timeout: Some(Duration::from_secs(30)),
            handshake_timeout: Duration::from_secs(10),
            keep_alive: None,
            max_bidi_streams: 100,
            max_uni_streams: 100,
            stream_window: Window { initial: 1 << 20, max: 384 << 20 },
            connection_window: Window { initial: 8 << 20, max: 512 << 20 },
            send_buffer: 384 << 20,
            datagram_buffer: 1 << 20,
            initial_rtt: Duration::from_millis(100),
            congestion: Arc::new(Algorithm::default()),
            careful_resume: Some(Duration::from_secs(600)),
            pacing: true,
            ecn: true,
            ack_frequency: true,
            acks: AckPolicy::default(),
            multipath: MultipathConfig::default(),
            grease: true,
            speculate: true,
            key_update_interval: None,
            observer: None,
            extension: None,
        }
    }
}

impl TransportConfig {
    pub(crate) fn max_datagram(&self) -> usize {
        usize::from(self.max_udp_payload).clamp(MIN_DATAGRAM, MAX_DATAGRAM)
    }
}
