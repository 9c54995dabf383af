//! A connection of either kind.

use super::connection::ClientConnection;
use super::tcp_link::TcpLink;

/// A connection that a [`Client`](crate::Client) has made. See
/// [`ClientOptions::on_connect`](crate::ClientOptions::on_connect).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Link {
    /// HTTP/3. A clone keeps the connection open.
    Quic(ClientConnection),
    /// HTTP/2 or HTTP/1.1.
    Tcp(TcpLink),
}
