//! Makes an origin's connections, and chooses between QUIC and TCP.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::time::Duration;

use eddy_quic::ConnectionError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::addresses::SECOND_CHANCE;
use super::blackhole::{BlackholeSignal, BlackholeSuspicion};
use super::connect::Connector;
use super::connection::ClientConnection;
use super::error::ConnectError;
use super::link::Link;
use super::options::{ClientOptions, Protocols};
use super::origin::Origin;
use super::origin_pool::{Channel, OriginPool, Quic};
use super::tcp::{TcpConnection, TcpConnector};

/// How long a closed QUIC port on loopback is tried, and how often. A script that starts a server
/// in the background reaches the port before the server has bound it.
const STARTUP_WAIT: Duration = Duration::from_millis(500);
const STARTUP_RETRY: Duration = Duration::from_millis(50);

type Dialed = Result<Channel, ConnectError>;
type Handshake = Pin<Box<dyn Future<Output = Result<ClientConnection, ConnectError>> + Send>>;

#[derive(Debug)]
pub(super) struct Dialer {
    quic: Connector,
    pub(super) tcp: TcpConnector,
    pub(super) options: ClientOptions,
}

impl Dialer {
    pub(super) fn new(quic: Connector, options: ClientOptions) -> Self {
        let tcp = TcpConnector::new(&quic, options.protocols != Protocols::Http1);
        Self { quic, tcp, options }
    }

    /// The options' protocols, without a fallback that would go round a protecting extension.
    fn protocols(&self) -> Protocols {
        let extension = self.quic.quic.transport.extension.as_ref();
        let is_protected = extension.is_some_and(|extension| extension.protects_traffic());
        match self.options.protocols {
            Protocols::Any if is_protected && !self.options.unprotected_fallback => {
                Protocols::Http3
            }
            other => other,
        }
    }

    /// Makes a connection. If requests can share it, it is also left in `slot`.
    pub(super) async fn dial(self: &Arc<Self>, slot: &Arc<OriginPool>) -> Dialed {
        if let Some(proxy) = self.options.proxy.proxy_for(&slot.origin)? {
            if self.protocols() == Protocols::Http3 {
                return Err(proxy.cannot_carry_quic());
            }
            return Ok(self.adopt_tcp(slot, self.tcp.connect_through(&proxy, &slot.origin).await?));
        }
        let give_up = Instant::now() + STARTUP_WAIT;
        loop {
            let result = self.dial_once(slot).await;
            let may_be_starting = slot.origin.is_loopback()
                && result.as_ref().is_err_and(ConnectError::is_port_closed);
            if !may_be_starting || Instant::now() >= give_up {
                return result;
            }
            sleep(STARTUP_RETRY).await;
        }
    }

    async fn dial_once(self: &Arc<Self>, slot: &Arc<OriginPool>) -> Dialed {
        let origin = &slot.origin;
        if matches!(self.protocols(), Protocols::Tcp | Protocols::Http1) {
            return Ok(self.adopt_tcp(slot, self.tcp.connect(origin).await?));
        }
        let Some(target) = self.options.alt_svc.quic_target(origin) else {
            return self.dial_despite_broken_quic(slot).await;
        };
        let resume_at =
            slot.take_last_address(&target).filter(|_| self.quic.quic.tls.enable_early_data);
        let result = self.dial_target(slot, &target, resume_at).await;
        if result.is_ok() || (target == *origin && resume_at.is_none()) {
            return result;
        }
        // The server may have left the place that we remembered.
        if target != *origin {
            self.options.alt_svc.mark_broken(origin, &target);
        }
        self.dial_target(slot, origin, None).await
    }

    async fn dial_target(
        self: &Arc<Self>,
        slot: &Arc<OriginPool>,
        target: &Origin,
        resume_at: Option<SocketAddr>,
    ) -> Dialed {
        let handshake = self.handshake(&slot.origin, target, resume_at);
        match self.protocols() {
            Protocols::Http3 => Ok(self.adopt_quic(slot, target, handshake.await?)),
            _ => self.race(slot, target, handshake).await,
        }
    }

    /// What is remembered as broken is still better than nothing.
    async fn dial_despite_broken_quic(self: &Arc<Self>, slot: &Arc<OriginPool>) -> Dialed {
        let origin = &slot.origin;
        let target = self.options.alt_svc.alternative(origin).unwrap_or_else(|| origin.clone());
        if self.protocols() == Protocols::Http3 {
            let result = self.dial_target(slot, origin, None).await;
            let is_final = result.is_ok() || target == *origin;
            return if is_final { result } else { self.dial_target(slot, &target, None).await };
        }
        match self.tcp.connect(origin).await {
            Ok(tcp) => Ok(self.adopt_tcp(slot, tcp)),
            Err(tcp) => {
                self.await_quic(slot, &target, self.handshake(origin, &target, None), tcp).await
            }
        }
    }

    /// QUIC gets most of its head start before TCP begins. It gets the rest after TCP has
    /// connected, or any pause of either machine would decide the race by chance.
    async fn race(
        self: &Arc<Self>,
        slot: &Arc<OriginPool>,
        target: &Origin,
        mut quic: Handshake,
    ) -> Dialed {
        let (origin, grace) = (&slot.origin, self.options.head_start / 6);
        let mut tcp = pin!(self.tcp.connect(origin));
        let quic_result = match timeout(self.options.head_start - grace, &mut quic).await {
            Ok(result) => result,
            Err(_) => tokio::select! {
                biased;
                result = &mut quic => result,
                result = &mut tcp => return match result {
                    Err(error) => self.await_quic(slot, target, quic, error).await,
                    Ok(tcp) => Ok(match timeout(grace, &mut quic).await {
                        Ok(Ok(connection)) => self.adopt_quic(slot, target, connection),
                        ended => self.fall_back(slot, target, ended.is_err().then_some(quic), tcp),
                    }),
                },
            },
        };
        match quic_result {
            Ok(connection) => Ok(self.adopt_quic(slot, target, connection)),
            Err(quic) => match tcp.await {
                Ok(tcp) => Ok(self.fall_back(slot, target, None, tcp)),
                Err(tcp) => Err(ConnectError::both(quic, tcp)),
            },
        }
    }

    /// Waits for QUIC when TCP has failed.
    async fn await_quic(
        self: &Arc<Self>,
        slot: &Arc<OriginPool>,
        target: &Origin,
        quic: Handshake,
        tcp: ConnectError,
    ) -> Dialed {
        let result = match tcp.certificate_error() {
            // The server is there, and QUIC would most likely show the same certificate.
            Some(_) => timeout(SECOND_CHANCE, quic)
                .await
                .unwrap_or(Err(ConnectError::Handshake(ConnectionError::HandshakeTimedOut))),
            None => quic.await,
        };
        Ok(self.adopt_quic(slot, target, result.map_err(|quic| ConnectError::both(quic, tcp))?))
    }

    /// Settles for TCP. If an `unfinished` handshake succeeds after all, later requests use QUIC.
    fn fall_back(
        self: &Arc<Self>,
        slot: &Arc<OriginPool>,
        target: &Origin,
        unfinished: Option<Handshake>,
        tcp: TcpConnection,
    ) -> Channel {
        tracing::debug!(%target, "QUIC did not connect in time, so TCP is used");
        self.options.alt_svc.mark_broken(&slot.origin, target);
        if let Some(handshake) = unfinished {
            self.finish_in_background(slot, target.clone(), handshake);
        }
        self.adopt_tcp(slot, tcp)
    }

    /// Tries QUIC for the sake of later requests, if there is hope for it.
    pub(super) fn upgrade(self: &Arc<Self>, slot: &Arc<OriginPool>) {
        if self.protocols() == Protocols::Any
            && let Some(target) = self.options.alt_svc.quic_target(&slot.origin)
            && matches!(self.options.proxy.proxy_for(&slot.origin), Ok(None))
        {
            let handshake = self.handshake(&slot.origin, &target, None);
            self.finish_in_background(slot, target, handshake);
        }
    }

    fn finish_in_background(
        self: &Arc<Self>,
        slot: &Arc<OriginPool>,
        target: Origin,
        handshake: Handshake,
    ) {
        let (this, weak) = (self.clone(), Arc::downgrade(slot));
        slot.probe(target.clone(), || {
            tokio::spawn(async move {
                match (handshake.await, weak.upgrade()) {
                    (Ok(connection), Some(slot)) => _ = this.adopt_quic(&slot, &target, connection),
                    (Err(_), Some(slot)) => this.options.alt_svc.mark_broken(&slot.origin, &target),
                    (_, None) => {}
                }
            })
            .into()
        });
    }

    fn handshake(
        &self,
        origin: &Origin,
        target: &Origin,
        resume_at: Option<SocketAddr>,
    ) -> Handshake {
        let (connector, host, target) = (self.quic.clone(), origin.host.clone(), target.clone());
        Box::pin(async move {
            match resume_at {
                Some(address) => connector.resume(&host, address).await,
                None => connector.connect_via(&host, &target.host, target.port).await,
            }
        })
    }

    fn adopt_quic(
        self: &Arc<Self>,
        slot: &Arc<OriginPool>,
        target: &Origin,
        connection: ClientConnection,
    ) -> Channel {
        self.options.alt_svc.mark_reachable(&slot.origin, target);
        self.announce(Link::Quic(connection.clone()));
        let (alarm, blackhole) = BlackholeSignal::new();
        let watcher = (self.protocols() == Protocols::Any).then(|| {
            let (slot, quic) = (Arc::downgrade(slot), connection.quic().clone());
            tokio::spawn(self.clone().watch(slot, target.clone(), quic, alarm)).into()
        });
        let quic = Quic { connection, target: target.clone(), blackhole };
        slot.put_quic(quic.clone(), watcher);
        Channel::Quic(quic)
    }

    fn adopt_tcp(&self, slot: &OriginPool, tcp: TcpConnection) -> Channel {
        self.announce(Link::Tcp(tcp.link.clone()));
        tcp.share().into_iter().for_each(|shared| slot.put_tcp(shared));
        Channel::Tcp(tcp)
    }

    fn announce(&self, link: Link) {
        self.options.observer.iter().for_each(|observer| observer(&link));
    }

    /// Gives up a silent connection, but only once TCP has shown that the silence is QUIC's alone.
    async fn watch(
        self: Arc<Self>,
        slot: Weak<OriginPool>,
        target: Origin,
        quic: eddy_quic::Connection,
        alarm: watch::Sender<bool>,
    ) {
        loop {
            let silence = tokio::select! {
                silence = BlackholeSuspicion::of(&quic) => silence,
                _ = quic.closed() => return,
            };
            let Some(origin) = slot.upgrade().map(|slot| slot.origin.clone()) else { return };
            if let Ok(tcp) = self.tcp.connect(&origin).await
                && silence.outlasts_tcp().await
                && let Some(slot) = slot.upgrade()
            {
                tracing::debug!(%target, "QUIC has gone dark, so TCP is used");
                self.options.alt_svc.mark_broken(&origin, &target);
                self.announce(Link::Tcp(tcp.link.clone()));
                slot.put_tcp(tcp);
                slot.retire_quic(&target);
                alarm.send_replace(true);
                return;
            }
        }
    }
}
