//! Unreliable datagrams (RFC 9221).

use std::collections::VecDeque;

use bytes::Bytes;

use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::wire::frame::Frame;

/// While stream data waits too, datagrams go first in so many packets, and then leave one to it.
const PACKETS_AHEAD: u8 = 3;

/// Why a datagram was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendDatagramError {
    /// One of the ends does not take datagrams.
    #[error("datagrams are not enabled on both ends")]
    Unsupported,
    /// It does not fit in a packet.
    #[error("the datagram exceeds the present limit of {0} bytes")]
    TooLarge(usize),
    /// The queue is full. [`Event::DatagramSpace`](crate::Event::DatagramSpace) will follow.
    #[error("the queue of datagrams is full")]
    Blocked,
}

/// An unreliable datagram, and how it arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceivedDatagram {
    /// Its payload.
    pub data: Bytes,
    /// Whether it came in a 0-RTT packet, which an attacker can replay (RFC 9001 §9.2).
    pub is_early_data: bool,
}

/// Datagrams, with a count of their memory.
#[derive(Default)]
struct Queue {
    /// Each with whether it was received as early data.
    items: VecDeque<(Bytes, bool)>,
    memory: usize,
}

impl Queue {
    /// What an entry costs beside its bytes, so that empty datagrams fill the queue too.
    const OVERHEAD: usize = 64;

    fn push(&mut self, datagram: Bytes, is_early_data: bool) {
        self.memory += datagram.len() + Self::OVERHEAD;
        self.items.push_back((datagram, is_early_data));
    }

    fn pop(&mut self) -> Option<(Bytes, bool)> {
        self.items.pop_front().inspect(|(data, _)| self.memory -= data.len() + Self::OVERHEAD)
    }
}

fn check_size(data: &[u8], max_len: Option<usize>) -> Result<(), SendDatagramError> {
    let max_len = max_len.ok_or(SendDatagramError::Unsupported)?;
    if data.len() > max_len { Err(SendDatagramError::TooLarge(max_len)) } else { Ok(()) }
}

pub(crate) struct Datagrams {
    capacity: usize,
    incoming: Queue,
    outgoing: Queue,
    /// A blocked sender waits for less than this memory in the queue. With 0 there is none.
    awaited_level: usize,
    /// In how many packets in a row they have gone ahead of waiting stream data.
    packets_ahead: u8,
    /// The memory of received ones that a protocol on top has taken, and holds for the application.
    pub(crate) held_above: usize,
    pub(crate) bytes_received: u64,
    pub(crate) bytes_sent: u64,
}

impl Datagrams {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            incoming: Queue::default(),
            outgoing: Queue::default(),
            awaited_level: 0,
            packets_ahead: 0,
            held_above: 0,
            bytes_received: 0,
            bytes_sent: 0,
        }
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.incoming.items.shrink_to_fit();
        self.outgoing.items.shrink_to_fit();
    }

    /// Drops the oldest to make room. Returns whether the queue was empty.
    pub(crate) fn on_received(
        &mut self,
        data: &[u8],
        is_early_data: bool,
    ) -> Result<bool, TransportError> {
        if self.capacity == 0 {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("datagrams were not offered"));
        }
        let was_empty = self.incoming.items.is_empty();
        while self.incoming.memory >= self.capacity {
            self.incoming.pop();
        }
        self.incoming.push(Bytes::copy_from_slice(data), is_early_data);
        self.bytes_received += data.len() as u64;
        Ok(was_empty)
    }

    /// The memory of those that have been received and not read.
    #[inline]
    pub(crate) fn unread(&self) -> usize {
        self.incoming.memory + self.held_above
    }

    /// The memory in both queues.
    #[inline]
    pub(crate) fn buffer_memory(&self) -> usize {
        self.unread() + self.outgoing.memory
    }

    pub(crate) fn receive(&mut self) -> Option<ReceivedDatagram> {
        self.incoming.pop().map(|(data, is_early_data)| ReceivedDatagram { data, is_early_data })
    }

    /// The queue counts as full from `limit` bytes on, if that is less than its capacity.
    pub(crate) fn send(
        &mut self,
        data: Bytes,
        max_len: Option<usize>,
        limit: usize,
    ) -> Result<(), SendDatagramError> {
        check_size(&data, max_len)?;
        let limit = limit.min(self.capacity);
        if self.outgoing.memory >= limit {
            self.awaited_level = self.awaited_level.max(limit);
            return Err(SendDatagramError::Blocked);
        }
        self.outgoing.push(data, false);
        Ok(())
    }

    /// Like [`send`](Self::send), but it drops the oldest to make room.
    pub(crate) fn send_now(
        &mut self,
        data: Bytes,
        max_len: Option<usize>,
    ) -> Result<(), SendDatagramError> {
        check_size(&data, max_len)?;
        while self.outgoing.memory >= self.capacity && self.outgoing.pop().is_some() {}
        self.outgoing.push(data, false);
        Ok(())
    }

    pub(crate) fn send_buffer_space(&self) -> usize {
        self.capacity.saturating_sub(self.outgoing.memory + Queue::OVERHEAD)
    }

    /// Whether a blocked sender should try again. True once for each time that it was blocked.
    pub(crate) fn take_space_signal(&mut self) -> bool {
        let ready = self.outgoing.memory < self.awaited_level;
        if ready {
            self.awaited_level = 0;
        }
        ready
    }

    /// Whether the next packet is left to stream data, which a steady sender would otherwise starve.
    pub(crate) fn yields_packet(&mut self, has_stream_data: bool) -> bool {
        let yields = has_stream_data && self.packets_ahead == PACKETS_AHEAD;
        self.packets_ahead = if has_stream_data && !yields { self.packets_ahead + 1 } else { 0 };
        yields
    }

    pub(crate) fn has_frames(&self) -> bool {
        !self.outgoing.items.is_empty()
    }

    /// Drops those above `max_len`, which falls when the path's MTU does.
    pub(crate) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>, max_len: Option<usize>) {
        while let Some((next, _)) = self.outgoing.items.front() {
            if Some(next.len()) <= max_len {
                if !packet.push(Frame::Datagram(next)) {
                    break;
                }
                self.bytes_sent += next.len() as u64;
            }
            self.outgoing.pop();
        }
    }
}
