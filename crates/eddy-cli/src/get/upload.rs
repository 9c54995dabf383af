//! The content of a request.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use eddy_http::{Client, ClientError, ResponseBody};
use futures_util::{Stream, TryStreamExt, stream};
use http::{Request, Response, Uri};
use http_body_util::{Full, StreamBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::task::spawn_blocking;

use crate::client::input::open;
use crate::failure::Failure;
use crate::files::is_standard;

const CHUNK: usize = 256 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug)]
pub(super) enum Content {
    None,
    Data(Bytes),
    /// A regular file, which is read again for a retry or a redirect.
    File {
        path: PathBuf,
        length: u64,
    },
    /// Standard input, a pipe or a device.
    Stream(PathBuf),
}

impl Content {
    pub(super) fn of_file(path: &Path) -> Result<Self, Failure> {
        let inspect = || match path.metadata() {
            _ if is_standard(path) => Ok(Self::Stream(path.into())),
            Ok(metadata) if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
            // The files in /proc claim to be empty.
            Ok(metadata) if metadata.is_file() && !path.starts_with("/proc") => {
                File::open(path).map(|_| Self::File { path: path.into(), length: metadata.len() })
            }
            other => other.map(|_| Self::Stream(path.into())),
        };
        inspect().map_err(|error| Failure::file("upload", path, error))
    }

    /// The length, unless the body itself knows it or nobody does.
    pub(super) fn length(&self) -> Option<u64> {
        if let Self::File { length, .. } = self { Some(*length) } else { None }
    }

    /// A URL that names a folder gets the file's name.
    pub(super) fn destination(&self, uri: &Uri) -> Uri {
        let Self::File { path, .. } = self else { return uri.clone() };
        let named = || {
            let name =
                path.file_name().filter(|_| uri.path().ends_with('/') && uri.query().is_none())?;
            format!("{uri}{}", percent_encode(name.as_encoded_bytes(), ESCAPED)).parse().ok()
        };
        named().unwrap_or_else(|| uri.clone())
    }

    pub(super) async fn send(
        &self,
        client: &Client,
        request: Request<()>,
    ) -> Result<Response<ResponseBody>, ClientError> {
        let body =
            |path, length| StreamBody::new(chunks(path, length).map_ok(http_body::Frame::data));
        match self {
            Self::None => client.send(request.map(|()| String::new())).await,
            Self::Data(data) => client.send(request.map(|()| Full::new(data.clone()))).await,
            Self::Stream(path) => client.send(request.map(|()| body(path.clone(), None))).await,
            Self::File { path, length } => {
                let (path, length) = (path.clone(), Some(*length));
                client.send_repeatable(request.map(|()| move || body(path.clone(), length))).await
            }
        }
    }
}

/// Reads on another thread, as the chunks are wanted. A file must have the `length` announced.
fn chunks(path: PathBuf, length: Option<u64>) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream::try_unfold(None, move |input: Option<io::Take<Box<dyn Read + Send>>>| {
        let path = path.clone();
        let next = spawn_blocking(move || {
            let opened = || open(&path).map(|input| input.take(length.unwrap_or(u64::MAX)));
            let mut input = input.map_or_else(opened, Ok)?;
            let mut chunk = vec![0; input.limit().min(CHUNK as u64) as usize];
            let count = input.read(&mut chunk)?;
            if count == 0 && length.is_some() && input.limit() > 0 {
                return Err(io::Error::other(format!("{} has shrunk", path.display())));
            }
            chunk.truncate(count);
            chunk.shrink_to_fit();
            Ok((count > 0).then(|| (chunk.into(), Some(input))))
        });
        async { next.await? }
    })
}
