//! Checks that ECN marks survive a path (RFC 9000 §13.4.2 and A.4).

use crate::wire::ack::EcnCounts;

const TEST_PACKETS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Marks the first few packets, then waits until they are acknowledged or lost.
    Testing {
        sent: u64,
        lost: u64,
    },
    Working,
    Off,
}

#[derive(Debug)]
pub(super) struct EcnValidation {
    state: State,
    /// Counts are per number space and go on when a path moves. Only 1-RTT packets are marked.
    reported: EcnCounts,
    marked: u64,
}

impl EcnValidation {
    pub(super) fn new() -> Self {
        Self { state: State::Off, reported: EcnCounts::default(), marked: 0 }
    }

    pub(super) fn start(&mut self) {
        self.state = State::Testing { sent: 0, lost: 0 };
    }

    pub(super) fn is_working(&self) -> bool {
        self.state == State::Working
    }

    pub(super) fn should_mark(&self) -> bool {
        matches!(self.state, State::Working | State::Testing { sent: ..TEST_PACKETS, .. })
    }

    #[inline]
    pub(super) fn on_marked_sent(&mut self, packets: u64) {
        self.marked += packets;
        if let State::Testing { sent, .. } = &mut self.state {
            *sent += packets;
        }
    }

    pub(super) fn on_marked_lost(&mut self) {
        if let State::Testing { sent, lost } = &mut self.state {
            // A test begins anew after an outage, and what that has lost is no test packet.
            *lost = (*lost + 1).min(*sent);
            if *lost >= TEST_PACKETS.max(*sent) {
                self.state = State::Off;
            }
        }
    }

    /// Takes the counts of an ACK with a new largest number. Returns how many marks are newly CE.
    /// `shared` counts include other paths' packets, so a mark counts against every path.
    pub(super) fn on_ack(
        &mut self,
        marked_acked: u64,
        counts: Option<EcnCounts>,
        shared: bool,
    ) -> u64 {
        if self.state == State::Off {
            self.reported = counts.unwrap_or(self.reported);
            return 0;
        }
        let counts = counts.unwrap_or_default();
        let growth = counts
            .ect0
            .checked_sub(self.reported.ect0)
            .zip(counts.ce.checked_sub(self.reported.ce));
        let plausible =
            counts.ect1 == self.reported.ect1 && (shared || counts.ect0 + counts.ce <= self.marked);
        self.reported = counts;
        match growth {
            Some((ect0, ce)) if plausible && ect0 + ce >= marked_acked => {
                // A path that marks everything CE must not pass the test.
                if ect0 > 0 {
                    self.state = State::Working;
                }
                ce
            }
            _ => {
                self.state = State::Off;
                0
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tested(counts: Option<(u64, u64, u64)>) -> (u64, bool) {
        let mut ecn = EcnValidation::new();
        ecn.start();
        ecn.on_marked_sent(TEST_PACKETS);
        let ce = ecn.on_ack(
            TEST_PACKETS,
            counts.map(|(ect0, ect1, ce)| EcnCounts { ect0, ect1, ce }),
            false,
        );
        (ce, ecn.should_mark())
    }

    #[test]
    fn marking_goes_on_only_if_the_counts_add_up() {
        assert_eq!(tested(Some((8, 0, 2))), (2, true));
        assert_eq!(tested(None), (0, false), "bleached");
        assert_eq!(tested(Some((5, 0, 0))), (0, false), "partly bleached");
        assert_eq!(tested(Some((0, 10, 0))), (0, false), "remarked");
        assert_eq!(tested(Some((11, 0, 0))), (0, false), "more than was sent");
        assert_eq!(tested(Some((0, 0, 10))), (10, false), "all marked");
    }

    #[test]
    fn only_the_loss_of_the_test_packets_ends_the_marking() {
        let mut ecn = EcnValidation::new();
        ecn.on_marked_sent(100);
        ecn.start();
        (0..100).for_each(|_| ecn.on_marked_lost());
        assert!(ecn.should_mark());
        ecn.on_marked_sent(TEST_PACKETS);
        (0..TEST_PACKETS).for_each(|_| ecn.on_marked_lost());
        assert_eq!(ecn.state, State::Off);
    }
}
