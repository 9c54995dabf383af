//! What the application sees of unreliable datagrams (RFC 9221).

use bytes::Bytes;

use super::api::Connection;
use crate::datagram::{ReceivedDatagram, SendDatagramError};

/// The least that a queue for relayed datagrams holds.
const MIN_RELAY_QUEUE: u64 = 32 << 10;

/// Unreliable datagrams.
impl Connection {
    /// Queues an unreliable datagram (RFC 9221). Datagrams go ahead of stream data, which is sure of
    /// every fourth packet.
    ///
    /// # Errors
    ///
    /// If one end takes no datagrams, `data` exceeds [`max_datagram_size`](Self::max_datagram_size),
    /// or the queue is full.
    pub fn send_datagram(&mut self, data: Bytes) -> Result<(), SendDatagramError> {
        let max_len = self.max_datagram_size();
        self.state.datagrams.send(data, max_len, usize::MAX)
    }

    /// Like [`send_datagram`](Self::send_datagram), for traffic that has a congestion controller of its
    /// own. The queue is full with one congestion window, or 32 KiB, so it adds about a round trip at most.
    pub fn relay_datagram(&mut self, data: Bytes) -> Result<(), SendDatagramError> {
        let open = self.state.paths.iter().filter(|path| path.is_open());
        let window = open.fold(0u64, |sum, it| sum.saturating_add(it.recovery.send_gate.window()));
        let limit = window.max(MIN_RELAY_QUEUE).try_into().unwrap_or(usize::MAX);
        let max_len = self.max_datagram_size();
        self.state.datagrams.send(data, max_len, limit)
    }

    /// Like [`send_datagram`](Self::send_datagram), but a full queue drops its oldest datagrams.
    pub fn send_datagram_now(&mut self, data: Bytes) -> Result<(), SendDatagramError> {
        let max_len = self.max_datagram_size();
        self.state.datagrams.send_now(data, max_len)
    }

    /// How large a datagram the queue still has room for.
    pub fn datagram_send_buffer_space(&self) -> usize {
        self.state.datagrams.send_buffer_space()
    }

    /// Takes the oldest unreliable datagram received.
    pub fn recv_datagram(&mut self) -> Option<Bytes> {
        self.recv_datagram_with_info().map(|datagram| datagram.data)
    }

    /// Like [`recv_datagram`](Self::recv_datagram), and says whether it came as early data.
    pub fn recv_datagram_with_info(&mut self) -> Option<ReceivedDatagram> {
        self.state.datagrams.receive()
    }

    /// For a protocol that sorts received datagrams into queues of its own: says how much `memory`
    /// those hold, which then counts towards the endpoint's limit.
    pub fn set_held_datagram_memory(&mut self, memory: u32) {
        self.state.datagrams.held_above = memory as usize;
    }

    /// The connection's [`datagram_buffer`](crate::TransportConfig::datagram_buffer).
    pub fn datagram_buffer(&self) -> usize {
        self.state.config.datagram_buffer
    }

    /// The largest datagram that can be sent now. It follows the smallest MTU of the open paths.
    /// `None` unless both ends are known to take datagrams.
    pub fn max_datagram_size(&self) -> Option<usize> {
        self.state.max_datagram_len()
    }

    /// Whether unreliable datagrams wait to be sent.
    pub fn has_unsent_datagrams(&self) -> bool {
        self.state.datagrams.has_frames()
    }
}
