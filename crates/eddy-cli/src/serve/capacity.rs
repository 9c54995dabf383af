//! The flags for how much a server takes on, and on how many cores.

use std::num::NonZero;
use std::thread;

use clap::builder::RangedU64ValueParser;
use eddy_quic::{ServerConfig, Workers};

use crate::failure::{Exit, Failure};
use crate::units::size;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Capacity")]
pub(super) struct CapacityArgs {
    /// How many threads serve connections [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count_up_to(Workers::MAX as u64))]
    workers: Option<usize>,
    /// Refuse clients beyond this many connections, on QUIC and on TCP each [default: 100000]
    #[arg(long, value_name = "N", value_parser = count_up_to(u32::MAX.into()))]
    max_connections: Option<usize>,
    /// Refuse clients beyond this many QUIC handshakes under way [default: 4096]
    #[arg(long, value_name = "N", value_parser = count_up_to(u32::MAX.into()))]
    max_handshakes: Option<usize>,
    /// Refuse clients while QUIC's buffers hold this much; windows grow within it [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    max_buffer_memory: Option<usize>,
}

impl CapacityArgs {
    pub(super) fn apply(&self, config: &mut ServerConfig) {
        config.max_connections = self.max_connections.unwrap_or(config.max_connections);
        config.max_handshakes = self.max_handshakes.unwrap_or(config.max_handshakes);
        config.max_buffer_memory = self.max_buffer_memory.unwrap_or(config.max_buffer_memory);
    }

    /// A single worker needs no thread of its own.
    pub(super) fn start_workers(&self) -> Result<Option<Workers>, Failure> {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get).min(Workers::MAX);
        let count = self.workers.unwrap_or_else(cores);
        (count > 1).then(|| Workers::new(count)).transpose().map_err(|error| {
            let failure = Exit::Local.with(format_args!("cannot start {count} workers: {error}"));
            failure.advise("ask for fewer with --workers")
        })
    }
}

fn count_up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn memory(text: &str) -> Result<usize, &'static str> {
    let bytes = size(text)?.try_into().ok().filter(|&bytes| bytes >= 1_000_000);
    bytes.ok_or("expected at least 1MB, such as 512MiB")
}
