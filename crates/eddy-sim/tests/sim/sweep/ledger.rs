//! What both applications have done, so that each can check what it is told of the other.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::DefaultHasher;
use std::rc::Rc;
use std::time::Duration;

use eddy_sim::quic::multipath::PathEvent;
use eddy_sim::quic::{Side, StreamId, VarInt};
use eddy_sim::transfer::Content;

pub(super) type Shared = Rc<RefCell<Ledger>>;

#[derive(Default)]
pub(super) struct Ledger {
    lanes: BTreeMap<Lane, Record>,
    /// The length of each datagram, by its number.
    pub(super) datagrams_sent: Vec<usize>,
    pub(super) datagrams_received: BTreeSet<usize>,
    pub(super) path_events: Vec<(Side, PathEvent)>,
    /// When either application last had an event.
    pub(super) last_event: Duration,
    /// Of every datagram on the network and every event.
    pub(super) digest: DefaultHasher,
}

impl Ledger {
    pub(super) fn lane(&mut self, lane: Lane) -> &mut Record {
        self.lanes.entry(lane).or_default()
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.lanes.values()
    }
}

/// One direction of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub(super) id: StreamId,
    from_server: bool,
}

impl Lane {
    pub(super) fn new(id: StreamId, sender: Side) -> Self {
        Self { id, from_server: sender == Side::Server }
    }

    pub(super) fn content(self) -> Content {
        Content::new(u64::from(self.id) * 2 + u64::from(self.from_server))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record {
    pub(super) written: u64,
    pub(super) finished: bool,
    pub(super) reset: Option<VarInt>,
    pub(super) stopped: Option<VarInt>,
    /// Whether the receiver has read to the end, seen a reset, or stopped.
    pub(super) received: bool,
}
