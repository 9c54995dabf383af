//! When a connection calls its [extension](crate::extension), and what a failure leads to.

mod host;

use std::time::Instant;

use super::lifecycle::CloseFrame;
use super::state::State;
use crate::error::ConnectionError;
use crate::extension::{Extension, ExtensionError, Interest, View};
use crate::io::Transmit;
use crate::observe::Parameters;
use crate::packet::record::SentFrame;

pub(super) fn interest(state: &State) -> Interest {
    state.extension.as_ref().map(|it| it.interest()).unwrap_or_default()
}

/// A packet has been sent or has arrived.
pub(super) fn count_packet(state: &mut State) {
    state.extension.iter_mut().for_each(|it| it.on_packet());
}

/// Runs a hook, whose view is of the path at `path`. `None` if there is no extension any more.
pub(super) fn call<T>(
    state: &mut State,
    path: usize,
    now: Instant,
    hook: impl FnOnce(&mut dyn Extension, &mut View<'_>) -> Result<T, ExtensionError>,
) -> Option<T> {
    let mut attached = state.extension.take()?;
    match attached.call(state, path, now, hook) {
        Ok(result) => {
            // Only a packet that is offered to it could satisfy the wish.
            state.extension_frames.wants_packet &= attached.takes_sending();
            state.extension = Some(attached);
            Some(result)
        }
        Err(error) => {
            let close_frame = CloseFrame::Transport(error.code(), "an extension failed");
            state.close(ConnectionError::Extension(error), Some(close_frame), now);
            None
        }
    }
}

/// Like [`call`], for what belongs to no path.
pub(super) fn call_on_primary<T>(
    state: &mut State,
    now: Instant,
    hook: impl FnOnce(&mut dyn Extension, &mut View<'_>) -> Result<T, ExtensionError>,
) -> Option<T> {
    call(state, state.paths.primary_index(), now, hook)
}

/// Does nothing the second time.
pub(super) fn start(state: &mut State, now: Instant) {
    if state.extension.as_ref().is_some_and(|it| !it.has_started()) {
        call_on_primary(state, now, |extension, view| extension.start(view));
    }
}

pub(super) fn on_peer_parameters(state: &mut State, now: Instant) {
    let encoded = state.extension.as_ref().and(state.handshake.peer_params_encoded());
    let Some(encoded) = encoded.map(Vec::from) else { return };
    let all: Vec<_> = Parameters { sender: !state.side(), encoded: &encoded }.iter().collect();
    call_on_primary(state, now, |extension, view| extension.on_peer_parameters(view, &all));
}

#[inline]
pub(super) fn deadline(state: &State) -> Option<Instant> {
    state.extension.as_ref()?.deadline()
}

pub(super) fn expire(state: &mut State, now: Instant) {
    if deadline(state).is_some_and(|deadline| deadline <= now) {
        state.extension.iter_mut().for_each(|it| it.on_timeout());
        call_on_primary(state, now, |extension, view| extension.on_timeout(view));
    }
}

/// Recovery cannot call the extension from its depths, so it leaves these for later.
pub(super) fn report_outcomes(state: &mut State, now: Instant) {
    let mut outcomes = std::mem::take(&mut state.extension_frames.outcomes);
    for (token, lost) in outcomes.drain(..) {
        call_on_primary(state, now, |extension, view| extension.on_fate(view, token, lost));
    }
    state.extension_frames.outcomes = outcomes;
}

/// Follows a packet that the extension was offered. If the packet, whose frames are in
/// `state.records`, is not sent after all, the extension's frames in it are lost.
pub(super) fn after_packet(state: &mut State, is_sent: bool, now: Instant) {
    if is_sent {
        return count_packet(state);
    }
    let (mut records, waits) =
        (std::mem::take(&mut state.records), state.extension_frames.wants_packet);
    for record in records.drain(..) {
        if let SentFrame::Extension(token) = record {
            call_on_primary(state, now, |extension, view| extension.on_fate(view, token, true));
        }
    }
    state.records = records;
    // If that earned it a packet, every poll would yield one.
    state.extension_frames.wants_packet &= waits;
}

#[inline(never)]
pub(super) fn around_transmit(
    state: &mut State,
    now: Instant,
    mut transmit: impl FnMut(&mut State) -> Option<Transmit>,
) -> Option<Transmit> {
    state.extension.iter_mut().for_each(|it| it.on_poll());
    report_outcomes(state, now);
    // If the extension fails meanwhile, there is a close to send.
    let sent = transmit(state).or_else(|| state.extension.is_none().then(|| transmit(state))?)?;
    state.extension.iter_mut().for_each(|it| it.turn = it.turn.wrapping_add(1));
    Some(sent)
}
