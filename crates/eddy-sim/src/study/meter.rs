//! Watches what a download's two ends send.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use eddy_core::observe::{Ack, Frame, Observation, Observer, ObserverFactory, PathFrame};
use eddy_core::{ConnectionId, PacketKind, Side};

#[derive(Debug, Default)]
pub(super) struct Readings {
    /// The client's ACK frames.
    pub(super) acks: u64,
    pub(super) ranges: u64,
    pub(super) acks_at_limit: u64,
    pub(super) ack_bytes: u64,
    /// The server's STREAM frames.
    spans: Vec<Range<u64>>,
}

#[derive(Clone, Debug)]
pub(super) struct Meter {
    range_limit: u64,
    readings: Arc<Mutex<Readings>>,
}

impl Meter {
    pub(super) fn new(range_limit: u16) -> Self {
        Self { range_limit: range_limit.into(), readings: Arc::default() }
    }

    pub(super) fn readings(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `type_len` is the size of the frame's type, and of its path ID if it has one.
    fn on_ack(&self, ack: &Ack<'_>, type_len: usize) {
        let (mut readings, ranges) = (self.readings(), ack.ranges().count() as u64);
        readings.acks += 1;
        readings.ranges += ranges;
        readings.acks_at_limit += u64::from(ranges >= self.range_limit);
        readings.ack_bytes += (type_len + ack.fields_len()) as u64;
    }
}

impl Readings {
    /// How often the byte that was sent most often was sent again.
    pub(super) fn most_resends(&self) -> u64 {
        let mut edges: Vec<_> =
            self.spans.iter().flat_map(|it| [(it.start, 1), (it.end, -1)]).collect();
        edges.sort();
        let depths = edges.iter().scan(0i64, |depth, (_, step)| {
            *depth += step;
            Some(*depth)
        });
        depths.fold(1, i64::max) as u64 - 1
    }
}

impl ObserverFactory for Meter {
    fn observer(&self, side: Side, _: ConnectionId, _: Instant) -> Option<Box<dyn Observer>> {
        Some(Box::new(End(self.clone(), side)))
    }
}

struct End(Meter, Side);

impl Observer for End {
    fn observe(&mut self, _: Instant, observation: &Observation<'_>) {
        let (Observation::PacketSent(packet), Self(meter, side)) = (observation, self) else {
            return;
        };
        for frame in packet.frames().filter(|_| packet.kind == PacketKind::OneRtt) {
            match (frame, *side) {
                (Frame::Ack(ack), Side::Client) => meter.on_ack(&ack, 1),
                (Frame::Path(_, PathFrame::Ack(ack)), Side::Client) => meter.on_ack(&ack, 2),
                (Frame::Stream(span, _), Side::Server) => {
                    meter.readings().spans.push(span.offset..span.offset + u64::from(span.len));
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_frames_are_resends_and_neighbours_are_not() {
        let most = |spans: &[Range<u64>]| {
            Readings { spans: spans.into(), ..Readings::default() }.most_resends()
        };
        assert_eq!([most(&[0..5, 5..9]), most(&[0..5, 4..9, 3..6, 7..8])], [0, 2]);
    }
}
