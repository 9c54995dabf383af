//! Which processor a process runs on, and how much of it the process has used.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Keeps this thread on one processor. What it starts meanwhile stays there for good.
pub struct Pinned {
    allowed: CpuSet,
}

impl Pinned {
    /// Takes the `nth` of the processors that the thread may use.
    pub fn to(nth: usize) -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let usable = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        let mut chosen = CpuSet::new();
        chosen.set(usable.cycle().nth(nth).context("no processor is allowed")?)?;
        sched_setaffinity(THIS_THREAD, &chosen)?;
        Ok(Self { allowed })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        _ = sched_setaffinity(THIS_THREAD, &self.allowed);
    }
}

/// The time that all threads of a process have run, in the kernel too, those that have ended
/// included.
pub fn time(process: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(process.try_into()?))?.now()?.into())
}
