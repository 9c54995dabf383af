//! The part of a round that screens new clients, and begins the handshakes of accepted ones.

use std::time::Instant;

use eddy_core::Endpoint;

use super::Driver;
use crate::clock;
use crate::driver::shard::Rejection;

/// How many clients may wait for the application to take them.
const MAX_UNACCEPTED: usize = 4096;
/// Up to this many datagrams in a row from one address are screened together.
const FIRST_FLIGHT_DATAGRAMS: usize = 16;

impl Driver {
    pub(super) fn has_new_clients(&self) -> bool {
        !self.postponed.is_empty() || self.first_flights.has_accepted()
    }

    /// Works on new clients for a slice of time, if it is their turn. Accepted ones come first.
    pub(super) fn process_new_clients(&mut self, is_busy: bool) {
        if !self.has_new_clients() {
            return;
        }
        let began = clock::now();
        let Some(until) = self.handshake_budget.begin(began, is_busy) else { return };
        let mut now = began;
        while now < until && self.process_next_client(now) {
            now = clock::now();
        }
        self.offer();
        self.handshake_budget.end(began, now);
    }

    /// Returns false if there is no new client.
    fn process_next_client(&mut self, now: Instant) -> bool {
        if let Some((handle, mut first_flight)) = self.first_flights.next_accepted() {
            while let Some(mut owned) = first_flight.pop() {
                self.deliver(handle, owned.batch(), now);
            }
            return true;
        }
        // A datagram that is screened after the application's refusal would bring the client back.
        let Some(route) = self.postponed.next_route() else { return false };
        for _ in 0..FIRST_FLIGHT_DATAGRAMS {
            let is_same = self.postponed.next_route() == Some(route);
            let Some(mut owned) = is_same.then(|| self.postponed.pop()).flatten() else { break };
            self.dispatch(owned.batch(), now, Endpoint::screen);
        }
        true
    }

    pub(super) fn answer_rejected(&mut self, rejected: Vec<Rejection>) {
        let count = rejected.len();
        for Rejection { client, route, answer } in rejected {
            self.first_flights.discard(client);
            answer.inspect(|answer| self.respond(route, answer));
        }
        if count > 0 {
            self.shard.update_and_wake(|shard| shard.active = shard.active.saturating_sub(count));
        }
    }

    /// Forgets the clients that have waited too long. Returns whether others still wait.
    pub(super) fn expire_clients(&mut self, now: Instant) -> bool {
        self.first_flights.has_undecided()
            && self.shard.tell_driver(|shard| {
                shard.drop_expired(now);
                !shard.incoming.is_empty()
            })
    }

    /// Offers the screened clients to the application.
    fn offer(&mut self) {
        if self.screened.is_empty() {
            return;
        }
        self.shard.update_and_wake(|shard| {
            for client in self.screened.drain(..) {
                match shard.incoming.len() < MAX_UNACCEPTED && !shard.closed && !shard.draining {
                    true => shard.incoming.push_back(Box::new(client)),
                    false => shard.reject(&client, Some(client.refusal())),
                }
            }
        });
    }
}
