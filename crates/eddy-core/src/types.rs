//! The small value types that every other module speaks in.

use std::fmt;
use std::net::SocketAddr;
use std::ops::{Deref, Index, IndexMut, Not};

/// An integer below 2^62, the range of QUIC's variable-length integers (RFC 9000 §16).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VarInt(pub(crate) u64);

/// A value of 2^62 or more was given where a [`VarInt`] is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the value does not fit in 62 bits")]
#[non_exhaustive]
pub struct VarIntTooLarge;

impl VarInt {
    /// The largest value.
    pub const MAX: Self = Self((1 << 62) - 1);

    /// Converts a value that always fits.
    pub const fn from_u32(value: u32) -> Self {
        Self(value as u64)
    }

    /// Converts a value if it fits.
    pub const fn from_u64(value: u64) -> Result<Self, VarIntTooLarge> {
        if value <= Self::MAX.0 { Ok(Self(value)) } else { Err(VarIntTooLarge) }
    }

    /// The value.
    pub const fn into_inner(self) -> u64 {
        self.0
    }
}

impl From<u32> for VarInt {
    fn from(value: u32) -> Self {
        Self::from_u32(value)
    }
}

impl TryFrom<u64> for VarInt {
    type Error = VarIntTooLarge;

    fn try_from(value: u64) -> Result<Self, VarIntTooLarge> {
        Self::from_u64(value)
    }
}

impl From<VarInt> for u64 {
    fn from(value: VarInt) -> Self {
        value.0
    }
}

impl fmt::Display for VarInt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Which end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The end that connected.
    Client = 0,
    /// The end that accepted.
    Server = 1,
}

impl Side {
    /// Whether this is the end that connected.
    pub fn is_client(self) -> bool {
        self == Self::Client
    }

    /// Whether this is the end that accepted.
    pub fn is_server(self) -> bool {
        self == Self::Server
    }
}

impl Not for Side {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// Whether a stream carries data both ways, or only away from the end that opened it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dir {
    /// Bidirectional.
    Bi = 0,
    /// Unidirectional.
    Uni = 1,
}

/// Names a stream within its connection (RFC 9000 §2.1).
///
/// ```
/// use eddy_core::{Dir, StreamId, VarInt};
///
/// let id = StreamId::from(VarInt::try_from(11u64)?);
/// assert!(id.initiator().is_server());
/// assert_eq!((id.dir(), id.index()), (Dir::Uni, 2));
/// # Ok::<_, eddy_core::VarIntTooLarge>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub(crate) u64);

impl StreamId {
    /// The end that opened the stream.
    pub fn initiator(self) -> Side {
        if self.0 & 1 == 0 { Side::Client } else { Side::Server }
    }

    /// The stream's kind.
    pub fn dir(self) -> Dir {
        if self.0 & 2 == 0 { Dir::Bi } else { Dir::Uni }
    }

    /// Its number among the streams of its kind and initiator. Under VReverso a client's
    /// bidirectional streams start at 1.
    pub fn index(self) -> u64 {
        self.0 >> 2
    }
}

impl From<StreamId> for u64 {
    fn from(id: StreamId) -> Self {
        id.0
    }
}

impl From<VarInt> for StreamId {
    fn from(id: VarInt) -> Self {
        Self(id.0)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a path within its connection. It is the same at both ends, and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub(crate) u64);

impl PathId {
    /// The path of the handshake.
    pub const FIRST: Self = Self(0);

    /// The ID of no path.
    pub(crate) const NONE: Self = Self(u64::MAX);

    /// The nonce has room for no higher one (multipath §2.4).
    pub(crate) const MAX: Self = Self(u32::MAX as u64);
}

impl From<PathId> for u64 {
    fn from(id: PathId) -> Self {
        id.0
    }
}

impl fmt::Display for PathId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How an end wants a path to be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathStatus {
    /// For any data.
    #[default]
    Available,
    /// Only while no available path works.
    Backup,
}

/// Names a connection within its endpoint. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionHandle(pub(crate) u64);

impl From<ConnectionHandle> for u64 {
    fn from(handle: ConnectionHandle) -> Self {
        handle.0
    }
}

/// A connection ID of up to 20 bytes (RFC 9000 §5.1).
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ConnectionId {
    len: u8,
    bytes: [u8; 20],
}

impl ConnectionId {
    /// The length of the IDs that Eddy issues, unless a load balancer needs another.
    pub(crate) const DEFAULT_LEN: usize = 8;

    /// RFC 9000 §17.2.
    pub(crate) const MAX_LEN: usize = 20;

    /// The ID, followed by zeros.
    pub(crate) fn padded(&self) -> &[u8; Self::MAX_LEN] {
        &self.bytes
    }

    /// `None` if `id` is longer than 20 bytes.
    pub fn new(id: &[u8]) -> Option<Self> {
        let mut bytes = [0; 20];
        bytes.get_mut(..id.len())?.copy_from_slice(id);
        Some(Self { len: id.len() as u8, bytes })
    }
}

impl From<[u8; 8]> for ConnectionId {
    fn from(id: [u8; 8]) -> Self {
        let mut bytes = [0; 20];
        bytes[..id.len()].copy_from_slice(&id);
        Self { len: id.len() as u8, bytes }
    }
}

impl Deref for ConnectionId {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Proves that a stateless reset comes from the issuer of a connection ID (RFC 9000 §10.3).
pub(crate) type ResetToken = [u8; 16];

/// The two addresses between which datagrams travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// This end's address. A client may leave the IP unspecified.
    pub local: SocketAddr,
    /// The peer's address.
    pub remote: SocketAddr,
}

impl Route {
    /// Whether the peer's address has both an IP and a port.
    pub(crate) fn has_remote(&self) -> bool {
        self.remote.port() != 0 && !self.remote.ip().is_unspecified()
    }
}

/// An ECN mark of the IP header (RFC 3168).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    /// ECT(0): the sender understands ECN.
    Ect0,
    /// ECT(1).
    Ect1,
    /// CE: a router saw congestion.
    Ce,
}

/// A stage of the handshake, with its own keys and packet numbers (RFC 9000 §12.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Epoch {
    Initial,
    Handshake,
    Data,
}

impl Epoch {
    pub(crate) const ALL: [Self; 3] = [Self::Initial, Self::Handshake, Self::Data];

    /// The kind of its packets. Early data counts as 1-RTT, whose numbers it shares.
    pub(crate) fn packet_kind(self) -> PacketKind {
        match self {
            Self::Initial => PacketKind::Initial,
            Self::Handshake => PacketKind::Handshake,
            Self::Data => PacketKind::OneRtt,
        }
    }
}

/// One `T` for each [`Epoch`].
#[derive(Debug, Default)]
pub(crate) struct PerEpoch<T>([T; 3]);

impl<T> PerEpoch<T> {
    pub(crate) fn new(mut each: impl FnMut() -> T) -> Self {
        Self(std::array::from_fn(|_| each()))
    }
}

impl<T> Index<Epoch> for PerEpoch<T> {
    type Output = T;

    fn index(&self, epoch: Epoch) -> &T {
        &self.0[epoch as usize]
    }
}

impl<T> IndexMut<Epoch> for PerEpoch<T> {
    fn index_mut(&mut self, epoch: Epoch) -> &mut T {
        &mut self.0[epoch as usize]
    }
}

/// The kinds of packet that carry frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    /// The first packets, protected by keys that anyone can derive.
    Initial,
    /// Early data of a resuming client.
    ZeroRtt,
    /// The rest of the TLS handshake.
    Handshake,
    /// Everything after the handshake.
    OneRtt,
}

impl PacketKind {
    pub(crate) fn epoch(self) -> Epoch {
        match self {
            Self::Initial => Epoch::Initial,
            Self::Handshake => Epoch::Handshake,
            Self::ZeroRtt | Self::OneRtt => Epoch::Data,
        }
    }
}

/// The size of datagram that every path must carry (RFC 9000 §14).
pub(crate) const MIN_DATAGRAM: usize = 1200;

/// No shorter datagram is a stateless reset (RFC 9000 §10.3).
pub(crate) const MIN_STATELESS_RESET: usize = 21;

/// The earlier of two optional times.
pub(crate) fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        (a, b) => a.or(b),
    }
}
