//! What an ACK frame newly acknowledges, and who hears of it.

use std::time::{Duration, Instant};

use super::log::{SentPacket, SentPackets};
use crate::packet::record::SentFrame;
use crate::types::{Epoch, MIN_DATAGRAM, PathId};
use crate::wire::ack::Ack;
use crate::wire::frame::StreamSpan;

/// Hears what became of frames. Retransmission is the connection's business, not the path's.
pub(crate) trait AckLossHandler {
    fn on_acked(&mut self, epoch: Epoch, frame: SentFrame);
    fn on_lost(&mut self, epoch: Epoch, frame: SentFrame);
    fn on_packet_lost(&mut self, epoch: Epoch, number: u64);
}

/// An ACK frame, and what is known about it.
#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    pub(crate) epoch: Epoch,
    pub(crate) ack: &'a Ack<'a>,
    /// The peer's delay, already limited to what it promised.
    pub(crate) delay: Duration,
    /// The path on which it came.
    pub(crate) via: PathId,
    /// Whether it covers other paths' packets too.
    pub(crate) shared: bool,
}

/// What one ACK frame newly acknowledges.
#[derive(Default)]
pub(super) struct Delivery {
    pub(super) bytes: u64,
    pub(super) any_eliciting: bool,
    pub(super) ecn_marked: u64,
    /// The number of the newest packet, and when it was sent.
    pub(super) newest: Option<(u64, Instant)>,
    /// The same among those above the minimum size.
    pub(super) newest_large: Option<(u64, Instant)>,
    /// The size of the MTU probe, if one was among them.
    pub(super) mtu_probe: Option<usize>,
}

impl Delivery {
    /// Marks the packets of `ack` in the `log`, and tells the `owner` of their frames.
    pub(super) fn take(
        log: &mut SentPackets,
        epoch: Epoch,
        ack: &Ack<'_>,
        owner: &mut impl AckLossHandler,
    ) -> Self {
        let mut delivery = Self::default();
        for range in ack.ranges() {
            // Neighbouring packets mostly continue one stream, which then hears of them at once.
            let mut run: Option<StreamSpan> = None;
            let on_frame = |frame: &SentFrame| match *frame {
                SentFrame::Stream(span) if run.as_mut().is_some_and(|run| run.absorb(span)) => {}
                SentFrame::Stream(span) => {
                    run.replace(span)
                        .into_iter()
                        .for_each(|done| owner.on_acked(epoch, SentFrame::Stream(done)));
                }
                other => owner.on_acked(epoch, other),
            };
            log.acknowledge(range, |packet| delivery.add(packet), on_frame);
            run.into_iter().for_each(|done| owner.on_acked(epoch, SentFrame::Stream(done)));
        }
        delivery
    }

    #[inline]
    fn add(&mut self, packet: &SentPacket) {
        self.bytes += u64::from(packet.size);
        self.any_eliciting |= packet.ack_eliciting;
        self.ecn_marked += u64::from(packet.ecn_marked);
        let keep_newer = |newest: &mut Option<(u64, Instant)>| {
            if newest.is_none_or(|(number, _)| number < packet.number) {
                *newest = Some((packet.number, packet.time));
            }
        };
        keep_newer(&mut self.newest);
        if usize::from(packet.size) > MIN_DATAGRAM {
            keep_newer(&mut self.newest_large);
            self.mtu_probe = packet.mtu_probe.then_some(packet.size.into()).or(self.mtu_probe);
        }
    }
}
