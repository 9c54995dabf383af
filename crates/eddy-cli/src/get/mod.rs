//! `eddy get`.

mod alt_svc;
mod client;
mod data;
mod download;
mod file_input;
mod folder;
mod heads;
mod names;
mod ordered;
mod output;
mod progress;
mod request;
mod stats;
mod targets;
mod upload;
mod url_list;

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::client::settings::Settings;
use crate::client::url::Url;
use crate::failure::{Exit, Failure};
use crate::{files, network, os, units};
use client::Client;
use download::Download;
use folder::Folder;
use heads::HeadLog;
use names::Taken;
use ordered::Ordered;
use output::Output;
use progress::Progress;
use request::{RequestArgs, Transfer};
use stats::Stats;
use targets::{Destination, TargetArgs, Targets};

/// The descriptors of the process itself, and the most of one download: its two files, an upload
/// and two sockets.
const BASE_DESCRIPTORS: u64 = 24;
const DESCRIPTORS_EACH: u64 = 5;

const EXAMPLES: &str = "\
Examples:
  eddy get https://example.com/                             # to standard output
  eddy get -k localhost:4433/big.iso -o big.iso --continue  # resume if it was cut off
  eddy get -k localhost:4433/big.iso -O --multipath         # over all networks at once
  eddy get -k --output-dir site localhost:4433/index.html localhost:4433/big.iso
  eddy get -k localhost:4433/big.iso -o /dev/null --stats-json stats.json
  eddy get -L -H 'Authorization: Bearer 123' --json '{\"n\": 1}' https://example.com/api

https_proxy, ALL_PROXY and no_proxy are honoured, as in curl.
Set SSLKEYLOGFILE to a file to log TLS secrets for Wireshark, and QLOGDIR to a folder for qlog.";

#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("file").multiple(true))]
pub(crate) struct Args {
    /// What to download; several bodies are written one after the other, or with -O at once
    #[arg(value_name = "URL", required_unless_present = "url_list")]
    urls: Vec<Url>,
    /// Also download the URLs in FILE, one on each line, or with - those on standard input
    #[arg(long = "urls", value_name = "FILE")]
    url_list: Option<PathBuf>,
    #[command(flatten)]
    targets: Ordered<TargetArgs>,
    /// With -O, prefer the name in content-disposition, which never replaces a file
    #[arg(short = 'J', long, requires = "file", conflicts_with = "resume")]
    remote_header_name: bool,
    /// The most downloads at once with -O
    #[arg(long, value_name = "N", default_value = "100")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    parallel_max: u16,
    /// Keep what an earlier run has fetched, if it is intact and the server has the same version
    #[arg(short = 'c', long = "continue", requires = "file", conflicts_with = "show_headers")]
    resume: bool,
    /// Fail unless the download has this SHA-256 hash, and then replace no file
    #[arg(long, value_name = "HEX", value_parser = sha256)]
    #[arg(conflicts_with_all = ["show_headers", "head", "fail_with_body"])]
    sha256: Option<[u8; 32]>,
    /// Write each response's headers before its body
    #[arg(short = 'i', long, alias = "include")]
    show_headers: bool,
    /// Write the responses' headers to FILE, or with - to standard output
    #[arg(short = 'D', long, value_name = "FILE")]
    dump_header: Option<PathBuf>,
    /// Write the body of an HTTP error too, but over no file
    #[arg(long)]
    fail_with_body: bool,
    /// Show no progress
    #[arg(short, long, alias = "no-progress-meter")]
    silent: bool,
    /// Give up when everything has taken this long; 0 sets no limit
    #[arg(short, long, value_name = "SECONDS", value_parser = units::seconds_or_never)]
    max_time: Option<Duration>,
    /// Write the statistics as JSON to FILE, or with - to standard output
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    /// Remember in FILE, in curl's format, where servers have HTTP/3 and where QUIC is blocked
    #[arg(long, value_name = "FILE", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    alt_svc: Option<PathBuf>,
    /// curl's flags for what `eddy get` does anyway.
    #[arg(short = 'f', long, short_aliases = ['S', 'Z'], hide = true)]
    #[arg(aliases = ["show-error", "parallel"], action = clap::ArgAction::Count)]
    fail: u8,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    settings: Settings,
}

fn sha256(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim().trim_start_matches("sha256:"))
        .or(Err("expected 64 hexadecimal digits"))
}

/// Where the bodies go.
enum Target {
    One(Box<Output>),
    /// With the names in the output folder that other flags have taken.
    Each(Vec<Destination>, Taken),
}

impl Args {
    fn check(&self, transfers: &[Transfer], targets: &Targets) -> Result<(), Failure> {
        let problem = if transfers.is_empty() {
            "the file of --urls has no URL"
        } else if self.sha256.is_some() && transfers.len() > 1 {
            "--sha256 takes one URL"
        } else if !self.resume {
            return Ok(());
        } else if transfers.len() > 1 && matches!(targets, Targets::Joined(_)) {
            "--continue takes one URL for each file; use --output-dir"
        } else if !transfers.iter().all(|transfer| transfer.template.is_plain_get()) {
            "--continue needs a GET request without a body or a range"
        } else {
            return Ok(());
        };
        Err(Exit::Usage.with(problem))
    }

    /// Makes the folders, and checks that no output would replace another.
    fn prepare(&self, targets: &Targets) -> Result<Taken, Failure> {
        self.targets.create_folders(targets)?;
        let others = [&self.stats_json, &self.dump_header, &self.alt_svc];
        let mut files = targets.files();
        files.extend(others.into_iter().filter_map(Option::as_deref));
        targets::reserve(&files, self.targets.folder())
    }

    fn open(&self, targets: Targets, taken: Taken) -> Result<Target, Failure> {
        let output = match targets {
            Targets::Joined(file) => Output::open(&file)?,
            Targets::Each(destinations) => return Ok(Target::Each(destinations, taken)),
        };
        if self.resume && !output.file.is_regular_file() {
            return Err(Exit::Usage.with("--continue needs a regular file; name one with -o"));
        }
        Ok(Target::One(output.into()))
    }

    /// `room` is how many downloads the limit on descriptors allows.
    fn client(&self, room: usize) -> Result<Client, Failure> {
        let mut options = self.settings.options();
        self.request.configure(&mut options);
        // An idle connection holds a socket too.
        if self.urls.iter().map(|url| url.uri.authority()).collect::<HashSet<_>>().len() > room {
            options.pool_timeout = Duration::ZERO;
        }
        let head_log = self.dump_header.as_deref().map(HeadLog::create).transpose()?;
        Client::new(&self.settings, options, self.alt_svc.clone(), head_log)
    }

    async fn download(
        &self,
        (client, progress): (&Client, &Progress),
        transfers: &[Transfer],
        target: &mut Target,
        room: usize,
    ) -> Result<(), Failure> {
        let (resume, show_errors) = (self.resume, self.fail_with_body);
        let (show_heads, show_bodies) =
            (self.show_headers || self.request.head, !self.request.head);
        let (retry_for, sha256) = (self.settings.retry_for(), self.sha256.as_ref());
        let download = Download {
            client,
            progress,
            retry_for,
            sha256,
            resume,
            show_heads,
            show_bodies,
            show_errors,
        };
        let (destinations, taken) = match target {
            Target::One(output) => return download.all(transfers, output).await,
            Target::Each(destinations, taken) => (destinations, std::mem::take(taken).into()),
        };
        // Several -o may lead to one stream, which gets its bodies in order.
        let is_parallel = destinations.iter().all(|it| *it == Destination::RemoteName);
        let at_once = if is_parallel { room.min(self.parallel_max.into()) } else { 1 };
        let (path, header_names) = (self.targets.folder(), self.remote_header_name);
        let folder = Folder { path, download, header_names, taken, changed: Default::default() };
        folder.fetch(transfers, destinations, at_once).await
    }
}

/// How many downloads can go on at once.
fn room_for_downloads() -> usize {
    os::allow_many_files();
    let room = os::max_open_files().saturating_sub(BASE_DESCRIPTORS) / DESCRIPTORS_EACH;
    room.max(1).try_into().unwrap_or(usize::MAX)
}

pub(crate) fn run(mut args: Args) -> Result<(), Failure> {
    args.urls.extend(args.url_list.as_deref().map(url_list::read).transpose()?.unwrap_or_default());
    let transfers = args.request.transfers(&args.urls)?;
    let targets = args.targets.targets(transfers.len());
    args.check(&transfers, &targets)?;
    let (taken, room) = (args.prepare(&targets)?, room_for_downloads());
    let client = args.client(room)?;
    let mut target = args.open(targets, taken)?;
    let shares_terminal = match &target {
        Target::One(output) => output.file.is_terminal(),
        Target::Each(all, _) => {
            io::stdout().is_terminal() && all.contains(&Destination::File("-".into()))
        }
    };
    let is_visible = io::stderr().is_terminal() && !shares_terminal && !args.silent;
    let with_paths = args.settings.paths.are_wanted().then(|| client.links.clone());
    let progress = Progress::new(is_visible, with_paths);
    network::block_on(async {
        let start = Instant::now();
        let deadline = tokio::time::sleep(args.max_time.unwrap_or(Duration::MAX));
        let mut result = tokio::select! {
            biased;
            () = os::interrupted() => Err(Exit::Interrupted.with("interrupted")),
            () = deadline => Err(Exit::Transfer.with("the transfer has exceeded --max-time")),
            result = args.download((&client, &progress), &transfers, &mut target, room) => result,
        };
        progress.end(result.is_ok());
        let stats = Stats::new(&client, progress.bytes(), start.elapsed());
        let closed = client.close().await;
        if let Target::One(output) = target {
            let folder = output.file.folder();
            result = output.close(result).await;
            result = result.and_then(|()| folder.as_deref().map_or(Ok(()), output::sync_folder));
        }
        let wanted = args.stats_json.zip(stats);
        let saved = wanted.map_or(Ok(()), |(path, stats)| files::save_stats(&path, stats));
        result.and(saved).and(closed)
    })
}
