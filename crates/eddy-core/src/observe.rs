//! Watching a connection packet by packet, for logs and metrics.

use std::fmt;
use std::time::Instant;

use crate::error::ConnectionError;
use crate::stats::PathStats;
use crate::types::{ConnectionId, PacketKind, PathId, Route, Side};
use crate::version::Version;
pub use crate::wire::ack::{Ack, EcnCounts};
use crate::wire::cursor::{Backward, Forward, Reader};
pub use crate::wire::frame::{AckFrequency, Frame, StreamSpan};
pub use crate::wire::path_frame::PathFrame;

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
    /// An authentic, new packet is about to be processed.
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

/// A packet, in the clear.
#[derive(Debug)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The path that carries it.
    pub path: PathId,
    /// Its kind.
    pub kind: PacketKind,
    /// Its packet number.
    pub number: u64,
    /// Its size on the wire.
    pub size: usize,
    pub(crate) reversed: bool,
    pub(crate) frames: &'a [u8],
    /// A STREAM frame that follows `frames` and whose data lies elsewhere.
    pub(crate) tail: Option<StreamSpan>,
}

impl<'a> Packet<'a> {
    /// A 1-RTT packet with nothing but one STREAM frame.
    pub(crate) fn of_train(path: PathId, number: u64, size: usize, span: StreamSpan) -> Self {
        let (kind, tail) = (PacketKind::OneRtt, Some(span));
        Self { path, kind, number, size, reversed: false, frames: &[], tail }
    }

    /// Its frames, up to the first that is malformed or an [extension's](crate::extension) own.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        decode_frames(self.frames, self.reversed, self.tail)
    }
}

pub(crate) fn decode_frames<'a>(
    mut rest: &'a [u8],
    reversed: bool,
    tail: Option<StreamSpan>,
) -> impl Iterator<Item = Frame<'a>> {
    fn next<'a, R: Reader<'a>>(rest: &mut &'a [u8]) -> Option<Frame<'a>> {
        let mut reader = R::new(rest);
        let frame = Frame::decode(&mut reader).ok()?;
        *rest = reader.rest();
        Some(frame)
    }
    let next = if reversed { next::<Backward<'a>> } else { next::<Forward<'a>> };
    std::iter::from_fn(move || next(&mut rest)).chain(tail.map(|span| Frame::Stream(span, &[])))
}

/// A connection's observer, if it has one.
pub(crate) struct Hook(pub(crate) Option<Box<dyn Observer>>);

impl Hook {
    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn emit<'a>(&mut self, now: Instant, make: impl FnOnce() -> Observation<'a>) {
        if let Some(observer) = &mut self.0 {
            observer.observe(now, &make());
        }
    }
}
