//! What a protocol adds to the handles of streams that it gives to the application.

use std::any::Any;
use std::sync::Arc;

use eddy_core::VarInt;

/// How a protocol carries the application's error codes among its own.
#[derive(Debug)]
pub struct ErrorCodes {
    /// The code to send for one of the application's.
    pub to_wire: fn(VarInt) -> VarInt,
    /// The application's code within one that has been received, if there is one.
    pub from_wire: fn(VarInt) -> Option<VarInt>,
}

impl ErrorCodes {
    /// For calls that can only give a code. Without one, that is 0, as from a dropped handle.
    pub(crate) fn code_or_zero(&self, code: VarInt) -> VarInt {
        (self.from_wire)(code).unwrap_or_default()
    }
}

/// What a [`Protocol`](crate::Protocol), such as WebTransport, adds to a stream's handle.
#[derive(Clone, Debug)]
pub struct StreamContext {
    pub(crate) codes: &'static ErrorCodes,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl StreamContext {
    /// That of a stream of QUIC itself.
    pub(crate) const PLAIN: Self =
        Self { codes: &ErrorCodes { to_wire: |code| code, from_wire: Some }, _owner: None };

    /// The handle translates its error codes with `codes`, and keeps `owner` alive.
    pub fn new(codes: &'static ErrorCodes, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { codes, _owner: Some(owner) }
    }

    pub(crate) fn wire_code(&self, code: VarInt) -> VarInt {
        (self.codes.to_wire)(code)
    }
}
