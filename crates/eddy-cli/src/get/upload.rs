//! The content of a request.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddy_http::{Client, ClientError, ResponseBody};
use futures_util::{Stream, TryStreamExt, stream};
use http::{Request, Response, Uri, header};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::task::spawn_blocking;

use super::file_input::FileInput;
use crate::client::input::open;
use crate::failure::Failure;
use crate::files::is_standard;

const CHUNK: usize = 256 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A shorter wait for the input is not worth a mention.
const STALL: Duration = Duration::from_secs(1);

/// When the read that is under way began.
type ReadClock = Arc<Mutex<Option<Instant>>>;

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
    Stream {
        path: PathBuf,
        clock: ReadClock,
    },
}

impl Content {
    pub(super) fn of_file(path: &Path) -> Result<Self, Failure> {
        let stream = |path: &Path| Self::Stream { path: path.into(), clock: ReadClock::default() };
        let inspect = || match path.metadata() {
            // curl takes a dot for standard input too.
            _ if is_standard(path) || path.as_os_str() == "." => Ok(stream("-".as_ref())),
            Ok(metadata) if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
            // The files in /proc claim to be empty.
            Ok(metadata) if metadata.is_file() && !path.starts_with("/proc") => {
                File::open(path).map(|_| Self::File { path: path.into(), length: metadata.len() })
            }
            other => other.map(|_| stream(path)),
        };
        inspect().map_err(|error| Failure::file("upload", path, error))
    }

    /// The length, unless the body itself knows it or nobody does.
    pub(super) fn file_length(&self) -> Option<u64> {
        if let Self::File { length, .. } = self { Some(*length) } else { None }
    }

    /// The input, if it can be read only once.
    pub(super) fn stream(&self) -> Option<&Path> {
        if let Self::Stream { path, .. } = self { Some(path) } else { None }
    }

    /// Says for how long the input has given nothing, if that is long.
    pub(super) fn stall(&self) -> Option<String> {
        let Self::Stream { path, clock } = self else { return None };
        let waited = clock.lock().ok()?.map(|since| since.elapsed()).filter(|it| *it >= STALL)?;
        let name = if is_standard(path) { Path::new("standard input") } else { path }.display();
        Some(format!("the upload had been waiting for {name} for {} s", waited.as_secs()))
    }

    /// A URL that names a folder gets the file's name.
    pub(super) fn destination(&self, uri: &Uri) -> Uri {
        let (Self::File { path, .. } | Self::Stream { path, .. }) = self else {
            return uri.clone();
        };
        let named = || {
            let name =
                path.file_name().filter(|_| uri.path().ends_with('/') && !is_standard(path))?;
            let (name, text) = (percent_encode(name.as_encoded_bytes(), ESCAPED), uri.to_string());
            let (folder, query) = text.split_at(text.find('?').unwrap_or(text.len()));
            format!("{folder}{name}{query}").parse().ok()
        };
        named().unwrap_or_else(|| uri.clone())
    }

    pub(super) async fn send(
        &self,
        client: &Client,
        mut request: Request<()>,
    ) -> Result<Response<ResponseBody>, ClientError> {
        match self {
            Self::None => client.send(request.map(|()| String::new())).await,
            Self::Data(data) => client.send(request.map(|()| Full::new(data.clone()))).await,
            Self::Stream { path, clock } => {
                let input = StreamInput { path: path.clone(), clock: clock.clone(), opened: None };
                client.send(request.map(|()| body(input))).await
            }
            Self::File { path, length } => {
                // The file may have changed while earlier URLs were being worked on.
                let found = path.metadata().map_err(|error| ClientError::Body(Arc::new(error)))?;
                let announced = request.headers_mut().get_mut(header::CONTENT_LENGTH);
                if let Some(announced) = announced.filter(|it| **it == length.to_string()) {
                    *announced = found.len().into();
                }
                let path = path.clone();
                let make = move || body(FileInput::new(path.clone(), found.clone()));
                client.send_repeatable(request.map(|()| make)).await
            }
        }
    }
}

/// Reads on another thread, as the chunks are wanted.
fn body(
    input: impl Read + Send + 'static,
) -> StreamBody<impl Stream<Item = io::Result<Frame<Bytes>>> + Send> {
    let chunks = stream::try_unfold(input, |mut input| async {
        spawn_blocking(move || {
            let mut chunk = vec![0; CHUNK];
            let count = input.read(&mut chunk)?;
            chunk.truncate(count);
            chunk.shrink_to_fit();
            io::Result::Ok((count > 0).then(|| (Bytes::from(chunk), input)))
        })
        .await?
    });
    StreamBody::new(chunks.map_ok(Frame::data))
}

struct StreamInput {
    path: PathBuf,
    clock: ReadClock,
    opened: Option<Box<dyn Read + Send>>,
}

impl Read for StreamInput {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let set = |since| *self.clock.lock().unwrap_or_else(PoisonError::into_inner) = since;
        set(Some(Instant::now()));
        let input = self.opened.take().map_or_else(|| open(&self.path), Ok);
        let count = input.and_then(|input| self.opened.insert(input).read(out));
        set(None);
        count
    }
}
