//! A connection's paths.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use eddy_core::multipath::{PathError, PathEvent, PathId, PathState, PathStatus};
use eddy_core::{ConnectionError, PathStats, Route};

use crate::connection::Connection;
use crate::shared::{Signal, State};
use crate::socket::canonical;

/// How long a server may take to allow a path. Freeing a closed path's ID takes it at most 10 s.
const OPEN_TIMEOUT: Duration = Duration::from_secs(12);

/// Using [several paths](crate::multipath).
impl Connection {
    /// Whether both ends have agreed on multipath.
    pub fn is_multipath(&self) -> bool {
        self.shared().lock().core.is_multipath()
    }

    /// Has a client add a path, and waits until the server has answered on it. `local` is the
    /// address of one of the endpoint's sockets: see [`Endpoint::bind`](crate::Endpoint::bind).
    ///
    /// If the path is later lost, its route is tried again as with [`keep_path`](Self::keep_path).
    /// Cancelling it stops the waiting, but perhaps not the opening.
    pub async fn open_path(
        &self,
        local: SocketAddr,
        remote: SocketAddr,
        status: PathStatus,
    ) -> Result<PathId, PathError> {
        let (shared, route) = (self.shared(), self.served_route(local, remote)?);
        let begin = shared.wait(Signal::Path, |state| {
            let outcome = state.core.open_path(self.shared().now(), route, status);
            (outcome != Err(PathError::Blocked)).then_some(outcome)
        });
        let (mut begin, deadline) = (pin!(begin), shared.now() + OPEN_TIMEOUT);
        let mut timer = shared.environment.runtime.new_timer();
        let id = poll_fn(|cx| match begin.as_mut().poll(cx) {
            Poll::Pending => timer.poll_until(cx, deadline).map(|()| Err(PathError::Blocked)),
            outcome => outcome,
        })
        .await?;
        shared.wait(Signal::Path, |state| outcome_of_opening(state, id)).await
    }

    /// Has a client keep a path between these addresses, whether or not it works now. It is tried
    /// at once, and again whenever it fails, until either end closes it on purpose. Each new path
    /// has a new ID, which [`path_event`](Self::path_event) tells.
    ///
    /// # Errors
    ///
    /// Only if the path can never open, or if 32 are kept already.
    pub fn keep_path(
        &self,
        local: SocketAddr,
        remote: SocketAddr,
        status: PathStatus,
    ) -> Result<(), PathError> {
        let route = self.served_route(local, remote)?;
        self.shared()
            .update_and_wake(|state| state.core.keep_path(self.shared().now(), route, status))
    }

    /// Stops trying a path between these addresses, for example because the local one is gone. If
    /// there is such a path, it is abandoned as soon as another one works.
    pub fn release_path(&self, local: SocketAddr, remote: SocketAddr) {
        let route = Route { local: canonical(local), remote: canonical(remote) };
        self.shared().update_and_wake(|state| state.core.release_path(self.shared().now(), route));
    }

    fn served_route(&self, local: SocketAddr, remote: SocketAddr) -> Result<Route, PathError> {
        let route = Route { local: canonical(local), remote: canonical(remote) };
        self.shared()
            .environment
            .bindings
            .serve(route)
            .then_some(route)
            .ok_or(PathError::InvalidAddress)
    }

    /// Abandons a path for good. Whatever it has not delivered is sent on the others.
    pub fn close_path(&self, id: PathId) -> Result<(), PathError> {
        self.shared().update_and_wake(|state| state.core.close_path(self.shared().now(), id))
    }

    /// Says how a path is to be used, by this end and by the peer.
    pub fn set_path_status(&self, id: PathId, status: PathStatus) -> Result<(), PathError> {
        self.shared().update_and_wake(|state| state.core.set_path_status(id, status))
    }

    /// Every path in the order of their IDs, the last 16 closed ones included.
    pub fn paths(&self) -> Vec<PathStats> {
        self.shared().lock().core.paths()
    }

    /// The next change in the paths. The latest 64 are kept until they are read.
    pub async fn path_event(&self) -> Result<PathEvent, ConnectionError> {
        let next = |state: &mut State| {
            state.path_events.pop_front().map(Ok).or_else(|| state.core.error().cloned().map(Err))
        };
        self.shared().wait(Signal::Path, next).await
    }
}

fn outcome_of_opening(state: &State, id: PathId) -> Option<Result<PathId, PathError>> {
    match state.core.paths().iter().find(|path| path.id == id).map(|path| path.state) {
        Some(PathState::Opening) => state.core.error().map(|_| Err(PathError::ConnectionClosed)),
        Some(PathState::Closed(reason)) => Some(Err(PathError::Failed(reason))),
        Some(_) => Some(Ok(id)),
        None => Some(Err(PathError::UnknownPath)),
    }
}
