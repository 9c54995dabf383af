//! How long the machine has been suspended. On Linux and macOS, `Instant` stands still meanwhile.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A smaller difference between the clocks is not taken for a suspend.
const MIN_MILLIS: u64 = 500;

/// Reports each suspend once.
#[derive(Debug)]
pub(crate) struct SuspendWatch {
    reported_millis: u64,
}

impl SuspendWatch {
    pub(crate) fn new() -> Self {
        Self { reported_millis: total_millis() }
    }

    /// The time spent suspended since the last call, if any.
    pub(crate) fn take(&mut self) -> Option<Duration> {
        let total = total_millis();
        let millis = total.saturating_sub(std::mem::replace(&mut self.reported_millis, total));
        (millis > 0).then(|| Duration::from_millis(millis))
    }
}

/// The time that this process has spent suspended. It never falls.
fn total_millis() -> u64 {
    // The clocks are read in such an order that a pause between two readings adds nothing.
    static START: LazyLock<(Instant, Option<Duration>)> =
        LazyLock::new(|| (Instant::now(), time_since_boot()));
    static TOTAL: AtomicU64 = AtomicU64::new(0);

    let (start, start_since_boot) = *START;
    let elapsed = time_since_boot().zip(start_since_boot).map(|(now, it)| now.saturating_sub(it));
    let measured = elapsed.unwrap_or_default().saturating_sub(start.elapsed()).as_millis() as u64;
    if measured >= TOTAL.load(Relaxed) + MIN_MILLIS {
        TOTAL.fetch_max(measured, Relaxed);
    }
    let total = TOTAL.load(Relaxed);
    #[cfg(test)]
    let total = total + tests::SIMULATED_MILLIS.get();
    total
}

/// A clock that goes on during a suspend, and that nobody sets.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
fn time_since_boot() -> Option<Duration> {
    use nix::time::ClockId;
    #[cfg(target_vendor = "apple")]
    let clock = ClockId::CLOCK_MONOTONIC;
    #[cfg(not(target_vendor = "apple"))]
    let clock = ClockId::CLOCK_BOOTTIME;
    clock.now().ok().map(Duration::from)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn time_since_boot() -> Option<Duration> {
    None
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use crate::tls::{self, Identity, Trust};
    use crate::{ClientConfig, ConnectionError, Endpoint, ServerConfig};

    thread_local! {
        pub(super) static SIMULATED_MILLIS: Cell<u64> = const { Cell::new(0) };
    }

    #[tokio::test]
    async fn a_connection_that_timed_out_during_a_suspend_is_not_used() {
        let (identity, address) = (Identity::self_signed(&["a"]).unwrap(), ([127, 0, 0, 1], 0));
        let config = ServerConfig::new(tls::server(&identity, &["test"]).unwrap());
        let endpoint = Endpoint::server(config, address.into()).unwrap();
        let config = ClientConfig::new(tls::client(Trust::Insecure, &["test"]).unwrap());
        let client = endpoint.connect_with(config, endpoint.local_addr().unwrap(), "a").unwrap();
        let server = async { endpoint.accept().await.unwrap().await };
        let (client, server) = tokio::try_join!(client, server).unwrap();
        client.send_datagram("confirmed".into()).await.unwrap();
        server.send_datagram(server.read_datagram().await.unwrap()).await.unwrap();
        client.read_datagram().await.unwrap();

        SIMULATED_MILLIS.set(1000);
        assert_eq!(client.close_reason(), None);
        SIMULATED_MILLIS.set(3_600_000);
        assert_eq!(client.open_uni().await.unwrap_err(), ConnectionError::TimedOut);
        // Nothing has used this end, so the driver has to notice.
        let closed = tokio::time::timeout(std::time::Duration::from_secs(20), server.closed());
        assert_eq!(closed.await, Ok(ConnectionError::TimedOut));
    }
}
