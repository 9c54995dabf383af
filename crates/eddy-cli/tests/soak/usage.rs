//! What the two processes hold.

use std::{fmt, fs};

use crate::Result;
use crate::setup::Server;

/// How much more the end of a run may hold than its middle. The load is random, so some is noise.
const TOLERANCE: f64 = 1.15;

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    /// Resident.
    pub(crate) megabytes: f64,
    /// The most that has ever been resident.
    pub(crate) peak_megabytes: f64,
    pub(crate) descriptors: usize,
}

impl Usage {
    pub(crate) fn of(process: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        let megabytes = |field| -> Result<f64> {
            let value = status.lines().find_map(|line| line.strip_prefix(field));
            let kibibytes = value.ok_or("the process has ended")?.trim_end_matches("kB");
            Ok(kibibytes.trim().parse::<f64>()? * 1024.0 / 1e6)
        };
        Ok(Self {
            megabytes: megabytes("VmRSS:")?,
            peak_megabytes: megabytes("VmHWM:")?,
            descriptors: fs::read_dir(format!("/proc/{process}/fd"))?.count(),
        })
    }
}

pub(crate) struct Sample {
    pub(crate) server: Usage,
    pub(crate) clients: Usage,
}

impl Sample {
    pub(crate) fn take(server: &Server) -> Result<Self> {
        let (server, clients) = (server.process.0.id(), std::process::id());
        Ok(Self { server: Usage::of(server)?, clients: Usage::of(clients)? })
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, clients } = self;
        write!(f, "{:11.1} {:11}", server.megabytes, server.descriptors)?;
        write!(f, " {:12.1} {:11}", clients.megabytes, clients.descriptors)
    }
}

/// Compares the memory in the last quarter of a run with that in the second. The first fills pools.
pub(crate) fn check_flat(who: &str, samples: impl Iterator<Item = Usage>) -> Result {
    let megabytes: Vec<f64> = samples.map(|usage| usage.megabytes).collect();
    let mean = |quarter: &[f64]| quarter.iter().sum::<f64>() / quarter.len() as f64;
    let quarters: Vec<f64> = megabytes.chunks(megabytes.len() / 4).map(mean).collect();
    let (early, late) = (quarters[1], quarters[3]);
    println!("Memory of {who}: {early:.1} MB in the second quarter, {late:.1} MB in the last.");
    if late > early * TOLERANCE { Err(format!("the memory of {who} grows").into()) } else { Ok(()) }
}
