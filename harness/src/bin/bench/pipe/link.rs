//! What a contender implements for the pipe, and how its time is taken.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use harness::data::{PERIOD, PatternCheck, Sink, pattern_period};

use crate::sampling::median;

/// Both ends of connections on which the pattern flows one way.
pub trait Link {
    /// The sender takes more data and writes `batch` datagrams. Returns how many it wrote.
    fn send(&mut self, batch: usize, application: &Application) -> Result<usize>;
    /// Untimed: takes the `sent` datagrams to the receiver. Returns how many arrive now.
    fn carry(&mut self, sent: usize) -> Result<usize> {
        Ok(sent)
    }
    /// The receiver takes those datagrams and gives their data to the application.
    fn receive(&mut self, application: &mut Application) -> Result<()>;
    /// The receiver writes all that it has to send.
    fn acknowledge(&mut self) -> Result<()>;
    /// Untimed: takes that to the sender.
    fn carry_back(&mut self) -> Result<()> {
        Ok(())
    }
    /// The sender takes what the receiver wrote.
    fn handle_acks(&mut self) -> Result<()>;

    /// The share of stream bytes that the receiver has copied, if it counts them.
    fn percent_copied(&mut self) -> Option<f64> {
        None
    }
    /// How many datagrams the network has lost or delayed.
    fn disturbed(&self) -> usize {
        0
    }
}

/// The sending application of one stream. It stays a fixed distance ahead of the receiving one, so
/// that every datagram is full and every contender's queue is equally deep.
pub struct Source {
    unwritten: Bytes,
    written: u64,
    lead: u64,
}

impl Source {
    /// One of the pattern's `periods` is more than a batch.
    pub fn ahead_by(periods: usize) -> Self {
        Self { unwritten: Bytes::new(), written: 0, lead: (periods * PERIOD) as u64 }
    }

    /// Calls `write`, which takes what it can from the front of its argument, as often as needed.
    pub fn offer(
        &mut self,
        delivered: u64,
        mut write: impl FnMut(&mut Bytes) -> Result<()>,
    ) -> Result<()> {
        while self.written - delivered < self.lead {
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

/// Checks delivered bytes while the receiver's stopwatch stands still.
pub struct Application {
    pub stopwatch: Stopwatch,
    streams: Vec<PatternCheck>,
}

impl Application {
    pub fn new(streams: usize) -> Self {
        let streams = (0..streams).map(|_| PatternCheck::default()).collect();
        Self { stopwatch: Stopwatch::default(), streams }
    }

    /// Takes the next bytes of the only stream.
    pub fn deliver<'a>(&mut self, slices: impl IntoIterator<Item = &'a [u8]>) {
        self.deliver_to(0, slices);
    }

    /// Takes the next bytes of the stream with this index.
    pub fn deliver_to<'a>(&mut self, stream: usize, slices: impl IntoIterator<Item = &'a [u8]>) {
        self.stopwatch.stop();
        slices.into_iter().for_each(|data| self.streams[stream].put(data));
        self.stopwatch.start();
    }

    /// How many bytes of a stream have arrived, if all were right.
    pub fn verified(&self, stream: usize) -> Result<u64> {
        self.streams[stream].verified()
    }

    pub fn verified_in_all(&self) -> Result<u64> {
        self.streams.iter().map(PatternCheck::verified).sum()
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
