//! A machine on the network: the real shard, driven as an I/O loop would.

use std::collections::BTreeMap;
use std::task::Waker;

use eddy_core::{Connection, ConnectionHandle, Endpoint, Shard};

use crate::application::{Application, Now};
use crate::link::UdpPayload;
use crate::network::Network;
use crate::node::{Node, NodeId};

/// The most datagrams that GSO sends at once.
const MAX_BURST: usize = 64;

type Acceptor = Box<dyn FnMut() -> Box<dyn Application>>;

pub(crate) struct Host {
    pub(crate) shard: Shard<Node>,
    pub(crate) acceptor: Option<Acceptor>,
    pub(crate) accepted: Vec<NodeId>,
    /// The nodes whose connections are drained, and which the shard has given back.
    ended: BTreeMap<ConnectionHandle, Node>,
}

impl Host {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        let (accepted, ended) = Default::default();
        Self { shard: Shard::new(endpoint), acceptor: None, accepted, ended }
    }

    pub(crate) fn node(&self, handle: ConnectionHandle) -> &Node {
        self.shard.get(handle).unwrap_or_else(|| &self.ended[&handle])
    }

    pub(crate) fn node_mut(&mut self, handle: ConnectionHandle) -> &mut Node {
        self.shard.get_mut(handle).or(self.ended.get_mut(&handle)).expect("no node is ever dropped")
    }

    /// Accepts the next new client, if there is one.
    pub(crate) fn accept(&mut self, now: Now) -> Option<(Connection, Box<dyn Application>)> {
        while self.shard.advance_handshakes(now.instant(), |_| true) {}
        let client = self.shard.poll_incoming()?;
        Some((client.accept(now.instant(), None), self.acceptor.as_mut()?()))
    }

    /// Sends one round of bursts. Returns whether another is due.
    pub(crate) fn send(&mut self, now: Now, network: &mut Network, buffer: &mut [u8]) -> bool {
        while let Some((burst, _)) =
            self.shard.poll_transmit(now.instant(), MAX_BURST, buffer, |_| true)
        {
            for payload in buffer[..burst.len].chunks(burst.segment_size) {
                let payload = UdpPayload { payload: payload.into(), ecn: burst.ecn };
                network.send(now.elapsed, burst.route, payload);
            }
        }
        while let Some(node) = self.shard.poll_drained() {
            self.ended.insert(node.connection.handle(), node);
        }
        self.shard.has_work(Waker::noop())
    }
}
