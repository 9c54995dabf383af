//! Which packets have arrived, and when to say so (RFC 9000 §13.2).

use std::time::{Duration, Instant};

use crate::error::{ErrorCode, TransportError};
use crate::packet::builder::PacketBuilder;
use crate::packet::record::SentFrame;
use crate::range_set::RangeSet;
use crate::types::Ecn;
use crate::wire::ack::{EcnCounts, OutgoingAck};
use crate::wire::frame::AckFrequency;

/// The default of `max_ack_delay`, which Eddy therefore need not announce.
const MAX_ACK_DELAY: Duration = Duration::from_millis(25);
/// What timers can keep to.
pub(crate) const MIN_ACK_DELAY: Duration = Duration::from_millis(1);
/// The default of `ack_delay_exponent`.
const ACK_DELAY_EXPONENT: u32 = 3;

/// Packets below the lowest range remembered count as duplicates.
const MAX_RANGES_KEPT: usize = 256;
const MAX_RANGES_REPORTED: usize = 64;

#[derive(Debug)]
pub(crate) struct Received {
    numbers: RangeSet,
    forgotten_below: u64,
    /// The peer is known to have our acknowledgement of everything below.
    confirmed_below: u64,
    /// One more than the largest number that we have acknowledged.
    reported_end: u64,
    largest_arrival: Option<Instant>,
    ecn: Option<EcnCounts>,
    owed: Option<Debt>,
    policy: AckFrequency,
    /// Whether `policy` is one that the peer asked for.
    requested: bool,
}

/// Ack-eliciting packets that have not been acknowledged.
#[derive(Debug)]
struct Debt {
    since: Instant,
    packets: u64,
    urgent: bool,
}

impl Received {
    /// Acknowledges every second packet or, without `delay`, every one.
    pub(crate) fn new(delay: bool) -> Self {
        let max_delay = MAX_ACK_DELAY.as_micros() as u64;
        Self {
            numbers: RangeSet::default(),
            forgotten_below: 0,
            confirmed_below: 0,
            reported_end: 0,
            largest_arrival: None,
            ecn: None,
            owed: None,
            policy: AckFrequency { sequence: 0, threshold: delay.into(), max_delay, reordering: 1 },
            requested: false,
        }
    }

    /// One more than the largest number so far.
    #[inline]
    pub(crate) fn expected(&self) -> u64 {
        self.numbers.end().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn is_duplicate(&self, number: u64) -> bool {
        number < self.forgotten_below || self.numbers.covers(number..number + 1)
    }

    #[inline]
    pub(crate) fn insert(&mut self, number: u64, eliciting: bool, ecn: Option<Ecn>, now: Instant) {
        let expected = self.expected();
        self.numbers.insert(number..number + 1);
        if number >= expected {
            self.largest_arrival = Some(now);
        }
        if number != expected {
            self.on_out_of_order(number);
        }
        if let Some(mark) = ecn {
            self.ecn.get_or_insert_default().count(mark);
        }
        if eliciting {
            let urgent = ecn == Some(Ecn::Ce) || self.shows_reordering(number, expected);
            let debt = self.owed.get_or_insert(Debt { since: now, packets: 0, urgent });
            debt.packets += 1;
            debt.urgent |= urgent || debt.packets > self.policy.threshold;
        }
    }

    fn on_out_of_order(&mut self, number: u64) {
        self.confirmed_below = self.confirmed_below.min(number);
        if self.numbers.len() > MAX_RANGES_KEPT {
            self.forgotten_below = self.numbers.pop_lowest().map_or(0, |range| range.end);
        }
    }

    /// Whether the sender could now declare a packet lost, or has wrongly done so.
    #[inline]
    fn shows_reordering(&self, number: u64, expected: u64) -> bool {
        match self.policy.reordering {
            0 => false,
            1 => number != expected,
            threshold => {
                let undecided = self.reported_end.saturating_sub(threshold);
                let run =
                    self.numbers.first_reaching(undecided).filter(|run| run.start <= undecided);
                let first_missing = run.map_or(undecided, |run| run.end);
                number < undecided || first_missing + threshold < self.expected()
            }
        }
    }

    /// Acknowledges the packet being processed at once.
    pub(crate) fn hurry(&mut self, now: Instant) {
        self.owed.get_or_insert(Debt { since: now, packets: 0, urgent: true }).urgent = true;
    }

    pub(crate) fn on_ack_frequency(&mut self, request: AckFrequency) -> Result<(), TransportError> {
        if !(MIN_ACK_DELAY.as_micros() as u64..1000 << 14).contains(&request.max_delay) {
            return Err(ErrorCode::PROTOCOL_VIOLATION.because("invalid requested ACK delay"));
        }
        if !self.requested || request.sequence > self.policy.sequence {
            (self.policy, self.requested) = (request, true);
        }
        Ok(())
    }

    /// The peer has seen our acknowledgement up to `largest` (RFC 9000 §13.2.4).
    pub(crate) fn on_ack_acked(&mut self, largest: u64) {
        // A late packet that is still owed an acknowledgement may lie below.
        if self.owed.as_ref().is_none_or(|debt| !debt.urgent) {
            self.confirmed_below = self.confirmed_below.max(largest);
        }
    }

    /// Whether an acknowledgement is worth a packet of its own.
    #[inline]
    pub(crate) fn is_ack_due(&self) -> bool {
        self.owed.as_ref().is_some_and(|debt| debt.urgent)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let debt = self.owed.as_ref().filter(|debt| !debt.urgent)?;
        // A timer may fire up to its granularity late.
        let delay = Duration::from_micros(self.policy.max_delay);
        Some(debt.since + delay.saturating_sub(MIN_ACK_DELAY).max(delay / 2))
    }

    pub(crate) fn on_timeout(&mut self, now: Instant) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.hurry(now);
        }
    }

    /// Adds an ACK frame if one is owed, with as many ranges as fit.
    #[inline]
    pub(crate) fn write_ack(&mut self, packet: &mut PacketBuilder<'_>, now: Instant) {
        if let (Some(_), Some(arrival)) = (&self.owed, self.largest_arrival) {
            self.report(packet, arrival, now);
        }
    }

    #[inline(never)]
    fn report(&mut self, packet: &mut PacketBuilder<'_>, arrival: Instant, now: Instant) {
        let delay = now.saturating_duration_since(arrival).as_micros() as u64 >> ACK_DELAY_EXPONENT;
        let news = self.numbers.iter().rev().take_while(|range| range.end > self.confirmed_below);
        let written = [MAX_RANGES_REPORTED, 8, 1].into_iter().any(|count| {
            packet.push_passive(&OutgoingAck {
                ranges: news.clone().take(count),
                delay,
                ecn: self.ecn,
            })
        });
        if written {
            (self.owed, self.reported_end) = (None, self.expected());
            packet.record(SentFrame::Ack { largest: self.reported_end - 1 });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The packets after which an acknowledgement is due.
    fn acknowledged_after(mut received: Received, numbers: &[u64]) -> Vec<u64> {
        let now = Instant::now();
        let due = |&number: &u64| {
            received.insert(number, true, None, now);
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
        assert_eq!(acknowledged_after(Received::new(true), &[0, 1, 2, 3, 5, 4, 6]), [1, 3, 5, 4]);
    }

    #[test]
    fn a_reordering_threshold_works_as_in_the_drafts_example() {
        let mut received = Received::new(true);
        let request = AckFrequency { sequence: 0, threshold: 99, max_delay: 5000, reordering: 3 };
        received.on_ack_frequency(request).unwrap();
        assert_eq!(acknowledged_after(received, &[0, 1, 3, 4, 5, 8, 9, 10]), [5, 9, 10]);
    }

    #[test]
    fn gaps_are_bounded_and_forgotten_packets_stay_duplicates() {
        let (mut received, now) = (Received::new(true), Instant::now());
        (0..2000).step_by(2).for_each(|number| received.insert(number, true, None, now));
        assert_eq!(received.numbers.len(), MAX_RANGES_KEPT);
        assert!(received.is_duplicate(0) && received.is_duplicate(1998));
        assert!(!received.is_duplicate(1997));
    }
}
