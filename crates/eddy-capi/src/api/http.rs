//! The heads of HTTP/3's messages.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};

use super::pointers::{c_bytes, set, slice};
use super::{on_connection, stream_id};
use crate::endpoint::Endpoint;
use crate::event::Header;
use crate::status::{Error, Result, Status};

/// # Safety
///
/// `headers` is NULL, or points to `count` pairs of strings.
unsafe fn header_map(headers: *const Header, count: usize) -> Result<HeaderMap> {
    let mut map = HeaderMap::new();
    // SAFETY: the caller vouches for the array.
    for header in unsafe { slice(headers, count) }? {
        // SAFETY: and for its strings.
        let (name, value) = unsafe { (c_bytes(header.name)?, c_bytes(header.value)?) };
        let name = HeaderName::from_bytes(name).map_err(Error::invalid)?;
        let value = HeaderValue::from_bytes(value).map_err(Error::invalid)?;
        map.try_append(name, value).map_err(Error::invalid)?;
    }
    Ok(map)
}

/// Starts a request for a whole URL. Its content, if any, and `eddy_stream_finish` follow on
/// `*stream`. It gives `EDDY_AGAIN` until `EDDY_EVENT_CONNECTED` or `EDDY_EVENT_OPENABLE`.
///
/// `EDDY_EVENT_HEADERS` or `EDDY_EVENT_REQUEST_FAILED` follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_send_request(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    method: *const c_char,
    url: *const c_char,
    headers: *const Header,
    header_count: usize,
    stream: Option<&mut MaybeUninit<u64>>,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        // SAFETY: they are two strings and an array of headers.
        let (method, url, headers) =
            unsafe { (c_bytes(method)?, c_bytes(url)?, header_map(headers, header_count)?) };
        let request =
            Request::builder().method(method).uri(url).body(()).map_err(Error::invalid)?;
        let (mut head, ()) = request.into_parts();
        head.headers = headers;
        let (http3, quic) = connection.http3()?;
        set(stream, || http3.send_request(quic, &head).map(u64::from))
    })
}

/// Sends the head of an interim or the final response. Its content, if any, and
/// `eddy_stream_finish` follow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_send_response(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    status: u16,
    headers: *const Header,
    header_count: usize,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        let (mut head, ()) = Response::new(()).into_parts();
        head.status = status.try_into().map_err(Error::invalid)?;
        // SAFETY: it is an array of headers.
        head.headers = unsafe { header_map(headers, header_count) }?;
        let (http3, quic) = connection.http3()?;
        Ok(http3.session.send_response(quic, stream_id(stream)?, &head)?)
    })
}

/// Sends trailers after the content. `eddy_stream_finish` follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_send_trailers(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    headers: *const Header,
    header_count: usize,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        // SAFETY: it is an array of headers.
        let trailers = unsafe { header_map(headers, header_count) }?;
        let (http3, quic) = connection.http3()?;
        Ok(http3.session.send_trailers(quic, stream_id(stream)?, &trailers)?)
    })
}

/// Has a server reject further requests, which their client may then send on a new connection.
/// Those that have begun go on.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_send_goaway(endpoint: Option<&mut Endpoint>, connection: u64) -> Status {
    on_connection(endpoint, connection, |connection, now| {
        connection.http3().map(|(http3, quic)| http3.session.go_away(quic, now))
    })
}
