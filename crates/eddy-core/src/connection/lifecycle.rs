//! How a connection stays alive and how it ends (RFC 9000 §10).

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::config::TransportConfig;
use crate::error::{ConnectionError, ErrorCode};
use crate::types::{PacketKind, VarInt, earliest};
use crate::wire::frame::Frame;

/// A reason is cut to this length, so that every packet of a coalesced close has room for it.
const MAX_REASON: usize = 256;

/// A connection that receives nothing for this long, and for three probe timeouts, is at rest. Soon,
/// so that connections that begin in a burst reuse each other's memory.
const REST_AFTER: Duration = Duration::from_millis(250);

/// The CONNECTION_CLOSE frame that we send.
#[derive(Clone, Debug)]
pub(super) enum CloseFrame {
    Transport(ErrorCode, &'static str),
    Application(VarInt, Bytes),
}

impl CloseFrame {
    pub(super) fn application(code: VarInt, reason: &[u8]) -> Self {
        Self::Application(code, Bytes::copy_from_slice(&reason[..reason.len().min(MAX_REASON)]))
    }

    /// RFC 9000 §10.2.3: an application's words do not go in packets that others can read.
    pub(super) fn frame(&self, kind: PacketKind) -> Frame<'_> {
        let transport = |code, reason| Frame::TransportClose { code, frame_type: 0, reason };
        match (self, kind) {
            (Self::Transport(code, reason), _) => transport(*code, reason.as_bytes()),
            (Self::Application(code, reason), PacketKind::OneRtt) => {
                Frame::ApplicationClose { code: *code, reason }
            }
            (Self::Application(..), _) => transport(ErrorCode::APPLICATION_ERROR, b""),
        }
    }
}

/// A close that waits until the peer has acknowledged what was written.
#[derive(Debug)]
pub(super) struct DeferredClose {
    pub(super) frame: CloseFrame,
    pub(super) deadline: Option<Instant>,
}

#[derive(Debug)]
enum State {
    Open,
    /// We have closed, and say so again if the peer seems not to know.
    Closing {
        until: Instant,
        batches: u32,
    },
    /// The peer knows.
    Draining {
        until: Instant,
    },
    Drained,
}

#[derive(Debug)]
pub(super) struct Lifecycle {
    state: State,
    error: Option<ConnectionError>,
    close_frame: Option<CloseFrame>,
    close_due: bool,
    deferred_close: Option<Box<DeferredClose>>,
    handshake_deadline: Option<Instant>,
    idle_timeout: Option<Duration>,
    keep_alive: Option<Duration>,
    last_activity: Instant,
    /// Whether an ack-eliciting packet has been sent, or is due, since one was last received.
    awaiting_reply: bool,
    resting: bool,
    /// When a rest was last broken by a packet that counted for nothing.
    disturbed: Instant,
}

impl Lifecycle {
    pub(super) fn new(config: &TransportConfig, now: Instant) -> Self {
        Self {
            state: State::Open,
            error: None,
            close_frame: None,
            close_due: false,
            deferred_close: None,
            handshake_deadline: now.checked_add(config.handshake_timeout),
            idle_timeout: config.idle_timeout,
            keep_alive: config.keep_alive,
            last_activity: now,
            awaiting_reply: false,
            resting: false,
            disturbed: now,
        }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether packets are still of interest.
    pub(super) fn is_listening(&self) -> bool {
        matches!(self.state, State::Open | State::Closing { .. })
    }

    /// Whether there is nothing left to tell the peer.
    pub(super) fn is_silent(&self) -> bool {
        !self.is_listening() && !self.close_due
    }

    pub(super) fn is_drained(&self) -> bool {
        matches!(self.state, State::Drained)
    }

    pub(super) fn is_resting(&self) -> bool {
        self.resting
    }

    pub(super) fn error(&self) -> Option<&ConnectionError> {
        self.error.as_ref()
    }

    pub(super) fn on_peer_idle_timeout(&mut self, millis: u64) {
        self.idle_timeout =
            earliest(self.idle_timeout, (millis > 0).then(|| Duration::from_millis(millis)));
    }

    /// No sooner, or a server that withholds HANDSHAKE_DONE could have probes pile up for ever.
    pub(super) fn on_handshake_confirmed(&mut self) {
        self.handshake_deadline = None;
    }

    /// A duplicate or a forgery has needed the ciphers, which another rest is to free again.
    pub(super) fn on_unauthenticated(&mut self, now: Instant) {
        if std::mem::take(&mut self.resting) {
            self.disturbed = now;
        }
    }

    pub(super) fn on_received(&mut self, now: Instant) {
        (self.last_activity, self.awaiting_reply, self.resting) = (now, false, false);
        if let State::Closing { batches, .. } = &mut self.state {
            // RFC 9000 §10.2.1: answers become ever rarer.
            *batches = batches.saturating_add(1);
            self.close_due |= batches.is_power_of_two();
        }
    }

    /// The clock has stood still for `duration`, so every deadline comes that much sooner.
    pub(super) fn on_suspend(&mut self, duration: Duration) {
        let until = match &mut self.state {
            State::Closing { until, .. } | State::Draining { until } => Some(until),
            State::Open | State::Drained => None,
        };
        let times = [Some(&mut self.last_activity), self.handshake_deadline.as_mut(), until];
        for time in times.into_iter().flatten() {
            *time = time.checked_sub(duration).unwrap_or(*time);
        }
    }

    /// RFC 9000 §10.1.
    pub(super) fn on_eliciting_sent(&mut self, now: Instant) {
        if !std::mem::replace(&mut self.awaiting_reply, true) {
            self.last_activity = now;
        }
    }

    /// Ends an open connection, and has `close_frame` sent until the peer answers or `until`.
    pub(super) fn close(
        &mut self,
        error: ConnectionError,
        close_frame: Option<CloseFrame>,
        until: Instant,
    ) {
        self.close_due = close_frame.is_some();
        self.state =
            if self.close_due { State::Closing { until, batches: 0 } } else { State::Drained };
        (self.error, self.close_frame) = (Some(error), close_frame);
    }

    pub(super) fn defer_close(&mut self) -> &mut DeferredClose {
        let frame = CloseFrame::application(VarInt::default(), b"");
        self.deferred_close.get_or_insert_with(|| Box::new(DeferredClose { frame, deadline: None }))
    }

    #[inline]
    pub(super) fn has_deferred_close(&self) -> bool {
        self.deferred_close.is_some() && self.is_open()
    }

    pub(super) fn take_deferred_close(&mut self) -> Option<CloseFrame> {
        self.deferred_close.take().map(|close| close.frame)
    }

    fn close_deadline(&self) -> Option<Instant> {
        self.deferred_close.as_ref()?.deadline
    }

    /// The peer is known to have closed too. A CONNECTION_CLOSE that is due is still sent, once.
    pub(super) fn drain(&mut self) {
        if let State::Closing { until, .. } = self.state {
            self.state = State::Draining { until };
        }
    }

    pub(super) fn take_close_frame(&mut self) -> Option<CloseFrame> {
        std::mem::take(&mut self.close_due).then(|| self.close_frame.clone()).flatten()
    }

    pub(super) fn idle_deadline(&self, pto: Duration) -> Option<Instant> {
        self.last_activity.checked_add(self.idle_timeout?.max(3 * pto))
    }

    /// While a packet awaits its reply, loss recovery keeps the connection alive.
    fn keep_alive_deadline(&self) -> Option<Instant> {
        let interval = self
            .keep_alive
            .filter(|_| !self.awaiting_reply && self.handshake_deadline.is_none())?;
        self.last_activity
            .checked_add(self.idle_timeout.map_or(interval, |idle| interval.min(idle / 2)))
    }

    fn rest_deadline(&self, pto: Duration) -> Option<Instant> {
        let is_awake = !self.resting && self.handshake_deadline.is_none();
        self.last_activity
            .max(self.disturbed)
            .checked_add(is_awake.then(|| REST_AFTER.max(3 * pto))?)
    }

    pub(super) fn deadline(&self, pto: Duration) -> Option<Instant> {
        match self.state {
            State::Open => earliest(
                earliest(self.idle_deadline(pto), self.keep_alive_deadline()),
                earliest(
                    earliest(self.handshake_deadline, self.close_deadline()),
                    self.rest_deadline(pto),
                ),
            ),
            State::Closing { until, .. } | State::Draining { until } => Some(until),
            State::Drained => None,
        }
    }

    pub(super) fn on_timeout(&mut self, pto: Duration, now: Instant) -> Option<Expiry> {
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        if !passed(self.deadline(pto)) {
            None
        } else if !self.is_open() {
            (self.state, self.close_due) = (State::Drained, false);
            None
        } else if passed(self.close_deadline()) {
            Some(Expiry::Close)
        } else if self.handshake_deadline.is_some() {
            Some(Expiry::Dead(ConnectionError::HandshakeTimedOut))
        } else if passed(self.idle_deadline(pto)) {
            Some(Expiry::Dead(ConnectionError::TimedOut))
        } else if passed(self.keep_alive_deadline()) {
            self.on_eliciting_sent(now);
            Some(Expiry::KeepAlive)
        } else {
            self.resting = true;
            Some(Expiry::Rest)
        }
    }
}

pub(super) enum Expiry {
    KeepAlive,
    Rest,
    /// The deferred close can wait no longer.
    Close,
    Dead(ConnectionError),
}
