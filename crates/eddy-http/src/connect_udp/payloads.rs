//! Moves UDP payloads through a tunnel, many under one lock, in the batches of GSO and GRO.

use std::slice::Chunks;
use std::task::{Context, Poll};

use bytes::Bytes;
use eddy_h3::session::TunnelEnd;

use crate::tunnel::{SendDatagramError, Tunnel};

/// What one system call takes.
const MAX_BATCH: usize = 65_507;

/// One end of a tunnel, for a single task.
#[derive(Debug)]
pub(super) struct Payloads {
    pub(super) tunnel: Tunnel,
    /// A payload that did not belong in the last batch.
    next: Option<Bytes>,
}

impl Payloads {
    pub(super) fn new(tunnel: Tunnel) -> Self {
        Self { tunnel, next: None }
    }

    /// Replaces `batch` with up to `max` payloads, end to end. Returns the size of each but the last,
    /// which may be shorter.
    pub(super) fn poll_recv(
        &mut self,
        cx: &Context<'_>,
        batch: &mut Vec<u8>,
        max: usize,
    ) -> Poll<Result<usize, TunnelEnd>> {
        let stream = &self.tunnel.stream;
        let (id, now) = (stream.id, stream.handle.now());
        stream.with(|session, quic, waiters| {
            let Some(first) = self.next.take().or_else(|| session.recv_udp(quic, now, id)) else {
                waiters.reader = Some(cx.waker().clone());
                return session.tunnel_end(id).map_or(Poll::Pending, |end| Poll::Ready(Err(end)));
            };
            let size = first.len();
            batch.clear();
            batch.extend_from_slice(&first);
            for _ in 1..max.min(MAX_BATCH.checked_div(size).unwrap_or(1)) {
                self.next = session.recv_udp(quic, now, id);
                let Some(next) = self.next.take_if(|it| (1..=size).contains(&it.len())) else {
                    break;
                };
                batch.extend_from_slice(&next);
                if next.len() < size {
                    break;
                }
            }
            Poll::Ready(Ok(size))
        })
    }

    /// Sends a batch of payloads of `size` bytes each, as far as they fit and there is room.
    pub(super) fn send_or_drop(&self, batch: &[u8], size: usize) {
        let empty = batch.is_empty().then_some(batch);
        self.tunnel.with(|session, quic| {
            for payload in batch.chunks(size.max(1)).chain(empty) {
                _ = session.send_udp(quic, self.tunnel.id(), payload);
            }
        });
    }

    /// Sends `payloads`, and leaves there those that have to wait. One that is too large is dropped.
    pub(super) fn poll_send(
        &self,
        cx: &Context<'_>,
        payloads: &mut Chunks<'_, u8>,
    ) -> Poll<Result<(), TunnelEnd>> {
        let id = self.tunnel.id();
        self.tunnel.stream.with(|session, quic, waiters| {
            while let Some(payload) = payloads.clone().next() {
                match SendDatagramError::unless_blocked(
                    session.send_udp(quic, id, payload),
                    session,
                    id,
                ) {
                    None => {
                        waiters.sender = Some(cx.waker().clone());
                        return Poll::Pending;
                    }
                    Some(Err(SendDatagramError::Closed(end))) => return Poll::Ready(Err(end)),
                    Some(_) => _ = payloads.next(),
                }
            }
            Poll::Ready(Ok(()))
        })
    }
}
