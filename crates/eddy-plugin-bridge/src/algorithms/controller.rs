//! A plugin as the congestion controller of one path.

use std::fmt;
use std::time::Instant;

use eddy_core::congestion::{Acked, Cause, Congestion, Controller, Rtt};
use eddy_plugin::abi::{Field, RecoveryField, Routine, Timestamp, Value};
use eddy_plugin::{Reading, Stack};

use super::Instance;
use crate::clock::Clock;
use crate::fields::{Printer, size};

/// RFC 9002 §7.7 asks for more than one window in a round trip. Slow start needs two.
const GAINS: [f64; 2] = [1.25, 2.0];

#[derive(Debug)]
pub(crate) struct PluginController {
    instance: Instance,
    path: PathFields,
    /// In bytes a second, if the plugin has named one.
    pacing_rate: Option<u64>,
    /// It hears of every event, so that it knows the path if it has to take over.
    fallback: Box<dyn Controller>,
}

/// The fields that a controller's plugin has.
struct PathFields {
    window: u64,
    threshold: u64,
    datagram_size: u64,
    in_flight: u64,
    rtt: Option<Rtt>,
    /// It starts with the first event, at the time of day in `now`.
    clock: Option<Clock>,
    now: Timestamp,
    printer: Printer,
}

impl PluginController {
    pub(crate) fn new(
        instance: Instance,
        fallback: Box<dyn Controller>,
        datagram_size: u64,
        (now, printer): (Timestamp, Printer),
    ) -> Self {
        let (window, threshold) = (fallback.window(), u64::MAX);
        let path = PathFields {
            window,
            threshold,
            datagram_size,
            in_flight: 0,
            rtt: None,
            clock: None,
            now,
            printer,
        };
        Self { instance, path, pacing_rate: None, fallback }
    }

    /// Moves the fields on to an event, and gives the clock.
    fn advance(&mut self, now: Instant, in_flight: u64) -> Clock {
        let path = &mut self.path;
        let clock = *path.clock.get_or_insert(Clock { instant: now, timestamp: path.now });
        (path.now, path.in_flight) = (clock.timestamp(now), in_flight);
        clock
    }

    fn call<const N: usize>(&mut self, routine: Routine, inputs: [Value; N]) {
        let rate = self.instance.call(&mut self.path, routine, inputs, |output| match output {
            None => Ok(None),
            Some(Value::U64(rate @ 1..)) => Ok(Some(rate)),
            Some(_) => Err("gave a pacing rate that is no U64 above 0"),
        });
        self.pacing_rate = rate.flatten().or(self.pacing_rate);
    }
}

impl Controller for PluginController {
    fn window(&self) -> u64 {
        if self.instance.has_failed() { self.fallback.window() } else { self.path.window }
    }

    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        if self.instance.has_failed() {
            return self.fallback.pacing_rate(rtt);
        }
        let (PathFields { window, threshold, .. }, rtt) =
            (&self.path, rtt.smoothed().as_secs_f64());
        let usual = GAINS[usize::from(window < threshold)] * *window as f64 / rtt.max(1e-6);
        self.pacing_rate.unwrap_or(usual as u64)
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, in_flight: u64) {
        self.fallback.on_sent(now, bytes, in_flight);
        self.advance(now, in_flight + bytes);
        self.call(Routine::CongestionOnSent, [self.path.now.into(), size(Some(bytes))]);
    }

    fn on_idle(&mut self, in_flight: u64) {
        self.fallback.on_idle(in_flight);
    }

    fn shrink_to_fit(&mut self) {
        self.fallback.shrink_to_fit();
    }

    fn on_ack(&mut self, acked: &Acked) {
        self.fallback.on_ack(acked);
        let sent = self.advance(acked.now, acked.in_flight).timestamp(acked.sent);
        self.path.rtt = Some(acked.rtt);
        let (now, bytes) = (self.path.now.into(), size(Some(acked.bytes)));
        self.call(Routine::CongestionOnAck, [now, bytes, sent.into(), acked.app_limited.into()]);
    }

    fn on_congestion(&mut self, event: &Congestion) {
        self.fallback.on_congestion(event);
        let sent = self.advance(event.now, event.in_flight).timestamp(event.sent);
        let (now, bytes) = (self.path.now.into(), size(Some(event.lost_bytes)));
        let (is_new, is_persistent) = (event.is_new_round, event.cause == Cause::PersistentLoss);
        let inputs = [now, bytes, sent.into(), is_new.into(), is_persistent.into()];
        self.call(Routine::CongestionOnLoss, inputs);
    }

    fn on_spurious_loss(&mut self) {
        self.fallback.on_spurious_loss();
        self.call(Routine::CongestionOnSpuriousLoss, []);
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.fallback.on_datagram_size(size);
        self.path.datagram_size = size;
        self.path.set_window(self.path.window);
    }

    fn threshold(&self) -> Option<u64> {
        if self.instance.has_failed() {
            self.fallback.threshold()
        } else {
            Some(self.path.threshold)
        }
    }

    fn state(&self) -> &'static str {
        match self.path.window < self.path.threshold {
            _ if self.instance.has_failed() => self.fallback.state(),
            true => "slow_start",
            false => "congestion_avoidance",
        }
    }

    fn set_window(&mut self, bytes: u64) -> bool {
        self.path.set_window(bytes);
        !self.instance.has_failed() || self.fallback.set_window(bytes)
    }

    fn set_threshold(&mut self, bytes: u64) -> bool {
        self.path.threshold = bytes;
        !self.instance.has_failed() || self.fallback.set_threshold(bytes)
    }
}

impl PathFields {
    fn set_window(&mut self, bytes: u64) {
        self.window = bytes.max(2 * self.datagram_size);
    }
}

impl Stack for PathFields {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&self, field: Field) -> Option<Reading> {
        use RecoveryField::*;
        let Field::Recovery(field) = field else { return None };
        Some(Reading::Value(match field {
            CongestionWindow => size(Some(self.window)),
            Ssthresh => size(Some(self.threshold)),
            MaxDatagramSize => size(Some(self.datagram_size)),
            BytesInFlight => size(Some(self.in_flight)),
            LatestRtt => self.rtt?.latest().into(),
            SmoothedRtt => self.rtt?.smoothed().into(),
            RttVar => self.rtt?.variation().into(),
            MinRtt => self.rtt?.min().into(),
            _ => return None,
        }))
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        use RecoveryField::{CongestionWindow, Ssthresh};
        match (field, value) {
            (Field::Recovery(CongestionWindow), Value::Usize(size)) => self.set_window(size),
            (Field::Recovery(Ssthresh), Value::Usize(size)) => self.threshold = size,
            _ => return false,
        }
        true
    }

    fn print(&mut self, plugin: &str, text: &str) {
        (self.printer)(plugin, text);
    }
}

impl fmt::Debug for PathFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("PathFields");
        fields
            .field("window", &self.window)
            .field("threshold", &self.threshold)
            .finish_non_exhaustive()
    }
}
