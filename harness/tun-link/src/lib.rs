//! A network link in user space, between two TUN devices.
//!
//! It carries IP packets, so TCP and QUIC meet the same rate, queue, delay and loss. It is a package
//! of its own so that it is optimised in every profile.

mod direction;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::time::ClockId;
use tun_rs::{DeviceBuilder, SyncDevice};

use crate::direction::Direction;
pub use crate::direction::{Counts, Shape};

/// The largest IP packet.
pub const MTU: usize = 1500;
/// The link wakes no more often than this, so that a fast one handles packets in batches.
const TICK: Duration = Duration::from_micros(200);
/// The longest that it takes to notice that it should stop.
const MAX_SLEEP: Duration = Duration::from_millis(20);
/// So many packets are read or written before the other work gets its turn.
const BATCH: usize = 128;

/// One end of a link.
pub struct Device(SyncDevice);

impl Device {
    /// Makes a TUN device in the calling thread's network namespace. It lasts as long as this does.
    pub fn new(name: &str) -> io::Result<Self> {
        let device = DeviceBuilder::new().name(name).mtu(MTU as u16).build_sync()?;
        device.set_nonblocking(true)?;
        Ok(Self(device))
    }
}

/// A running link. It stops when it is dropped.
pub struct Link {
    stop: Arc<AtomicBool>,
    /// One for each direction. The kernel processes a packet within the call that delivers it, so
    /// one thread would do the work of both ends' TCP.
    threads: Vec<JoinHandle<io::Result<Counts>>>,
}

impl Link {
    /// Joins two devices that are up, with `shape` in each direction.
    pub fn start(ends: [Device; 2], shape: Shape, seed: u64) -> Self {
        let (ends, stop) = (Arc::new(ends), Arc::new(AtomicBool::new(false)));
        let mut rng = Rng::with_seed(seed);
        let start = |from: usize| {
            let (ends, stop) = (ends.clone(), stop.clone());
            let direction = Direction::new(shape, rng.fork());
            thread::spawn(move || carry(&ends[from], direction, &ends[1 - from], &stop))
        };
        Self { threads: (0..2).map(start).collect(), stop }
    }

    /// Says what became of the packets from each of the two ends.
    pub fn finish(mut self) -> io::Result<[Counts; 2]> {
        self.stop.store(true, Ordering::Relaxed);
        let mut counts = [Counts::default(); 2];
        for (counts, thread) in counts.iter_mut().zip(self.threads.drain(..)) {
            *counts = thread.join().map_err(|_| io::Error::other("the link panicked"))??;
        }
        Ok(counts)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

fn carry(
    from: &Device,
    mut direction: Direction,
    to: &Device,
    stop: &AtomicBool,
) -> io::Result<Counts> {
    let mut buffer = [0; MTU];
    while !stop.load(Ordering::Relaxed) {
        let woke = Instant::now();
        let more_to_read = read_batch(from, &mut direction, &mut buffer)?;
        if !write_batch(&mut direction, to)? && !more_to_read {
            wait(from, woke + TICK, direction.next_due())?;
        }
    }
    direction.counts.processor_time = ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into();
    Ok(direction.counts)
}

/// Returns whether there may be more to read.
fn read_batch(from: &Device, direction: &mut Direction, buffer: &mut [u8]) -> io::Result<bool> {
    let now = Instant::now();
    for _ in 0..BATCH {
        match from.0.recv(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            len => direction.push(now, &buffer[..len?]),
        }
    }
    Ok(true)
}

/// Returns whether there may be more to write.
fn write_batch(direction: &mut Direction, to: &Device) -> io::Result<bool> {
    let now = Instant::now();
    for _ in 0..BATCH {
        let Some(packet) = direction.pop(now) else { return Ok(false) };
        to.0.send(&packet)?;
    }
    Ok(true)
}

/// Sleeps until a packet comes or one is `due`, but at least until `earliest`.
fn wait(from: &Device, earliest: Instant, due: Option<Instant>) -> io::Result<()> {
    let now = Instant::now();
    if due.is_none_or(|due| due > earliest) {
        let limit = due.map_or(MAX_SLEEP, |due| MAX_SLEEP.min(due.saturating_duration_since(now)));
        let mut inputs = [PollFd::new(from.0.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut inputs, Some(limit.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    thread::sleep(earliest.saturating_duration_since(Instant::now()));
    Ok(())
}
