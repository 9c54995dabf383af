//! Watching a connection packet by packet, for logs and metrics.

mod hook;
mod packet;

use std::any::Any;
use std::fmt;
use std::time::Instant;

use crate::error::ConnectionError;
use crate::stats::PathStats;
use crate::types::{ConnectionId, PacketKind, PathId, Route, Side};
use crate::version::Version;
pub use crate::wire::ack::{Ack, EcnCounts};
use crate::wire::cursor::{Forward, Reader};
pub use crate::wire::frame::{AckFrequency, Frame, StreamSpan};
pub use crate::wire::path_frame::PathFrame;
pub(crate) use hook::Hook;
pub(crate) use packet::decode_frames;
pub use packet::{AnyFrame, Packet};

/// Watches one connection. Without one, each hook costs a predictable branch.
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicU64, Ordering};
/// use std::time::Instant;
///
/// use eddy_core::observe::{Observation, Observer, ObserverFactory};
/// use eddy_core::{ConnectionId, Side, TransportConfig};
///
/// /// Counts the lost packets of all connections.
/// #[derive(Clone, Debug, Default)]
/// struct Losses(Arc<AtomicU64>);
///
/// impl Observer for Losses {
///     fn observe(&mut self, _: Instant, observation: &Observation<'_>) {
///         if let Observation::PacketLost { .. } = observation {
///             self.0.fetch_add(1, Ordering::Relaxed);
///         }
///     }
/// }
///
/// impl ObserverFactory for Losses {
///     fn observer(&self, _: Side, _: ConnectionId, _: Instant) -> Option<Box<dyn Observer>> {
///         Some(Box::new(self.clone()))
///     }
/// }
///
/// let mut transport = TransportConfig::default();
/// transport.observer = Some(Arc::new(Losses::default()));
/// ```
pub trait Observer: Send {
    /// Called as things happen, with the connection locked: it should be quick.
    fn observe(&mut self, now: Instant, observation: &Observation<'_>);

    /// Called with what the application's protocol [reports](crate::Connection::observe), such as
    /// the messages of an HTTP/3 session.
    fn observe_application(&mut self, _record: &dyn Any) {}
}

/// Makes an [`Observer`] for each connection.
pub trait ObserverFactory: Send + Sync + fmt::Debug {
    /// `id` is the destination of the client's first packet, which both ends know. With `None`,
    /// the connection is not watched.
    fn observer(&self, side: Side, id: ConnectionId, now: Instant) -> Option<Box<dyn Observer>>;
}

/// Something that happened on a connection.
#[derive(Debug)]
#[non_exhaustive]
pub enum Observation<'a> {
    /// A packet is about to be sealed.
    PacketSent(Packet<'a>),
    /// An authentic, new packet is about to be processed. One with an extension's frames may be
    /// reported just after that, since only the extension knows where they end.
    PacketReceived(Packet<'a>),
    /// A packet was declared lost.
    #[non_exhaustive]
    PacketLost {
        /// The path that it was sent on.
        path: PathId,
        /// Early data counts as [`PacketKind::OneRtt`], whose numbers it shares.
        kind: PacketKind,
        /// Its packet number.
        number: u64,
    },
    /// A packet was discarded.
    #[non_exhaustive]
    PacketDropped {
        /// Its size.
        size: usize,
        /// Why.
        reason: &'static str,
    },
    /// An acknowledgement or a timer has updated a path's recovery state.
    PathUpdated(&'a PathStats),
    /// A path now runs between these addresses. Also reported when it begins.
    RouteChosen(PathId, Route),
    /// An end's transport parameters have been written or read.
    Parameters(Parameters<'a>),
    /// The handshake is complete.
    #[non_exhaustive]
    Connected {
        /// The negotiated version.
        version: Version,
        /// The negotiated application protocol.
        alpn: Option<&'a [u8]>,
    },
    /// The keys have been updated this many times.
    KeysUpdated(u64),
    /// The connection has ended.
    Closed(&'a ConnectionError),
}

/// The transport parameters of one end.
#[derive(Debug)]
#[non_exhaustive]
pub struct Parameters<'a> {
    /// The end that sends them.
    pub sender: Side,
    pub(crate) encoded: &'a [u8],
}

impl<'a> Parameters<'a> {
    /// Their IDs and values. A server's include its stateless reset token.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &'a [u8])> + use<'a> {
        let mut reader = Forward::new(self.encoded);
        std::iter::from_fn(move || reader.varint().ok().zip(reader.counted().ok()))
    }
}
