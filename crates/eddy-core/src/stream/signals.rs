//! What streams have to tell the application and the peer.

use std::collections::VecDeque;

use crate::event::Event;
use crate::packet::record::StreamControl;

/// Each entry stands for a flag or a state of its stream, so the peer cannot grow these queues.
#[derive(Debug, Default)]
pub(super) struct Signals {
    pub(super) events: VecDeque<Event>,
    pub(super) frames: VecDeque<StreamControl>,
}

impl Signals {
    pub(super) fn tell_app(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub(super) fn tell_peer(&mut self, frame: StreamControl) {
        self.frames.push_back(frame);
    }
}
