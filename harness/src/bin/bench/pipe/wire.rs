//! Datagrams between the two ends, and what a network does to them.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use anyhow::Result;
use harness::setup::MAX_SEGMENTS;

/// The addresses only label the ends: the pipe has no sockets. The client has one for each path.
pub const CLIENT: [SocketAddr; 2] = [address(1), address(2)];
pub const SERVER: SocketAddr = address(3);

const fn address(host: u8) -> SocketAddr {
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, host), 443))
}

/// The path that has `address` at the client's end.
pub fn path_of(address: SocketAddr) -> usize {
    usize::from(address == CLIENT[1])
}

/// What a stack has written to a burst's buffer.
pub struct Written {
    pub len: usize,
    /// The size of each datagram but the last, which may be shorter.
    pub segment: usize,
    pub path: usize,
}

/// Datagrams as segmentation offload carries them: in a run of one size.
struct Burst {
    buffer: Vec<u8>,
    written: Written,
}

impl Burst {
    fn count(&self) -> usize {
        self.written.len.div_ceil(self.written.segment)
    }

    /// Closes the gaps that the lost datagrams leave, as GRO would.
    fn lose(&mut self, mut is_lost: impl FnMut() -> bool) {
        let Written { len, segment, .. } = self.written;
        self.written.len = 0;
        for start in (0..len).step_by(segment).filter(|_| !is_lost()) {
            let datagram = start..len.min(start + segment);
            self.buffer.copy_within(datagram.clone(), self.written.len);
            self.written.len += datagram.len();
        }
    }
}

/// What one end has written and the other has yet to take.
#[derive(Default)]
pub struct Bursts {
    waiting: VecDeque<Burst>,
    spare: Vec<Vec<u8>>,
}

impl Bursts {
    /// Collects at most `limit` datagrams and says how many. `transmit` writes at most the given
    /// number over the buffer's contents.
    pub fn fill(
        &mut self,
        limit: usize,
        mut transmit: impl FnMut(&mut Vec<u8>, usize) -> Result<Option<Written>>,
    ) -> Result<usize> {
        let mut count = 0;
        while count < limit {
            let mut buffer = self.spare.pop().unwrap_or_else(|| vec![0; 1 << 16]);
            let Some(written) = transmit(&mut buffer, MAX_SEGMENTS.min(limit - count))? else {
                self.spare.push(buffer);
                break;
            };
            let burst = Burst { buffer, written };
            count += burst.count();
            self.waiting.push_back(burst);
        }
        Ok(count)
    }

    /// Hands over each burst's bytes.
    pub fn drain(&mut self, mut take: impl FnMut(&mut [u8], &Written) -> Result<()>) -> Result<()> {
        while let Some(Burst { mut buffer, written }) = self.waiting.pop_front() {
            take(&mut buffer[..written.len], &written)?;
            self.spare.push(buffer);
        }
        Ok(())
    }
}

/// One direction of a network. Its time is counted in batches.
pub struct Lane {
    loss: f64,
    /// For each path, by how many batches its datagrams are late.
    delays: [usize; 2],
    /// Seeded, so that every contender loses the same datagrams.
    random: fastrand::Rng,
    now: usize,
    /// For each path, the bursts under way and when they arrive.
    under_way: [VecDeque<(usize, Burst)>; 2],
    /// How many datagrams it has lost or delayed.
    pub disturbed: usize,
}

impl Lane {
    pub fn new(loss: f64, delays: [usize; 2]) -> Self {
        let (random, under_way) = (fastrand::Rng::with_seed(1), Default::default());
        Self { loss, delays, random, now: 0, under_way, disturbed: 0 }
    }

    /// Replaces `bursts` with those that arrive now, and returns their number of datagrams.
    pub fn carry(&mut self, bursts: &mut Bursts) -> usize {
        self.now += 1;
        for mut burst in bursts.waiting.drain(..) {
            let (sent, path) = (burst.count(), burst.written.path);
            if self.loss > 0.0 {
                burst.lose(|| self.random.f64() < self.loss);
            }
            self.disturbed += if self.delays[path] > 0 { sent } else { sent - burst.count() };
            self.under_way[path].push_back((self.now + self.delays[path], burst));
        }
        for path in &mut self.under_way {
            let due = path.partition_point(|&(arrival, _)| arrival <= self.now);
            bursts.waiting.extend(path.drain(..due).map(|(_, burst)| burst));
        }
        bursts.waiting.iter().map(Burst::count).sum()
    }
}
