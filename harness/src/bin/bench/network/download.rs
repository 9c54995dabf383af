//! A client at work, and the check of what it prints.

use std::io::Read;
use std::os::fd::AsFd;
use std::process::{ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use harness::data::{PatternCheck, Sink};
use harness::programs::Process;
use harness::setup::PATIENCE;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::schedule::check_interrupt;

/// Holds what the fastest link delivers in several [`PAUSE`]s.
const PIPE_SIZE: usize = 1 << 20;
/// Between two reads, so that the reader does not wake for every write.
const PAUSE: Duration = Duration::from_millis(1);
/// The longest that it takes to notice an interrupt.
const MAX_WAIT: Duration = Duration::from_millis(100);

pub struct Download {
    client: Process,
    output: ChildStdout,
    started: Instant,
}

/// What a client did before its time was up.
pub struct Received {
    /// Those that were read and found right.
    pub bytes: u64,
    pub started: Instant,
    /// When the last byte was read and when the client ended, if it did.
    pub finished: Option<(Instant, Instant)>,
    /// The processor time that it had used at the limit, if it ran until then.
    pub processor: Option<Duration>,
    /// Why it ended before the download did.
    pub failure: Option<anyhow::Error>,
}

impl Download {
    pub fn start(command: &mut Command) -> Result<Self> {
        let started = Instant::now();
        let mut client = Process::start_with_output(command, Stdio::piped())?;
        let output = client.take_output().context("no output")?;
        fcntl(&output, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32))?;
        Ok(Self { client, output, started })
    }

    /// Reads a download of `size` bytes until the client ends, or for `limit` from its start.
    pub fn read(mut self, size: u64, limit: Duration) -> Result<Received> {
        let (mut check, mut buffer) = (PatternCheck::default(), vec![0; PIPE_SIZE]);
        let (mut last_byte, mut finished, mut failure) = (self.started, None, None);
        while let Some(left) = limit.checked_sub(self.started.elapsed()) {
            check_interrupt()?;
            if !self.is_readable_within(left.min(MAX_WAIT))? {
                continue;
            }
            let (len, now) = (self.output.read(&mut buffer)?, Instant::now());
            if len == 0 {
                failure = self.client.wait(PATIENCE).and_then(|_| check.expect(size)).err();
                finished = failure.is_none().then_some((last_byte, now));
                break;
            }
            check.put(&buffer[..len]);
            last_byte = now;
            thread::sleep(PAUSE);
        }
        let bytes = check.verified()?;
        ensure!(bytes > 0, "nothing arrived in {limit:?}:\n{}", self.client.log());
        let is_running = finished.is_none() && failure.is_none();
        let processor = is_running.then(|| crate::processor::time(self.client.id())).transpose()?;
        Ok(Received { bytes, started: self.started, finished, processor, failure })
    }

    fn is_readable_within(&self, time: Duration) -> Result<bool> {
        let mut output = [PollFd::new(self.output.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut output, Some(time.into()), None) {
            Err(Errno::EINTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }
}
