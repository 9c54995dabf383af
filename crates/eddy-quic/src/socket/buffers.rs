//! The size of a socket's buffers, and the warning if that loses datagrams.

use std::sync::atomic::{AtomicBool, Ordering};

use super::sys;

/// The kernel's count of drops is read after this many datagrams, and then after twice as many
/// each time, up to `MAX_PERIOD`.
const FIRST_PERIOD: u64 = 10_000;
const MAX_PERIOD: u64 = 1_000_000;
/// Fewer drops than one in this many are not worth a warning.
const TOLERATED: u64 = 100;

/// Asks for buffers of `size` bytes. Returns a monitor if the receive buffer is smaller.
pub(super) fn resize(socket: &socket2::Socket, size: usize) -> Option<DropMonitor> {
    // Linux gives what it can. macOS and the BSDs refuse a size above their limit.
    let sizes = || (0..8).map(|halvings| size >> halvings);
    sizes().any(|size| socket.set_recv_buffer_size(size).is_ok());
    sizes().any(|size| socket.set_send_buffer_size(size).is_ok());
    let granted = sys::force_buffers(socket, size);
    (granted < size).then(|| {
        tracing::debug!(wanted = size, granted, "the system limits the UDP receive buffer");
        DropMonitor::new(size, granted)
    })
}

/// Watches a socket whose receive buffer is smaller than was asked for.
#[derive(Debug)]
pub(super) struct DropMonitor {
    wanted: usize,
    pub(super) granted: usize,
    period: u64,
    /// The datagrams or GRO batches of this period, which is also how the kernel counts drops.
    received: u64,
    dropped_before: u64,
}

impl DropMonitor {
    fn new(wanted: usize, granted: usize) -> Self {
        Self { wanted, granted, period: FIRST_PERIOD, received: 0, dropped_before: 0 }
    }

    /// Warns, once in the life of the process, if the buffer overflows often.
    pub(super) fn on_received(&mut self, count: usize, socket: &socket2::Socket) {
        static WARNED: AtomicBool = AtomicBool::new(false);
        let dropped = || (!WARNED.load(Ordering::Relaxed)).then(|| sys::dropped(socket))?;
        if let Some(percent) = self.excess_drops(count as u64, dropped)
            && !WARNED.swap(true, Ordering::Relaxed)
        {
            let Self { wanted, granted, .. } = self;
            tracing::warn!(
                "{percent} % of the arriving datagrams were dropped because the UDP receive buffer \
                 is limited to {granted} bytes; `sysctl -w net.core.rmem_max={wanted}` lifts that"
            );
        }
    }

    /// At the end of a period with too many drops, their share in percent.
    fn excess_drops(&mut self, count: u64, dropped: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.received += count;
        if self.received < self.period {
            return None;
        }
        let received = std::mem::take(&mut self.received);
        self.period = MAX_PERIOD.min(2 * self.period);
        let total = dropped()?;
        let dropped = total.saturating_sub(std::mem::replace(&mut self.dropped_before, total));
        (dropped * TOLERATED >= received + dropped).then(|| 100 * dropped / (received + dropped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frequent_drops_are_worth_a_warning() {
        let mut monitor = DropMonitor::new(4 << 20, 212_992);
        assert_eq!(monitor.excess_drops(9_999, || panic!("read too early")), None);
        assert_eq!(monitor.excess_drops(1, || Some(90)), None);
        assert_eq!(monitor.excess_drops(20_000, || Some(240)), None);
        assert_eq!(monitor.excess_drops(40_000, || Some(10_240)), Some(20));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_kernels_drops_are_counted() {
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let options = socket2::SockRef::from(&socket);
        assert!(resize(&options, 10_000).is_none());
        assert_eq!(sys::dropped(&options), Some(0));
        for _ in 0..100 {
            socket.send_to(&[0; 1000], socket.local_addr().unwrap()).unwrap();
        }
        assert!((50..100).contains(&sys::dropped(&options).unwrap()));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_systems_limit_is_passed_with_the_privilege_and_watched_without() {
        use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};

        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let (socket, size) = (socket2::SockRef::from(&socket), (1 << 30) - 1);
        let is_privileged = setsockopt(&*socket, RcvBufForce, &10_000).is_ok();
        assert_eq!(resize(&socket, size).is_none(), is_privileged);
        assert_eq!(socket.send_buffer_size().unwrap() >= size, is_privileged);
    }
}
