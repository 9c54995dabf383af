//! A connection as its plugins see it.

use std::sync::Arc;
use std::time::Instant;

use eddy_core::extension::{RttPart, View};
use eddy_core::{ConnectionError, PacketKind, Side, ZeroRtt};
use eddy_plugin::abi::{
    ConnectionField, Direction, End, Field, Item, RecoveryField, Space, SpaceField, Timestamp,
    Value,
};
use eddy_plugin::{Reading, Stack};

use crate::clock::Clock;
use crate::frames::packet_type;

/// Takes a plugin's name and a line that it has printed.
pub(crate) type Printer = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// Lent to the plugins for one call.
pub(crate) struct Fields<'a, 'b> {
    pub(crate) view: &'a mut View<'b>,
    pub(crate) clock: Clock,
    pub(crate) printer: &'a Printer,
}

impl Stack for Fields<'_, '_> {
    fn occasions(&self) -> Option<u64> {
        Some(self.view.occasions())
    }

    fn now(&self) -> Timestamp {
        self.clock.timestamp(self.view.now())
    }

    fn get(&self, field: Field) -> Option<Reading> {
        match field {
            Field::Connection(field) => self.connection(field),
            Field::Recovery(field) => self.recovery(field).map(Reading::Value),
        }
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        use RecoveryField::*;
        match (field, value) {
            (Field::Connection(ConnectionField::MaxTxData), Value::U64(limit)) => {
                self.view.set_send_limit(limit);
                true
            }
            (Field::Recovery(CongestionWindow), Value::Usize(size)) => self.view.set_window(size),
            // A controller without a threshold has no slow start for it to end.
            (Field::Recovery(Ssthresh), Value::Usize(size)) => {
                self.view.set_threshold(size);
                true
            }
            (Field::Recovery(field), Value::Duration(time)) => {
                let part = match field {
                    LatestRtt => RttPart::Latest,
                    SmoothedRtt => RttPart::Smoothed,
                    RttVar => RttPart::Variation,
                    MinRtt => RttPart::Min,
                    _ => return false,
                };
                self.view.set_rtt(part, time);
                true
            }
            _ => false,
        }
    }

    fn print(&mut self, plugin: &str, text: &str) {
        (self.printer)(plugin, text);
    }
}

impl Fields<'_, '_> {
    fn side(&self, is_ours: bool) -> Side {
        if is_ours { self.view.side() } else { !self.view.side() }
    }

    fn connection(&self, field: ConnectionField) -> Option<Reading> {
        use ConnectionField::*;
        let view = &*self.view;
        Some(match field {
            IsServer => (view.side() == Side::Server).into(),
            InternalId => u64::from(view.handle()).into(),
            Version => view.version().number().into(),
            MaxTxData => view.send_limit().into(),
            ConnectionId(direction, item) => {
                let ids = view.connection_ids(self.side(direction == Direction::Source));
                pick(ids.iter().map(|(number, id)| (*number, Reading::Bytes(id.to_vec()))), item)?
            }
            Space(space, field) => self.space(space, field)?.into(),
            TransportParameter(end, _) => {
                view.ack_delay_exponent(self.side(end == End::Local)).into()
            }
            Token => Reading::Bytes(view.token().to_vec()),
            ConnectionError => error_code(view.error()?)?.into(),
            HandshakeWriteLevel => packet_type(view.handshake_level()).space().into(),
            IsEstablished => view.is_connected().into(),
            IsInEarlyData => {
                let is_used = matches!(view.zero_rtt(), ZeroRtt::Pending | ZeroRtt::Accepted);
                (is_used && !view.is_connected()).into()
            }
            IsBlocked => (view.send_credit() == 0).into(),
            HasFlushableStreams => view.has_stream_data().into(),
            HasBlockedStreams => view.has_blocked_streams().into(),
            MaxSendUdpPayloadLength => view.max_udp_payload().into(),
            MaxSendBytes => size(view.amplification_budget().map(|it| it as u64)).into(),
            Address(end, item) => {
                let addresses = view.routes().map(|(path, route)| {
                    (path.into(), if end == End::Local { route.local } else { route.remote }.into())
                });
                pick(addresses, item)?
            }
            RxData => view.stream_bytes_received().into(),
        })
    }

    fn space(&self, space: Space, field: SpaceField) -> Option<Value> {
        let state = self.view.space(kind_of(space))?;
        Some(match field {
            SpaceField::ReceivedPacketNeedAck => state.owes_ack.into(),
            SpaceField::AckElicited => state.is_ack_due.into(),
            SpaceField::NextPacketNumber => state.next_number.into(),
            SpaceField::HasSendKeys => state.has_keys.into(),
            SpaceField::ShouldSend => state.has_frames.into(),
            SpaceField::LargestRxPacketNumber => state.largest_received?.into(),
        })
    }

    fn recovery(&self, field: RecoveryField) -> Option<Value> {
        use RecoveryField::*;
        let of = |space| self.view.recovery(kind_of(space));
        let path = of(Space::Application);
        let time = |at: Option<Instant>| at.map(|at| self.clock.timestamp(at));
        Some(match field {
            LatestRtt => path.rtt.latest().into(),
            SmoothedRtt => path.rtt.smoothed().into(),
            RttVar => path.rtt.variation().into(),
            MinRtt => path.rtt.min().into(),
            FirstRttSample => time(path.first_rtt_sample)?.into(),
            MaxAckDelay => path.max_ack_delay.into(),
            LossDetectionTimer => time(path.loss_detection_timer)?.into(),
            PtoCount(_) => Value::Usize(path.pto_count.into()),
            TimeOfLastAckElicitingPacket(space) => {
                time(of(space).last_ack_eliciting_packet)?.into()
            }
            LargestAckedPacket(space) => self.view.space(kind_of(space))?.largest_acked?.into(),
            LossTime(space) => time(of(space).loss_time)?.into(),
            SentPackets(..) => return None,
            MaxDatagramSize => path.max_datagram_size.into(),
            EcnCeCounters(space) => of(space).ecn_ce_count.into(),
            BytesInFlight => size(Some(path.bytes_in_flight)),
            CongestionWindow => size(Some(path.congestion_window)),
            CongestionRecoveryStartTime => time(path.congestion_recovery_start)?.into(),
            Ssthresh => size(Some(path.ssthresh?)),
        })
    }
}

fn kind_of(space: Space) -> PacketKind {
    match space {
        Space::Initial => PacketKind::Initial,
        Space::Handshake => PacketKind::Handshake,
        Space::Application => PacketKind::OneRtt,
    }
}

/// A plugin would cut a larger size down to its low 32 bits. `None` is unlimited.
pub(crate) fn size(bytes: Option<u64>) -> Value {
    Value::Usize(bytes.unwrap_or(u64::MAX).min(u32::MAX.into()))
}

fn pick(mut entries: impl Iterator<Item = (u64, Reading)>, item: Item) -> Option<Reading> {
    match item {
        Item::Length => Some(entries.count().into()),
        Item::MinId => entries.map(|(number, _)| number).min().map(Reading::from),
        Item::MaxId => entries.map(|(number, _)| number).max().map(Reading::from),
        Item::Element(wanted) => entries.find(|(number, _)| *number == wanted).map(|it| it.1),
        Item::All => None,
    }
}

fn error_code(error: &ConnectionError) -> Option<u64> {
    match error {
        ConnectionError::Transport(error) => Some(error.code().into()),
        ConnectionError::PeerTransport { code, .. } => Some((*code).into()),
        ConnectionError::PeerApplication { code, .. } => Some((*code).into()),
        _ => None,
    }
}
