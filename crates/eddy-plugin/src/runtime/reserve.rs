//! What refills a connection's reserve of instructions. The reserve itself is the store's fuel.

use crate::abi::Timestamp;
use crate::policy::Limits;

/// Who calls a routine, which decides whether that refills the reserve.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// A timer, or a later step of an earlier call. It does not.
    Host,
    /// It does unless the stack counts its occasions.
    Stack,
    /// It does.
    Application,
}

/// How far the stack's [occasions](crate::Stack::occasions) and its time have been paid for.
pub(super) struct Refills {
    occasions: u64,
    time: Timestamp,
}

impl Refills {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { occasions: 0, time: now }
    }

    /// The instructions that are due as a routine is called.
    #[inline]
    pub(super) fn on_call(
        &mut self,
        origin: Origin,
        occasions: Option<u64>,
        limits: &Limits,
    ) -> u64 {
        let count = match (origin, occasions) {
            (Origin::Application, _) | (Origin::Stack, None) => 1,
            (_, Some(all)) => all.saturating_sub(std::mem::replace(&mut self.occasions, all)),
            (Origin::Host, None) => 0,
        };
        count.saturating_mul(limits.instructions_per_call)
    }

    /// The instructions that are due as timers expire.
    pub(super) fn on_timeout(&mut self, now: Timestamp, limits: &Limits) -> u64 {
        let elapsed = now.0.saturating_sub(std::mem::replace(&mut self.time, now).0);
        (elapsed.as_secs_f64() * limits.instructions_per_second as f64) as u64
    }
}
