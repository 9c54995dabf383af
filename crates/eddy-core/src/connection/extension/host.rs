//! What an extension sees of a connection.

use crate::congestion::Controller;
use crate::connection::state::State;
use crate::extension::{ConnectionSnapshot, Host, RecoveryState, SpaceState};
use crate::handshake::Stage;
use crate::rtt::Rtt;
use crate::space::received::ACK_DELAY_EXPONENT;
use crate::types::{ConnectionId, PacketKind, PathId, Route, Side};
use crate::version::Version;

impl Host for State {
    fn side(&self) -> Side {
        State::side(self)
    }

    fn version(&self) -> Version {
        self.handshake.version()
    }

    fn facts(&self) -> ConnectionSnapshot<'_> {
        let (handshake, streams) = (&self.handshake, &self.streams);
        let credit = streams.send_streams.credit();
        ConnectionSnapshot {
            handle: self.registration.handle,
            is_connected: self.stage() > Stage::Running,
            zero_rtt: handshake.zero_rtt,
            handshake_level: handshake.write_epoch().packet_kind(),
            token: &handshake.token,
            error: self.lifecycle.error(),
            our_ack_delay_exponent: ACK_DELAY_EXPONENT.into(),
            peer_ack_delay_exponent: self.peer.limits.ack_delay_exponent,
            max_udp_payload: self.config.max_datagram().min(self.peer.max_datagram()),
            path_count: self.paths.len(),
            send_limit: credit.limit(),
            send_credit: credit.remaining(),
            has_stream_data: streams.has_data(),
            stream_bytes_received: streams.stats().stream_bytes_received,
        }
    }

    fn add_parameter(&mut self, encoded: &[u8]) -> bool {
        self.handshake.add_parameter(encoded)
    }

    fn want_packet(&mut self) {
        self.extension_frames.wants_packet = true;
    }

    fn set_send_limit(&mut self, limit: u64) {
        self.streams.send_streams.set_send_limit(limit);
    }

    fn has_blocked_streams(&self) -> bool {
        self.streams.send_streams.has_blocked()
    }

    fn path_id(&self, path: usize) -> PathId {
        self.paths[path].id
    }

    fn route(&self, path: usize) -> Option<Route> {
        (!self.paths[path].is_closed()).then(|| self.paths[path].route())
    }

    fn connection_ids(&self, path: usize, side: Side) -> Vec<(u64, ConnectionId)> {
        self.path_ids.ids(self.paths[path].id, side == self.side())
    }

    fn amplification_budget(&self, path: usize) -> Option<usize> {
        Some(self.paths[path].budget()).filter(|&budget| budget < usize::MAX)
    }

    fn space(&self, path: usize, kind: PacketKind) -> Option<SpaceState> {
        let sendable = self.sendable(kind.epoch());
        let space = &self.spaces[self.spaces.index_in(kind.epoch(), self.paths[path].id)?];
        Some(SpaceState {
            next_number: space.upcoming().0.number,
            largest_acked: space.largest_acked(),
            largest_received: space.received.expected().checked_sub(1),
            owes_ack: sendable.is_some() && space.received.is_owed(),
            is_ack_due: sendable.is_some() && space.received.is_ack_due(),
            has_keys: sendable.is_some(),
            has_frames: sendable.is_some_and(|kind| self.has_frames(kind)),
        })
    }

    fn recovery(&self, path: usize, kind: PacketKind) -> RecoveryState {
        let path = &self.paths[path];
        path.recovery.inspect(kind.epoch(), self.probe_rules(path))
    }

    fn controller(&mut self, path: usize) -> &mut dyn Controller {
        self.paths[path].recovery.send_gate.controller()
    }

    fn rtt(&mut self, path: usize) -> &mut Rtt {
        &mut self.paths[path].recovery.rtt
    }
}
