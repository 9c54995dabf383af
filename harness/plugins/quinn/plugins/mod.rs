//! quinn as a host for Core QUIC plugins. `../hooks.patch` calls this module, which `../../run` puts
//! into quinn-proto as `connection::plugins`.

#![warn(clippy::all)]

mod controller;
mod fields;
mod parameters;
mod receiving;
mod sending;

use std::sync::Arc;

use eddy_plugin::abi::{Routine, Timestamp, Value};
use eddy_plugin::{Fault, Plugin, PluginSet, Session};

use self::fields::{Clock, Fields};
pub(crate) use self::parameters::UnknownParameters;
pub(super) use self::receiving::Arrival;
use self::sending::Outbox;
use super::{timer::Timer, Connection};
use crate::transport_parameters::TransportParameters;
use crate::{Instant, Side, TransportConfig, TransportError};

/// What each connection is given.
#[derive(Clone)]
pub(crate) struct Config {
    set: PluginSet,
    controls: Vec<(u64, Vec<Value>)>,
}

impl TransportConfig {
    /// Runs plugins on each connection. Each of the `controls` is called once its plugin is enabled.
    pub fn plugins(&mut self, set: PluginSet, controls: Vec<(u64, Vec<Value>)>) -> &mut Self {
        let controller = set.subset(Plugin::is_controller).without_timers();
        if !controller.plugins().is_empty() {
            let fallback = self.congestion_controller_factory.clone();
            self.congestion_controller_factory(Arc::new(controller::Factory(controller, fallback)));
        }
        self.plugins = Some(Config { set, controls });
        self
    }
}

/// The plugins of one connection.
pub(crate) struct Host {
    session: Session,
    clock: Clock,
    /// Those that have yet to be called.
    controls: Vec<(u64, Vec<Value>)>,
    outbox: Outbox,
}

impl Host {
    /// Starts the plugins of a connection that does not exist yet, and adds their parameters.
    pub(crate) fn attach(
        config: &TransportConfig,
        side: Side,
        now: Instant,
        parameters: &mut TransportParameters,
    ) -> Result<Option<Box<Self>>, Fault> {
        let Some(Config { set, controls }) = config.plugins.clone() else { return Ok(None) };
        let clock = Clock::new(now, Timestamp::now());
        let stack = &mut Fields { connection: None, side, now, clock };
        let mut session = set.attach(stack)?;
        for id in session.parameters().to_vec() {
            if !parameters.unknown.append(session.write_parameter(stack, id)?) {
                return Err(session.blame("wrote more transport parameters than quinn keeps"));
            }
        }
        Ok(Some(Box::new(Self { session, clock, controls, outbox: Outbox::default() })))
    }

    fn call_due_controls(&mut self, stack: &mut Fields<'_>) -> Result<(), Fault> {
        for (id, values) in std::mem::take(&mut self.controls) {
            if self.session.defines(Routine::Control(id)) {
                self.session.enter(stack, Routine::Control(id), |inputs| inputs.extend(values))?;
                self.outbox.wants_packet = true;
            } else {
                self.controls.push((id, values));
            }
        }
        Ok(())
    }
}

fn transport_error(fault: Fault) -> TransportError {
    match fault.is_malformed_frame() {
        true => TransportError::FRAME_ENCODING_ERROR(fault.to_string()),
        false => TransportError::INTERNAL_ERROR(fault.to_string()),
    }
}

impl Connection {
    pub(crate) fn start_plugins(&mut self, now: Instant, host: Result<Option<Box<Host>>, Fault>) {
        match host {
            Ok(host) => self.plugins = host,
            Err(fault) => self.close_for_plugin(now, transport_error(fault)),
        }
        self.run_plugins(now, Host::call_due_controls);
    }

    pub(super) fn show_parameters_to_plugins(
        &mut self,
        now: Instant,
    ) -> Result<(), TransportError> {
        let unknown = self.peer_params.unknown;
        self.try_plugins(now, |host, stack| {
            host.session.read_parameters(stack, unknown.iter())?;
            host.call_due_controls(stack)
        })
    }

    pub(super) fn on_plugin_timeout(&mut self, now: Instant) {
        self.run_plugins(now, |host, stack| {
            host.outbox.wants_packet = true;
            host.session.on_timeout(stack)
        });
    }

    /// Takes the plugins out for the time of `work`, so that they can borrow all the rest. After a
    /// fault they stay out.
    fn try_plugins<T: Default>(
        &mut self,
        now: Instant,
        work: impl FnOnce(&mut Host, &mut Fields<'_>) -> Result<T, Fault>,
    ) -> Result<T, TransportError> {
        let Some(mut host) = self.plugins.take() else { return Ok(T::default()) };
        let (side, clock) = (self.side(), host.clock);
        let stack = &mut Fields { connection: Some(self), side, now, clock };
        let result = work(&mut host, stack).map_err(transport_error)?;
        match host.session.deadline().and_then(|deadline| clock.instant(deadline)) {
            Some(deadline) if !self.is_closed() => self.timers.set(Timer::Plugins, deadline),
            _ => self.timers.stop(Timer::Plugins),
        }
        self.plugins = Some(host);
        Ok(result)
    }

    /// The same where quinn has no error to return.
    fn run_plugins<T: Default>(
        &mut self,
        now: Instant,
        work: impl FnOnce(&mut Host, &mut Fields<'_>) -> Result<T, Fault>,
    ) -> T {
        self.try_plugins(now, work).unwrap_or_else(|error| {
            self.close_for_plugin(now, error);
            T::default()
        })
    }

    fn close_for_plugin(&mut self, now: Instant, error: TransportError) {
        self.error = Some(error.clone().into());
        self.close_inner(now, error.into());
    }
}
