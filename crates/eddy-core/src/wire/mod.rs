//! Wire formats. Nothing here keeps state or touches a key.

pub(crate) mod ack;
pub(crate) mod cursor;
pub(crate) mod frame;
pub(crate) mod header;
pub(crate) mod params;
pub(crate) mod path_frame;
