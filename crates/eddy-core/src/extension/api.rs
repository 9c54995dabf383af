//! What an extension is told, and what it decides.

use std::any::Any;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use super::outgoing::Outgoing;
use super::view::View;
use crate::congestion::Controller;
use crate::error::ExtensionError;
use crate::multipath::Scheduler;
use crate::types::{PacketKind, Route};
use crate::wire::frame::Frame;

type Result<T> = std::result::Result<T, ExtensionError>;

/// Makes an [`Extension`] for each connection.
pub trait ExtensionFactory: Send + Sync + Debug {
    /// Should be cheap: a server calls it before it knows that the first packet is authentic. With
    /// `None`, the connection is not extended.
    fn extension(&self) -> Option<Box<dyn Extension>>;

    /// The congestion controller for a new path, given the `configured` one. It should be cheap too.
    fn controller(
        &self,
        configured: Box<dyn Controller>,
        _datagram_size: u64,
    ) -> Box<dyn Controller> {
        configured
    }

    /// The scheduler for a connection that gets its second path, given the `configured` one.
    fn scheduler(&self, configured: Box<dyn Scheduler>) -> Box<dyn Scheduler> {
        configured
    }

    /// Whether its extensions protect the traffic, as padding does. The same data must then not
    /// travel over another transport unless the user allows that.
    fn protects_traffic(&self) -> bool {
        false
    }
}

/// Extends one connection. It is called with the connection locked.
///
/// An error closes the connection, and the extension is not called again.
///
/// ```
/// use std::sync::Arc;
///
/// use eddy_core::TransportConfig;
/// use eddy_core::extension::{Extension, ExtensionError, ExtensionFactory, Interest, View};
///
/// /// Sends an empty transport parameter, and ends the connection unless the peer does too.
/// #[derive(Debug)]
/// struct Greeting;
///
/// impl Extension for Greeting {
///     fn start(&mut self, view: &mut View<'_>) -> Result<(), ExtensionError> {
///         // The ID 0x2345 as a variable-length integer, and a length of zero.
///         view.add_parameter(&[0x63, 0x45, 0]).map_err(ExtensionError::new)
///     }
///
///     fn interest(&self) -> Interest {
///         Interest::default()
///     }
///
///     fn on_peer_parameters(
///         &mut self,
///         _: &mut View<'_>,
///         all: &[(u64, &[u8])],
///     ) -> Result<(), ExtensionError> {
///         match all.iter().any(|&(id, _)| id == 0x2345) {
///             true => Ok(()),
///             false => Err(ExtensionError::new("the peer sent no greeting")),
///         }
///     }
/// }
///
/// impl ExtensionFactory for Greeting {
///     fn extension(&self) -> Option<Box<dyn Extension>> {
///         Some(Box::new(Self))
///     }
/// }
///
/// let mut transport = TransportConfig::default();
/// transport.extension = Some(Arc::new(Greeting));
/// ```
#[allow(unused_variables)]
pub trait Extension: Any + Send {
    /// The first call, and the only one in which [`View::add_parameter`] works.
    fn start(&mut self, view: &mut View<'_>) -> Result<()> {
        Ok(())
    }

    /// What it is to be called for. Asked again after every call.
    fn interest(&self) -> Interest;

    /// The IDs and values of all the peer's transport parameters. A client that sends early data
    /// gets the remembered ones first.
    fn on_peer_parameters(&mut self, view: &mut View<'_>, all: &[(u64, &[u8])]) -> Result<()> {
        Ok(())
    }

    /// When [`on_timeout`](Self::on_timeout) is due.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// The deadline has passed.
    fn on_timeout(&mut self, view: &mut View<'_>) -> Result<()> {
        Ok(())
    }

    /// With [`Interest::sending`]: may add frames to a packet, once for each position.
    fn write(
        &mut self,
        view: &mut View<'_>,
        at: Position,
        to: &mut Outgoing<'_, '_>,
    ) -> Result<Flow> {
        Ok(Flow::Continue)
    }

    /// With [`Interest::sending`]: whether a packet gets the acknowledgements that are owed.
    fn allows_ack(&mut self, view: &mut View<'_>, packet: &Outgoing<'_, '_>) -> Result<bool> {
        Ok(true)
    }

    /// With [`Interest::sending`]: the connection has put a frame of its own in a packet. The
    /// result is a token for [`on_fate`](Self::on_fate).
    fn on_frame_sent(
        &mut self,
        view: &mut View<'_>,
        packet: &Outgoing<'_, '_>,
        frame: Frame<'_>,
    ) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The frame with this token was acknowledged, or is thought `lost`. A token may be reported
    /// more than once or, if its packet drew no acknowledgement, never.
    fn on_fate(&mut self, view: &mut View<'_>, token: u64, lost: bool) -> Result<()> {
        Ok(())
    }

    /// With [`Interest::receiving`]: acts on a frame of a type that Eddy does not know. `rest`
    /// begins with its body. Returns the body's length, or `None` for an unknown type.
    fn on_unknown_frame(
        &mut self,
        view: &mut View<'_>,
        packet: &Arrival,
        ty: u64,
        rest: &[u8],
    ) -> Result<Option<usize>> {
        Ok(None)
    }

    /// With [`Interest::receiving`]: the connection is about to act on a frame.
    fn before_frame(
        &mut self,
        view: &mut View<'_>,
        packet: &Arrival,
        frame: Frame<'_>,
    ) -> Result<Verdict> {
        Ok(Verdict::Process)
    }

    /// With [`Interest::receiving`]: the connection has acted on a frame.
    fn after_frame(
        &mut self,
        view: &mut View<'_>,
        packet: &Arrival,
        frame: Frame<'_>,
    ) -> Result<()> {
        Ok(())
    }

    /// With [`Interest::rtt`]: the view's path has a sample, of which the peer spent `delay`
    /// waiting. Returns true if the extension has updated the estimate itself.
    fn before_rtt(
        &mut self,
        view: &mut View<'_>,
        sample: Duration,
        delay: Duration,
    ) -> Result<bool> {
        Ok(false)
    }

    /// With [`Interest::rtt`]: the connection has updated its estimate.
    fn after_rtt(&mut self, view: &mut View<'_>, sample: Duration, delay: Duration) -> Result<()> {
        Ok(())
    }
}

/// The groups of hooks that an extension wants. The others take the connection's fast paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interest {
    /// Each packet that is sent.
    pub sending: bool,
    /// Each frame that arrives.
    pub receiving: bool,
    /// Each sample of the round-trip time.
    pub rtt: bool,
}

/// A place in a packet. In a close, and in a packet that must fill its datagram, all of them come
/// after the connection's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// Ahead of everything.
    First,
    /// After the acknowledgements.
    AfterAck,
    /// After the control frames.
    BeforeStream,
    /// In the room that stream data has left. It is not offered in an empty packet.
    End,
}

/// Whether sending goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flow {
    /// It does.
    Continue,
    /// Not until the connection is polled again. A packet that already holds frames of the
    /// connection's is still sent, and so is a close or one that must fill its datagram.
    Halt,
}

/// What becomes of a frame that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The connection acts on it.
    Process,
    /// The extension has done that.
    Skip,
    /// The connection acts on this frame instead, in the encoding of RFC 9000.
    Replace(Vec<u8>),
}

/// An authentic packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// Its kind.
    pub kind: PacketKind,
    /// Its first byte, without header protection.
    pub first_byte: u8,
    /// Its packet number.
    pub number: u64,
    /// The size of its frames.
    pub payload_len: usize,
    /// Its addresses.
    pub route: Route,
}
