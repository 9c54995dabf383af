//! Opens the packets of the handshake, which have long headers.

use super::Inbound;
use super::opened::{FORGED, Opened, PacketDropReason, TOO_SHORT, open};
use crate::connection::setup;
use crate::connection::state::State;
use crate::crypto::keys::BadTag;
use crate::handshake::Stage;
use crate::packet::numbering;
use crate::packet::open::authenticate_initial;
use crate::types::{Epoch, MIN_DATAGRAM, PacketKind, PathId, Side};
use crate::wire::header::{Invariant, LongHeader};

impl Inbound<'_> {
    #[inline(never)]
    pub(super) fn long_packet(&mut self, packet: &mut [u8]) -> Result<(), PacketDropReason> {
        let Ok(long) = LongHeader::decode(packet) else {
            let list = Invariant::decode(packet).ok().filter(Invariant::is_version_negotiation);
            setup::on_version_negotiation(
                self.state,
                &list.ok_or(PacketDropReason::Drop("malformed"))?,
                self.now,
            );
            return Ok(());
        };
        let Some(kind) = long.kind else {
            setup::on_retry(self.state, &long, packet, self.now);
            return Ok(());
        };
        self.screen(&long, kind, packet)?;
        let LongHeader { version, source, number_offset, .. } = long;

        let State { keyring, handshake, spaces, streams, .. } = &mut *self.state;
        let too_late = kind == PacketKind::Initial || handshake.stage > Stage::Running;
        let no_keys = if too_late {
            PacketDropReason::Drop("keys discarded")
        } else {
            PacketDropReason::TooEarly
        };
        let (keys, size) = (keyring.long_reader(kind, version).ok_or(no_keys)?, packet.len());
        let header =
            numbering::unmask(&keys.header, packet, number_offset, version.extends_header(kind));
        let header = header.ok_or(TOO_SHORT)?;
        let index = spaces.index_in(kind.epoch(), PathId::FIRST).ok_or(FORGED)?;
        let space = &spaces[index];
        let id = space.packet_id(header.number.expand(space.received.expected()));
        let plaintext = open(packet, &header, id, &keys.packet, &mut streams.recv_streams)
            .map_err(|BadTag| FORGED)?;

        // RFC 9000 §7.2
        if handshake.ids.remote.is_none() {
            handshake.ids.remote = Some(source);
            setup::set_remote_id(self.state, source);
        }
        // RFC 9000 §8.1, RFC 9001 §4.9.1
        if kind == PacketKind::Handshake && self.state.side() == Side::Server {
            self.state.paths[self.path].addresses.validate();
            self.state.discard(Epoch::Initial, self.now);
        }
        let (number, is_committed) = (id.number, false);
        self.process(index, Opened { kind, version, header, number, size, plaintext, is_committed })
    }

    /// Refuses a long-header packet that does not belong, and follows a switch of version.
    fn screen(
        &mut self,
        long: &LongHeader<'_>,
        kind: PacketKind,
        packet: &[u8],
    ) -> Result<(), PacketDropReason> {
        let (side, handshake) = (self.state.side(), &mut self.state.handshake);
        let on_first_path = self.on_path && self.state.paths[self.path].id == PathId::FIRST;
        if !on_first_path || handshake.ids.remote.is_some_and(|remote| remote != long.source) {
            return Err(PacketDropReason::Drop("from another source"));
        }
        match (kind, side) {
            (PacketKind::ZeroRtt, Side::Client) => {
                Err(PacketDropReason::Drop("early data from a server"))
            }
            // RFC 9000 §14.1 and §17.2.2
            (PacketKind::Initial, Side::Server) if self.datagram_size < MIN_DATAGRAM => {
                Err(TOO_SHORT)
            }
            (PacketKind::Initial, Side::Client) if !long.token.is_empty() => {
                Err(PacketDropReason::Drop("a token from a server"))
            }
            _ if long.version == handshake.version_of(kind) => Ok(()),
            (PacketKind::Initial, _) if long.version == handshake.versions.first => Ok(()),
            (_, _) if !handshake.may_switch_to(long.version) => {
                Err(PacketDropReason::Drop("another version"))
            }
            (PacketKind::Initial, _)
                if authenticate_initial(
                    long,
                    packet,
                    &handshake.ids.initial_key_id(),
                    Side::Server,
                )
                .is_some() =>
            {
                handshake.switch_to(long.version, &mut self.state.keyring);
                Ok(())
            }
            (PacketKind::Initial, _) => Err(FORGED),
            _ => Err(PacketDropReason::TooEarly),
        }
    }
}
