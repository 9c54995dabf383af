//! `eddy bench`.

mod connection;
mod counters;
mod load;
mod report;
mod threads;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eddy_http::ClientError;
use http::{HeaderMap, HeaderValue, header};

use crate::client::explain;
use crate::client::headers::{HeaderOverrides, USER_AGENT};
use crate::client::proxy::NoProxyArgs;
use crate::client::quic::{self, VersionChoice};
use crate::client::trust::TrustArgs;
use crate::client::url::Url;
use crate::failure::{Exit, Failure, note};
use crate::network::{self, NetworkArgs};
use crate::{files, os, units};
use load::{Budget, Load};
use report::Report;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// Each takes a task and a stream, about 10 KB.
const MAX_IN_FLIGHT: u32 = 200_000;

const EXAMPLES: &str = "\
Examples:
  eddy bench -k https://localhost:4433/index.html               # for ten seconds
  eddy bench -k https://localhost:4433/big.iso -c 1 -s 1 -d 30  # the throughput of one stream
  eddy bench -k https://localhost:4433/ -c 100 -n 100000 --stats-json stats.json

Put load only on servers that you run.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What to ask for with GET, again and again
    url: Url,
    /// How many connections to keep open, each on a socket of its own
    #[arg(short, long, value_name = "N", default_value = "4")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    connections: u16,
    /// How many requests to keep going on each connection; at most 200000 on all together
    #[arg(short, long, value_name = "N", default_value = "16")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    streams: u16,
    /// Stop after this long [default: 10, or no limit with --requests]
    #[arg(short, long, value_name = "SECONDS", value_parser = units::seconds)]
    duration: Option<Duration>,
    /// Stop after this many requests
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// How many threads share the connections [default: one for each core]
    #[arg(short, long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Add 'NAME: VALUE', remove 'NAME:', add an empty 'NAME;', or add the lines of @FILE
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// Write the statistics as JSON to FILE, or with - to standard output in place of the text
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    /// Short for --stats-json -
    #[arg(long, conflicts_with = "stats_json")]
    json: bool,
    #[command(flatten, next_help_heading = "Connection")]
    trust: TrustArgs,
    #[command(flatten)]
    no_proxy: NoProxyArgs,
    /// The QUIC version [default: as auto]
    #[arg(long, value_name = "VERSION")]
    quic_version: Option<VersionChoice>,
    /// Give a connection up when no response makes progress for this long
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds, default_value = "10")]
    timeout: Duration,
    #[command(flatten)]
    network: NetworkArgs,
}

impl Args {
    fn load(&self) -> Result<Load, Failure> {
        let in_flight = u32::from(self.connections) * u32::from(self.streams);
        if in_flight > MAX_IN_FLIGHT {
            let cause = format!("{in_flight} requests at once are more than {MAX_IN_FLIGHT}");
            return Err(Exit::Usage.with(cause).advise("lower --connections or --streams"));
        }
        let mut headers = HeaderMap::new();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        self.url.authorize(&mut headers);
        HeaderOverrides::parse(&self.headers)?.apply(&mut headers)?;
        self.no_proxy.rules().check_direct(&self.url.uri).map_err(|error| {
            let host = self.url.uri.host().unwrap_or_default().into();
            explain::no_response(&self.url, &ClientError::Connect(host, error.into()))
        })?;
        let timeout = Some(self.timeout);
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Ok(Load {
            url: self.url.clone(),
            headers,
            connector: quic::connector(
                self.trust.tls(true)?,
                &self.network,
                self.quic_version,
                timeout,
            )?,
            connections: self.connections.into(),
            streams: self.streams.into(),
            threads: self.threads.map_or_else(cores, usize::from).min(self.connections.into()),
            duration: self.duration.or(self.requests.is_none().then_some(DEFAULT_DURATION)),
            budget: Budget::new(self.requests, self.connections.into(), self.streams.into()),
            timeout: self.timeout,
        })
    }
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let load = Arc::new(args.load()?);
    quic::download_warning(&args.network)?.into_iter().for_each(note);
    os::allow_many_files();
    network::block_on(async {
        let run = threads::run(&load, os::interrupted()).await?;
        let report = Report::new(&load, &run.counters, run.elapsed);
        let stats_json = args.stats_json.as_deref().or(args.json.then_some(Path::new("-")));
        files::report(&report.text(), stats_json, &report)?;
        if run.was_interrupted {
            return Err(Exit::Interrupted.with("interrupted"));
        }
        run.counters.verdict(&load.url)
    })
}
