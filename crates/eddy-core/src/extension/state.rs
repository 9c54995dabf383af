//! An extension, and what its connection remembers about it.

use std::time::{Duration, Instant};

use super::api::{Extension, ExtensionFactory, Interest};
use super::host::Host;
use super::view::View;
use crate::error::ExtensionError;

/// The least time between packets that are neither needed nor acknowledged.
const PASSIVE_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct ExtensionState {
    extension: Box<dyn Extension>,
    /// `None` until it has started.
    interest: Option<Interest>,
    /// Which path goes first. If the extension halts after each packet, one would take them all.
    pub(crate) turn: usize,
    /// Whether the extension has ended the burst that is being made.
    pub(crate) halted: bool,
    /// Whether the application has called it since the last poll, and may have changed its deadline.
    pub(crate) needs_poll: bool,
    /// See [`View::occasions`].
    occasions: u64,
    /// Whether its own timer has caused the next poll.
    woken: bool,
    last_passive: Option<Instant>,
}

impl ExtensionState {
    pub(crate) fn new(factory: &dyn ExtensionFactory) -> Option<Box<Self>> {
        let extension = factory.extension()?;
        Some(Box::new(Self {
            extension,
            interest: None,
            turn: 0,
            halted: false,
            needs_poll: false,
            occasions: 0,
            woken: false,
            last_passive: None,
        }))
    }

    /// Runs a hook, whose view is of the host's path at the index `path`.
    pub(crate) fn call<T>(
        &mut self,
        host: &mut (dyn Host + 'static),
        path: usize,
        now: Instant,
        hook: impl FnOnce(&mut dyn Extension, &mut View<'_>) -> Result<T, ExtensionError>,
    ) -> Result<T, ExtensionError> {
        let (starting, occasions) = (!self.has_started(), self.occasions);
        let result =
            hook(&mut *self.extension, &mut View { host, path, now, starting, occasions })?;
        self.interest = Some(self.extension.interest());
        Ok(result)
    }

    pub(crate) fn has_started(&self) -> bool {
        self.interest.is_some()
    }

    pub(crate) fn interest(&self) -> Interest {
        self.interest.unwrap_or_default()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.extension.deadline()
    }

    pub(crate) fn on_timeout(&mut self) {
        self.woken = true;
    }

    /// The connection is asked for a burst.
    pub(crate) fn on_poll(&mut self) {
        self.occasions += u64::from(!std::mem::take(&mut self.woken));
        (self.halted, self.needs_poll) = (false, false);
    }

    /// A packet has been sent or has arrived.
    pub(crate) fn on_packet(&mut self) {
        self.occasions += 1;
    }

    /// Whether a packet may go that has only the extension's frames and draws no acknowledgement.
    /// Neither the window nor the pacer limits those.
    pub(crate) fn admit_passive(&mut self, now: Instant) -> bool {
        let is_due = self.last_passive.is_none_or(|last| now >= last + PASSIVE_INTERVAL);
        if is_due {
            self.last_passive = Some(now);
        }
        is_due
    }

    pub(crate) fn takes_sending(&self) -> bool {
        self.interest.is_some_and(|interest| interest.sending)
    }

    /// A server's extension starts with the first authentic packet.
    pub(crate) fn takes_receiving(&self) -> bool {
        self.interest.is_none_or(|interest| interest.receiving || interest.rtt)
    }
}
