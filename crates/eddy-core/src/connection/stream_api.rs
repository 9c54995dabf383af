//! What the application sees of a connection's streams.

use super::api::Connection;
use crate::stream::handles::{RecvStream, SendStream};
use crate::types::{Dir, StreamId, VarInt};

/// Streams.
impl Connection {
    /// Opens a stream. `None` if the peer allows no more for now, or has not been heard yet:
    /// [`Event::Openable`](crate::Event::Openable) will follow.
    pub fn open(&mut self, dir: Dir) -> Option<StreamId> {
        self.state.streams.open(dir)
    }

    /// Takes the next stream that the peer has opened.
    pub fn accept(&mut self, dir: Dir) -> Option<StreamId> {
        self.state.streams.accept(dir)
    }

    /// The sending half of a stream.
    pub fn send_stream(&mut self, id: StreamId) -> SendStream<'_> {
        SendStream { streams: &mut self.state.streams, id }
    }

    /// The receiving half of a stream. What has arrived can be read after the connection's end.
    pub fn recv_stream(&mut self, id: StreamId) -> RecvStream<'_> {
        RecvStream { streams: &mut self.state.streams, id }
    }

    /// Sets how many streams the peer may have open. A lower number takes effect as streams close,
    /// since credit cannot be taken back (RFC 9000 §4.6).
    pub fn set_max_concurrent_streams(&mut self, dir: Dir, count: u32) {
        self.state.streams.set_concurrency(dir, count);
    }

    /// For a protocol whose streams the application uses directly: ends both directions with
    /// `code`. The peer is told, and the application sees events and errors as if the peer had
    /// reset and stopped the stream. What has arrived whole can still be read.
    pub fn abort_stream(&mut self, id: StreamId, code: VarInt) {
        self.state.streams.abort(id, code);
    }

    /// For a protocol on these streams: shows a record to the connection's
    /// [observer](crate::observe::Observer::observe_application). Without one, `make` is not called.
    #[inline]
    pub fn observe<T: std::any::Any>(&mut self, make: impl FnOnce() -> T) {
        self.state.hook.emit_application(make);
    }

    /// Whether the peer takes RESET_STREAM_AT frames, so that a
    /// [reliable boundary](SendStream::set_reliable_boundary) holds.
    pub fn can_reset_reliably(&self) -> bool {
        self.state.streams.send_streams.can_reset_reliably
    }
}
