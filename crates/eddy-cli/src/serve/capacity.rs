//! The flags for how much a server takes on, and on how many cores.

use std::num::NonZero;
use std::sync::Arc;
use std::thread;

use eddy_quic::{ServerConfig, Workers};

use super::config::{Keys, Value};
use crate::failure::{Exit, Failure};
use crate::units::size;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Capacity")]
pub(super) struct CapacityArgs {
    /// How many threads serve connections; auto is one for each core, or as many as the system allows
    #[arg(long, value_name = "N", value_parser = workers, default_value = "auto")]
    workers: WorkerCount,
    /// Refuse clients beyond this many connections, on QUIC and on TCP each [default: 100000]
    #[arg(long, value_name = "N", value_parser = count)]
    max_connections: Option<usize>,
    /// The same for one address, or one IPv6 /64 [default: three quarters of --max-connections]
    #[arg(long, value_name = "N", value_parser = count)]
    max_connections_per_address: Option<usize>,
    /// Refuse clients beyond this many QUIC handshakes under way [default: 4096]
    #[arg(long, value_name = "N", value_parser = count)]
    max_handshakes: Option<usize>,
    /// The memory for all that clients make the server hold; beyond it they wait or get 503
    /// [default: 1GiB, or 40KiB for each of --max-connections if that is given and comes to more]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    max_buffer_memory: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum WorkerCount {
    Auto,
    Exactly(usize),
}

/// Flow-control credit cannot be taken back, so a stream's first window is at most this fraction of
/// the memory. That many uploads can then begin at once.
const UPLOADS_AT_ONCE: u64 = 256;
const MIN_STREAM_WINDOW: u64 = 64 << 10;
/// Enough for an idle connection on either transport, below the mark at which those are closed.
const MEMORY_PER_CONNECTION: usize = 40 << 10;

impl Keys for CapacityArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "workers" => self.workers = value.parse(workers)?,
            "max-connections" => self.max_connections = Some(value.parse(count)?),
            "max-connections-per-address" => {
                self.max_connections_per_address = Some(value.parse(count)?)
            }
            "max-handshakes" => self.max_handshakes = Some(value.parse(count)?),
            "max-buffer-memory" => self.max_buffer_memory = Some(value.parse(memory)?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl CapacityArgs {
    pub(super) fn apply(&self, config: &mut ServerConfig) {
        config.max_connections = self.max_connections.unwrap_or(config.max_connections);
        config.max_connections_per_address = self.max_connections_per_address;
        config.max_handshakes = self.max_handshakes.unwrap_or(config.max_handshakes);
        let needed = self.max_connections.unwrap_or(0).saturating_mul(MEMORY_PER_CONNECTION);
        config.max_buffer_memory =
            self.max_buffer_memory.unwrap_or(config.max_buffer_memory.max(needed));
        let affordable = (config.max_buffer_memory as u64 / UPLOADS_AT_ONCE).max(MIN_STREAM_WINDOW);
        let transport = Arc::make_mut(&mut config.transport);
        let divisor = transport.stream_window.initial.div_ceil(affordable).max(1);
        transport.stream_window.initial /= divisor;
        transport.connection_window.initial /= divisor;
    }

    /// A single worker needs no thread of its own.
    pub(super) fn start_workers(&self) -> Result<Option<Workers>, Failure> {
        let WorkerCount::Exactly(count) = self.workers else {
            let cores = thread::available_parallelism().map_or(1, NonZero::get).min(Workers::MAX);
            let counts = std::iter::successors(Some(cores), |count| Some(count / 2));
            return Ok(counts.take_while(|&count| count > 1).find_map(|it| Workers::new(it).ok()));
        };
        (count > 1).then(|| Workers::new(count)).transpose().map_err(|error| {
            let failure = Exit::Local.with(format_args!("cannot start {count} workers: {error}"));
            failure.advise("ask for fewer with --workers")
        })
    }
}

fn workers(text: &str) -> Result<WorkerCount, String> {
    match text.parse() {
        Ok(count @ 1..=Workers::MAX) => Ok(WorkerCount::Exactly(count)),
        _ if text == "auto" => Ok(WorkerCount::Auto),
        _ => Err(format!("expected auto, or a number in 1..={}", Workers::MAX)),
    }
}

fn count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse::<NonZero<u32>>().or(Err("expected a number in 1..=4294967295"))?;
    Ok(count.get() as usize)
}

fn memory(text: &str) -> Result<usize, &'static str> {
    let bytes = size(text)?.try_into().ok().filter(|&bytes| bytes >= 1_000_000);
    bytes.ok_or("expected at least 1MB, such as 512MiB")
}
