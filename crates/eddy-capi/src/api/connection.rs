//! The life of a connection, and its statistics.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use super::io::Route;
use super::pointers::{c_bytes, set, text};
use super::{error_code, on_connection, on_endpoint};
use crate::endpoint::Endpoint;
use crate::status::Status;

/// A connection's counters.
#[repr(C)]
#[derive(Debug)]
pub struct Stats {
    /// The number of its QUIC version.
    pub(crate) version: u32,
    /// The smoothed round-trip time of its oldest path that works.
    pub(crate) rtt_microseconds: u64,
    /// With duplicates.
    pub(crate) stream_bytes_received: u64,
    /// Received bytes that were moved in memory after their decryption.
    pub(crate) stream_bytes_copied: u64,
    /// With retransmissions.
    pub(crate) stream_bytes_sent: u64,
    pub(crate) stream_bytes_resent: u64,
    pub(crate) datagram_bytes_received: u64,
    pub(crate) datagram_bytes_sent: u64,
    /// What it counts towards `EDDY_OPTION_MAX_BUFFER_MEMORY`.
    pub(crate) buffer_memory: usize,
    /// For `eddy_path_get_stats`. It includes the last 16 closed paths.
    pub(crate) path_count: usize,
}

/// Begins a connection to a server that has a certificate for `server_name`, a DNS name or an IP
/// address. `EDDY_EVENT_CONNECTED` or `EDDY_EVENT_CLOSED` follows.
///
/// The endpoint owns the connection. Its ID is valid until you poll for the event after
/// `EDDY_EVENT_CLOSED`, is never 0, and is never used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_connect(
    endpoint: Option<&mut Endpoint>,
    route: Option<&Route>,
    server_name: *const c_char,
    connection: Option<&mut MaybeUninit<u64>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        // SAFETY: it is a string.
        set(connection, || endpoint.connect(Route::parse(route)?, unsafe { text(server_name) }?))
    })
}

/// Has the connection's events carry `user_data`, which may be NULL. It stays yours, and the library
/// never follows it. `EDDY_EVENT_CLOSED` is the time to free it.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_set_user_data(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    user_data: *mut c_void,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        connection.user_data = user_data;
        Ok(())
    })
}

/// Ends a connection at once. Data that the peer has not acknowledged may be lost. The peer gets
/// `code` and up to 256 bytes of `reason`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_close(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    code: u64,
    reason: *const c_char,
) -> Status {
    on_connection(endpoint, connection, |connection, now| {
        // SAFETY: it is a string.
        connection.quic.close(now, error_code(code)?, unsafe { c_bytes(reason) }?);
        Ok(())
    })
}

/// Like `eddy_close`, but only once the peer has acknowledged all that has been written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_close_when_flushed(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    code: u64,
    reason: *const c_char,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        // SAFETY: it is a string.
        connection.close_when_flushed(error_code(code)?, unsafe { c_bytes(reason) }?);
        Ok(())
    })
}

/// Copies a connection's counters.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_get_stats(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stats: Option<&mut MaybeUninit<Stats>>,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        let (quic, all) = (&connection.quic, connection.quic.stats());
        set(stats, || {
            Ok(Stats {
                version: quic.version().number(),
                rtt_microseconds: quic.rtt().as_micros() as u64,
                stream_bytes_received: all.stream_bytes_received,
                stream_bytes_copied: all.stream_bytes_copied,
                stream_bytes_sent: all.stream_bytes_sent,
                stream_bytes_resent: all.stream_bytes_resent,
                datagram_bytes_received: all.datagram_bytes_received,
                datagram_bytes_sent: all.datagram_bytes_sent,
                buffer_memory: all.buffer_memory,
                path_count: all.paths.len(),
            })
        })
    })
}
