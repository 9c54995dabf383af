//! What streams have to tell the application and the peer.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::event::Event;
use crate::packet::record::StreamControl;
use crate::types::Dir;

/// Each entry stands for a flag or a state of its stream, so the peer cannot grow these queues.
#[derive(Debug, Default)]
pub(super) struct PendingQueues {
    pub(super) events: VecDeque<Event>,
    pub(super) frames: VecDeque<StreamControl>,
    /// The frames that are queued because they were lost.
    repeats: FxHashSet<StreamControl>,
    /// Whether an `Incoming` and an `Openable` event are queued, for each kind.
    incoming_queued: [bool; 2],
    openable_queued: [bool; 2],
}

impl PendingQueues {
    pub(super) fn push_event(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub(super) fn push_incoming(&mut self, dir: Dir) {
        if !std::mem::replace(&mut self.incoming_queued[dir as usize], true) {
            self.push_event(Event::Incoming(dir));
        }
    }

    pub(super) fn push_openable(&mut self, dir: Dir) {
        if !std::mem::replace(&mut self.openable_queued[dir as usize], true) {
            self.push_event(Event::Openable(dir));
        }
    }

    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        match event {
            Event::Incoming(dir) => self.incoming_queued[dir as usize] = false,
            Event::Openable(dir) => self.openable_queued[dir as usize] = false,
            _ => {}
        }
        Some(event)
    }

    pub(super) fn push_frame(&mut self, frame: StreamControl) {
        self.frames.push_back(frame);
    }

    /// A probe repeats frames that are still in flight, so one may be lost many times over.
    pub(super) fn push_frame_again(&mut self, frame: StreamControl) {
        if self.repeats.insert(frame) {
            self.push_frame(frame);
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.events.shrink_to_fit();
        self.frames.shrink_to_fit();
        self.repeats.shrink_to_fit();
    }

    pub(super) fn next_frame(&mut self) -> Option<StreamControl> {
        let frame = self.frames.pop_front()?;
        if !self.repeats.is_empty() {
            self.repeats.remove(&frame);
        }
        Some(frame)
    }
}
