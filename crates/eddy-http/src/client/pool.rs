//! Finds or makes a connection for each request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::dial::Dialer;
use super::error::ClientError;
use super::origin::Origin;
use super::origin_pool::{Channel, OriginPool, PoolUse, Task};
use crate::sync::lock;

/// The shortest time between two checks of an origin pool that is in use.
const BUSY_LOOK: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) dialer: Arc<Dialer>,
    /// Each with the task that removes it when it has been idle for long.
    slots: Mutex<HashMap<Origin, (Arc<OriginPool>, Task)>>,
}

/// One request's use of a connection.
pub(super) struct Lease {
    pub(super) channel: Channel,
    /// Whether the connection was made for this request.
    pub(super) is_new: bool,
    pub(super) slot: PoolUse,
    turn: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { dialer: dialer.into(), slots: Mutex::default() })
    }

    pub(super) async fn lease(self: &Arc<Self>, origin: &Origin) -> Result<Lease, ClientError> {
        let (slot, asked_at) = (self.slot(origin), Instant::now());
        if let Some(channel) = slot.take(false) {
            return Ok(self.lend(channel, false, slot, None));
        }
        let turn = slot.turn().await;
        let mut last_failure = slot.dialing.lock().await;
        let (channel, is_new) = match (slot.take(true), &*last_failure) {
            (Some(channel), _) => (Ok(channel), false),
            (None, Some((at, error))) if *at > asked_at => (Err(error.clone()), false),
            (None, _) => {
                let dialed = self.dialer.dial(&slot).await.map_err(Arc::new);
                *last_failure = dialed.as_ref().err().map(|error| (Instant::now(), error.clone()));
                (dialed, true)
            }
        };
        drop(last_failure);
        let channel = channel.map_err(|error| ClientError::Connect(origin.to_string(), error))?;
        Ok(self.lend(channel, is_new, slot, turn))
    }

    fn lend(
        &self,
        channel: Channel,
        is_new: bool,
        slot: PoolUse,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Lease {
        let Channel::Tcp(tcp) = &channel else {
            return Lease { channel, is_new, slot, turn: None };
        };
        self.dialer.upgrade(&slot);
        let turn = turn.filter(|_| tcp.link.version < http::Version::HTTP_2);
        Lease { channel, is_new, slot, turn }
    }

    fn slot(self: &Arc<Self>, origin: &Origin) -> PoolUse {
        let mut slots = lock(&self.slots);
        let (slot, _) = slots.entry(origin.clone()).or_insert_with(|| {
            let turns = self.dialer.options.max_http1_connections.into();
            let expiry = tokio::spawn(expire(Arc::downgrade(self), origin.clone()));
            (Arc::new(OriginPool::new(origin.clone(), turns)), expiry.into())
        });
        PoolUse::new(slot.clone())
    }

    /// Removes the origin pool if it has been idle for long enough, or says when to look again.
    fn remove_if_idle(&self, origin: &Origin) -> Option<Duration> {
        let mut slots = lock(&self.slots);
        let limit = self.dialer.options.pool_timeout;
        let Some(since) = slots.get(origin)?.0.idle_since() else {
            return Some(limit.max(BUSY_LOOK));
        };
        let left = limit.checked_sub(since.elapsed());
        if left.is_none() {
            slots.remove(origin);
        }
        left
    }

    pub(super) async fn close(&self) {
        let slots = std::mem::take(&mut *lock(&self.slots));
        for connection in slots.values().filter_map(|(slot, _)| slot.clear()) {
            connection.close().await;
        }
        drop(slots);
        self.dialer.tcp.linger().await;
    }
}

async fn expire(pool: Weak<Pool>, origin: Origin) {
    while let Some(left) = pool.upgrade().and_then(|pool| pool.remove_if_idle(&origin)) {
        sleep(left).await;
    }
}

impl Lease {
    /// Ends the lease once the response has begun. An HTTP/1.1 connection returns to the pool
    /// when the response has been read.
    pub(super) fn release(self) -> PoolUse {
        self.slot.count_answer();
        if let (Channel::Tcp(mut tcp), Some(turn)) = (self.channel, self.turn) {
            let slot = Arc::downgrade(&self.slot);
            tokio::spawn(async move {
                if tcp.ready().await
                    && let Some(slot) = slot.upgrade()
                {
                    slot.put_tcp(tcp);
                }
                drop(turn);
            });
        }
        self.slot
    }
}
