//! Keeps connections to the application for further requests (RFC 9112 §9.3).

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::connection::Connection;
use crate::sync::lock;

/// Shorter than common servers keep an idle connection.
const KEEP_ALIVE: Duration = Duration::from_millis(1500);
/// A request that cannot be sent twice takes a kept connection only if that has shown that the
/// application keeps it, and was in use this short a time ago.
const WARM: Duration = Duration::from_millis(50);
const MAX_IDLE: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Pool(Mutex<Idle>);

#[derive(Debug, Default)]
struct Idle {
    /// The oldest first, each with the time of its last response.
    connections: VecDeque<(Instant, Connection)>,
    /// Whether a task is going to close the old ones.
    is_swept: bool,
}

impl Pool {
    pub(super) fn take(&self, is_repeatable: bool) -> Option<Connection> {
        let connections = &mut lock(&self.0).connections;
        let suits = |(since, connection): &(Instant, Connection)| match is_repeatable {
            true => since.elapsed() < KEEP_ALIVE,
            // HTTP/2 announces a close with GOAWAY, and its servers keep connections for minutes.
            false if connection.sender.is_http2() => since.elapsed() < KEEP_ALIVE,
            false => since.elapsed() < WARM && connection.responses > 1,
        };
        let index = connections.iter().rposition(|it| suits(it) && it.1.sender.is_ready())?;
        connections.remove(index).map(|(_, connection)| connection)
    }

    /// Takes back a connection whose response has ended. If the application is still reading the
    /// request, that goes on for as long as the client stays.
    pub(super) fn put(self: &Arc<Self>, mut connection: Connection) {
        connection.responses = connection.responses.saturating_add(1);
        if connection.sender.is_ready() {
            return self.keep(connection);
        }
        let (pool, account) = (self.clone(), connection.account().clone());
        tokio::spawn(async move {
            tokio::select! {
                ready = connection.sender.ready() => {
                    if ready.is_ok() {
                        pool.keep(connection);
                    }
                }
                () = account.ended() => {}
            }
        });
    }

    fn keep(self: &Arc<Self>, connection: Connection) {
        let mut idle = lock(&self.0);
        if idle.connections.len() == MAX_IDLE {
            idle.connections.pop_front();
        }
        idle.connections.push_back((Instant::now(), connection));
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    /// Returns whether any are left.
    fn close_old(&self) -> bool {
        let mut idle = lock(&self.0);
        idle.connections
            .retain(|(since, it)| since.elapsed() < KEEP_ALIVE && !it.sender.is_closed());
        idle.is_swept = !idle.connections.is_empty();
        idle.is_swept
    }
}

async fn sweep(pool: Weak<Pool>) {
    while pool.upgrade().is_some_and(|pool| pool.close_old()) {
        sleep(KEEP_ALIVE / 4).await;
    }
}
