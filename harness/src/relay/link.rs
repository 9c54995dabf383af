//! What a relay does to datagrams.

use std::time::{Duration, Instant};

use eddy_quic::Side;

/// No more datagrams in a row are lost or corrupted at random, as in the QUIC Interop Runner.
const MAX_BURST: u32 = 3;
/// Corruption strikes this near the start, where the header is.
const CORRUPTIBLE: usize = 50;

/// A network. The default is a perfect one.
#[derive(Clone, Default)]
pub struct Link {
    /// How long each way takes.
    pub delay: Duration,
    /// The share of datagrams to drop, each way.
    pub loss: f64,
    /// The share of datagrams in which to change a byte, each way.
    pub corruption: f64,
    /// For how long the client's datagrams are dropped once the server has first spoken.
    pub mute_client: Duration,
    /// Once the server has sent this many bytes, nothing passes for this long.
    pub outage: Option<(usize, Duration)>,
    /// Once the server has sent each of these numbers of bytes, the client gets another port.
    pub rebind_at: Vec<usize>,
    /// Whether the client then gets another IPv4 address too.
    pub rebind_address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Passed,
    Dropped,
    Corrupted,
}

/// A link in use.
pub(super) struct Conditions {
    pub(super) link: Link,
    /// One for each way, so that the timing of one does not change the luck of the other.
    dice: [Dice; 2],
    server_bytes: usize,
    muted_until: Option<Instant>,
    dark_until: Option<Instant>,
}

struct Dice {
    rng: fastrand::Rng,
    burst: u32,
}

impl Conditions {
    pub(super) fn new(link: Link) -> Self {
        let dice = [1, 2].map(|seed| Dice { rng: fastrand::Rng::with_seed(seed), burst: 0 });
        Self { link, dice, server_bytes: 0, muted_until: None, dark_until: None }
    }

    /// Decides what becomes of a datagram, and corrupts it if that is its fate.
    pub(super) fn apply(&mut self, from: Side, data: &mut [u8], now: Instant) -> Fate {
        if from == Side::Server {
            self.server_bytes += data.len();
            self.muted_until.get_or_insert(now + self.link.mute_client);
        } else if self.muted_until.is_some_and(|end| now < end) {
            return Fate::Dropped;
        }
        if let Some((_, length)) = self.link.outage.take_if(|(at, _)| *at <= self.server_bytes) {
            self.dark_until = Some(now + length);
        }
        if self.dark_until.is_some_and(|end| now < end) {
            return Fate::Dropped;
        }
        self.dice[usize::from(from == Side::Server)].roll(&self.link, data)
    }

    pub(super) fn take_rebinding(&mut self) -> bool {
        let due = self.link.rebind_at.iter().position(|&at| at <= self.server_bytes);
        due.map(|index| self.link.rebind_at.remove(index)).is_some()
    }
}

impl Dice {
    fn roll(&mut self, link: &Link, data: &mut [u8]) -> Fate {
        let roll = self.rng.f64();
        if self.burst == MAX_BURST || roll >= link.loss + link.corruption {
            self.burst = 0;
            return Fate::Passed;
        }
        self.burst += 1;
        if roll < link.loss {
            return Fate::Dropped;
        }
        // The first byte is spared: quinn's server gives up if a packet turns into a Retry.
        let was_negotiation = is_version_negotiation(data);
        data[self.rng.usize(1..data.len().min(CORRUPTIBLE))] ^= self.rng.u8(1..);
        // Nothing protects such a packet, and a wrong one ends any client's attempt (RFC 9000 §6.2).
        if was_negotiation || is_version_negotiation(data) {
            Fate::Dropped
        } else {
            Fate::Corrupted
        }
    }
}

fn is_version_negotiation(data: &[u8]) -> bool {
    matches!(data, [0x80..=0xff, 0, 0, 0, 0, ..])
}
