//! HTTP/3: a task for each connection, and one for each request that has to wait.

mod reply;
mod requests;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use eddy_h3::Code;
use eddy_quic::{Connection, Endpoint, Incoming, Shard};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout, timeout_at};

use super::exchange::HttpService;
use super::limits::GRACE;
use super::peer::Peer;
use super::settings::Context;
use crate::budget::{Account, Resource};
use crate::error::wire;
use crate::session::Handle;
use requests::Requests;

/// About what a connection takes in memory beside its buffers: during its handshake, and after it.
pub(super) const HANDSHAKE_STATE: usize = 64 << 10;
pub(super) const CONNECTION_STATE: usize = 16 << 10;

/// Returns when the endpoint is closed, or the server has drained.
pub(super) async fn serve(endpoint: Endpoint, context: Context, service: impl HttpService) {
    let mut shards = JoinSet::new();
    for shard in endpoint.shards() {
        let runtime = shard.runtime().clone();
        shards.spawn_on(serve_shard(shard, context.clone(), service.clone()), &runtime);
    }
    let mut ended = pin!(async { while shards.join_next().await.is_some() {} });
    tokio::select! {
        () = &mut ended => {}
        () = context.draining() => {
            endpoint.drain();
            ended.await;
        }
    }
    endpoint.close(wire(Code::H3_NO_ERROR), b"");
    endpoint.wait_idle().await;
}

/// Runs on the shard's own thread, and so do the tasks that it spawns.
async fn serve_shard(shard: Shard, context: Context, service: impl HttpService) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            incoming = shard.accept() => {
                let Some(incoming) = incoming else { break };
                connections.spawn(serve_connection(incoming, context.clone(), service.clone()));
            }
        }
    }
    while connections.join_next().await.is_some() {}
}

async fn serve_connection(incoming: Incoming, context: Context, service: impl HttpService) {
    let account = Account::new(context.budget.clone(), true);
    let mut state = account.reserve(Resource::State, HANDSHAKE_STATE);
    let quic = match incoming.accept().with_early_data().await {
        Ok(quic) => Arc::new(quic),
        Err(error) => return tracing::debug!(%error, "a handshake failed"),
    };
    state.set(CONNECTION_STATE);
    let _registration = context.connections.add(account.clone(), Some(Connection::clone(&quic)));
    let (settings, peer) = (&context.settings, Peer::of_quic(&quic, account));
    let handle = Handle::new(Connection::clone(&quic), &settings.http3());
    let mut draining = pin!(context.draining());
    // Boxed when it begins, so that an idle connection has no room for it.
    let mut going_away = pin!({
        let handle = handle.clone();
        async { Box::pin(go_away(handle)).await }
    });
    let (mut leaving, mut gone) = (false, false);
    let mut requests = Requests::new(handle.clone(), settings.clone(), peer, service);
    while !(gone && requests.is_empty() && !handle.has_requests()) {
        let is_idle = !leaving && requests.is_empty();
        tokio::select! {
            biased;
            () = requests.advance() => {}
            () = &mut draining, if !leaving => leaving = true,
            () = &mut going_away, if leaving && !gone => gone = true,
            request = poll_fn(|cx| handle.poll_request(cx)) => {
                let Some(request) = request else { return };
                requests.start(request);
            }
            () = async { sleep(settings.limits.idle_timeout).await }, if is_idle => leaving = true,
        }
    }
    // An ACK does not mean that the client's application has read the data, and OpenSSL discards
    // unread data on CONNECTION_CLOSE. So a slow reader gets time to finish.
    _ = timeout_at(requests.read_by(), quic.closed()).await;
    drop((requests, handle));
    // Every response has been acknowledged, so a client that has vanished need not be waited for.
    if timeout(GRACE + quic.rtt() * 6, quic.closed()).await.is_err() {
        quic.close(wire(Code::H3_NO_ERROR), b"");
    }
}

/// RFC 9114 §5.2: the first GOAWAY stops the client, and the second follows when the requests
/// that crossed the first have arrived.
async fn go_away(handle: Handle) {
    handle.with(|http3, quic| http3.session.announce_shutdown(quic));
    // Long enough for a loss in each direction.
    sleep(handle.quic().rtt() * 6 + Duration::from_millis(100)).await;
    handle.with(|http3, quic| http3.session.go_away(quic, handle.now()));
}
