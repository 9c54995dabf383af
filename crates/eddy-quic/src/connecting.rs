//! Connections whose handshake is under way.

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use eddy_core::{ConnectionError, ZeroRtt};

use crate::connection::Connection;
use crate::shared::{ConnectionInner, Signal};

type Completion = Pin<Box<dyn Future<Output = Result<Connection, ConnectionError>> + Send + Sync>>;

/// A handshake. Awaiting it gives the [`Connection`]; dropping it gives up.
#[must_use = "dropping this closes the connection"]
pub struct Connecting {
    shared: Arc<ConnectionInner>,
    /// Owns the connection until it hands it out.
    completion: Completion,
    connection: Option<Connection>,
}

impl Connecting {
    pub(crate) fn new(shared: Arc<ConnectionInner>) -> Self {
        let connection = Connection::new(shared.clone());
        let completed = connection.clone();
        let completion = Box::pin(async move { completed.handshake().await.map(|()| completed) });
        Self { shared, completion, connection: Some(connection) }
    }

    /// The peer's address.
    pub fn remote_address(&self) -> SocketAddr {
        self.shared.lock().core.route().remote
    }

    /// Gives the connection as soon as streams work: at once on a client that can send 0-RTT, on
    /// a server when it has accepted 0-RTT, and otherwise after the handshake.
    ///
    /// An attacker can replay early data. See [`RecvStream::is_early_data`] and
    /// [`Connection::read_datagram_with_info`]. If the server refuses stream data, that is
    /// sent again after the handshake.
    ///
    /// [`RecvStream::is_early_data`]: crate::RecvStream::is_early_data
    #[doc(alias("into_0rtt"))]
    pub async fn with_early_data(mut self) -> Result<Connection, ConnectionError> {
        let is_early = self.shared.wait(Signal::Handshake, |state| match state.core.zero_rtt() {
            ZeroRtt::Pending | ZeroRtt::Accepted => Some(true),
            _ => (state.core.is_connected() || state.core.error().is_some()).then_some(false),
        });
        match (is_early.await, self.connection.take()) {
            (true, Some(connection)) => Ok(connection),
            _ => self.await,
        }
    }
}

impl Future for Connecting {
    type Output = Result<Connection, ConnectionError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = std::task::ready!(self.completion.as_mut().poll(cx));
        self.connection = None;
        Poll::Ready(result)
    }
}

impl fmt::Debug for Connecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connecting").field(&self.remote_address()).finish()
    }
}
