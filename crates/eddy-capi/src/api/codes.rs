//! HTTP/3's error codes for a close, a reset or a stop (RFC 9114 §8.1).

/// HTTP/3's code for a close or a stop when nothing went wrong.
pub const EDDY_H3_NO_ERROR: u64 = 0x100;
/// HTTP/3's code for a failure of this end.
pub const EDDY_H3_INTERNAL_ERROR: u64 = 0x102;
/// HTTP/3's code for a request that was not processed, and can be sent again.
pub const EDDY_H3_REQUEST_REJECTED: u64 = 0x10b;
/// HTTP/3's code for a request or a response that is no longer wanted.
pub const EDDY_H3_REQUEST_CANCELLED: u64 = 0x10c;
