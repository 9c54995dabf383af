//! Extended CONNECT requests that have succeeded, and now carry capsules (RFC 9297 §3).

use std::time::Instant;

use bytes::Bytes;
use eddy_core::{Connection as Quic, StreamId};
use http::response;

use super::datagrams::{DatagramQueue, MIN_UDP_PAYLOAD};
use super::peer_streams::READ_BUDGET;
use super::webtransport::SessionStreams;
use super::{Event, RequestError, Session, TunnelEnd, Upgrade};
use crate::capsule::{self, Capsule, CapsuleReader};
use crate::{Code, Error, Part};

#[derive(Debug)]
pub(super) struct Tunnel {
    capsules: CapsuleReader,
    pub(super) is_readable: bool,
    pub(super) datagrams: DatagramQueue,
    /// Only WebTransport has them.
    pub(super) streams: Option<SessionStreams>,
    pub(super) end: Option<TunnelEnd>,
    /// The size up to which it carries every UDP payload.
    pub(super) min_udp_payload: usize,
    is_draining: bool,
    has_sent_drain: bool,
    /// Whether the application has let go. The tunnel then stays until the peer ends its stream.
    is_released: bool,
}

impl Tunnel {
    pub(super) fn shrink_to_fit(&mut self) {
        self.datagrams.shrink_to_fit();
    }
}

/// Tunnels. The session reads and writes a tunnel's request stream itself, and keeps the tunnel
/// until the application [releases](Self::release_tunnel) it.
impl Session {
    /// Has a server answer an [admitted](Self::admit_tunnel) request with a 2xx `response`.
    pub fn accept_tunnel(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        response: &response::Parts,
    ) -> Result<(), RequestError> {
        check_response(response).map_err(RequestError::Unsendable)?;
        let upgrade = self.upgrade_of(id)?;
        self.send_response(quic, id, response)?;
        self.start_tunnel(quic, now, id, upgrade);
        Ok(())
    }

    /// Has a client go on from the 2xx `response` that it has read.
    ///
    /// # Errors
    ///
    /// If no tunnel can follow that response. The request is then aborted.
    pub fn establish_tunnel(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        response: &response::Parts,
    ) -> Result<(), RequestError> {
        let upgrade = self.upgrade_of(id)?;
        if let Err(error) = check_response(response) {
            self.abort(quic, now, id, error.code);
            return Err(RequestError::Protocol(error));
        }
        self.start_tunnel(quic, now, id, upgrade);
        Ok(())
    }

    /// Why the tunnel has ended, if it has. What had arrived whole can still be taken.
    pub fn tunnel_end(&self, id: StreamId) -> Option<TunnelEnd> {
        self.tunnels.get(&id).map_or(Some(TunnelEnd::LocallyClosed), |tunnel| tunnel.end.clone())
    }

    /// Whether the tunnel should be closed soon: the peer has asked for that, or either end has sent
    /// a GOAWAY (draft-ietf-webtrans-http3 §4.7).
    pub fn is_draining(&self, id: StreamId) -> bool {
        self.tunnels.get(&id).is_some_and(|tunnel| tunnel.is_draining)
    }

    /// Asks the peer to close a WebTransport session soon.
    pub fn drain_tunnel(&mut self, quic: &mut Quic, id: StreamId) {
        let is_first = |it: &mut Tunnel| !std::mem::replace(&mut it.has_sent_drain, true);
        if self.is_webtransport(id) && self.tunnels.get_mut(&id).is_some_and(is_first) {
            _ = self.send_data(quic, id, Capsule::DrainSession.encode());
        }
    }

    /// Ends a tunnel. WebTransport tells the peer `code` and up to 1024 bytes of `reason`, and
    /// aborts its streams.
    pub fn close_tunnel(&mut self, quic: &mut Quic, id: StreamId, code: u32, reason: &str) {
        if self.is_webtransport(id) {
            _ = self.send_data(quic, id, Capsule::close_session(code, reason).encode());
        }
        self.end_tunnel(quic, id, TunnelEnd::LocallyClosed);
    }

    /// Ends a tunnel that has failed at this end. The peer sees its request aborted with `code`.
    pub fn abort_tunnel(&mut self, quic: &mut Quic, now: Instant, id: StreamId, code: Code) {
        if self.tunnel_end(id).is_none() {
            self.abort(quic, now, id, code);
            self.end_tunnel(quic, id, TunnelEnd::LocallyClosed);
        }
    }

    /// Closes a tunnel, and drops the datagrams and streams that the application has not taken.
    pub fn release_tunnel(&mut self, quic: &mut Quic, id: StreamId) {
        self.close_tunnel(quic, id, 0, "");
        let Some(tunnel) = self.tunnels.get_mut(&id) else { return };
        tunnel.is_released = true;
        tunnel.streams.take().into_iter().for_each(|streams| streams.release(quic));
        self.datagrams.discard(quic, &mut tunnel.datagrams);
        self.forget_if_done(id);
    }

    fn upgrade_of(&self, id: StreamId) -> Result<Upgrade, RequestError> {
        let request = self.requests.get(&id).filter(|_| !self.tunnels.contains_key(&id));
        let upgrade = request.and_then(|request| request.upgrade);
        let is_admitted = |upgrade: &Upgrade| {
            *upgrade == Upgrade::Other || self.webtransport.latest_session == Some(id)
        };
        upgrade.filter(is_admitted).ok_or(RequestError::ClosedStream)
    }

    /// Whether this is a WebTransport session that has not ended.
    pub(super) fn is_webtransport(&self, id: StreamId) -> bool {
        self.tunnels.get(&id).is_some_and(|it| it.streams.is_some() && it.end.is_none())
    }

    fn start_tunnel(&mut self, quic: &mut Quic, now: Instant, id: StreamId, upgrade: Upgrade) {
        let is_webtransport = upgrade != Upgrade::Other;
        let tunnel = Tunnel {
            capsules: CapsuleReader::new(is_webtransport),
            is_readable: true,
            datagrams: DatagramQueue::default(),
            streams: is_webtransport.then(SessionStreams::default),
            end: None,
            is_draining: self.h3.is_shutting_down(),
            min_udp_payload: MIN_UDP_PAYLOAD,
            has_sent_drain: false,
            is_released: false,
        };
        self.tunnels.insert(id, tunnel);
        self.deliver_early_datagrams(quic, id);
        self.deliver_buffered_streams(quic, now);
        // No event will come for capsules that have arrived already.
        self.read_tunnel(quic, now, id, usize::MAX);
    }

    pub(super) fn drain_tunnels(&mut self) {
        for (&id, tunnel) in &mut self.tunnels {
            if !std::mem::replace(&mut tunnel.is_draining, true) {
                self.events.push_back(Event::Draining(id));
            }
        }
    }

    /// The peer wants no more of this end's stream. With the two codes of an orderly close, its own
    /// stream is about to end, and may still bring the reason.
    pub(super) fn on_tunnel_stopped(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        code: Code,
    ) {
        if self.tunnels.contains_key(&id)
            && !matches!(code, Code::WT_SESSION_GONE | Code::H3_NO_ERROR)
        {
            self.read_tunnel(quic, now, id, READ_BUDGET);
            self.fail_tunnel(quic, now, id, RequestError::Aborted(code));
        }
    }

    /// Gives each readable tunnel a turn. Returns whether one has more.
    pub(super) fn read_tunnels(&mut self, quic: &mut Quic, now: Instant) -> bool {
        if self.tunnels.is_empty() {
            return false;
        }
        let readable = self.tunnels.iter().filter(|(_, tunnel)| tunnel.is_readable);
        for id in readable.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.read_tunnel(quic, now, id, READ_BUDGET);
        }
        self.tunnels.values().any(|tunnel| tunnel.is_readable)
    }

    fn read_tunnel(&mut self, quic: &mut Quic, now: Instant, id: StreamId, mut budget: usize) {
        let outcome = loop {
            match self.read(quic, now, id) {
                Ok(Some(Part::Data(data))) => {
                    budget = budget.saturating_sub(data.len());
                    if let Err(error) = self.on_capsules(quic, id, data) {
                        break Err(RequestError::Protocol(error));
                    } else if budget == 0 {
                        return;
                    }
                }
                Ok(Some(_)) => {}
                // The stream may have ended with its head.
                Ok(None) | Err(RequestError::ClosedStream) => {
                    let finished = self.tunnels.get(&id).map_or(Ok(()), |it| it.capsules.finish());
                    break finished.map_err(RequestError::Protocol);
                }
                Err(error) => break Err(error),
            }
        };
        self.tunnels.entry(id).and_modify(|tunnel| tunnel.is_readable = false);
        match outcome {
            Err(RequestError::Blocked) => {}
            Err(error) => self.fail_tunnel(quic, now, id, error),
            Ok(()) => {
                if self.tunnel_end(id) == Some(TunnelEnd::LocallyClosed) {
                    self.events.push_back(Event::TunnelClosed(id));
                }
                self.end_tunnel(quic, id, TunnelEnd::PeerClosed { code: 0, reason: String::new() });
                self.forget_if_done(id);
            }
        }
    }

    fn on_capsules(&mut self, quic: &mut Quic, id: StreamId, mut data: Bytes) -> Result<(), Error> {
        while let Some(tunnel) = self.tunnels.get_mut(&id) {
            let capsule = tunnel.capsules.read(&mut data);
            let buffered = if tunnel.is_released { 0 } else { tunnel.capsules.buffered() };
            self.datagrams.set_incomplete(quic, &mut tunnel.datagrams, buffered);
            match capsule? {
                None => break,
                Some(Capsule::Datagram(payload)) => self.queue_datagram(quic, id, payload),
                Some(Capsule::CloseSession { code, reason }) => {
                    self.end_tunnel(quic, id, TunnelEnd::PeerClosed { code, reason });
                }
                Some(Capsule::DrainSession) if tunnel.is_draining => {}
                Some(Capsule::DrainSession) => {
                    tunnel.is_draining = true;
                    self.events.push_back(Event::Draining(id));
                }
            }
        }
        Ok(())
    }

    pub(super) fn fail_tunnel(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        error: RequestError,
    ) {
        let code = match error {
            RequestError::Protocol(error) => error.code,
            _ => Code::H3_REQUEST_CANCELLED,
        };
        // A close that this end has begun is still delivered.
        match self.tunnel_end(id) {
            Some(_) => self.stop(quic, now, id, code),
            None => self.abort(quic, now, id, code),
        }
        self.end_tunnel(quic, id, TunnelEnd::Failed(error));
        self.forget_if_done(id);
    }

    /// Ends this end's part, unless that has been done (draft-ietf-webtrans-http3 §6). The peer's
    /// stream is not stopped, since a browser would take that for a failure.
    fn end_tunnel(&mut self, quic: &mut Quic, id: StreamId, end: TunnelEnd) {
        let Some(tunnel) = self.tunnels.get_mut(&id).filter(|it| it.end.is_none()) else { return };
        tunnel.end = Some(end);
        // Without a connection, the streams report its error.
        if let Some(streams) = tunnel.streams.as_mut().filter(|_| quic.error().is_none()) {
            streams.abort(quic);
        }
        _ = self.finish(quic, id);
        self.events.push_back(Event::TunnelClosed(id));
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn has_no_tunnel(&self) -> bool {
        self.tunnels.is_empty() && self.datagrams.holds_only_early()
    }

    fn forget_if_done(&mut self, id: StreamId) {
        if !self.is_receiving(id) && self.tunnels.get(&id).is_some_and(|tunnel| tunnel.is_released)
        {
            self.tunnels.remove(&id);
        }
    }
}

/// RFC 9297 §3.2.
fn check_response(response: &response::Parts) -> Result<(), Error> {
    if !response.status.is_success() || matches!(response.status.as_u16(), 204..=206) {
        return Err(Error::malformed("no tunnel can follow this status"));
    }
    capsule::check_fields(&response.headers)
}
