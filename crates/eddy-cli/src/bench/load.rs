//! What all threads are to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ClientConnection, ClientError, Connector};
use http::{HeaderMap, Request};
use http_body_util::Empty;

use crate::client::url::Url;

#[derive(Debug)]
pub(super) struct Load {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) connector: Connector,
    pub(super) connections: usize,
    /// On each connection.
    pub(super) streams: usize,
    pub(super) threads: usize,
    pub(super) duration: Option<Duration>,
    pub(super) budget: Budget,
    pub(super) timeout: Duration,
}

impl Load {
    pub(super) async fn connect(&self) -> Result<ClientConnection, ClientError> {
        let uri = &self.url.uri;
        let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(443));
        let connection = self.connector.connect(host, port).await;
        connection.map_err(|error| ClientError::Connect(format!("{host}:{port}"), Arc::new(error)))
    }

    pub(super) fn request(&self) -> Request<Empty<Bytes>> {
        let mut request = Request::new(Empty::new());
        *request.uri_mut() = self.url.uri.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }
}

/// Shares the requests out. Each stream's first is set aside, or else the connections that start
/// first would take all of a small number.
#[derive(Debug)]
pub(super) struct Budget {
    connections: usize,
    first_round: usize,
    /// How many more may begin, if there is a limit.
    rest: Option<AtomicU64>,
}

impl Budget {
    pub(super) fn new(requests: Option<u64>, connections: usize, streams: usize) -> Self {
        let first_round = requests.unwrap_or(u64::MAX).min((connections * streams) as u64);
        let rest = requests.map(|all| AtomicU64::new(all - first_round));
        Self { connections, first_round: first_round as usize, rest }
    }

    /// How many streams the connection with this number starts, each with a request.
    pub(super) fn streams_of(&self, connection: usize) -> usize {
        (connection..self.first_round).step_by(self.connections).len()
    }

    /// Whether a stream may make another request.
    pub(super) fn take(&self) -> bool {
        let take_one = |left: &AtomicU64| left.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        self.rest.as_ref().is_none_or(|left| take_one(left).is_ok())
    }
}
