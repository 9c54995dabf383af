//! The task beside a connection that keeps its sockets and paths in step with the interfaces.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use eddy_quic::multipath::{PathError, PathId, PathState, PathStatus};
use eddy_quic::{Connection, Endpoint, PathStats};

use super::links::{Interfaces, Link, unspecified};
use super::options::PathOptions;
use super::report::{Ends, PathChange, PathFailure, Reporter, Sample};

/// How often the interfaces are listed and the paths are sampled. No notification of changes works
/// on every system.
const INTERVAL: Duration = Duration::from_millis(500);

/// A link, and the address of its socket or why it has none.
type Bound = (Link, Result<SocketAddr, PathFailure>);

pub(super) struct Monitor {
    pub(super) quic: Connection,
    pub(super) endpoint: Endpoint,
    pub(super) options: PathOptions,
    pub(super) server: SocketAddr,
    /// The socket on every address, which sends from wherever the routing table says. `None` once
    /// its path has been released.
    pub(super) default_socket: Option<SocketAddr>,
    /// The source with which that socket began.
    pub(super) first_source: Option<IpAddr>,
    /// The same, or the one with which it last worked.
    pub(super) default_source: Option<IpAddr>,
    pub(super) interfaces: Interfaces,
    /// At the start, the link that has carried the handshake, unless the default socket has.
    pub(super) links: Vec<Bound>,
    /// The bytes that each path had received at the last sample.
    pub(super) received: Vec<(PathId, u64)>,
}

impl Monitor {
    /// Runs until the connection ends.
    pub(super) async fn run(mut self, mut reporter: Reporter) {
        let all = (unspecified(self.server), self.server);
        if !self.quic.is_multipath() {
            return reporter.report(all, PathChange::Failed(PathFailure::Unsupported));
        }
        if let Some(socket) = self.default_socket {
            // If this is refused, so are the other paths to that address, and they say why.
            _ = self.quic.keep_path(socket, self.server, PathStatus::Available);
        }
        self.update_links();
        if self.links.is_empty() {
            reporter.report(all, PathChange::Failed(PathFailure::NoInterface));
        }
        loop {
            reporter.update(&self.samples());
            if tokio::time::timeout(INTERVAL, self.quic.closed()).await.is_ok() {
                return reporter.finish(&self.samples());
            }
            self.interfaces = Interfaces::list(self.server).await.unwrap_or(self.interfaces);
            self.update_links();
        }
    }

    /// Whether `path` uses the socket of one of the links.
    fn is_on_link(&self, path: &PathStats) -> bool {
        self.links.iter().any(|(_, socket)| socket.as_ref().ok() == Some(&path.local))
    }

    /// The address from which the default socket has a path that works.
    fn working_default(&self, paths: &[PathStats]) -> Option<IpAddr> {
        let port = self.default_socket?.port();
        let is_default = |path: &&PathStats| path.local.port() == port && !self.is_on_link(path);
        let path = paths.iter().filter(is_default).find(|path| path.state == PathState::Open)?;
        Some(path.local.ip()).filter(|ip| !ip.is_unspecified()).or(self.interfaces.routed)
    }

    /// The address from which the default socket is being tried. If the routing table has chosen
    /// another since, that one gets a socket of its own.
    fn waiting_default(&self) -> Option<IpAddr> {
        self.default_socket
            .and(self.default_source)
            .filter(|&ip| Some(ip) == self.interfaces.routed)
    }

    /// When its link fails, the default socket's path may move to one that has a path already. Two
    /// paths there would only compete.
    fn release_duplicate(&mut self) {
        let paths = self.quic.paths();
        let Some(ip) = self.working_default(&paths) else { return };
        let is_twin = |path: &PathStats| {
            (path.local.ip(), path.remote, path.state) == (ip, self.server, PathState::Open)
                && self.is_on_link(path)
        };
        if Some(ip) != self.first_source
            && paths.iter().any(is_twin)
            && let Some(socket) = self.default_socket.take()
        {
            self.quic.release_path(socket, self.server);
        }
    }

    fn update_links(&mut self) {
        self.release_duplicate();
        let working = self.working_default(&self.quic.paths());
        self.default_source = working.or(self.default_source).or(self.interfaces.routed);
        let default = working.or(self.waiting_default());
        let current: Vec<_> = self.links.iter().map(|(link, _)| link.clone()).collect();
        let mut old = std::mem::take(&mut self.links);
        for link in self.interfaces.choose(&self.options, default, &current) {
            let is_settled = |socket: &_| {
                matches!(socket, Ok(_) | Err(PathFailure::Refused(PathError::Disallowed)))
            };
            let kept = old.iter().position(|(other, socket)| *other == link && is_settled(socket));
            let bound = kept.map(|index| old.remove(index));
            self.links.push(bound.unwrap_or_else(|| (link.clone(), self.add(&link))));
        }
        for (link, socket) in old {
            if let Ok(socket) = socket {
                self.quic.release_path(socket, link.remote);
                self.endpoint.unbind(socket);
            }
        }
    }

    fn add(&self, link: &Link) -> Result<SocketAddr, PathFailure> {
        if !link.has_one_family() {
            return Err(PathFailure::MixedFamilies);
        }
        let socket = link.bind(&self.endpoint)?;
        let Err(error) = self.quic.keep_path(socket, link.remote, PathStatus::Available) else {
            return Ok(socket);
        };
        self.endpoint.unbind(socket);
        Err(match error {
            PathError::ConnectionClosed => PathFailure::Ended,
            other => PathFailure::Refused(other),
        })
    }

    /// The paths, with two more cases marked as stalled than QUIC marks: a connection's only path,
    /// and one whose interface is down, so that its packets leave by another.
    fn sample_paths(&mut self) -> Vec<PathStats> {
        let mut paths = self.quic.paths();
        let received = paths.iter().map(|path| (path.id, path.bytes_received)).collect();
        let before = std::mem::replace(&mut self.received, received);
        for path in paths.iter_mut().filter(|path| path.state == PathState::Open) {
            let is_silent = before.contains(&(path.id, path.bytes_received));
            let is_overdue = path.in_flight > 0 && path.rtt < INTERVAL;
            if is_silent && (is_overdue || self.interfaces.is_down(path.local.ip())) {
                path.state = PathState::Stalled;
            }
        }
        paths
    }

    fn samples(&mut self) -> Vec<(Ends, Sample)> {
        let paths = self.sample_paths();
        let sample = |socket: SocketAddr| {
            let mut own = paths.iter().filter(|path| path.local == socket).peekable();
            if own.peek().is_none() {
                Sample::Waiting(PathFailure::Refused(PathError::TooMany))
            } else if own.any(|path| path.state == PathState::Open) {
                Sample::Working
            } else {
                Sample::Waiting(PathFailure::Unanswered)
            }
        };
        let default = match self.working_default(&paths) {
            Some(ip) => Some((ip, Sample::Working)),
            None => self.waiting_default().map(|ip| (ip, Sample::Waiting(PathFailure::Unanswered))),
        };
        let others = self.links.iter().map(|(link, socket)| {
            ((link.local, link.remote), socket.clone().map_or_else(Sample::Failed, sample))
        });
        default.map(|(ip, sample)| ((ip, self.server), sample)).into_iter().chain(others).collect()
    }
}
