//! `--path` and `--multipath`: more network paths for each connection, opened while it transfers.

use eddy_http::{ExtraPath, PathOptions, PathReports};
use eddy_quic::multipath::{CloseReason, PathId, PathState};
use eddy_quic::{Connection, PathStats};

use crate::terminal::warn;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct PathArgs {
    /// Add a path from this address, to the server or to its other IP or IP:PORT; can be repeated,
    /// and implies --http3-only
    #[arg(long = "path", value_name = "LOCAL_IP[=REMOTE_ADDR]", conflicts_with_all = ["http2", "http1"])]
    paths: Vec<ExtraPath>,
    /// Add a path from every other suitable interface, also one that appears later; implies
    /// --http3-only
    #[arg(long, conflicts_with_all = ["http2", "http1"])]
    multipath: bool,
}

impl PathArgs {
    pub(crate) fn are_wanted(&self) -> bool {
        self.options().is_enabled()
    }

    pub(crate) fn options(&self) -> PathOptions {
        let mut options = PathOptions::default();
        (options.all_interfaces, options.extra) = (self.multipath, self.paths.clone());
        options
    }
}

/// Tells the user of links that fail and return, until the connection ends.
pub(crate) async fn show(reports: PathReports) {
    while let Some(report) = reports.next().await {
        warn(report);
    }
}

/// The paths on which the server has answered.
pub(crate) fn opened(quic: &Connection) -> impl Iterator<Item = PathStats> + use<> {
    quic.paths().into_iter().filter(|path| match path.state {
        PathState::Opening | PathState::Closed(CloseReason::Unreachable) => false,
        _ => path.bytes_received > 0 || path.id == PathId::FIRST,
    })
}
