//! Unreliable datagrams (RFC 9221).

use std::mem::MaybeUninit;

use eddy_core::SendDatagramError;

use super::pointers::{set, slice};
use super::stream::lend;
use super::{on_connection, on_endpoint};
use crate::endpoint::Endpoint;
use crate::status::{Error, Status};

/// Queues a copy of an unreliable datagram, or gives `EDDY_AGAIN` until `EDDY_EVENT_DATAGRAM_SPACE`.
/// Not on HTTP/3.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_datagram_send(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    data: *const u8,
    len: usize,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        // SAFETY: it has `len` bytes.
        connection.send_datagram(unsafe { slice(data, len) }?)
    })
}

/// Takes the oldest unreliable datagram, or gives `EDDY_AGAIN` until `EDDY_EVENT_DATAGRAM`.
///
/// You borrow `*data`, until the next read of any stream or datagram on this endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_datagram_read(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    data: Option<&mut MaybeUninit<*const u8>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        lend(endpoint, (data, len), |it| {
            it.with(connection, |it, _| it.quic.recv_datagram().ok_or(Error::AGAIN))
        })
    })
}

/// Says how large a datagram can be sent now. That follows the smallest MTU of the open paths.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_datagram_max_size(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    size: Option<&mut MaybeUninit<usize>>,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        set(size, || {
            Ok(connection.quic.max_datagram_size().ok_or(SendDatagramError::Unsupported)?)
        })
    })
}
