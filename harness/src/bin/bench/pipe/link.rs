//! What a contender implements for the pipe, and how its time is taken.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use harness::data::{PERIOD, PatternCheck, Sink, pattern_period};
use harness::setup::MAX_SEGMENTS;

use crate::report::median;

/// The addresses only label the two ends: the pipe has no sockets.
pub const SENDER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
pub const RECEIVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 2));
/// More than enough round trips for a handshake and whatever follows it.
pub const SETTLING_ROUNDS: usize = 10;

/// Both ends of a connection on which the pattern flows one way, on one stream.
pub trait Link {
    /// The sender takes more data and writes `batch` datagrams. Returns how many it wrote.
    fn send(&mut self, batch: usize, source: &mut Source) -> Result<usize>;
    /// Untimed: puts the datagrams just written into the form that the other end takes.
    fn carry(&mut self) {}
    /// The receiver takes those datagrams and gives their data to the application.
    fn receive(&mut self, application: &mut Application) -> Result<()>;
    /// The receiver writes all that it has to send.
    fn acknowledge(&mut self) -> Result<()>;
    /// The sender takes what the receiver wrote.
    fn handle_acks(&mut self) -> Result<()>;
}

/// The sending application. It keeps about one period of the pattern queued, which is more than a
/// batch, so that every datagram is full and every contender's queue is equally deep.
#[derive(Default)]
pub struct Source {
    unwritten: Bytes,
    written: u64,
    pub delivered: u64,
}

impl Source {
    /// Calls `write`, which takes what it can from the front of its argument, as often as needed.
    pub fn offer(&mut self, mut write: impl FnMut(&mut Bytes) -> Result<()>) -> Result<()> {
        while self.written - self.delivered < PERIOD as u64 {
            if self.unwritten.is_empty() {
                self.unwritten = pattern_period();
            }
            let offered = self.unwritten.len();
            write(&mut self.unwritten)?;
            self.written += (offered - self.unwritten.len()) as u64;
            if !self.unwritten.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

/// Datagrams as segmentation offload carries them: in runs of one size, each in its own buffer.
#[derive(Default)]
pub struct Bursts {
    buffers: Vec<Vec<u8>>,
    /// For each buffer in use, its length and the size of its datagrams.
    sizes: Vec<(usize, usize)>,
}

impl Bursts {
    /// Collects at most `limit` datagrams and says how many. `transmit` writes at most the given
    /// number over the buffer's contents, and returns their total size and the size of each.
    pub fn fill(
        &mut self,
        limit: usize,
        mut transmit: impl FnMut(&mut Vec<u8>, usize) -> Option<(usize, usize)>,
    ) -> usize {
        let mut count = 0;
        while count < limit {
            if self.buffers.len() == self.sizes.len() {
                self.buffers.push(vec![0; 1 << 16]);
            }
            let buffer = &mut self.buffers[self.sizes.len()];
            let Some((len, segment)) = transmit(buffer, MAX_SEGMENTS.min(limit - count)) else {
                break;
            };
            count += len.div_ceil(segment);
            self.sizes.push((len, segment));
        }
        count
    }

    /// Takes out each burst, with the size of its datagrams.
    pub fn drain(&mut self) -> impl Iterator<Item = (&mut [u8], usize)> {
        let bursts = self.buffers.iter_mut().zip(self.sizes.drain(..));
        bursts.map(|(buffer, (len, segment))| (&mut buffer[..len], segment))
    }
}

/// Checks delivered bytes while the receiver's stopwatch stands still.
#[derive(Default)]
pub struct Application {
    pub stopwatch: Stopwatch,
    pub check: PatternCheck,
}

impl Application {
    pub fn deliver<'a>(&mut self, slices: impl IntoIterator<Item = &'a [u8]>) {
        self.stopwatch.stop();
        slices.into_iter().for_each(|data| self.check.put(data));
        self.stopwatch.start();
    }
}

/// Adds up intervals, less the cost of reading the clock.
pub struct Stopwatch {
    started: Instant,
    total: Duration,
    intervals: u32,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self { started: Instant::now(), total: Duration::ZERO, intervals: 0 }
    }
}

impl Stopwatch {
    pub fn start(&mut self) {
        self.started = Instant::now();
    }

    pub fn stop(&mut self) {
        self.total += self.started.elapsed();
        self.intervals += 1;
    }

    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.start();
        let result = work();
        self.stop();
        result
    }

    pub fn nanoseconds(&self) -> f64 {
        let empty_interval = median((0..15).map(|_| Instant::now().elapsed().as_nanos() as f64));
        self.total.as_nanos() as f64 - empty_interval * f64::from(self.intervals)
    }
}
