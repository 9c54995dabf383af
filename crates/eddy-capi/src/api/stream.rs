//! Streams. On HTTP/3 these calls move the content of a request or a response.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bytes::Bytes;
use eddy_core::Dir;

use super::pointers::{required, set, slice};
use super::{error_code, on_connection, on_endpoint, stream_id};
use crate::endpoint::Endpoint;
use crate::status::{Error, Result, Status};

/// Says that the library no longer uses some memory of yours. It must not call the library.
pub type Release = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// C's memory, which is given back when this is dropped.
struct Lent {
    /// No reference, since `release` may free the memory while this is still an argument.
    data: *const [u8],
    release: Release,
    context: *mut c_void,
}

// SAFETY: it is used and dropped only within calls on its endpoint, which one thread makes at a time.
unsafe impl Send for Lent {}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: C keeps the bytes unchanged until this is dropped.
        unsafe { &*self.data }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: C gave the two together, and this is the only call.
            unsafe { release(self.context) }
        }
    }
}

/// Sets two outputs to what `read` gives, which the endpoint keeps until the next read.
pub(super) fn lend(
    endpoint: &mut Endpoint,
    (data, len): (Option<&mut MaybeUninit<*const u8>>, Option<&mut MaybeUninit<usize>>),
    read: impl FnOnce(&mut Endpoint) -> Result<Bytes>,
) -> Result {
    let (data, len) = (required(data)?, required(len)?);
    // This comes first, so that the stream can use the same memory again.
    endpoint.lent = Bytes::new();
    endpoint.lent = read(endpoint)?;
    data.write(endpoint.lent.as_ptr());
    len.write(endpoint.lent.len());
    Ok(())
}

/// Opens a stream, or gives `EDDY_AGAIN` until `EDDY_EVENT_OPENABLE`. Not on HTTP/3.
///
/// The connection owns its streams. It frees one when you have read its end or an error, or stopped
/// it, and have finished or reset it. The peer gets credit for new streams only then.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_open(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    bidirectional: bool,
    stream: Option<&mut MaybeUninit<u64>>,
) -> Status {
    let dir = if bidirectional { Dir::Bi } else { Dir::Uni };
    on_connection(endpoint, connection, |connection, _| {
        set(stream, || connection.open(dir).map(u64::from))
    })
}

/// Takes the next bytes that have arrived, without a copy. It gives `EDDY_AGAIN` until
/// `EDDY_EVENT_READABLE`, and `EDDY_END` once at the end of a whole stream.
///
/// You borrow `*data`, until the next read of any stream or datagram on this endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_read(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    data: Option<&mut MaybeUninit<*const u8>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        let id = stream_id(stream)?;
        lend(endpoint, (data, len), |it| it.with(connection, |it, now| it.read(now, id, 0)))
    })
}

/// Like `eddy_stream_read`, but it takes exactly `wanted` bytes in one piece, or fewer if the stream
/// ends first. Those that arrive after the first call are decrypted where you will read them, unless
/// they span HTTP/3's DATA frames.
///
/// This may allocate `wanted` bytes at once, so check a length that came from the peer.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_read_contiguous(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    wanted: usize,
    data: Option<&mut MaybeUninit<*const u8>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        let id = stream_id(stream)?;
        let wanted =
            Some(wanted).filter(|&it| it > 0).ok_or_else(|| Error::invalid("no byte is wanted"))?;
        lend(endpoint, (data, len), |it| it.with(connection, |it, now| it.read(now, id, wanted)))
    })
}

/// Copies as much of `data` as there is room for, and sets `*written`. Without any room it gives
/// `EDDY_AGAIN`. After that, or a short write, wait for `EDDY_EVENT_WRITABLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_stream_write(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    data: *const u8,
    len: usize,
    written: Option<&mut MaybeUninit<usize>>,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        // SAFETY: it has `len` bytes.
        set(written, || connection.write(stream_id(stream)?, unsafe { slice(data, len) }?))
    })
}

/// Like `eddy_stream_write`, but without a copy. On HTTP/3 it takes all of `data`, or none.
///
/// You lend `data`, and must keep it unchanged until `release(context)` is called. That happens
/// exactly once for each call, whatever its result: during it, during a later call on the endpoint,
/// or when that is freed. Both may be NULL for memory that outlives the endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_stream_write_lent(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    data: *const u8,
    len: usize,
    release: Release,
    context: *mut c_void,
    written: Option<&mut MaybeUninit<usize>>,
) -> Status {
    let mut lent = Lent { data: &[] as &[u8], release, context };
    on_connection(endpoint, connection, move |connection, _| {
        // SAFETY: it has `len` bytes, which stay until `lent` is dropped.
        lent.data = unsafe { slice(data, len) }?;
        set(written, || connection.write_chunk(stream_id(stream)?, Bytes::from_owner(lent)))
    })
}

/// Ends a stream after what has been written. On HTTP/3 it fails unless the message is whole.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_finish(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
) -> Status {
    on_connection(endpoint, connection, |connection, _| connection.finish(stream_id(stream)?))
}

/// Abandons the sending direction of a stream. Data not yet delivered is lost.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_reset(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    code: u64,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        connection.reset(stream_id(stream)?, error_code(code)?)
    })
}

/// Discards the rest of a stream, and asks the peer to stop sending it.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_stop(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    code: u64,
) -> Status {
    on_connection(endpoint, connection, |connection, now| {
        connection.stop(now, stream_id(stream)?, error_code(code)?)
    })
}

/// Streams of higher priority send first, and equals take turns. The default is 0.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_stream_set_priority(
    endpoint: Option<&mut Endpoint>,
    connection: u64,
    stream: u64,
    priority: i32,
) -> Status {
    on_connection(endpoint, connection, |connection, _| {
        connection.set_priority(stream_id(stream)?, priority)
    })
}
