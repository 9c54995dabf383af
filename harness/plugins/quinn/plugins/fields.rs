//! A connection of quinn's as plugins see it.

use eddy_plugin::abi::{ConnectionField, Field, RecoveryField, Timestamp, Value};
use eddy_plugin::{Reading, Stack};

use crate::{Connection, Instant, RttEstimator, Side};

/// One moment on quinn's clock and on that of plugins.
#[derive(Clone, Copy)]
pub(super) struct Clock(Instant, Timestamp);

impl Clock {
    pub(super) fn new(instant: Instant, timestamp: Timestamp) -> Self {
        Self(instant, timestamp)
    }

    pub(super) fn timestamp(self, at: Instant) -> Timestamp {
        Timestamp(self.1 .0 + at.saturating_duration_since(self.0))
    }

    pub(super) fn instant(self, at: Timestamp) -> Option<Instant> {
        self.0.checked_add(at.0.saturating_sub(self.1 .0))
    }
}

pub(super) struct Fields<'a> {
    /// quinn encodes its transport parameters before it makes the connection.
    pub(super) connection: Option<&'a mut Connection>,
    pub(super) side: Side,
    pub(super) now: Instant,
    pub(super) clock: Clock,
}

/// A plugin keeps only 32 bits of a size.
pub(super) fn size(bytes: u64) -> Value {
    Value::Usize(bytes.min(u32::MAX.into()))
}

pub(super) fn rtt_field(rtt: &RttEstimator, field: RecoveryField) -> Option<Value> {
    Some(Value::Duration(match field {
        RecoveryField::LatestRtt => rtt.latest_and_variation().0,
        RecoveryField::RttVar => rtt.latest_and_variation().1,
        RecoveryField::SmoothedRtt => rtt.get(),
        RecoveryField::MinRtt => rtt.min(),
        _ => return None,
    }))
}

impl Fields<'_> {
    fn connection_field(&self, field: ConnectionField) -> Option<Value> {
        let connection = || self.connection.as_deref();
        Some(match field {
            ConnectionField::IsServer => self.side.is_server().into(),
            ConnectionField::Version => connection()?.version.into(),
            ConnectionField::IsEstablished => connection()?.state.is_established().into(),
            ConnectionField::MaxSendUdpPayloadLength => size(connection()?.current_mtu().into()),
            _ => return None,
        })
    }

    fn recovery_field(&self, field: RecoveryField) -> Option<Value> {
        let path = &self.connection.as_deref()?.path;
        Some(match field {
            RecoveryField::CongestionWindow => size(path.congestion.window()),
            RecoveryField::Ssthresh => size(path.congestion.metrics().ssthresh?),
            RecoveryField::BytesInFlight => size(path.in_flight.bytes),
            RecoveryField::MaxDatagramSize => size(path.current_mtu().into()),
            RecoveryField::CongestionRecoveryStartTime => {
                self.clock.timestamp(path.congestion.recovery_start()?).into()
            }
            _ => return rtt_field(&path.rtt, field),
        })
    }
}

impl Stack for Fields<'_> {
    fn now(&self) -> Timestamp {
        self.clock.timestamp(self.now)
    }

    fn get(&self, field: Field) -> Option<Reading> {
        let value = match field {
            Field::Connection(field) => self.connection_field(field),
            Field::Recovery(field) => self.recovery_field(field),
        };
        value.map(Reading::Value)
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        let controller = self.connection.as_mut().map(|it| &mut it.path.congestion);
        let (Some([window, threshold]), Field::Recovery(field), Value::Usize(size)) =
            (controller.and_then(|it| it.window_and_threshold()), field, value)
        else {
            return false;
        };
        match field {
            RecoveryField::CongestionWindow => *window = size.max(2 * 1500),
            RecoveryField::Ssthresh => *threshold = size,
            _ => return false,
        }
        true
    }
}
