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
    thread: Option<JoinHandle<io::Result<[Counts; 2]>>>,
}

impl Link {
    /// Joins two devices that are up, with `shape` in each direction.
    pub fn start(ends: [Device; 2], shape: Shape, seed: u64) -> io::Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let directions = [(); 2].map(|()| Direction::new(shape, rng.fork()));
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("tun-link".into());
        let thread = thread.spawn(move || carry(&ends, directions, &stopped))?;
        Ok(Self { stop, thread: Some(thread) })
    }

    /// Says what became of the packets from each of the two ends.
    pub fn finish(mut self) -> io::Result<[Counts; 2]> {
        self.stop.store(true, Ordering::Relaxed);
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(io::Error::other("the link panicked")))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

fn carry(
    ends: &[Device; 2],
    mut directions: [Direction; 2],
    stop: &AtomicBool,
) -> io::Result<[Counts; 2]> {
    let mut buffer = [0; MTU];
    while !stop.load(Ordering::Relaxed) {
        let (woke, mut is_behind) = (Instant::now(), false);
        for (index, direction) in directions.iter_mut().enumerate() {
            is_behind |= read_batch(&ends[index], direction, &mut buffer)?;
            is_behind |= write_batch(direction, &ends[1 - index])?;
        }
        if !is_behind {
            let next_due = directions.iter().filter_map(Direction::next_due).min();
            wait(ends, woke + TICK, next_due)?;
        }
    }
    Ok(directions.map(|direction| direction.counts))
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
fn wait(ends: &[Device; 2], earliest: Instant, due: Option<Instant>) -> io::Result<()> {
    let now = Instant::now();
    if due.is_none_or(|due| due > earliest) {
        let limit = due.map_or(MAX_SLEEP, |due| MAX_SLEEP.min(due.saturating_duration_since(now)));
        let mut inputs = ends.each_ref().map(|end| PollFd::new(end.0.as_fd(), PollFlags::POLLIN));
        match ppoll(&mut inputs, Some(limit.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    thread::sleep(earliest.saturating_duration_since(Instant::now()));
    Ok(())
}
