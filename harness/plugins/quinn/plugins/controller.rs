//! A plugin as quinn's congestion controller. This needs only quinn's public trait.

use std::any::Any;
use std::sync::{Arc, Mutex};

use eddy_plugin::abi::{Field, RecoveryField, Routine, Timestamp, Value};
use eddy_plugin::{PluginSet, Reading, Session, Stack};
use tracing::warn;

use super::fields::{rtt_field, size, Clock};
use crate::congestion::{Controller, ControllerFactory};
use crate::{Instant, RttEstimator};

/// The plugin, and what takes over if it fails.
pub(super) struct Factory(
    pub(super) PluginSet,
    pub(super) Arc<dyn ControllerFactory + Send + Sync>,
);

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let (fallback, clock) = (self.1.clone().build(now, mtu), Clock::new(now, Timestamp::now()));
        let (window, threshold, now) = (fallback.window(), u64::MAX, clock.timestamp(now));
        let mut path = PathFields { window, threshold, mtu, rtt: None, now };
        let session = self.0.attach(&mut path).inspect_err(|fault| warn!("{fault}")).ok();
        let session = session.map(|session| Arc::new(Mutex::new(session)));
        Box::new(PluginController { session, path, clock, last_loss: None, fallback })
    }
}

struct PluginController {
    /// `None` once the plugin has failed.
    session: Option<Arc<Mutex<Session>>>,
    path: PathFields,
    clock: Clock,
    last_loss: Option<Instant>,
    fallback: Box<dyn Controller>,
}

#[derive(Clone, Copy)]
struct PathFields {
    window: u64,
    threshold: u64,
    mtu: u16,
    rtt: Option<RttEstimator>,
    now: Timestamp,
}

impl PluginController {
    /// The first input is the time.
    fn call(&mut self, now: Instant, routine: Routine, others: &[Value]) {
        let Some(session) = &self.session else { return };
        self.path.now = self.clock.timestamp(now);
        let values = [Value::from(self.path.now)].into_iter().chain(others.iter().copied());
        let result = session.lock().unwrap().enter(&mut self.path, routine, |it| it.extend(values));
        if let Err(fault) = result {
            warn!("{fault}; the built-in controller takes over");
            self.session = None;
        }
    }
}

impl Controller for PluginController {
    fn on_sent(&mut self, now: Instant, bytes: u64, last_number: u64) {
        self.fallback.on_sent(now, bytes, last_number);
        self.call(now, Routine::CongestionOnSent, &[size(bytes)]);
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.fallback.on_ack(now, sent, bytes, idle, rtt);
        self.path.rtt = Some(*rtt);
        let inputs = [size(bytes), self.clock.timestamp(sent).into(), idle.into()];
        self.call(now, Routine::CongestionOnAck, &inputs);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.fallback.on_congestion_event(now, sent, persistent, lost);
        let is_new_round = self.last_loss < Some(sent);
        if is_new_round {
            self.last_loss = Some(now);
        }
        let sent = self.clock.timestamp(sent).into();
        let inputs = [size(lost), sent, is_new_round.into(), persistent.into()];
        self.call(now, Routine::CongestionOnLoss, &inputs);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.fallback.on_mtu_update(mtu);
        self.path.mtu = mtu;
    }

    fn window(&self) -> u64 {
        match self.session {
            Some(_) => self.path.window.max(2 * u64::from(self.path.mtu)),
            None => self.fallback.window(),
        }
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        let (session, fallback) = (self.session.clone(), self.fallback.clone_box());
        Box::new(Self { session, fallback, ..*self })
    }

    fn initial_window(&self) -> u64 {
        self.fallback.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

impl Stack for PathFields {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&self, field: Field) -> Option<Reading> {
        let Field::Recovery(field) = field else { return None };
        Some(Reading::Value(match field {
            RecoveryField::CongestionWindow => size(self.window),
            RecoveryField::Ssthresh => size(self.threshold),
            RecoveryField::MaxDatagramSize => size(self.mtu.into()),
            _ => rtt_field(self.rtt.as_ref()?, field)?,
        }))
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        let (Field::Recovery(field), Value::Usize(size)) = (field, value) else { return false };
        match field {
            RecoveryField::CongestionWindow => self.window = size,
            RecoveryField::Ssthresh => self.threshold = size,
            _ => return false,
        }
        true
    }
}
