//! `eddy get`.

mod alt_svc;
mod client;
mod download;
mod folder;
mod heads;
mod links;
mod names;
mod output;
mod partial;
mod paths;
mod prefix;
mod progress;
mod request;
mod resume;
mod settings;
mod stats;
mod terminal;
mod upload;
mod writer;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::client::url::Url;
use crate::failure::{Exit, Failure};
use crate::{files, network, os, units};
use client::Client;
use download::Download;
use folder::Folder;
use heads::HeadLog;
use output::Output;
use progress::Progress;
use request::{RequestArgs, Template};
use settings::Settings;
use stats::Stats;

const EXAMPLES: &str = "\
Examples:
  eddy get https://example.com/                             # to standard output
  eddy get -k localhost:4433/big.iso -o big.iso --continue  # resume if it was cut off
  eddy get -k localhost:4433/big.iso -O --multipath         # over all networks at once
  eddy get -k --output-dir site localhost:4433/index.html localhost:4433/big.iso
  eddy get -k localhost:4433/big.iso -o /dev/null --stats-json stats.json
  eddy get -L -H 'Authorization: Bearer 123' --json '{\"n\": 1}' https://example.com/api

Set SSLKEYLOGFILE to a file to log TLS secrets for Wireshark, and QLOGDIR to a folder for qlog.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("file").multiple(true))]
pub(crate) struct Args {
    /// What to download; several bodies are written one after the other, or with -O at once
    #[arg(value_name = "URL", required = true)]
    urls: Vec<Url>,
    /// Write to FILE, which is replaced only by a whole download [default: standard output]
    #[arg(short, long, value_name = "FILE", group = "file")]
    output: Option<PathBuf>,
    /// Save each URL under the last name in its path, all at once
    #[arg(short = 'O', long, alias = "remote-name-all", group = "file", conflicts_with = "output")]
    #[arg(action = clap::ArgAction::Count)]
    remote_name: u8,
    /// The folder for -o or -O, made if it is missing; alone it implies -O
    #[arg(long, value_name = "DIR", group = "file")]
    output_dir: Option<PathBuf>,
    /// With -O, prefer the name in content-disposition, which never replaces a file
    #[arg(short = 'J', long, requires = "file", conflicts_with_all = ["output", "resume"])]
    remote_header_name: bool,
    /// The most downloads at once with -O
    #[arg(long, value_name = "N", default_value = "100")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    parallel_max: u16,
    /// Resume an unfinished download or a partial file, if the server has the same version
    #[arg(short = 'c', long = "continue", requires = "file", conflicts_with = "show_headers")]
    resume: bool,
    /// Write each response's headers before its body
    #[arg(short = 'i', long, alias = "include")]
    show_headers: bool,
    /// Write the responses' headers to FILE, or with - to standard output
    #[arg(short = 'D', long, value_name = "FILE")]
    dump_header: Option<PathBuf>,
    /// Show the body of an HTTP error too, unless the output is a regular file
    #[arg(long)]
    fail_with_body: bool,
    /// Show no progress
    #[arg(short, long, alias = "no-progress-meter")]
    silent: bool,
    /// Give up when everything has taken this long
    #[arg(short, long, value_name = "SECONDS", value_parser = units::seconds)]
    max_time: Option<Duration>,
    /// Write the statistics as JSON to FILE, or with - to standard output
    #[arg(long, value_name = "FILE")]
    stats_json: Option<PathBuf>,
    /// curl's flags for what `eddy get` does anyway.
    #[arg(short = 'f', long, short_aliases = ['S', 'Z'], hide = true)]
    #[arg(aliases = ["show-error", "parallel", "create-dirs"], action = clap::ArgAction::Count)]
    fail: u8,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    settings: Settings,
}

/// Where the bodies go.
enum Target {
    One(Output),
    Folder(PathBuf),
}

impl Args {
    fn output_path(&self) -> Option<PathBuf> {
        let file = self.output.as_ref()?;
        let folder = self.output_dir.as_ref().filter(|_| !files::is_standard(file));
        Some(folder.map_or(file.clone(), |folder| folder.join(file)))
    }

    fn saves_each(&self) -> bool {
        self.output.is_none() && (self.remote_name > 0 || self.output_dir.is_some())
    }

    fn check(&self, template: &Template) -> Result<(), Failure> {
        let output = self.output_path();
        let files = [&output, &self.stats_json, &self.dump_header, &self.settings.alt_svc];
        let files: Vec<_> = files.into_iter().flatten().collect();
        let clash = |i: usize| files[..i].iter().any(|other| output::is_same_file(other, files[i]));
        let problem = if (1..files.len()).any(clash) {
            "one output would replace another; name two files"
        } else if self.resume && self.urls.len() > 1 && !self.saves_each() {
            "--continue takes one URL for each file; use --output-dir"
        } else if self.resume && !template.is_plain_get() {
            "--continue needs a GET request without a body or a range"
        } else if template.reads_a_stream() && self.urls.len() > 1 {
            "a stream can be uploaded to one URL only"
        } else {
            return Ok(());
        };
        Err(Exit::Usage.with(problem))
    }

    fn target(&self) -> Result<Target, Failure> {
        if let Some(folder) = &self.output_dir {
            std::fs::create_dir_all(folder).map_err(|error| {
                Failure::file("create", folder, error).advise("choose another --output-dir")
            })?;
        }
        if self.saves_each() {
            os::allow_many_files();
            return Ok(Target::Folder(self.output_dir.clone().unwrap_or_default()));
        }
        let output = Output::open(self.output_path().as_deref())?;
        if self.resume && !output.is_regular_file() {
            return Err(Exit::Usage.with("--continue needs a regular file; name one with -o"));
        }
        Ok(Target::One(output))
    }

    async fn download(
        &self,
        client: &Client,
        progress: &Progress,
        target: &mut Target,
    ) -> Result<(), Failure> {
        let (resume, show_errors) = (self.resume, self.fail_with_body);
        let show_heads = self.show_headers || self.request.head;
        let download = Download { client, progress, resume, show_heads, show_errors };
        match target {
            Target::One(output) => download.all(&self.urls, output).await,
            Target::Folder(path) => {
                let header_names = self.remote_header_name;
                let folder = Folder { path, download, header_names, taken: Default::default() };
                folder.fetch(&self.urls, self.parallel_max.into()).await
            }
        }
    }
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let template = args.request.template()?;
    args.check(&template)?;
    let head_log = args.dump_header.as_deref().map(HeadLog::create).transpose()?;
    let client = Client::new(&args.settings, template, head_log)?;
    let mut target = args.target()?;
    let shares_terminal = matches!(&target, Target::One(output) if output.is_terminal());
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
            result = args.download(&client, &progress, &mut target) => result,
        };
        progress.end(result.is_ok());
        let stats = Stats::new(&client, progress.bytes(), start.elapsed());
        let closed = client.close().await;
        if let Target::One(output) = target {
            result = output.close(result);
        }
        let wanted = args.stats_json.zip(stats);
        let saved = wanted.map_or(Ok(()), |(path, stats)| files::save_stats(&path, stats));
        result.and(saved).and(closed)
    })
}
