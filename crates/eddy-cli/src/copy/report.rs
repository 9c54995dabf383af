//! Shows how a copy goes, and how it went.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use eddy_transfer::copy::{Counts, Event, Progress};
use indicatif::{
    DecimalBytes, HumanCount, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle,
};
use serde::Serialize;

use crate::client::links::PathFigures;
use crate::failure::{Exit, Failure};
use crate::terminal::{BAR, warn};

const TEMPLATE: &str = "{wide_bar} {msg}";
/// The rate is that of so many of the last redraws.
const RATE_SAMPLES: usize = 30;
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
    let mut samples = VecDeque::new();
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
        samples.push_front((Instant::now(), counts));
        samples.truncate(RATE_SAMPLES);
        let (since, earlier) = samples[samples.len() - 1];
        bar.set_message(status(counts, earlier, since.elapsed()));
        bar.update(|state| {
            state.set_len(counts.bytes);
            state.set_pos(counts.bytes_done);
        });
    }
    std::future::pending().await
}

/// Blocks that are kept do not count as speed, and foretell the time left only while nothing is sent.
fn status(now: Counts, earlier: Counts, elapsed: Duration) -> String {
    let per_second = |bytes: u64| bytes as f64 / elapsed.max(REDRAW).as_secs_f64();
    let sent = per_second(now.bytes_sent.saturating_sub(earlier.bytes_sent));
    let pace = if sent > 0.0 {
        sent
    } else {
        per_second(now.bytes_done.saturating_sub(earlier.bytes_done))
    };
    let left = Duration::try_from_secs_f64(now.bytes.saturating_sub(now.bytes_done) as f64 / pace);
    format!(
        "{} of {}, {} of {}, {}/s{}",
        DecimalBytes(now.bytes_done),
        DecimalBytes(now.bytes),
        HumanCount(now.files_done),
        files(now.files),
        DecimalBytes(sent as u64),
        left.map(|left| format!(", {:#} left", HumanDuration(left))).unwrap_or_default(),
    )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_that_a_resumed_copy_keeps_are_no_speed() {
        let (start, mut now) = (Counts::default(), Counts::default());
        (now.files, now.bytes, now.bytes_done, now.bytes_sent) =
            (1, 44_000_000, 24_000_000, 4_000_000);
        let shown = status(now, start, Duration::from_secs(1));
        assert_eq!(shown, "24.00 MB of 44.00 MB, 0 of 1 file, 4.00 MB/s, 5s left");
        assert!(status(now, now, Duration::ZERO).ends_with(" 0 B/s"));
    }
}
