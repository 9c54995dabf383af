//! The data that passes between a plugin and its host.
//!
//! It is encoded with postcard, so the order of fields and variants is the binary interface, and
//! these types cannot grow.

mod field;
mod frame;
mod routine;
mod value;

pub use field::TransportParameterField;
pub use field::{ConnectionField, Direction, End, Field, Item, RecoveryField, SpaceField};
pub use frame::{EcnCounts, Frame, FrameRegistration, Position, Registration, Repetition};
pub use routine::{Anchor, CustomName, Routine};
pub use value::{Bytes, Header, HeaderExtras, PacketType, Quic, Space, Timestamp, Value};
