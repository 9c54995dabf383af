//! What a path can hold: how a server measures it, and how far it believes a client's word.

use pluginop_wasm::quic::RecoveryField;
use pluginop_wasm::{Duration, PluginEnv, PluginVal};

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

pub(crate) fn time(env: &PluginEnv, field: RecoveryField) -> Option<Duration> {
    env.get_recovery::<PluginVal>(field).try_into().ok()
}

fn micros(env: &PluginEnv, field: RecoveryField) -> Option<u32> {
    time(env, field)?.as_micros().try_into().ok()
}

impl Capacity {
    /// As the tag of a frame, and big-endian as its body.
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.bytes) << 32 | u64::from(self.rtt_micros)
    }

    pub(crate) fn unpack(packed: u64) -> Self {
        Self { bytes: (packed >> 32) as u32, rtt_micros: packed as u32 }
    }

    /// What is in flight, less what waits in queues. `None` while the window is not in use.
    pub(crate) fn measure(env: &PluginEnv) -> Option<Self> {
        let in_flight = size(env, RecoveryField::BytesInFlight)?;
        let window = size(env, RecoveryField::CongestionWindow)?;
        let rtt_micros = micros(env, RecoveryField::MinRtt)?;
        let latest = micros(env, RecoveryField::LatestRtt)?;
        let bytes = (in_flight.min(window) * u64::from(rtt_micros)).checked_div(latest.into())?;
        (2 * in_flight >= window).then_some(Self { bytes: bytes.try_into().ok()?, rtt_micros })
    }

    pub(crate) fn differs_from(self, other: Self) -> bool {
        self.bytes.abs_diff(other.bytes) > other.bytes / 8
    }

    /// The window to jump to. The path may have changed, and the client may lie. So the round trip
    /// must be much the same, nothing may have been lost, and only half is taken on trust.
    pub(crate) fn cautious_window(self, env: &PluginEnv) -> Option<usize> {
        let (rtt, then) = (u64::from(micros(env, RecoveryField::MinRtt)?), self.rtt_micros.into());
        let is_same_path = 2 * rtt >= then && rtt <= 2 * then;
        let congestion: PluginVal = env.get_recovery(RecoveryField::CongestionRecoveryStartTime);
        let has_lost = matches!(congestion, PluginVal::UNIXInstant(_));
        let jump = (self.bytes / 2).min(MAX_JUMP);
        let gains = u64::from(jump) > size(env, RecoveryField::CongestionWindow)?;
        (is_same_path && !has_lost && gains).then_some(jump as usize)
    }
}
