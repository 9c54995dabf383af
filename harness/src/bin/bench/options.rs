//! What to measure, and for how long.

use std::path::PathBuf;

use clap::ValueEnum;

use crate::contender::{Contender, Server};

#[derive(clap::Args)]
pub struct Options {
    /// The parts to run [default: all but multipath, simulated, network, deployment and copy]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// The contenders in the pipe and on loopback [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// The servers for requests, handshakes and memory [default: all]
    #[arg(long, value_delimiter = ',')]
    servers: Vec<Server>,
    /// Run briefly: enough to show that everything works, too short to quote
    #[arg(long)]
    pub quick: bool,
    /// How many samples each median is taken over [default: from 3 to 600, by the part]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The datagrams in a batch of the pipe
    #[arg(long, value_delimiter = ',', default_value = "10,157")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(2..=190))]
    pub batches: Vec<usize>,
    /// The size of a loopback run or a transfer [default: from 50 to 2000, by the part]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    megabytes: Option<u32>,
    /// How many connections lie idle [default: 5000 for memory, 50000 for idle]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    connections: Option<u32>,
    /// Also transfer ten times as much from a sparse file, and to a slow reader
    #[arg(long)]
    pub long: bool,
    /// Print JSON, and the tables on standard error
    #[arg(long)]
    pub json: bool,
    /// Draw the comparisons with the best peers as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// How many seeds each median of `network` and `simulated` is taken over [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: Option<u64>,
    /// Only the cases of `simulated` with this text in their name
    #[arg(long, value_name = "TEXT")]
    pub cases: Option<String>,
    /// How many lossy links `simulated` draws at random
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u64).range(..=10_000))]
    pub drawn: u64,
    #[command(flatten, next_help_heading = "The parts `network` and `deployment`")]
    pub network: crate::network::Selection,
    #[command(flatten, next_help_heading = "The part `copy`")]
    pub copy: crate::copy::Selection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// AES-GCM on one packet, in each library that Eddy could use
    Ciphers,
    /// Cost per packet in memory, beside the bare cipher
    Pipe,
    /// Receiving in memory with 1 % loss
    Loss,
    /// Receiving in memory over two unequal paths
    Paths,
    /// A web page of 80 HTTP/3 responses, in memory
    Page,
    /// Throughput of one stream between two pinned processes
    Loopback,
    /// WebTransport and the C API on loopback, beside a bare stream and `wtransport`
    Apis,
    /// `eddy get` from `eddy serve`, beside curl from nginx over TCP
    Downloads,
    /// The memory and the copies of `eddy get` and `eddy serve`
    Transfer,
    /// 1 KB requests for each second of a server's processor time
    Requests,
    /// Handshakes for each second of a server's processor time
    Handshakes,
    /// A server's memory for each idle connection
    Memory,
    /// Cost per packet at ten times the streams, connections and window
    Scale,
    /// What Eddy gains from VReverso, from guessing on v1 and from batched system calls
    Reverso,
    /// `eddy serve` holding idle connections while it serves a download
    Idle,
    /// `eddy get` over two links between network namespaces; needs root, so it runs only if named
    Multipath,
    /// The default settings on simulated links; runs only if named
    Simulated,
    /// Real programs across emulated links, beside Linux's TCP; needs root, and runs only if named
    Network,
    /// Searches, pages and videos in three countries, beside HTTP/2; needs root, and runs only if named
    Deployment,
    /// `eddy cp` beside rsync and scp, through sshd; needs root, and runs only if named
    Copy,
}

impl Options {
    pub fn parts(&self) -> Vec<Part> {
        let mut parts = chosen(Part::value_variants(), &self.parts);
        let only_if_named =
            [Part::Multipath, Part::Simulated, Part::Network, Part::Deployment, Part::Copy];
        parts.retain(|part| !only_if_named.contains(part) || !self.parts.is_empty());
        parts
    }

    /// Those of a part's `contenders` that are wanted.
    pub fn among(&self, contenders: &[Contender]) -> Vec<Contender> {
        chosen(contenders, &self.only)
    }

    pub fn servers_among(&self, servers: &[Server]) -> Vec<Server> {
        chosen(servers, &self.servers)
    }

    /// `full`, or a twentieth of it in a quick run.
    pub fn amount(&self, full: usize) -> usize {
        if self.quick { full.div_ceil(20) } else { full }
    }

    pub fn rounds(&self, full: usize) -> usize {
        self.rounds.map_or(self.amount(full), |rounds| rounds as usize)
    }

    pub fn seeds(&self) -> u64 {
        self.seeds.unwrap_or(if self.quick { 1 } else { 3 })
    }

    pub fn bytes(&self, full_megabytes: usize) -> u64 {
        self.megabytes.map_or(self.amount(full_megabytes) as u64, u64::from) * 1_000_000
    }

    pub fn connections(&self, full: usize) -> usize {
        let default = if self.quick { 100 } else { full };
        self.connections.map_or(default, |connections| connections as usize)
    }
}

/// Those of `all` that are `wanted`, or all if none is.
pub fn chosen<T: Copy + PartialEq>(all: &[T], wanted: &[T]) -> Vec<T> {
    all.iter().copied().filter(|one| wanted.is_empty() || wanted.contains(one)).collect()
}
