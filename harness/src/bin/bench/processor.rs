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

/// Its name, and the instructions that decide which cipher is fastest.
pub fn describe() -> String {
    let all = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| all.lines().find(|line| line.starts_with(name))?.split(": ").nth(1);
    let has = |flag| field("flags").is_some_and(|flags| flags.split(' ').any(|it| it == flag));
    let [vaes, avx512] =
        ["vaes", "avx512vl"].map(|flag| if has(flag) { "with" } else { "without" });
    let masked = std::env::var("OPENSSL_ia32cap").map(|mask| format!(", masked by {mask}"));
    let name = field("model name").unwrap_or("a processor");
    format!("{name} {vaes} VAES and {avx512} AVX-512{}", masked.unwrap_or_default())
}
