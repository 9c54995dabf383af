//! What a call returns, and the message of the last one that failed.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use eddy_core::multipath::PathError;
use eddy_core::{ReadError, SendDatagramError, WriteError};
use eddy_h3::session::RequestError;

/// The outcome of a call. Errors are negative.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It has succeeded.
    EddyOk = 0,
    /// There is nothing, or no room, for now. An event says when to try again.
    EddyAgain = 1,
    /// The stream or the list has ended.
    EddyEnd = 2,
    /// A pointer is NULL.
    EddyErrNull = -1,
    /// An argument is invalid, or the call does not suit this endpoint or connection.
    EddyErrInvalid = -2,
    /// No connection, stream or path has this ID, or that direction of the stream has ended.
    EddyErrUnknownId = -3,
    /// A certificate or a key cannot be used.
    EddyErrTls = -4,
    /// The connection has ended.
    EddyErrConnectionLost = -5,
    /// The peer has reset or stopped the stream. `eddy_last_error_code` gives its code.
    EddyErrAborted = -6,
    /// The server has not processed the request, so it is safe to send on a new connection.
    EddyErrRejected = -7,
    /// The peer has broken a rule of HTTP/3.
    EddyErrProtocol = -8,
    /// It exceeds a limit, or the memory.
    EddyErrTooLarge = -9,
    /// One of the ends does not allow it.
    EddyErrUnsupported = -10,
    /// The library has a bug. All that is left to do with the endpoint is to free it.
    EddyErrPanic = -11,
}

/// Any outcome but `EddyOk`.
#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) status: Status,
    pub(crate) code: u64,
    pub(crate) message: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub(crate) const AGAIN: Self =
        Self { status: Status::EddyAgain, code: 0, message: String::new() };
    pub(crate) const END: Self = Self { status: Status::EddyEnd, code: 0, message: String::new() };

    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        Self { status, code: 0, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Status::EddyErrInvalid, message)
    }

    pub(crate) fn unknown(what: &str) -> Self {
        Self::new(
            Status::EddyErrUnknownId,
            format_args!("there is no such {what}, or it has ended"),
        )
    }

    fn aborted(code: u64, message: impl Display) -> Self {
        Self { code, ..Self::new(Status::EddyErrAborted, message) }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Blocked => Self::AGAIN,
            ReadError::Reset(code) => Self::aborted(code.into(), error),
            ReadError::OutOfMemory(_) => Self::new(Status::EddyErrTooLarge, error),
            _ => Self::unknown("stream"),
        }
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Blocked => Self::AGAIN,
            WriteError::Stopped(code) => Self::aborted(code.into(), error),
            _ => Self::unknown("stream"),
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Blocked => Self::AGAIN,
            RequestError::Aborted(code) => Self::aborted(code.0, error),
            RequestError::Rejected => Self::new(Status::EddyErrRejected, error),
            RequestError::ConnectionLost(_) => Self::new(Status::EddyErrConnectionLost, error),
            RequestError::Protocol(_) => Self::new(Status::EddyErrProtocol, error),
            RequestError::Unsendable(_) => Self::invalid(error),
            _ => Self::unknown("stream"),
        }
    }
}

impl From<SendDatagramError> for Error {
    fn from(error: SendDatagramError) -> Self {
        match error {
            SendDatagramError::Blocked => Self::AGAIN,
            SendDatagramError::TooLarge(_) => Self::new(Status::EddyErrTooLarge, error),
            _ => Self::new(Status::EddyErrUnsupported, error),
        }
    }
}

impl From<PathError> for Error {
    fn from(error: PathError) -> Self {
        let status = match error {
            PathError::Blocked => return Self::AGAIN,
            PathError::Unsupported | PathError::Disallowed => Status::EddyErrUnsupported,
            PathError::ConnectionClosed => Status::EddyErrConnectionLost,
            PathError::TooMany => Status::EddyErrTooLarge,
            PathError::UnknownPath => Status::EddyErrUnknownId,
            _ => Status::EddyErrInvalid,
        };
        Self::new(status, error)
    }
}

impl From<eddy_quic::tls::Error> for Error {
    fn from(error: eddy_quic::tls::Error) -> Self {
        Self::new(Status::EddyErrTls, error)
    }
}

thread_local! {
    /// The message and the peer's code.
    static LAST_ERROR: RefCell<(CString, u64)> = RefCell::default();
}

/// `text` for C, without any NUL that it has.
pub(crate) fn c_string(text: impl Into<Vec<u8>>) -> CString {
    let mut bytes = text.into();
    bytes.retain(|&byte| byte != 0);
    CString::new(bytes).unwrap_or_default()
}

/// Runs the body of an exported function. No panic leaves it.
pub(crate) fn run(body: impl FnOnce() -> Result) -> Status {
    let panicked = |_| Err(Error::new(Status::EddyErrPanic, "Eddy has panicked, which is a bug"));
    let Err(error) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked) else {
        return Status::EddyOk;
    };
    if (error.status as i32) < 0 {
        // A thread that is ending has none.
        _ = LAST_ERROR.try_with(|last| last.replace((c_string(error.message), error.code)));
    }
    error.status
}

pub(crate) fn last_error() -> (*const c_char, u64) {
    let last = LAST_ERROR.try_with(|last| (last.borrow().0.as_ptr(), last.borrow().1));
    last.unwrap_or((c"".as_ptr(), 0))
}
