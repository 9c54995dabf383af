//! HTTP datagrams (RFC 9297 §2), and the UDP payloads in them (RFC 9298 §5).

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use eddy_core::{Connection as Quic, SendDatagramError, StreamId, VarInt};

use super::{Event, RequestError, Session};
use crate::capsule::Capsule;
use crate::settings::H3_DATAGRAM;
use crate::{Code, Error, Role, varint};

/// The memory of the datagrams that may wait for their tunnels to begin.
const MAX_EARLY: usize = 128 << 10;
/// What a datagram costs beside its bytes, so that empty ones fill a queue too.
const OVERHEAD: usize = 64;
/// The context of UDP payloads, and the largest of them.
const UDP_CONTEXT: u8 = 0;
const MAX_UDP_PAYLOAD: usize = 65_527;
/// A tunnel must carry this much for QUIC to run in it (RFC 9000 §14).
pub(super) const MIN_UDP_PAYLOAD: usize = 1200;
/// The largest first datagram that a QUIC stack is expected to send.
const MAX_QUIC_HANDSHAKE: usize = 1500;
/// RFC 8999 §5.1.
const LONG_HEADER: u8 = 0x80;

/// What the tunnels of a connection share.
#[derive(Debug)]
pub(super) struct Datagrams {
    is_offered: bool,
    early: VecDeque<(StreamId, Bytes)>,
    early_memory: usize,
    /// That, and the memory of every tunnel's queue.
    memory: usize,
}

/// The datagrams that one tunnel has received.
#[derive(Debug, Default)]
pub(super) struct DatagramQueue {
    items: VecDeque<Bytes>,
    memory: usize,
    /// The size of the capsule that has arrived in part.
    incomplete: usize,
}

fn memory_of(datagram: &Bytes) -> usize {
    datagram.len() + OVERHEAD
}

impl DatagramQueue {
    pub(super) fn shrink_to_fit(&mut self) {
        self.items.shrink_to_fit();
    }
}

impl Datagrams {
    pub(super) fn new(is_offered: bool) -> Self {
        Self { is_offered, early: VecDeque::new(), early_memory: 0, memory: 0 }
    }

    #[cfg(any(test, fuzzing))]
    pub(super) fn holds_only_early(&self) -> bool {
        self.memory == self.early_memory
    }

    /// Counts `added` bytes in place of `removed` ones, also towards the endpoint's limit.
    fn account(&mut self, quic: &mut Quic, added: usize, removed: usize) {
        self.memory = self.memory + added - removed;
        quic.set_held_datagram_memory(self.memory.try_into().unwrap_or(u32::MAX));
    }

    fn pop(&mut self, quic: &mut Quic, queue: &mut DatagramQueue) -> Option<Bytes> {
        let datagram = queue.items.pop_front()?;
        queue.memory -= memory_of(&datagram);
        self.account(quic, 0, memory_of(&datagram));
        Some(datagram)
    }

    pub(super) fn discard(&mut self, quic: &mut Quic, queue: &mut DatagramQueue) {
        let DatagramQueue { memory, incomplete, .. } = std::mem::take(queue);
        self.account(quic, 0, memory + incomplete);
    }

    pub(super) fn set_incomplete(
        &mut self,
        quic: &mut Quic,
        queue: &mut DatagramQueue,
        size: usize,
    ) {
        self.account(quic, size, std::mem::replace(&mut queue.incomplete, size));
    }

    fn keep_early(&mut self, quic: &mut Quic, id: StreamId, datagram: Bytes) {
        let before = self.early_memory;
        self.early_memory += memory_of(&datagram);
        while self.early_memory > MAX_EARLY
            && let Some((_, oldest)) = self.early.pop_front()
        {
            self.early_memory -= memory_of(&oldest);
        }
        self.account(quic, self.early_memory, before);
        self.early.push_back((id, datagram));
    }
}

/// A tunnel's unreliable datagrams.
impl Session {
    /// Sends a datagram in the tunnel on stream `id`.
    ///
    /// # Errors
    ///
    /// `Unsupported` unless both ends have offered [datagrams](crate::Config::datagrams) and the
    /// tunnel is open. Otherwise as for [QUIC's](Quic::send_datagram).
    pub fn send_datagram(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        payload: &[u8],
    ) -> Result<(), SendDatagramError> {
        quic.send_datagram(self.encode_datagram(quic, id, &[], payload)?)
    }

    /// Like [`send_datagram`](Self::send_datagram), but a full queue drops its oldest datagrams.
    pub fn send_datagram_now(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        payload: &[u8],
    ) -> Result<(), SendDatagramError> {
        quic.send_datagram_now(self.encode_datagram(quic, id, &[], payload)?)
    }

    /// The largest datagram that the tunnel can send now, if it can send any.
    pub fn max_datagram_size(&self, quic: &Quic, id: StreamId) -> Option<usize> {
        let is_usable = self.can_send_in(id) && self.shares_datagrams();
        is_usable.then(|| quic.max_datagram_size()?.checked_sub(varint::len(u64::from(id) / 4)))?
    }

    /// The tunnel's oldest datagram. When all tunnels together hold more than the connection's
    /// [buffer](Quic::datagram_buffer), the one that holds the most loses its oldest.
    pub fn recv_datagram(&mut self, quic: &mut Quic, id: StreamId) -> Option<Bytes> {
        self.datagrams.pop(quic, &mut self.tunnels.get_mut(&id)?.datagrams)
    }

    /// Sends a UDP payload in a tunnel of CONNECT-UDP.
    ///
    /// One that fits in no QUIC datagram goes in a capsule if QUIC in the tunnel depends on it: if it
    /// has up to 1200 bytes, or as many as that QUIC's handshake has used. A larger one is `TooLarge`,
    /// which lets that QUIC find the tunnel's MTU (RFC 9298 §6.1). If an end takes no datagrams, all go
    /// in capsules. After `Blocked` there follows [`Event::DatagramSpace`] or [`Event::Writable`].
    pub fn send_udp(
        &mut self,
        quic: &mut Quic,
        id: StreamId,
        payload: &[u8],
    ) -> Result<(), SendDatagramError> {
        let tunnel = self.tunnels.get_mut(&id).ok_or(SendDatagramError::Unsupported)?;
        if payload.len() <= MAX_QUIC_HANDSHAKE
            && payload.first().is_some_and(|it| it & LONG_HEADER != 0)
        {
            tunnel.min_udp_payload = tunnel.min_udp_payload.max(payload.len());
        }
        let least = tunnel.min_udp_payload;
        let limit = match self.encode_datagram(quic, id, &[UDP_CONTEXT], payload) {
            Ok(datagram) => return quic.relay_datagram(datagram),
            Err(SendDatagramError::TooLarge(limit)) => limit.max(least),
            Err(_) if self.can_send_in(id) => MAX_UDP_PAYLOAD,
            Err(error) => return Err(error),
        };
        if payload.len() > limit {
            return Err(SendDatagramError::TooLarge(limit));
        } else if self.is_blocked(id) {
            return Err(SendDatagramError::Blocked);
        }
        let capsule = Capsule::Datagram([&[UDP_CONTEXT], payload].concat().into());
        self.send_data(quic, id, capsule.encode()).or(Err(SendDatagramError::Unsupported))
    }

    /// The oldest UDP payload in a tunnel of CONNECT-UDP. Datagrams of other contexts are dropped.
    pub fn recv_udp(&mut self, quic: &mut Quic, now: Instant, id: StreamId) -> Option<Bytes> {
        loop {
            let mut datagram = self.recv_datagram(quic, id)?;
            if varint::get(&mut datagram) != Some(UDP_CONTEXT.into()) {
                continue;
            } else if datagram.len() <= MAX_UDP_PAYLOAD {
                return Some(datagram);
            }
            let error = Error::malformed("a UDP payload is too long");
            self.fail_tunnel(quic, now, id, RequestError::Protocol(error));
        }
    }

    pub(super) fn shares_datagrams(&self) -> bool {
        self.datagrams.is_offered && self.peer_setting(H3_DATAGRAM) == Some(1)
    }

    /// §2.1: only while this end's stream is open.
    fn can_send_in(&self, id: StreamId) -> bool {
        self.tunnels.get(&id).is_some_and(|tunnel| tunnel.end.is_none()) && self.is_sending(id)
    }

    fn encode_datagram(
        &self,
        quic: &Quic,
        id: StreamId,
        context: &[u8],
        payload: &[u8],
    ) -> Result<Bytes, SendDatagramError> {
        let limit = self.max_datagram_size(quic, id).and_then(|it| it.checked_sub(context.len()));
        let limit = limit.ok_or(SendDatagramError::Unsupported)?;
        if payload.len() > limit {
            return Err(SendDatagramError::TooLarge(limit));
        }
        let quarter = u64::from(id) / 4;
        let mut datagram = Vec::with_capacity(varint::len(quarter) + context.len() + payload.len());
        varint::put(&mut datagram, quarter);
        datagram.extend_from_slice(context);
        datagram.extend_from_slice(payload);
        Ok(datagram.into())
    }

    /// Takes all that QUIC has received, and gives each to its tunnel (§2.1).
    pub(super) fn sort_datagrams(&mut self, quic: &mut Quic, now: Instant) {
        while let Some(mut datagram) =
            self.datagrams.is_offered.then(|| quic.recv_datagram()).flatten()
        {
            let id =
                varint::get(&mut datagram).and_then(|quarter| VarInt::from_u64(4 * quarter).ok());
            let Some(id) = id.map(StreamId::from) else {
                let reason = "a datagram names no stream";
                return self.fail(quic, now, Error::connection(Code::H3_DATAGRAM_ERROR, reason));
            };
            if self.tunnels.contains_key(&id) {
                self.queue_datagram(quic, id, datagram);
            } else if self.may_become_tunnel(id) {
                self.datagrams.keep_early(quic, id, datagram);
            } else if self
                .requests
                .get(&id)
                .is_some_and(|it| it.reader.is_some() && it.upgrade.is_none())
            {
                // §2: this request has no use for datagrams.
                self.abort(quic, now, id, Code::H3_DATAGRAM_ERROR);
                self.events.push_back(Event::Readable(id));
            }
        }
    }

    /// Whether the request is an extended CONNECT without its response, or has yet to arrive.
    pub(super) fn may_become_tunnel(&self, id: StreamId) -> bool {
        let is_server = self.h3.role == Role::Server;
        match self.requests.get(&id) {
            _ if self.tunnels.contains_key(&id) => false,
            Some(request) => request.reader.as_ref().is_some_and(|reader| {
                let is_unknown = is_server && !reader.has_head();
                request.sending.is_some() && (request.upgrade.is_some() || is_unknown)
            }),
            None => {
                let next = self.h3.next_request().max(self.webtransport.next_peer_stream);
                is_server && (u64::from(id) >= next || self.webtransport.is_unidentified(id))
            }
        }
    }

    pub(super) fn deliver_early_datagrams(&mut self, quic: &mut Quic, id: StreamId) {
        let (own, others): (VecDeque<_>, _) =
            std::mem::take(&mut self.datagrams.early).into_iter().partition(|early| early.0 == id);
        self.datagrams.early = others;
        for (_, datagram) in own {
            self.datagrams.early_memory -= memory_of(&datagram);
            self.datagrams.account(quic, 0, memory_of(&datagram));
            self.queue_datagram(quic, id, datagram);
        }
    }

    pub(super) fn queue_datagram(&mut self, quic: &mut Quic, id: StreamId, datagram: Bytes) {
        // Capsules bring datagrams even where QUIC has no buffer for its own.
        while self.datagrams.memory >= quic.datagram_buffer().max(4 * MAX_UDP_PAYLOAD) {
            let fullest = self.tunnels.values_mut().max_by_key(|tunnel| tunnel.datagrams.memory);
            if fullest.and_then(|it| self.datagrams.pop(quic, &mut it.datagrams)).is_none() {
                break;
            }
        }
        let Some(tunnel) = self.tunnels.get_mut(&id).filter(|it| it.end.is_none()) else { return };
        if tunnel.datagrams.items.is_empty() {
            self.events.push_back(Event::Datagram(id));
        }
        self.datagrams.account(quic, memory_of(&datagram), 0);
        tunnel.datagrams.memory += memory_of(&datagram);
        tunnel.datagrams.items.push_back(datagram);
    }
}
