//! What a congestion controller is told, and what it decides.

use std::fmt::Debug;
use std::time::Instant;

use crate::rtt::Rtt;

/// Decides how much one path may have in flight, and how fast it may send.
///
/// It is called once for each burst and each ACK frame, never for each packet. Packets are known
/// by the time at which they were sent. Sizes are in bytes.
///
/// ```
/// use std::sync::Arc;
///
/// use eddy_core::TransportConfig;
/// use eddy_core::congestion::{Acked, Congestion, Controller, ControllerFactory};
///
/// /// A window that never changes, for a network that nobody else uses.
/// #[derive(Clone, Debug)]
/// struct Fixed(u64);
///
/// impl Controller for Fixed {
///     fn window(&self) -> u64 {
///         self.0
///     }
///
///     fn on_ack(&mut self, _: &Acked) {}
///
///     fn on_congestion(&mut self, _: &Congestion) {}
/// }
///
/// impl ControllerFactory for Fixed {
///     fn controller(&self, _datagram_size: u64) -> Box<dyn Controller> {
///         Box::new(self.clone())
///     }
/// }
///
/// let mut transport = TransportConfig::default();
/// transport.congestion = Arc::new(Fixed(1 << 20));
/// ```
#[allow(unused_variables)]
pub trait Controller: Send + Debug {
    /// How much may be in flight. Two datagrams always may.
    fn window(&self) -> u64;

    /// Bytes per second. The default spreads the window over four fifths of a round trip.
    fn pacing_rate(&self, rtt: &Rtt) -> u64 {
        window_rate(self.window(), rtt, 1.25)
    }

    /// A burst of `bytes` has been sent on top of `in_flight`.
    fn on_sent(&mut self, now: Instant, bytes: u64, in_flight: u64) {}

    /// There was nothing to send, although the window had room.
    fn on_idle(&mut self, in_flight: u64) {}

    /// The connection has been quiet for a while, and frees the memory that it can.
    fn shrink_to_fit(&mut self) {}

    /// An ACK frame has acknowledged new packets. Losses that it revealed were reported first.
    fn on_ack(&mut self, acked: &Acked);

    /// Packets were lost, or marked by a router.
    fn on_congestion(&mut self, congestion: &Congestion);

    /// Every packet lost since the last round of congestion began has arrived after all.
    fn on_spurious_loss(&mut self) {}

    /// The path's largest datagram has changed.
    fn on_datagram_size(&mut self, size: u64) {}

    /// The slow-start threshold, if there is such a thing. Careful Resume and an
    /// [extension](crate::extension) ask.
    fn threshold(&self) -> Option<u64> {
        None
    }

    /// The name of the state that it is in, for logs. The default tells `slow_start` from
    /// `congestion_avoidance` by the threshold.
    fn state(&self) -> &'static str {
        match self.threshold() {
            Some(threshold) if self.window() < threshold => "slow_start",
            _ => "congestion_avoidance",
        }
    }

    /// Careful Resume or an extension sets the window. Returns whether that is allowed.
    fn set_window(&mut self, bytes: u64) -> bool {
        false
    }

    /// They set the slow-start threshold too. Returns whether that is allowed.
    fn set_threshold(&mut self, bytes: u64) -> bool {
        false
    }
}

/// Makes a [`Controller`] for each path, and again when a path moves to another network.
pub trait ControllerFactory: Send + Sync + Debug {
    /// A controller for a path that starts with datagrams of `datagram_size` bytes.
    fn controller(&self, datagram_size: u64) -> Box<dyn Controller>;
}

/// What one ACK frame has newly acknowledged.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Acked {
    /// When it arrived.
    pub now: Instant,
    /// The size of the packets.
    pub bytes: u64,
    /// When the newest of them was sent.
    pub sent: Instant,
    /// What is still in flight.
    pub in_flight: u64,
    /// The round-trip time, with this frame's sample.
    pub rtt: Rtt,
    /// Whether the window has been underused since `sent`: never full, nor half full while the
    /// pacer held data back. It should then not grow (RFC 9002 §7.8).
    pub app_limited: bool,
    /// 1 on a single path, and otherwise the fastest path's part of the connection's sending rate.
    /// If each path competes as this part of a flow, together they get what the best would alone,
    /// and one flow's share of a bottleneck that they all cross (RFC 6356 §1).
    pub share: f64,
}

/// A sign of congestion.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Congestion {
    /// When it was noticed.
    pub now: Instant,
    /// When the newest packet concerned was sent.
    pub sent: Instant,
    /// The size of the packets lost. Zero for ECN.
    pub lost_bytes: u64,
    /// What is still in flight.
    pub in_flight: u64,
    /// Whether that packet was sent after the last round of congestion began, so that this is a
    /// new round (RFC 9002 §7.3.2).
    pub is_new_round: bool,
    /// What happened.
    pub cause: Cause,
}

/// The kinds of [`Congestion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Packets were lost.
    Loss,
    /// Everything was lost for several probe timeouts (RFC 9002 §7.6).
    PersistentLoss,
    /// The peer saw CE marks.
    Ecn,
}

/// RFC 9002 §7.2.
pub(crate) fn initial_window(datagram_size: u64) -> u64 {
    (10 * datagram_size).min((2 * datagram_size).max(14_720))
}

/// The rate that sends `gain` windows in a round trip (RFC 9002 §7.7).
pub(super) fn window_rate(window: u64, rtt: &Rtt, gain: f64) -> u64 {
    (gain * window as f64 / rtt.smoothed().as_secs_f64().max(1e-6)) as u64
}
