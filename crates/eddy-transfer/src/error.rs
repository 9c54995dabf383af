//! Why a download has failed.

use std::io;
use std::path::{Path, PathBuf};

use eddy_http::ClientError;
use http::Response;

/// Why a download has failed. `E` is the error of its [`Resource`](crate::Resource).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E = ClientError> {
    /// No response has come.
    #[error(transparent)]
    Request(E),
    /// The response with this head does not hold what was asked for.
    #[error("the server answered with HTTP {}", .0.status())]
    Status(Box<Response<()>>),
    /// The response's body has failed.
    #[error("cut off after {position} bytes: {cause}")]
    CutOff {
        /// Where in the resource.
        position: u64,
        /// The resource's length, if it is known.
        total: Option<u64>,
        /// What happened.
        cause: ClientError,
    },
    /// The response is whole, but the request's own body was not sent whole.
    #[error("the upload was cut off: {0}")]
    Upload(ClientError),
    /// The output has failed.
    #[error(transparent)]
    File(#[from] FileError),
}

impl<E> Error<E> {
    pub(crate) fn status<B>(response: Response<B>) -> Self {
        Self::Status(Box::new(response.map(drop)))
    }
}

/// A file that could not be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
#[non_exhaustive]
pub struct FileError {
    action: &'static str,
    /// The file.
    pub path: PathBuf,
    /// What the system said.
    pub cause: io::Error,
}

impl FileError {
    pub(crate) fn new(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self { action, path: path.into(), cause }
    }
}
