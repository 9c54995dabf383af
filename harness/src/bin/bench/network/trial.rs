//! One run: a new network and new servers, and one download for each program at the same time.

use std::fmt;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use harness::emulated::{Counts, Network};

use super::download::{Download, Received};
use super::link::LinkSpec;
use super::program::{Flow, Program, Site};
use crate::contender::name_of;

/// Starting a run's processes costs about as much as carrying so many Mbit/s for a short download.
const MIN_LOAD: f64 = 50.0;

#[derive(Clone)]
pub struct Trial {
    pub link: LinkSpec,
    pub programs: Vec<Program>,
    pub seed: u64,
    /// The size of the file.
    pub bytes: u64,
    /// When the clients are stopped, if they have not ended.
    pub limit: Duration,
}

pub struct Outcome {
    /// One for each program.
    pub flows: Vec<Received>,
    /// The clients' packets.
    pub up: Counts,
    /// The servers' packets.
    pub down: Counts,
    /// The processor time of the first program's server.
    pub server_time: Duration,
}

impl Trial {
    /// Downloads that last for `duration`, of a file that the link cannot carry in that time.
    pub fn endless(link: LinkSpec, programs: Vec<Program>, seed: u64, duration: Duration) -> Self {
        Self { link, programs, seed, bytes: link.bytes_in(duration) as u64, limit: duration }
    }

    /// What it takes of the processor budget, in Mbit/s.
    pub fn load(&self) -> f64 {
        let is_slow = self.programs == [Program::LinuxCubic] && self.link.is_lossy();
        MIN_LOAD.max(self.link.mbit_per_s * if is_slow { 0.33 } else { 1.0 })
    }

    pub fn run(&self, site: &Site) -> Result<Outcome> {
        let controllers: Vec<_> = self.programs.iter().map(|it| it.tcp_controller()).collect();
        let network = Network::new(self.link.shape(), self.seed, &controllers)?;
        let (mut servers, mut clients) = (Vec::new(), Vec::new());
        for (index, &program) in self.programs.iter().enumerate() {
            let home = tempfile::tempdir()?;
            let flow = Flow { program, index, bytes: self.bytes, site, home: home.path() };
            let (server, address) = network.server.enter(|| flow.serve())?;
            clients.push(flow.client(address)?);
            servers.push((server, home));
        }
        let start_all = || clients.iter_mut().map(Download::start).collect::<Result<Vec<_>>>();
        let downloads = network.client.enter(start_all)?;
        let flows = thread::scope(|scope| {
            let read = |(download, &program)| scope.spawn(move || self.read(download, program));
            let readers: Vec<_> = downloads.into_iter().zip(&self.programs).map(read).collect();
            let join =
                |it: thread::ScopedJoinHandle<_>| it.join().map_err(|_| anyhow!("a panic"))?;
            readers.into_iter().map(join).collect::<Result<_>>()
        });
        let logs = || servers.iter().map(|(server, _)| server.log()).collect::<String>();
        let flows = flows.map_err(|error| anyhow!("{error:#}\nThe servers said:\n{}", logs()))?;
        let server_time = crate::processor::time(servers[0].0.id())?;
        let [up, down] = network.finish()?;
        Ok(Outcome { flows, up, down, server_time })
    }

    /// quinn gives up on a stream with many gaps. It keeps what it has delivered until then.
    fn read(&self, download: Download, program: Program) -> Result<Received> {
        let mut received = download.read(self.bytes, self.limit)?;
        received.failure.take_if(|_| program != Program::Quinn).map_or(Ok(received), Err)
    }

    /// The percentage of the link's rate that a flow got.
    pub fn percent(&self, flow: &Received) -> f64 {
        100.0 * flow.bytes as f64 / self.link.bytes_in(self.limit)
    }

    /// Whether `eddy get` fell back to TCP.
    pub fn fell_back(&self, outcome: &Outcome) -> bool {
        self.programs[0] == Program::Eddy && outcome.down.udp_bytes < outcome.flows[0].bytes
    }

    /// A line for the log.
    pub fn describe(&self, outcome: &Outcome) -> String {
        let flow = |flow: &Received| match flow.finished {
            Some((_, ended)) => format!("{} bytes in {:.0?}", flow.bytes, ended - flow.started),
            None => format!("{:.1} %", self.percent(flow)),
        };
        let Counts { overflowed, packets, .. } = outcome.down;
        format!(
            "{self}: {}{}; {:.2} % overflowed, queued {:.1?}, {:.1?} late",
            outcome.flows.iter().map(flow).collect::<Vec<_>>().join(" and "),
            if self.fell_back(outcome) { " over TCP" } else { "" },
            100.0 * overflowed as f64 / packets as f64,
            outcome.down.mean_queue_delay(),
            outcome.down.mean_lateness(),
        )
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let programs: Vec<_> = self.programs.iter().map(name_of).collect();
        write!(f, "{}, seed {}, {}", self.link, self.seed, programs.join(" beside "))
    }
}
