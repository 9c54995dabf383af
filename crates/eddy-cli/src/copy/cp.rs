//! `eddy cp`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::builder::{OsStringValueParser, TypedValueParser};
use eddy_http::ClientError;
use eddy_transfer::copy::{Copier, Error, Event, Location, Progress};
use http::{Version, header};
use tokio::time::{sleep, timeout};

use super::report::{self, Stats};
use super::selection::{SharedArgs, check_exists};
use super::ssh::SshArgs;
use crate::client::explain;
use crate::client::links::Links;
use crate::client::settings::Settings;
use crate::failure::{Exit, Failure, one_line};
use crate::{files, network, os, terminal};

/// After a signal, the files that are whole get this long to be given their names.
const LAST_COMMIT: Duration = Duration::from_millis(200);
const CLOSE_WAIT: Duration = Duration::from_millis(2);

const EXAMPLES: &str = "\
Examples:
  eddy cp -r data/ user@host:backup/       # needs only ssh, and eddy at both ends
  eddy cp 'user@host:logs/*.gz' .
  eddy cp -r data/. user@host:mirror       # the folder's content
  eddy cp -r data/ https://host/inbox/ --token-file token  # to an eddy serve --upload
  eddy cp -r --dry-run --exclude '*.tmp' data/ host:backup/

Run it again at any time: it sends only the blocks that differ, and deletes nothing.";

#[derive(Debug, clap::Args)]
#[command(args_override_self = true, after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A path, [USER@]HOST:PATH, or an https URL or a link; FOLDER/. is a folder's content
    #[arg(value_name = "SOURCE", required = true, value_parser = location())]
    sources: Vec<Location>,
    /// The folder to copy into, or the new name of one source
    #[arg(value_name = "DEST", value_parser = location())]
    destination: Location,
    /// Copy folders, with all that is in them
    #[arg(short, long, short_aliases = ['R', 'a'])]
    recursive: bool,
    /// List what would be copied, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Let a link that is copied to . replace files that differ
    #[arg(long)]
    overwrite: bool,
    /// Show the server the upload token that is in FILE
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// scp's flag for what `eddy cp` does anyway.
    #[arg(short = 'p', hide = true)]
    preserve: bool,
    #[command(flatten)]
    shared: SharedArgs,
    #[command(flatten)]
    ssh: SshArgs,
    #[command(flatten)]
    settings: Settings,
}

fn location() -> impl TypedValueParser<Value = Location> {
    OsStringValueParser::new().try_map(Location::parse)
}

impl Args {
    fn locations(&self) -> impl Iterator<Item = &Location> {
        self.sources.iter().chain([&self.destination])
    }

    /// Whether the other end chooses the names.
    fn is_from_link(&self) -> bool {
        self.sources.iter().any(|it| matches!(it, Location::Https(url) if url.is_pinned()))
    }

    fn copier(&self, links: &Links) -> Result<Copier, Failure> {
        let needs_trust =
            self.locations().any(|it| matches!(it, Location::Https(url) if !url.is_pinned()));
        let mut copier = Copier::new(self.settings.connector(needs_trust)?);
        (copier.options, copier.retry_for) = (self.shared.options(), self.settings.retry_for());
        (copier.options.recursive, copier.options.dry_run) = (self.recursive, self.dry_run);
        // Whoever pastes the line of an `eddy send` has chosen neither the names nor the folder.
        copier.keep_existing = self.is_from_link()
            && !self.overwrite
            && self.destination == Location::Local(".".into());
        copier.client_options = self.settings.options();
        let links = links.clone();
        copier.client_options.on_connect(move |link| links.add(link));
        if let Some(path) = &self.token_file {
            copier.headers.insert(header::AUTHORIZATION, files::read_token(path)?.authorization());
        }
        copier.ssh = self.ssh.ssh(&self.settings.network)?;
        Ok(copier)
    }

    fn explain(&self, error: Error) -> Failure {
        let url = self
            .locations()
            .find_map(|it| if let Location::Https(url) = it { Some(url) } else { None });
        let again = "run the same command again to go on";
        match (&error, url) {
            (Error::Request(ClientError::Connect(origin, cause)), Some(url)) if url.is_pinned() => {
                match cause.certificate_error() {
                    Some(_) => Exit::Untrusted.with(format_args!("{origin} is not the machine that made this link")),
                    None => Exit::Unreachable
                        .with(&error)
                        .advise("check that the sender is still running, and that no firewall or NAT is in the way"),
                }
            }
            (Error::Request(ClientError::Connect(origin, cause)), _) => explain::no_connection(origin, cause),
            (Error::Refused(..), Some(url)) => Exit::HttpStatus.with(format_args!("{url}: {error}")),
            (Error::Invalid(_), _) => Exit::Usage.with(error),
            (Error::File(_) | Error::Start(_), _) => Exit::Local.with(error),
            (Error::Ssh(_), _) => Exit::Unreachable.with(error),
            (Error::CutOff(_) | Error::Request(_), _) => Exit::Transfer.with(error).advise(again),
            _ => Exit::Transfer.with(error),
        }
    }
}

/// What the events have said.
#[derive(Default)]
struct Seen {
    went_through_ssh: AtomicBool,
    could_not_list: AtomicBool,
}

/// Lists what has been copied, up to so many names deep.
fn progress(seen: Arc<Seen>, depth: usize) -> Progress {
    Progress::new(move |event| {
        report::show(&event);
        match event {
            Event::Copied(path) if path.split_terminator('/').count() <= depth => {
                let printed = terminal::above_bar(|| files::print(one_line(path) + "\n"));
                seen.could_not_list.fetch_or(printed.is_err(), Relaxed);
            }
            Event::ThroughSsh(_) => seen.went_through_ssh.store(true, Relaxed),
            Event::Retrying(_) => seen.went_through_ssh.store(false, Relaxed),
            _ => {}
        }
    })
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if let [Location::Local(source)] = &args.sources[..] {
        check_exists(source)?;
    }
    os::allow_many_files();
    let (links, seen) = (Links::default(), Arc::new(Seen::default()));
    let has_stdout = !args.shared.stats_json.as_deref().is_some_and(files::is_standard);
    let depth = match has_stdout {
        true if args.dry_run => usize::MAX,
        true if args.is_from_link() && !args.shared.quiet => 1,
        _ => 0,
    };
    let (copier, progress) = (args.copier(&links)?, progress(seen.clone(), depth));
    network::block_on(async {
        let start = Instant::now();
        let result = tokio::select! {
            biased;
            () = os::interrupted() => None,
            result = copier.copy(&args.sources, &args.destination, &progress) => Some(result),
            never = report::draw(&progress, args.shared.quiet || args.dry_run) => match never {},
        };
        report::clear_bar();
        let (counts, elapsed, figures) = (progress.counts(), start.elapsed(), links.figures());
        _ = timeout(CLOSE_WAIT, links.close()).await;
        let result = match result {
            Some(result) => result.map_err(|error| args.explain(error)),
            None => {
                sleep(LAST_COMMIT).await;
                Err(Exit::Interrupted
                    .with("interrupted")
                    .advise("run the same command again to go on"))
            }
        };
        let mut stats = Stats::new(counts, elapsed);
        let is_remote = args.locations().any(|it| !matches!(it, Location::Local(_)));
        stats.transport = match figures.last().map(|link| link.http_version) {
            _ if seen.went_through_ssh.load(Relaxed) => Some("ssh"),
            Some(Version::HTTP_3) => Some("quic"),
            Some(_) => Some("tcp"),
            None if !is_remote => Some("local"),
            None => args.locations().any(|it| matches!(it, Location::Ssh(..))).then_some("ssh"),
        };
        stats.paths = figures.into_iter().flat_map(|link| link.paths).collect();
        let saved =
            args.shared.stats_json.as_deref().map_or(Ok(()), |path| files::save_stats(path, stats));
        result?;
        if seen.could_not_list.load(Relaxed) {
            return Err(Exit::Local.with("cannot write to standard output"));
        }
        if has_stdout && !args.shared.quiet {
            files::print(report::summary(counts, elapsed, args.dry_run) + "\n")?;
        }
        saved.and(report::check_complete(counts))
    })
}
