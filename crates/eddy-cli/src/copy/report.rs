//! Shows how a copy goes, and how it went.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use eddy_transfer::copy::{Counts, Event, Progress};
use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;

use crate::client::links::PathFigures;
use crate::failure::{Exit, Failure};
use crate::terminal::{BAR, warn};

const TEMPLATE: &str = "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {msg}, {decimal_bytes_per_sec}, {eta} left";
const REDRAW: Duration = Duration::from_millis(100);

/// Tells the user of anything but a file that has been copied.
pub(super) fn show(event: &Event<'_>) {
    match event {
        Event::Failed { path, reason } => warn(format_args!("{path}: not copied: {reason}")),
        Event::Retrying(error) => warn(format_args!("{error}; trying again")),
        Event::ThroughSsh(reason) => {
            warn(format_args!(
                "UDP does not get through ({reason}), so the data goes through ssh, which is slower"
            ));
        }
        _ => {}
    }
}

/// Keeps a bar on the terminal up to date, unless that is to be `quiet`.
pub(super) async fn draw(progress: &Progress, quiet: bool) -> Infallible {
    while !quiet && io::stderr().is_terminal() {
        tokio::time::sleep(REDRAW).await;
        let counts = progress.counts();
        // Until then, ssh may be asking for a password.
        if counts.files == 0 {
            BAR.get().inspect(|bar| bar.finish_and_clear());
            continue;
        }
        let bar = BAR.get_or_init(|| {
            let style = ProgressStyle::with_template(TEMPLATE)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
        });
        if bar.is_finished() {
            bar.reset();
        }
        bar.set_length(counts.bytes);
        bar.set_position(counts.bytes_done);
        bar.set_message(format!("{} of {}", HumanCount(counts.files_done), files(counts.files)));
    }
    std::future::pending().await
}

pub(super) fn clear_bar() {
    BAR.get().inspect(|bar| bar.finish_and_clear());
}

fn files(count: u64) -> String {
    format!("{} file{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(super) fn summary(counts: Counts, elapsed: Duration, is_dry_run: bool) -> String {
    let (copied, all, size) =
        (HumanCount(counts.files_copied), files(counts.files), DecimalBytes(counts.bytes));
    if is_dry_run {
        return format!("Would copy {copied} of {all} ({size} in all)");
    }
    let (sent, seconds) = (DecimalBytes(counts.bytes_sent), elapsed.as_secs_f64());
    let rate = DecimalBytes((counts.bytes_sent as f64 / seconds) as u64);
    format!("Copied {copied} of {all} ({size} in all); sent {sent} in {seconds:.1} s, {rate}/s")
}

/// Fails unless everything has been copied.
pub(super) fn check_complete(counts: Counts) -> Result<(), Failure> {
    match counts.failed {
        0 => Ok(()),
        1 => Err(Exit::Partial.with("1 file or folder was not copied")),
        failed => {
            Err(Exit::Partial.with(format_args!("{failed} files or folders were not copied")))
        }
    }
}

/// The file that `--stats-json` writes. Scripts rely on these names.
#[derive(Debug, Serialize)]
pub(super) struct Stats {
    files: u64,
    files_copied: u64,
    failed: u64,
    bytes: u64,
    bytes_sent: u64,
    seconds: f64,
    pub(super) transport: Option<&'static str>,
    pub(super) paths: Vec<PathFigures>,
}

impl Stats {
    pub(super) fn new(counts: Counts, elapsed: Duration) -> Self {
        let Counts { files, files_copied, failed, bytes, bytes_sent, .. } = counts;
        Self {
            files,
            files_copied,
            failed,
            bytes,
            bytes_sent,
            seconds: elapsed.as_secs_f64(),
            transport: None,
            paths: Vec::new(),
        }
    }
}
