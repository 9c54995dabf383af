//! Counts the bytes of all downloads, and shows one bar for them.

use std::cell::Cell;
use std::fmt::Write;

use eddy_quic::PathStats;
use eddy_quic::multipath::PathState;
use indicatif::{DecimalBytes, ProgressBar, ProgressDrawTarget};
use indicatif::{ProgressState, ProgressStyle};

use crate::client::links::Links;
use crate::terminal::BAR;

const SIZED: &str =
    "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
const UNSIZED: &str = "{decimal_bytes}, {decimal_bytes_per_sec}";

#[derive(Debug)]
pub(super) struct Progress {
    is_visible: bool,
    /// The connections whose paths get a line each.
    links: Option<Links>,
    /// The content written in this run.
    bytes: Cell<u64>,
}

impl Progress {
    pub(super) fn new(is_visible: bool, links: Option<Links>) -> Self {
        Self { is_visible, links, bytes: Cell::new(0) }
    }

    /// Adds a download that already has `offset` of its `total` bytes.
    pub(super) fn begin(&self, offset: u64, total: Option<u64>) {
        if !self.is_visible {
            return;
        }
        let bar = BAR.get_or_init(|| {
            let bar =
                ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::stderr_with_hz(10));
            bar.with_style(self.style(SIZED))
        });
        match total {
            Some(total) => bar.inc_length(total),
            None => bar.set_style(self.style(UNSIZED)),
        }
        if offset > 0 {
            bar.inc(offset);
            bar.reset_eta();
        }
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.bytes.set(self.bytes.get() + bytes);
        BAR.get().inspect(|bar| bar.inc(bytes));
    }

    /// A failure's message takes the place of the bar.
    pub(super) fn end(&self, success: bool) {
        match BAR.get().filter(|bar| !bar.is_finished()) {
            Some(bar) if success => bar.finish(),
            Some(bar) => bar.finish_and_clear(),
            None => {}
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    fn style(&self, bar: &str) -> ProgressStyle {
        let style = |text: &str| {
            ProgressStyle::with_template(text).unwrap_or_else(|_| ProgressStyle::default_bar())
        };
        let Some(links) = self.links.clone() else { return style(bar) };
        style(&format!("{bar}\n{{paths}}")).with_key(
            "paths",
            move |_: &ProgressState, out: &mut dyn Write| {
                _ = out.write_str(&path_lines(&links));
            },
        )
    }
}

/// Those of the newest connection.
fn path_lines(links: &Links) -> String {
    let Some(quic) = links.newest() else { return String::new() };
    let line = |path: PathStats| {
        let state = match path.state {
            PathState::Open => format!("{:.1} ms", path.rtt.as_secs_f64() * 1000.0),
            PathState::Opening => "opening".into(),
            _ => "stalled".into(),
        };
        format!(
            "  {} to {}: {}, {state}",
            path.local.ip(),
            path.remote,
            DecimalBytes(path.bytes_received)
        )
    };
    // A closed path has no line, since a link that is tried again has a new one.
    let current =
        quic.paths().into_iter().filter(|path| !matches!(path.state, PathState::Closed(_)));
    current.map(line).collect::<Vec<_>>().join("\n")
}
