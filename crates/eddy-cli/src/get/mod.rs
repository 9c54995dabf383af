//! `eddy get`.

mod client;
mod download;
mod output;
mod partial;
mod prefix;
mod resume;
mod stats;
mod url;
mod writer;

use std::path::PathBuf;
use std::time::Instant;

use crate::failure::{Exit, Failure};
use crate::{network, os};
use client::{Client, ClientArgs};
use download::Download;
use output::Output;
use stats::Stats;
use url::Url;

const EXAMPLES: &str = "\
Examples:
  eddy get https://example.com/                               to standard output
  eddy get https://example.com/big.iso -o big.iso --continue  resume if it was cut off
  eddy get --cacert cert.pem https://localhost:4433/big.iso -o /dev/null --stats-json stats.json

Set SSLKEYLOGFILE to a file to log TLS secrets for Wireshark, and QLOGDIR to a folder for qlog.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What to download; several bodies are written one after the other
    #[arg(value_name = "URL", required = true)]
    urls: Vec<Url>,
    /// Write to FILE, which is replaced only by a whole download [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Resume an unfinished download to FILE, or a partial FILE, if the server has the same version
    #[arg(short = 'c', long = "continue", requires = "output")]
    resume: bool,
    /// Write the transfer's statistics to FILE, or with - to standard output
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if args.resume && args.urls.len() > 1 {
        return Err(Exit::Usage.with("--continue takes one URL; run eddy get once for each"));
    }
    if let (Some(output), Some(stats)) = (&args.output, &args.stats_json)
        && output::is_same_file(output, stats)
    {
        return Err(Exit::Usage.with("the statistics would replace the download; name two files"));
    }
    let mut client = Client::new(&args.client)?;
    let mut output = Output::open(args.output.as_deref())?;
    if args.resume && !output.is_regular_file() {
        return Err(Exit::Usage.with("--continue needs a regular file; name one with -o"));
    }
    network::block_on(async {
        let start = Instant::now();
        let mut download = Download::new(&mut client, &mut output);
        let result = tokio::select! {
            biased;
            () = os::interrupted() => Err(Exit::Interrupted.with("interrupted")),
            result = download.all(&args.urls, args.resume) => result,
        };
        let bytes = download.into_bytes();
        let stats = Stats::new(client.connections(), bytes, start.elapsed());
        client.close().await;
        let result = output.close(result);
        let saved = args.stats_json.zip(stats).map_or(Ok(()), |(path, stats)| stats.save(&path));
        result.and(saved)
    })
}
