//! Asks the peer to acknowledge less often as the window grows (the ACK frequency draft).

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::wire::frame::{AckFrequency, Frame};

/// At least this many acknowledgements come in each window, to keep the controller well informed.
const ACKS_PER_WINDOW: u64 = 32;
const MAX_PACKETS_PER_ACK: u64 = 16;

#[derive(Default)]
pub(crate) struct AckRequests {
    /// The delays that the peer allows, in microseconds. Never asking for more than its
    /// `max_ack_delay` leaves the probe timeout as it is.
    delays: Option<RangeInclusive<u64>>,
    latest: Option<AckFrequency>,
    unsent: bool,
}

impl AckRequests {
    pub(crate) fn enable(&mut self, min_delay: u64, max_delay: u64) {
        self.delays = Some(min_delay..=max_delay);
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.delays.is_some()
    }

    pub(crate) fn update(&mut self, window_packets: u64, rtt: Duration) {
        let Some(delays) = &self.delays else { return };
        let wanted = (window_packets / ACKS_PER_WINDOW).clamp(2, MAX_PACKETS_PER_ACK);
        let current = self.latest.map_or(2, |request| request.threshold + 1);
        if wanted >= current * 2 || wanted * 2 <= current {
            self.latest = Some(AckFrequency {
                sequence: self.latest.map_or(0, |request| request.sequence + 1),
                threshold: wanted - 1,
                max_delay: (rtt.as_micros() as u64 / 4).clamp(*delays.start(), *delays.end()),
                reordering: 1,
            });
            self.unsent = true;
        }
    }

    pub(crate) fn on_lost(&mut self) {
        self.unsent = true;
    }

    pub(crate) fn has_frames(&self) -> bool {
        self.unsent
    }

    pub(crate) fn write_frames(&mut self, packet: &mut PacketBuilder<'_>) {
        if let Some(request) = self.latest.filter(|_| self.unsent) {
            self.unsent =
                !packet.push_tracked(Frame::AckFrequency(request), SentFrame::AckFrequency);
        }
    }
}
