//! How a connection holds its extension and calls it.

use std::any::Any;
use std::time::{Duration, Instant};

use super::{Extension, ExtensionError, Interest, View};
use crate::config::TransportConfig;
use crate::connection::Connection;
use crate::connection::lifecycle::Farewell;
use crate::connection::state::State;
use crate::error::ConnectionError;
use crate::io::Transmit;
use crate::packet::record::SentFrame;
use crate::wire::cursor::{Forward, Reader};

/// The least time between packets that are neither needed nor acknowledged.
const PASSIVE_INTERVAL: Duration = Duration::from_millis(1);

pub(in crate::connection) struct Link {
    extension: Box<dyn Extension>,
    /// `None` until it has started.
    interest: Option<Interest>,
    /// Which path goes first. If the extension halts after each packet, one would take them all.
    pub(in crate::connection) turn: usize,
    /// Whether the extension has ended the burst that is being made.
    pub(in crate::connection) halted: bool,
    /// See [`View::occasions`].
    occasions: u64,
    /// Whether its own timer has caused the next poll.
    woken: bool,
    last_passive: Option<Instant>,
}

impl Link {
    pub(in crate::connection) fn new(config: &TransportConfig) -> Option<Box<Self>> {
        let extension = config.extension.as_ref()?.extension()?;
        Some(Box::new(Self {
            extension,
            interest: None,
            turn: 0,
            halted: false,
            occasions: 0,
            woken: false,
            last_passive: None,
        }))
    }

    /// Whether a packet may go that has only the extension's frames and draws no acknowledgement.
    /// Neither the window nor the pacer limits those.
    pub(super) fn admit_passive(&mut self, now: Instant) -> bool {
        let is_due = self.last_passive.is_none_or(|last| now >= last + PASSIVE_INTERVAL);
        if is_due {
            self.last_passive = Some(now);
        }
        is_due
    }

    pub(in crate::connection) fn takes_sending(&self) -> bool {
        self.interest.is_some_and(|interest| interest.sending)
    }

    /// A server's extension starts with the first authentic packet.
    pub(in crate::connection) fn takes_receiving(&self) -> bool {
        self.interest.is_none_or(|interest| interest.receiving || interest.rtt)
    }
}

pub(super) fn interest(state: &State) -> Interest {
    state.extension.as_ref().and_then(|link| link.interest).unwrap_or_default()
}

/// A packet has been sent or has arrived.
pub(super) fn count_packet(state: &mut State) {
    state.extension.iter_mut().for_each(|link| link.occasions += 1);
}

/// Runs a hook, whose view is of the path at `path`. `None` if there is no extension any more.
pub(super) fn call<T>(
    state: &mut State,
    path: usize,
    now: Instant,
    hook: impl FnOnce(&mut dyn Extension, &mut View<'_>) -> Result<T, ExtensionError>,
) -> Option<T> {
    let mut link = state.extension.take()?;
    let (starting, occasions) = (link.interest.is_none(), link.occasions);
    match hook(&mut *link.extension, &mut View { state, path, now, starting, occasions }) {
        Ok(result) => {
            let interest = link.interest.insert(link.extension.interest());
            // Only a packet that is offered to it could satisfy the wish.
            state.sources.extension_waits &= interest.sending;
            state.extension = Some(link);
            Some(result)
        }
        Err(error) => {
            let farewell = Farewell::Transport(error.code(), "an extension failed");
            state.close(ConnectionError::Extension(error), Some(farewell), now);
            None
        }
    }
}

/// Like [`call`], for what belongs to no path.
fn call_on_primary<T>(
    state: &mut State,
    now: Instant,
    hook: impl FnOnce(&mut dyn Extension, &mut View<'_>) -> Result<T, ExtensionError>,
) -> Option<T> {
    call(state, state.paths.primary_index(), now, hook)
}

/// Does nothing the second time.
pub(in crate::connection) fn start(state: &mut State, now: Instant) {
    if state.extension.as_ref().is_some_and(|link| link.interest.is_none()) {
        call_on_primary(state, now, |extension, view| extension.start(view));
    }
}

pub(in crate::connection) fn on_peer_parameters(state: &mut State, now: Instant) {
    let encoded = state.extension.as_ref().and(state.sources.handshake.peer_params_encoded());
    let Some(encoded) = encoded.map(Vec::from) else { return };
    let mut reader = Forward::new(&encoded);
    let all: Vec<_> =
        std::iter::from_fn(|| reader.varint().ok().zip(reader.counted().ok())).collect();
    call_on_primary(state, now, |extension, view| extension.on_peer_parameters(view, &all));
}

#[inline]
pub(in crate::connection) fn deadline(state: &State) -> Option<Instant> {
    state.extension.as_ref()?.extension.deadline()
}

pub(in crate::connection) fn expire(state: &mut State, now: Instant) {
    if deadline(state).is_some_and(|deadline| deadline <= now) {
        state.extension.iter_mut().for_each(|link| link.woken = true);
        call_on_primary(state, now, |extension, view| extension.on_timeout(view));
    }
}

/// Recovery cannot call the extension from its depths, so it leaves these for later.
pub(super) fn report_fates(state: &mut State, now: Instant) {
    let mut fates = std::mem::take(&mut state.sources.extension_fates);
    for (token, lost) in fates.drain(..) {
        call_on_primary(state, now, |extension, view| extension.on_fate(view, token, lost));
    }
    state.sources.extension_fates = fates;
}

/// The packet in `state.records` is not sent after all, so the extension's frames in it are lost.
pub(super) fn take_back(state: &mut State, now: Instant) {
    let (mut records, waits) = (std::mem::take(&mut state.records), state.sources.extension_waits);
    for record in records.drain(..) {
        if let SentFrame::Extension(token) = record {
            call_on_primary(state, now, |extension, view| extension.on_fate(view, token, true));
        }
    }
    state.records = records;
    // If that earned it a packet, every poll would yield one.
    state.sources.extension_waits &= waits;
}

#[inline(never)]
pub(in crate::connection) fn around_transmit(
    state: &mut State,
    now: Instant,
    mut transmit: impl FnMut(&mut State) -> Option<Transmit>,
) -> Option<Transmit> {
    if let Some(link) = &mut state.extension {
        link.occasions += u64::from(!std::mem::take(&mut link.woken));
        link.halted = false;
    }
    report_fates(state, now);
    // If the extension fails meanwhile, there is a close to send.
    let sent = transmit(state).or_else(|| state.extension.is_none().then(|| transmit(state))?)?;
    state.extension.iter_mut().for_each(|link| link.turn = link.turn.wrapping_add(1));
    Some(sent)
}

/// Using [an extension](crate::extension).
impl Connection {
    /// Lets the application act on this connection's extension, also after the connection's end.
    /// `None` if there is no `E`, or if `action` fails, which closes the connection.
    pub fn with_extension<E: Extension, T>(
        &mut self,
        now: Instant,
        action: impl FnOnce(&mut E, &mut View<'_>) -> Result<T, ExtensionError>,
    ) -> Option<T> {
        call_on_primary(&mut self.state, now, |extension, view| {
            let extension = (extension as &mut dyn Any).downcast_mut();
            extension.map(|extension| action(extension, view)).transpose()
        })?
    }
}
