//! Notices a QUIC connection whose packets no longer get through.
//!
//! Some firewalls pass the handshake and drop what follows. QUIC itself takes its whole idle
//! timeout to give up.

use std::future::pending;
use std::time::Duration;

use eddy_quic::Connection;
use tokio::sync::watch;
use tokio::time::sleep;

/// Silence is counted in samples, so that a suspended process is not taken for a black hole.
const SAMPLES: u32 = 4;
const MIN_INTERVAL: Duration = Duration::from_millis(400);
/// The wait for QUIC's next probe is at most 3 s.
const PROBE_POLL: Duration = Duration::from_millis(50);
const MAX_PROBE_POLLS: u32 = 60;

/// Tells the requests on a connection that it has been given up for TCP.
#[derive(Clone, Debug)]
pub(super) struct BlackholeSignal(watch::Receiver<bool>);

impl BlackholeSignal {
    pub(super) fn new() -> (watch::Sender<bool>, Self) {
        let (sender, receiver) = watch::channel(false);
        (sender, Self(receiver))
    }

    pub(super) fn never() -> Self {
        Self::new().1
    }

    pub(super) async fn detected(mut self) {
        if self.0.wait_for(|&is_dark| is_dark).await.is_err() {
            pending().await
        }
    }
}

/// A connection that has had packets in flight for a while, and has received nothing.
pub(super) struct BlackholeSuspicion<'a> {
    quic: &'a Connection,
    received: u64,
}

impl<'a> BlackholeSuspicion<'a> {
    /// Waits for one.
    pub(super) async fn of(quic: &'a Connection) -> Self {
        let (mut received, mut samples) = (0, 0);
        while samples <= SAMPLES {
            sleep(MIN_INTERVAL.max(2 * quic.rtt())).await;
            let (now, is_waiting) = look(quic);
            samples = if now == received { samples } else { 0 } + u32::from(is_waiting);
            received = now;
        }
        Self { quic, received }
    }

    fn lasts(&self) -> bool {
        look(self.quic).0 == self.received
    }

    /// TCP has connected, but perhaps only because an outage of the whole network has just ended.
    /// So QUIC counts as blocked only if a probe sent from now on goes unanswered too.
    pub(super) async fn outlasts_tcp(&self) -> bool {
        let sent = || self.quic.paths().iter().map(|path| path.packets.sent).sum::<u64>();
        let before = sent();
        for _ in 0..MAX_PROBE_POLLS {
            if sent() != before || !self.lasts() {
                break;
            }
            sleep(PROBE_POLL).await;
        }
        sleep(MIN_INTERVAL.max(2 * self.quic.rtt())).await;
        self.lasts()
    }
}

/// The bytes received so far, and whether an acknowledgement is due.
fn look(quic: &Connection) -> (u64, bool) {
    let paths = quic.stats().paths;
    (paths.iter().map(|path| path.bytes_received).sum(), paths.iter().any(|p| p.in_flight > 0))
}
