//! What a path can hold: how a server measures it, and how far it believes a client's word.

use pluginop_wasm::quic::RecoveryField;
use pluginop_wasm::{Duration, PluginEnv, PluginVal, UnixInstant};

/// The most that a server jumps to, whatever it is told.
const MAX_JUMP: u32 = 4 << 20;

/// A path's bandwidth-delay product.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Capacity {
    pub(crate) bytes: u32,
    pub(crate) rtt_micros: u32,
}

fn size(env: &PluginEnv, field: RecoveryField) -> Option<u64> {
    match env.get_recovery(field) {
        PluginVal::Usize(size) => Some(size),
        _ => None,
    }
}

fn time(env: &PluginEnv, field: RecoveryField) -> Option<Duration> {
    env.get_recovery::<PluginVal>(field).try_into().ok()
}

fn micros(env: &PluginEnv, field: RecoveryField) -> Option<u32> {
    time(env, field)?.as_micros().try_into().ok()
}

fn last_congestion(env: &PluginEnv) -> Option<UnixInstant> {
    env.get_recovery::<PluginVal>(RecoveryField::CongestionRecoveryStartTime).try_into().ok()
}

/// What was in flight at some time. It has been delivered a round trip later.
#[derive(Clone, Copy)]
pub(crate) struct Flight {
    bytes: u64,
    at: UnixInstant,
}

impl Flight {
    pub(crate) fn present(env: &PluginEnv, now: UnixInstant) -> Option<Self> {
        Some(Self { bytes: size(env, RecoveryField::BytesInFlight)?, at: now })
    }

    /// Whether the latest sample of the round trip is of a later packet.
    pub(crate) fn has_landed(self, env: &PluginEnv, now: UnixInstant) -> bool {
        time(env, RecoveryField::LatestRtt) <= now.checked_duration_since(self.at)
    }

    /// Its rate of delivery times the shortest round trip. `None` if some of it was lost.
    pub(crate) fn capacity(self, env: &PluginEnv) -> Option<Capacity> {
        let rtt_micros = micros(env, RecoveryField::MinRtt)?;
        let taken = micros(env, RecoveryField::LatestRtt)?;
        let bytes = (self.bytes * u64::from(rtt_micros)).checked_div(taken.into())?;
        let capacity = Capacity { bytes: bytes.try_into().ok()?, rtt_micros };
        (last_congestion(env) < Some(self.at)).then_some(capacity)
    }
}

impl Capacity {
    /// As the tag of a frame, and big-endian as its body.
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.bytes) << 32 | u64::from(self.rtt_micros)
    }

    pub(crate) fn unpack(packed: u64) -> Self {
        Self { bytes: (packed >> 32) as u32, rtt_micros: packed as u32 }
    }

    /// The window to jump to. The path may have changed, and the client may lie. So the round trip
    /// must be much the same, nothing may have been lost, and only half is taken on trust.
    pub(crate) fn cautious_window(self, env: &PluginEnv) -> Option<usize> {
        let (rtt, then) = (u64::from(micros(env, RecoveryField::MinRtt)?), self.rtt_micros.into());
        let is_same_path = 2 * rtt >= then && rtt <= 2 * then;
        let has_lost = last_congestion(env).is_some();
        let jump = (self.bytes / 2).min(MAX_JUMP);
        let gains = u64::from(jump) > size(env, RecoveryField::CongestionWindow)?;
        (is_same_path && !has_lost && gains).then_some(jump as usize)
    }
}
