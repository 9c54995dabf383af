//! The exported functions. Their comments become the C header, whose rules for pointers are the
//! safety conditions of them all.
//!
//! A pointer to one value arrives as an `Option` of a reference, which has the same representation.
//! Only strings and arrays need `unsafe` to be read.

// This is the boundary to C.
#![allow(unsafe_code)]

// Only C uses them.
#[allow(dead_code)]
mod codes;
pub(crate) mod config;
pub(crate) mod connection;
pub(crate) mod datagram;
pub(crate) mod endpoint;
pub(crate) mod http;
pub(crate) mod io;
pub(crate) mod path;
mod pointers;
pub(crate) mod stream;

use std::ffi::c_char;
use std::time::Instant;

use eddy_core::VarInt;

use crate::connection::Connection;
use crate::endpoint::Endpoint;
use crate::status::{self, Error, Result, Status};
use pointers::required;

/// The library's version, such as "0.1.0". It is valid for ever.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A sentence about this thread's last error, or "". It is valid until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_last_error() -> *const c_char {
    status::last_error().0
}

/// The peer's error code, if this thread's last error was `EDDY_ERR_ABORTED`.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_last_error_code() -> u64 {
    status::last_error().1
}

/// Runs the body of a call on an endpoint. After a panic its state cannot be trusted.
pub(crate) fn on_endpoint(
    endpoint: Option<&mut Endpoint>,
    body: impl FnOnce(&mut Endpoint) -> Result,
) -> Status {
    status::run(|| {
        let endpoint = required(endpoint)?;
        if std::mem::replace(&mut endpoint.is_poisoned, true) {
            return Err(Error::new(
                Status::EddyErrPanic,
                "an earlier call on this endpoint has panicked",
            ));
        }
        let result = body(endpoint);
        endpoint.is_poisoned = false;
        result
    })
}

fn on_connection(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    body: impl FnOnce(&mut Connection, Instant) -> Result,
) -> Status {
    on_endpoint(endpoint, |endpoint| endpoint.with(connection, body))
}

fn error_code(code: u64) -> Result<VarInt> {
    VarInt::from_u64(code).map_err(|_| Error::invalid("an error code has at most 62 bits"))
}

fn stream_id(id: u64) -> Result<eddy_core::StreamId> {
    VarInt::from_u64(id).map(Into::into).map_err(|_| Error::unknown("stream"))
}
