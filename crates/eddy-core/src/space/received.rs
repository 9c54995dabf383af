//! Which packets have arrived, and when to say so (RFC 9000 §13.2).

use std::ops::Range;
use std::time::{Duration, Instant};

use super::history::ReceivedPacketHistory;
use super::report_counts::AckRangeReportCounts;
use crate::ack_policy::{AckPolicy, Horizon, RangeOrder};
use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::types::{Ecn, PathId};
use crate::wire::ack::{EcnCounts, OutgoingAck};
use crate::wire::frame::AckFrequency;

/// The default of `max_ack_delay`, which Eddy therefore need not announce.
const MAX_ACK_DELAY: Duration = Duration::from_millis(25);
/// What timers can keep to.
pub(crate) const MIN_ACK_DELAY: Duration = Duration::from_millis(1);
/// The default of `ack_delay_exponent`.
pub(crate) const ACK_DELAY_EXPONENT: u32 = 3;

/// How many ranges are remembered: for one path, and where several share the space.
const MAX_RANGES_KEPT: usize = 1024;
const MAX_SHARED_RANGES_KEPT: usize = 4096;
/// How many ranges an ACK frame has: at most, and while those cover all recent arrivals.
const MAX_RANGES_SENT: usize = 256;
const USUAL_RANGES_SENT: usize = 64;

#[derive(Debug)]
pub(crate) struct Received {
    memory: ReceivedPacketHistory,
    /// The peer is known to have our acknowledgement of everything below.
    confirmed_below: u64,
    /// The lowest packet that has come out of order since the last acknowledgement.
    lowest_late: u64,
    /// One more than the largest number that we have acknowledged.
    reported_end: u64,
    largest_arrival: Option<Instant>,
    ecn: Option<EcnCounts>,
    owed: Option<PendingAcks>,
    policy: AckFrequency,
    /// Whether gaps are normal here, and so no reason to hurry.
    gaps_are_normal: bool,
    max_ranges: usize,
    /// How many of the highest ranges hold the recent arrivals, with a margin. It decays.
    recent_ranges: u16,
    tally: Option<Box<AckRangeReportCounts>>,
}

/// Ack-eliciting packets that have not been acknowledged.
#[derive(Debug)]
struct PendingAcks {
    since: Instant,
    packets: u64,
    urgent: bool,
}

impl Received {
    /// Acknowledges every second packet, until the peer asks for something else.
    pub(super) fn new(settings: AckPolicy) -> Self {
        let max_delay = settings.max_delay.clamp(MIN_ACK_DELAY, MAX_ACK_DELAY).as_micros() as u64;
        Self {
            memory: ReceivedPacketHistory::new(settings.horizon, MAX_RANGES_KEPT),
            confirmed_below: 0,
            lowest_late: u64::MAX,
            reported_end: 0,
            largest_arrival: None,
            ecn: None,
            owed: None,
            policy: AckFrequency { sequence: 0, threshold: 1, max_delay, reordering: 1 },
            gaps_are_normal: false,
            max_ranges: usize::from(settings.max_ranges).clamp(1, MAX_RANGES_SENT),
            recent_ranges: 0,
            tally: (settings.order == RangeOrder::Oldest).then(Box::default),
        }
    }

    /// Acknowledges every packet, and has no horizon.
    pub(crate) fn for_handshake() -> Self {
        let horizon = Horizon::Packets(u64::MAX);
        let mut received = Self::new(AckPolicy { horizon, ..AckPolicy::default() });
        received.policy.threshold = 0;
        received
    }

    pub(super) fn expect_reordering(&mut self) {
        (self.gaps_are_normal, self.memory.capacity) = (true, MAX_SHARED_RANGES_KEPT);
        self.policy.reordering = 0;
    }

    /// One more than the largest number so far.
    #[inline]
    pub(crate) fn expected(&self) -> u64 {
        self.memory.expected()
    }

    pub(crate) fn is_duplicate(&self, number: u64) -> bool {
        self.memory.contains(number)
    }

    /// Takes new packets that arrived one after another.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        numbers: Range<u64>,
        eliciting: bool,
        ecn: Option<Ecn>,
        now: Instant,
    ) {
        let (expected, first, count) =
            (self.expected(), numbers.start, numbers.end - numbers.start);
        self.memory.numbers.insert(numbers.clone());
        if first >= expected {
            self.largest_arrival = Some(now);
        }
        if first != expected || self.tally.is_some() {
            self.on_unusual_arrival(numbers);
        }
        if let Some(mark) = ecn {
            self.ecn.get_or_insert_default().count(mark, count);
        }
        if eliciting {
            let urgent = ecn == Some(Ecn::Ce) || self.shows_reordering(first, expected);
            let pending_acks =
                self.owed.get_or_insert(PendingAcks { since: now, packets: 0, urgent });
            pending_acks.packets += count;
            pending_acks.urgent |= urgent || pending_acks.packets > self.policy.threshold;
        }
    }

    #[inline(never)]
    fn on_unusual_arrival(&mut self, numbers: Range<u64>) {
        self.confirmed_below = self.confirmed_below.min(numbers.start);
        self.lowest_late = self.lowest_late.min(numbers.start);
        self.memory.keep_within_capacity();
        if let Some(tally) = &mut self.tally {
            numbers.for_each(|number| tally.on_arrival(number));
        }
    }

    /// Whether the sender could now declare a packet lost, or has wrongly done so.
    #[inline]
    fn shows_reordering(&self, number: u64, expected: u64) -> bool {
        match self.policy.reordering {
            0 => false,
            1 => number != expected,
            threshold => {
                let undecided =
                    self.reported_end.saturating_sub(threshold).max(self.memory.floor());
                let first_missing = self.memory.numbers.first_missing(undecided);
                number < undecided || first_missing + threshold < self.expected()
            }
        }
    }

    /// Acknowledges the packet being processed at once.
    pub(crate) fn hurry(&mut self, now: Instant) {
        self.owed.get_or_insert(PendingAcks { since: now, packets: 0, urgent: true }).urgent = true;
    }

    pub(super) fn check(request: AckFrequency) -> Result<(), TransportError> {
        match (MIN_ACK_DELAY.as_micros() as u64..1000 << 14).contains(&request.max_delay) {
            true => Ok(()),
            false => Err(ErrorCode::PROTOCOL_VIOLATION.because("invalid requested ACK delay")),
        }
    }

    pub(super) fn follow(&mut self, request: AckFrequency) {
        let reordering = if self.gaps_are_normal { 0 } else { request.reordering };
        self.policy = AckFrequency { reordering, ..request };
    }

    /// The peer has seen our acknowledgement up to `largest` (RFC 9000 §13.2.4).
    pub(crate) fn on_ack_acked(&mut self, largest: u64) {
        self.confirmed_below = self.confirmed_below.max(largest.min(self.lowest_late));
    }

    #[inline]
    pub(crate) fn is_owed(&self) -> bool {
        self.owed.is_some()
    }

    /// Whether an acknowledgement is worth a packet of its own.
    #[inline]
    pub(crate) fn is_ack_due(&self) -> bool {
        self.owed.as_ref().is_some_and(|pending_acks| pending_acks.urgent)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let pending_acks = self.owed.as_ref().filter(|pending_acks| !pending_acks.urgent)?;
        // A timer may fire up to its granularity late.
        let delay = Duration::from_micros(self.policy.max_delay);
        Some(pending_acks.since + delay.saturating_sub(MIN_ACK_DELAY).max(delay / 2))
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.hurry(now);
        }
    }

    /// How many ranges the next ACK frame should have. A large batch with losses, or a late packet,
    /// can lie deeper than usual. It is then reported several times, since ACKs get lost too.
    fn ranges_to_report(&mut self) -> usize {
        let numbers = &self.memory.numbers;
        if numbers.len() <= USUAL_RANGES_SENT || self.tally.is_some() {
            return self.max_ranges;
        }
        let lowest_new = self.lowest_late.min(self.reported_end);
        let highest = numbers.iter().rev().take(self.max_ranges);
        let depth = highest.take_while(|range| range.end > lowest_new).count() as u16;
        self.recent_ranges = (self.recent_ranges - self.recent_ranges.div_ceil(8)).max(4 * depth);
        usize::from(self.recent_ranges).max(USUAL_RANGES_SENT).min(self.max_ranges)
    }

    /// Adds an ACK frame with as many ranges as fit, and returns its largest number.
    pub(super) fn report(
        &mut self,
        packet: &mut PacketBuilder<'_>,
        path: Option<PathId>,
        now: Instant,
    ) -> Option<u64> {
        let delay = now.saturating_duration_since(self.largest_arrival?);
        let (delay, ecn) = (delay.as_micros() as u64 >> ACK_DELAY_EXPONENT, self.ecn);
        let wanted = self.ranges_to_report();
        let (numbers, floor) = (&self.memory.numbers, self.memory.floor());
        let push = |count: &usize| match &mut self.tally {
            None => {
                let news = numbers.iter().rev().take_while(|it| it.end > self.confirmed_below);
                packet.push_passive(&OutgoingAck { path, ranges: news.take(*count), delay, ecn })
            }
            Some(tally) => {
                let chosen = tally.select(numbers, *count);
                let ranges = chosen.iter().cloned();
                let fits = packet.push_passive(&OutgoingAck { path, ranges, delay, ecn });
                tally.on_reported(if fits { &chosen } else { &[] }, floor);
                fits
            }
        };
        [wanted, wanted.min(USUAL_RANGES_SENT), wanted.min(8), 1].into_iter().find(push)?;
        (self.owed, self.reported_end, self.lowest_late) = (None, self.expected(), u64::MAX);
        self.memory.on_reported(now);
        Some(self.reported_end - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The packets after which an acknowledgement is due.
    fn acknowledged_after(mut received: Received, numbers: &[u64]) -> Vec<u64> {
        let now = Instant::now();
        let due = |&number: &u64| {
            received.insert(number..number + 1, true, None, now);
            let due = received.is_ack_due();
            if due {
                (received.owed, received.reported_end) = (None, received.expected());
            }
            due
        };
        numbers.iter().copied().filter(due).collect()
    }

    #[test]
    fn every_second_packet_and_every_gap_is_acknowledged() {
        assert_eq!(
            acknowledged_after(Received::new(AckPolicy::default()), &[0, 1, 2, 3, 5, 4, 6]),
            [1, 3, 5, 4]
        );
    }

    #[test]
    fn a_late_packet_is_reported_several_times_however_many_gaps_follow_it() {
        let (mut received, now) = (Received::new(AckPolicy::default()), Instant::now());
        let mut ranges_after = |number: u64| {
            received.insert(number..number + 1, true, None, now);
            let count = received.ranges_to_report();
            (received.reported_end, received.lowest_late) = (received.expected(), u64::MAX);
            count
        };
        assert_eq!((0..200).map(|n| ranges_after(2 * n)).last(), Some(64));
        assert_eq!(ranges_after(101), 256);
        let later: Vec<_> = (200..230).map(|n| ranges_after(2 * n)).collect();
        assert!(later[..8].iter().all(|&count| count > 160) && later[29] == 64, "{later:?}");
    }

    #[test]
    fn a_reordering_threshold_works_as_in_the_drafts_example() {
        let mut received = Received::new(AckPolicy::default());
        let request = AckFrequency { sequence: 0, threshold: 99, max_delay: 5000, reordering: 3 };
        received.follow(request);
        assert_eq!(acknowledged_after(received, &[0, 1, 3, 4, 5, 8, 9, 10]), [5, 9, 10]);
    }
}
