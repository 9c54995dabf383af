//! One end of a connection with its application, driven as an I/O loop would.

use std::time::Duration;

use eddy_core::Connection;

use crate::application::{Application, Context, Now, Requests};
use crate::failure::Cause;
use crate::link::UdpPayload;
use crate::network::Network;

/// The most datagrams that GSO sends at once.
const MAX_BURST: usize = 64;
/// So many steps without any time passing are taken for an endless loop.
pub(crate) const SPIN_LIMIT: u32 = 1_000_000;

/// Names one end of a connection, and its application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub(crate) usize);

pub(crate) struct Node {
    pub(crate) connection: Connection,
    pub(crate) application: Box<dyn Application>,
    requests: Requests,
}

impl Node {
    pub(crate) fn start(
        connection: Connection,
        application: Box<dyn Application>,
        now: Now,
    ) -> Self {
        let mut node = Self { connection, application, requests: Requests::default() };
        node.call(now, |application, cx| application.on_start(cx));
        node
    }

    pub(crate) fn call<T>(
        &mut self,
        now: Now,
        call: impl FnOnce(&mut dyn Application, &mut Context<'_>) -> T,
    ) -> T {
        let mut cx =
            Context { connection: &mut self.connection, now, requests: &mut self.requests };
        call(&mut *self.application, &mut cx)
    }

    pub(crate) fn deadline(&self, now: Now) -> Option<Duration> {
        let timeout = self.connection.poll_timeout().map(|at| at.duration_since(now.origin));
        match (timeout, self.requests.wake) {
            (Some(timeout), Some(wake)) => Some(timeout.min(wake)),
            (timeout, wake) => timeout.or(wake),
        }
    }

    pub(crate) fn on_deadline(&mut self, now: Now) {
        self.connection.handle_timeout(now.instant());
        if self.requests.wake.take_if(|at| *at <= now.elapsed).is_some() {
            self.call(now, |application, cx| application.on_wake(cx));
        }
    }

    /// Passes on events and datagrams until there are no more.
    pub(crate) fn settle(
        &mut self,
        now: Now,
        network: &mut Network,
        buffer: &mut [u8],
    ) -> Result<(), Cause> {
        let mut sent_all = false;
        for _ in 0..SPIN_LIMIT {
            if let Some(reason) = self.requests.failure.take() {
                return Err(Cause::Application(reason));
            } else if let Some(event) = self.connection.poll_event() {
                self.call(now, |application, cx| application.on_event(cx, event));
                sent_all = false;
            } else if sent_all {
                return Ok(());
            } else {
                sent_all = !self.transmit(now, network, buffer);
            }
        }
        Err(Cause::Spinning)
    }

    /// Sends one burst, if there is one.
    fn transmit(&mut self, now: Now, network: &mut Network, buffer: &mut [u8]) -> bool {
        let Some(burst) = self.connection.poll_transmit(now.instant(), MAX_BURST, buffer) else {
            return false;
        };
        for payload in buffer[..burst.len].chunks(burst.segment_size) {
            network.send(
                now.elapsed,
                burst.route,
                UdpPayload { payload: payload.into(), ecn: burst.ecn },
            );
        }
        true
    }
}
