//! BBRv3 (draft-ietf-ccwg-bbr, whose sections as of August 2026 are cited throughout).
//!
//! The `sampler` measures the delivery rate, the `model` keeps what that shows of the path, the
//! `machine` chooses a `phase`, and the `output` is a window and a pacing rate.

pub(super) mod filters;
mod machine;
mod model;
mod output;
mod phase;
mod probe;
pub(super) mod sampler;
#[cfg(test)]
mod tests;

use std::time::Instant;

use super::controller::{Acked, Congestion, Controller, initial_window, window_rate};
use crate::rtt::Rtt;
use machine::Machine;
use phase::Phase;
use sampler::Sampler;

#[derive(Debug)]
pub(super) struct Bbr {
    datagram_size: u64,
    /// Both need the time, which the first burst brings.
    running: Option<(Sampler, Machine)>,
}

impl Bbr {
    pub(super) fn new(datagram_size: u64) -> Self {
        Self { datagram_size, running: None }
    }
}

impl Controller for Bbr {
    fn window(&self) -> u64 {
        match &self.running {
            Some((_, machine)) => machine.output.window,
            None => initial_window(self.datagram_size),
        }
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        match &self.running {
            Some((_, machine)) if machine.output.pacing_rate > 0 => machine.output.pacing_rate,
            _ => window_rate(self.window(), rtt, Phase::Startup.pacing_gain()),
        }
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, in_flight: u64) {
        let size = self.datagram_size;
        let (sampler, machine) =
            self.running.get_or_insert_with(|| (Sampler::new(now), Machine::new(size, now)));
        if in_flight == 0 && sampler.is_app_limited() {
            machine.on_restart(now);
        }
        sampler.on_sent(now, bytes, in_flight);
        machine.output.on_sent(in_flight + bytes + size);
    }

    fn on_idle(&mut self, in_flight: u64) {
        if let Some((sampler, _)) = &mut self.running {
            sampler.mark_app_limited(in_flight);
        }
    }

    fn on_ack(&mut self, acked: &Acked) {
        if let Some((sampler, machine)) = &mut self.running
            && let Some(sample) = sampler.on_ack(acked)
        {
            let was_probing_rtt = machine.phase == Phase::ProbeRtt;
            machine.on_ack(acked, &sample);
            // §5.3.4.3: the low rate is not the path's doing.
            if was_probing_rtt || machine.phase == Phase::ProbeRtt {
                sampler.mark_app_limited(acked.in_flight);
            }
        }
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        if let Some((sampler, machine)) = &mut self.running
            && let Some(sample) = sampler.on_lost(congestion.sent, congestion.lost_bytes)
        {
            machine.on_congestion(congestion, &sample);
        }
    }

    fn on_spurious_loss(&mut self) {
        if let Some((_, machine)) = &mut self.running {
            machine.on_spurious_loss();
        }
    }

    /// The pace follows from the new window, until the model takes over both again.
    fn state(&self) -> &'static str {
        self.running.as_ref().map_or("startup", |(_, machine)| machine.phase.name())
    }

    fn set_window(&mut self, bytes: u64) -> bool {
        let Some((_, machine)) = &mut self.running else { return false };
        (machine.output.window, machine.output.pacing_rate) = (bytes, 0);
        true
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.datagram_size = size;
        if let Some((_, machine)) = &mut self.running {
            machine.model.datagram_size = size;
        }
    }
}
