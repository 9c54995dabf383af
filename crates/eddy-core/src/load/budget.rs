//! Lets an application count what it holds for clients against its endpoint's memory limit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Buffers, Load};

/// What an application holds memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The state of connections, idle or not. Buffers share what it leaves of the limit.
    Connections,
    /// Buffers, and the state of requests.
    Buffers,
    /// Data that is written to QUIC streams without a copy. It counts once while both hold it.
    StreamData,
}

/// The use of a server's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// [`ServerConfig::max_buffer_memory`](crate::ServerConfig::max_buffer_memory).
    pub limit: usize,
    /// What the application has charged as [`MemoryKind::Connections`].
    pub connections: usize,
    /// The buffers of QUIC and of the application.
    pub buffers: usize,
    /// The part of `buffers` in QUIC's send buffers, which shrink when memory is short.
    pub sending: usize,
}

impl MemoryUsage {
    /// What the connections' state leaves of the limit.
    #[inline]
    pub fn buffer_limit(&self) -> usize {
        self.limit.saturating_sub(self.connections)
    }
}

/// By [`MemoryKind`]. They are signed because a refund may overtake its charge on another thread.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Charges([AtomicIsize; 3]);

impl Charges {
    #[inline]
    pub(super) fn added_to(&self, quic: Buffers, limit: usize) -> MemoryUsage {
        let charged = |kind: MemoryKind| self.0[kind as usize].load(Relaxed).max(0) as usize;
        let unwritten = charged(MemoryKind::StreamData).saturating_sub(quic.sending);
        MemoryUsage {
            limit,
            connections: charged(MemoryKind::Connections),
            buffers: quic.total.saturating_add(charged(MemoryKind::Buffers) + unwritten),
            sending: quic.sending,
        }
    }
}

/// A server's memory limit, which QUIC's buffers share with what the application charges to it.
///
/// Windows, send buffers and the admission of clients follow the sum. Clones are the same budget.
///
/// ```
/// use eddy_core::{MemoryBudget, MemoryKind};
///
/// let budget = MemoryBudget::new(1000);
/// budget.charge(MemoryKind::Connections, 300);
/// assert_eq!(budget.usage().buffer_limit(), 700);
/// budget.charge(MemoryKind::Connections, -300);
/// ```
#[derive(Clone)]
pub struct MemoryBudget(pub(crate) Arc<Load>);

impl MemoryBudget {
    /// The load on the endpoint that it belongs to.
    pub fn endpoint_stats(&self) -> super::EndpointStats {
        self.0.stats()
    }

    /// A budget for a server without QUIC. An endpoint [has one](crate::Endpoint::memory).
    pub fn new(limit: usize) -> Self {
        let load = Load::new(0, None);
        load.limit_buffers(limit);
        Self(Arc::new(load))
    }

    /// Adds `bytes`, or gives them back if they are negative. Every thread writes to the same
    /// counter, so charge in steps of some kilobytes.
    pub fn charge(&self, kind: MemoryKind, bytes: isize) {
        self.0.charges.0[kind as usize].fetch_add(bytes, Relaxed);
    }

    /// The sum now. QUIC's part can be short by up to 256 KiB for each shard.
    pub fn usage(&self) -> MemoryUsage {
        self.0.rough_usage()
    }
}

impl fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.usage().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_both_quic_and_the_application_hold_counts_once() {
        let budget = MemoryBudget(Arc::new(Load::new(1, Some(64 << 20))));
        budget.charge(MemoryKind::StreamData, 5 << 20);
        let quic = Buffers { total: 6 << 20, sending: 4 << 20 };
        budget.0.on_buffers_changed(0, Buffers::default(), quic);
        assert_eq!(budget.usage().buffers, 7 << 20);
    }

    #[test]
    fn send_buffers_shrink_with_what_the_application_holds() {
        let budget = MemoryBudget::new(64 << 20);
        budget.charge(MemoryKind::Connections, 32 << 20);
        budget.charge(MemoryKind::Buffers, 16 << 20);
        assert_eq!(budget.0.send_allowance(), 1 << 20);
    }
}
