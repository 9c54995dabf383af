//! Asks the peer to acknowledge less often as the window grows, and not to hurry for reordering
//! that loss detection tolerates (the ACK frequency draft).

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::wire::frame::{AckFrequency, Frame};

/// At least this many acknowledgements come in each window, to keep the controller well informed.
const ACKS_PER_WINDOW: u64 = 32;
const MAX_PACKETS_PER_ACK: u64 = 32;

/// What a path's recovery needs of the peer's acknowledgements.
#[derive(Clone, Copy)]
pub(crate) struct AckNeeds {
    pub(crate) window_packets: u64,
    pub(crate) rtt: Duration,
    /// The packet threshold of loss detection, if reordering has raised it. Until then every gap
    /// is reported at once, which the last packets of a response depend on.
    pub(crate) packet_threshold: Option<u64>,
}

impl AckNeeds {
    /// What satisfies both.
    pub(crate) fn strictest(self, other: Self) -> Self {
        Self {
            window_packets: self.window_packets.min(other.window_packets),
            rtt: self.rtt.min(other.rtt),
            packet_threshold: self.packet_threshold.min(other.packet_threshold),
        }
    }
}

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

    pub(crate) fn update(&mut self, needs: AckNeeds) {
        let Some(delays) = &self.delays else { return };
        let wanted = (needs.window_packets / ACKS_PER_WINDOW).clamp(2, MAX_PACKETS_PER_ACK);
        let reordering = needs.packet_threshold.unwrap_or(1);
        let (current, told) = self.latest.map_or((2, 1), |it| (it.threshold + 1, it.reordering));
        // A larger threshold than ours would delay loss detection. A smaller one only costs ACKs.
        let is_outdated = reordering < told || reordering >= told * 2;
        if wanted >= current * 2 || wanted * 2 <= current || is_outdated {
            let max_delay = needs.rtt.as_micros() as u64 / 4;
            self.latest = Some(AckFrequency {
                sequence: self.latest.map_or(0, |request| request.sequence + 1),
                threshold: wanted - 1,
                max_delay: max_delay.clamp(*delays.start(), *delays.end()),
                reordering,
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
