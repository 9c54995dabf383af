//! Asks the scheduler which of several paths sends next, and gives that path its data.

use std::time::{Duration, Instant};

use crate::config::TransportConfig;
use crate::multipath::{Candidate, PathState, Repeat, Scheduler};
use crate::path::{Path, PathIds, Paths};
use crate::stream::Streams;

/// A path takes a stream in runs of a quarter of its window, and of at most this many bytes.
const MAX_RUN: u64 = 64 << 10;

pub(super) struct PathScheduler {
    scheduler: Box<dyn Scheduler>,
    pub(super) repeats: Repeat,
    /// The paths that may carry data, as the scheduler sees them.
    candidates: Vec<Candidate>,
    /// For each of them, its index among all paths and how many bytes it may send.
    offers: Vec<(usize, u64)>,
}

impl PathScheduler {
    pub(super) fn new(config: &TransportConfig) -> Box<Self> {
        let mut scheduler = config.multipath.scheduler.scheduler();
        if let Some(extension) = &config.extension {
            scheduler = extension.scheduler(scheduler);
        }
        let (repeats, candidates, offers) = (scheduler.repeats(), Vec::new(), Vec::new());
        Box::new(Self { scheduler, repeats, candidates, offers })
    }

    /// The index of the path that is to send what the connection has waiting.
    pub(super) fn choose(
        &mut self,
        paths: &mut Paths,
        path_ids: &PathIds,
        streams: &mut Streams,
        has_frames: bool,
        now: Instant,
    ) -> Option<usize> {
        self.gather(paths, path_ids, now);
        if has_frames { self.ask(paths, streams) } else { self.repeat_late_data(paths, now) }
    }

    /// Whether the path at `index` was a candidate for the last choice, but had no room to send.
    pub(super) fn was_full(&self, index: usize) -> bool {
        self.offers.contains(&(index, 0))
    }

    /// The best kind of path that there is: live before stalled, available before backup.
    fn gather(&mut self, paths: &mut Paths, path_ids: &PathIds, now: Instant) {
        let rank = |path: &Path| {
            let is_stalled = path.state() == PathState::Stalled;
            path.is_open().then(|| (is_stalled, path_ids.is_backup(path.id)))
        };
        let best = paths.iter().filter_map(rank).min();
        self.candidates.clear();
        self.offers.clear();
        for (index, path) in paths.iter_mut().enumerate() {
            if path.is_open() && rank(path) == best {
                let (room, recovery) = (path.room(now), &path.recovery);
                let (window, in_flight) =
                    (recovery.send_gate.window(), recovery.send_gate.in_flight());
                let (id, rtt) = (path.id, recovery.rtt);
                self.candidates.push(Candidate { id, ready: room > 0, rtt, window, in_flight });
                self.offers.push((index, room));
            }
        }
    }

    fn ask(&mut self, paths: &mut Paths, streams: &mut Streams) -> Option<usize> {
        self.candidates.iter().find(|candidate| candidate.ready)?;
        let choice = self.scheduler.choose(&self.candidates)?;
        let &(index, room) = self.offers.get(choice).filter(|(_, room)| *room > 0)?;
        let path = &mut paths[index];
        path.on_chosen();
        // A burst that is long enough is a run in itself.
        let run = (path.recovery.send_gate.window() / 4).min(MAX_RUN);
        if room < run && self.candidates.len() > 1 && path.pinned_data.is_empty() {
            path.pinned_data.run = streams.take_run(run as u32);
        }
        Some(index)
    }

    /// Gives the quickest path a burst of what is in flight elsewhere and would arrive clearly
    /// later. That shortens the end of a transfer, and opens a window that a slow path holds shut.
    fn repeat_late_data(&mut self, paths: &mut Paths, now: Instant) -> Option<usize> {
        let offers = self.offers.iter().copied().filter(|_| self.repeats == Repeat::Late);
        let (quickest, mut room) = offers.min_by_key(|&(index, _)| one_way(&paths[index]))?;
        let arrival = now + one_way(&paths[quickest]) * 3 / 2 + Duration::from_millis(2);
        let mut pinned_data = std::mem::take(&mut paths[quickest].pinned_data);
        for &(index, _) in self.offers.iter().filter(|(index, _)| *index != quickest) {
            let path = &mut paths[index];
            let sent_after = arrival.checked_sub(one_way(path)).unwrap_or(now);
            path.recovery.take_late_data(sent_after, &mut room, |span| pinned_data.add_copy(span));
        }
        paths[quickest].pinned_data = pinned_data;
        (!paths[quickest].pinned_data.is_empty()).then_some(quickest)
    }
}

/// How long a packet takes to arrive, if all queues are on the way there.
fn one_way(path: &Path) -> Duration {
    path.recovery.rtt.smoothed().saturating_sub(path.recovery.rtt.min() / 2)
}
