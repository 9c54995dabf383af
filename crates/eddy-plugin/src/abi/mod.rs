//! The data that passes between a plugin and its host.
//!
//! An application needs only [`Value`], to call a plugin's controls. The rest is for a stack that
//! hosts plugins.
//!
//! It is encoded with postcard, so the order of fields and variants is the binary interface, and
//! these types cannot grow.

mod bytes;
mod field;
mod frame;
mod packet;
mod registration;
mod routine;
mod value;

pub use bytes::Bytes;
pub use field::TransportParameterField;
pub use field::{ConnectionField, Direction, End, Field, Item, RecoveryField, SpaceField};
pub use frame::{EcnCounts, Frame};
pub use packet::{Header, HeaderExtras, PacketType, Space};
pub use registration::{FrameRegistration, Position, Registration, Repetition};
pub use routine::{Anchor, CustomName, Routine};
pub use value::{Quic, Timestamp, Value};
