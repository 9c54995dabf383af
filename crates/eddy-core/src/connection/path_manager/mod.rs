//! Opens, moves and abandons a connection's paths.

mod failover;
mod migration;
mod multipath;
mod reopen;

use std::collections::VecDeque;
use std::time::Instant;

use super::lifecycle::Lifecycle;
use super::scheduling::PathScheduler;
use super::sent_frames::{ExtensionFrames, path_and_router};
use super::state::{Peer, State};
use crate::config::TransportConfig;
use crate::error::TransportError;
use crate::event::Event;
use crate::handshake::Handshake;
use crate::observe::Hook;
use crate::path::{PathIds, Paths};
use crate::registry::Registration;
use crate::space::Spaces;
use crate::space::frequency::AckRequests;
use crate::stream::Streams;
use crate::types::Epoch;
pub use migration::MigrateError;
pub(super) use migration::server_accepts;
pub(super) use multipath::{deadline, negotiate, path_of, set_status};

/// The parts of a connection that a change of paths concerns.
pub(super) struct PathManager<'a> {
    now: Instant,
    config: &'a TransportConfig,
    peer: &'a Peer,
    lifecycle: &'a Lifecycle,
    paths: &'a mut Paths,
    path_ids: &'a mut PathIds,
    spaces: &'a mut Spaces,
    scheduler: &'a mut Option<Box<PathScheduler>>,
    registration: &'a mut Registration,
    events: &'a mut VecDeque<Event>,
    hook: &'a mut Hook,
    /// These four get back the frames that were in flight on a path that is gone.
    handshake: &'a mut Handshake,
    ack_requests: &'a mut AckRequests,
    streams: &'a mut Streams,
    extension_frames: &'a mut ExtensionFrames,
    /// The error with which the connection is to be closed afterwards.
    failure: Option<TransportError>,
}

impl State {
    #[inline]
    pub(super) fn manage_paths<T>(
        &mut self,
        now: Instant,
        change: impl FnOnce(&mut PathManager<'_>) -> T,
    ) -> T {
        let mut manager = PathManager {
            now,
            config: &self.config,
            peer: &self.peer,
            lifecycle: &self.lifecycle,
            paths: &mut self.paths,
            path_ids: &mut self.path_ids,
            spaces: &mut self.spaces,
            scheduler: &mut self.scheduler,
            registration: &mut self.registration,
            events: &mut self.events,
            hook: &mut self.hook,
            handshake: &mut self.handshake,
            ack_requests: &mut self.ack_requests,
            streams: &mut self.streams,
            extension_frames: &mut self.extension_frames,
            failure: None,
        };
        let result = change(&mut manager);
        if let Some(error) = manager.failure {
            self.fail(error, now);
        }
        result
    }
}

impl PathManager<'_> {
    fn is_open(&self) -> bool {
        self.lifecycle.is_open() && self.failure.is_none()
    }

    /// Has all that a path has in flight sent again, since it will not arrive.
    fn resend(&mut self, index: usize) {
        let (path, mut router) = path_and_router!(self, index, self.now);
        path.recovery.abandon(Epoch::Data, &mut router);
    }

    /// Has a path look for larger datagrams and for ECN.
    pub(super) fn start_mtu_and_ecn_probing(&mut self, index: usize) {
        self.paths[index].recovery.start_mtu_and_ecn_probing(self.config, self.peer.max_datagram());
    }
}
