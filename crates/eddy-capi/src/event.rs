//! Events, as C sees them and as they wait in a connection's queue.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use eddy_core::multipath::PathEvent;
use eddy_core::{ConnectionError, Event as QuicEvent};
use http::HeaderMap;

use crate::status::{Error, Status, c_string};

/// What has happened. More kinds may be added, so ignore those that you do not know.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The handshake is complete. On a server this is the first that is heard of a connection.
    EddyEventConnected,
    /// The connection has ended, with `status`, `code` and `reason`. This is its last event. What
    /// had arrived can still be read, until the next `eddy_poll_event`.
    EddyEventClosed,
    /// The peer has opened the stream `id`. Not on HTTP/3.
    EddyEventStream,
    /// More streams or requests can be opened.
    EddyEventOpenable,
    /// The stream `id` may have data, or its end. Read it until the result is not `EDDY_OK`.
    EddyEventReadable,
    /// The stream `id`, on which a write was short or gave `EDDY_AGAIN`, may take more.
    EddyEventWritable,
    /// The peer has acknowledged all of the stream `id`, or its reset.
    EddyEventFinished,
    /// The peer wants no more of the stream `id`, with `code`. That has ended this direction.
    EddyEventStopped,
    /// Unreliable datagrams have arrived. Read them until there is none.
    EddyEventDatagram,
    /// The queue of datagrams to send, which was full, has room.
    EddyEventDatagramSpace,
    /// The `message` of a request or of a final response has arrived on the stream `id`.
    EddyEventHeaders,
    /// The `message` has the trailers of the stream `id`, which has been read to its end.
    EddyEventTrailers,
    /// The request on the stream `id` will get no response, with `status`, `code` and `reason`.
    EddyEventRequestFailed,
    /// The server is shutting down, and takes no new requests.
    EddyEventGoaway,
    /// A client may now be able to open a path.
    EddyEventPathOpenable,
    /// The path `id` has opened, stalled, recovered or closed, or the peer has changed its status.
    EddyEventPathChanged,
}

/// A header field. Both are NUL-terminated.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// In lower case when it is received.
    pub(crate) name: *const c_char,
    pub(crate) value: *const c_char,
}

/// The head of a request or a response, or trailers. What it lacks is "" or 0.
#[repr(C)]
#[derive(Debug)]
pub struct Message {
    pub(crate) method: *const c_char,
    /// The host, and any port.
    pub(crate) authority: *const c_char,
    /// With any query. It is not percent-decoded.
    pub(crate) path: *const c_char,
    pub(crate) status: u16,
    pub(crate) headers: *const Header,
    pub(crate) header_count: usize,
}

/// Something that has happened on a connection. Its `kind` says which other fields count.
#[repr(C)]
#[derive(Debug)]
pub struct Event {
    pub(crate) kind: EventKind,
    pub(crate) connection: u64,
    /// What `eddy_set_user_data` has set for the connection, or NULL.
    pub(crate) user_data: *mut c_void,
    /// A stream or a path.
    pub(crate) id: u64,
    /// For a connection: `EDDY_OK` if this end has closed it, `EDDY_END` if the peer's application
    /// has, or else an error.
    pub(crate) status: Status,
    /// The error code of the peer's application.
    pub(crate) code: u64,
    /// A sentence for people, or "".
    pub(crate) reason: *const c_char,
    pub(crate) message: Message,
}

/// An event, with the memory that C's view of it points to.
#[derive(Debug)]
pub(crate) struct Queued {
    pub(crate) kind: EventKind,
    id: u64,
    code: u64,
    details: Option<Box<Details>>,
}

#[derive(Debug, Default)]
struct Details {
    failure: Option<Status>,
    reason: CString,
    /// The method, the authority and the path.
    target: [CString; 3],
    status: u16,
    /// Names and values in turn, which `headers` point to.
    _fields: Vec<CString>,
    headers: Vec<Header>,
}

impl Queued {
    pub(crate) fn new(kind: EventKind, id: impl Into<u64>) -> Self {
        Self { kind, id: id.into(), code: 0, details: None }
    }

    pub(crate) fn of_connection(kind: EventKind) -> Self {
        Self::new(kind, 0u64)
    }

    pub(crate) fn stopped(id: impl Into<u64>, code: u64) -> Self {
        Self { code, ..Self::new(EventKind::EddyEventStopped, id) }
    }

    pub(crate) fn failed(kind: EventKind, id: impl Into<u64>, error: Error) -> Self {
        let details = Details {
            failure: Some(error.status),
            reason: c_string(error.message),
            ..Details::default()
        };
        Self { code: error.code, details: Some(Box::new(details)), ..Self::new(kind, id) }
    }

    /// `violation` is the peer's fault in HTTP/3, if this end has closed the connection for one.
    pub(crate) fn closed(error: &ConnectionError, violation: Option<Error>) -> Self {
        let error = violation.unwrap_or_else(|| match error {
            ConnectionError::LocallyClosed => Error::new(Status::EddyOk, error),
            ConnectionError::PeerApplication { code, .. } => {
                Error { code: code.into_inner(), ..Error::new(Status::EddyEnd, error) }
            }
            _ => Error::new(Status::EddyErrConnectionLost, error),
        });
        Self::failed(EventKind::EddyEventClosed, 0u64, error)
    }

    /// This event with a message.
    pub(crate) fn with(self, target: [&str; 3], status: u16, headers: &HeaderMap) -> Self {
        let texts = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        let fields: Vec<_> = texts.map(c_string).collect();
        let header = |pair: &[CString]| Header { name: pair[0].as_ptr(), value: pair[1].as_ptr() };
        let (target, headers) = (target.map(c_string), fields.chunks(2).map(header).collect());
        let details = Details { target, status, _fields: fields, headers, ..Details::default() };
        Self { details: Some(Box::new(details)), ..self }
    }

    /// The event for one of QUIC's that does not concern streams.
    pub(crate) fn of_transport(event: QuicEvent) -> Option<Self> {
        use PathEvent::*;
        Some(match event {
            QuicEvent::DatagramReceived => Self::of_connection(EventKind::EddyEventDatagram),
            QuicEvent::DatagramSpace => Self::of_connection(EventKind::EddyEventDatagramSpace),
            QuicEvent::Path(Openable) => Self::of_connection(EventKind::EddyEventPathOpenable),
            QuicEvent::Path(
                Opened(id) | Stalled(id) | Recovered(id) | PeerStatus(id, _) | Closed(id, _),
            ) => Self::new(EventKind::EddyEventPathChanged, id),
            _ => return None,
        })
    }

    /// It is valid for as long as `self` is, wherever that is moved.
    pub(crate) fn view(&self, connection: u64, user_data: *mut c_void) -> Event {
        let (details, empty) = (self.details.as_deref(), c"".as_ptr());
        let [method, authority, path] =
            details.map_or([empty; 3], |it| it.target.each_ref().map(|text| text.as_ptr()));
        let headers = details.map_or(&[][..], |it| &it.headers);
        let message = Message {
            method,
            authority,
            path,
            status: details.map_or(0, |it| it.status),
            headers: headers.first().map_or(ptr::null(), |_| headers.as_ptr()),
            header_count: headers.len(),
        };
        Event {
            kind: self.kind,
            connection,
            user_data,
            id: self.id,
            status: details.and_then(|it| it.failure).unwrap_or(Status::EddyOk),
            code: self.code,
            reason: details.map_or(empty, |it| it.reason.as_ptr()),
            message,
        }
    }
}
