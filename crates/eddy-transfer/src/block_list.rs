//! The hashes of a file's first blocks, with which a download checks bytes that it has no record of.
//!
//! A GET with `eddy-blocks: N` asks for those of the first N bytes. Another server ignores the
//! field and sends the file, which is what the download then needs.

use std::fs::File;
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use eddy_http::BoxError;
use http::header::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, IF_RANGE, RANGE, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::{Body, Frame};

use crate::copy::admission::Permit;
use crate::copy::digest::{self, BLOCK, BlockHasher, block_length};
use crate::record::Checkpoint;
use crate::source::Source;

/// In a request, how many bytes to cover. In the answer, the length of the whole file.
const FIELD: HeaderName = HeaderName::from_static("eddy-blocks");
const MEDIA_TYPE: &str = "application/vnd.eddy.blocks.v1";
const HASH: usize = 32;

/// The fields that ask for the hashes of the first `length` bytes.
pub(crate) fn request(length: u64) -> HeaderMap {
    HeaderMap::from_iter([(FIELD, length.into())])
}

pub(crate) fn wanted<B>(request: &Request<B>) -> Option<u64> {
    let length = request.headers().get(FIELD)?.to_str().ok()?.parse().ok()?;
    (length > 0 && request.method() == Method::GET && !request.headers().contains_key(RANGE))
        .then_some(length)
}

/// Turns such a request into one for the bytes that are to be hashed.
pub(crate) fn ask_for_start(headers: &mut HeaderMap, length: u64) {
    headers.remove(IF_RANGE);
    headers.extend(HeaderValue::try_from(format!("bytes=0-{}", length - 1)).map(|it| (RANGE, it)));
}

/// Turns the response to that into the list, and gives any other back.
pub(crate) fn answer<B: Default>(
    mut response: Response<B>,
    permit: Permit,
) -> Result<Response<Hashes<B>>, Box<Response<B>>> {
    let (status, headers) = (response.status(), response.headers_mut());
    let range = headers.remove(CONTENT_RANGE);
    let total = range.and_then(|it| it.to_str().ok()?.rsplit_once('/')?.1.parse::<u64>().ok());
    let total = match (status, total) {
        (StatusCode::PARTIAL_CONTENT, Some(total)) => total,
        // The file is empty.
        (StatusCode::RANGE_NOT_SATISFIABLE, _) => return Err(Box::default()),
        _ => return Err(response.into()),
    };
    headers.remove(CONTENT_LENGTH);
    headers.insert(FIELD, total.into());
    for (name, value) in
        [(CONTENT_TYPE, MEDIA_TYPE), (CACHE_CONTROL, "no-store"), (VARY, "eddy-blocks")]
    {
        headers.insert(name, HeaderValue::from_static(value));
    }
    *response.status_mut() = StatusCode::OK;
    Ok(response.map(|content| Hashes {
        content: Some(content),
        hasher: BlockHasher::default(),
        has_worked: false,
        _permit: permit,
    }))
}

pub(crate) fn is_list<B>(response: &Response<B>) -> bool {
    let headers = response.headers();
    response.status() == StatusCode::OK
        && headers.contains_key(FIELD)
        && headers.get(CONTENT_TYPE).is_some_and(|it| it == MEDIA_TYPE)
}

/// The version of the file whose hashes the `list` has.
pub(crate) fn source<B>(uri: &Uri, list: &mut Response<B>) -> Option<Source> {
    let total = list.headers().get(FIELD)?.clone();
    list.headers_mut().insert(CONTENT_LENGTH, total);
    Source::of(uri, list)
}

/// The most bytes in the list for `length` bytes.
pub(crate) fn size(length: u64) -> usize {
    usize::try_from(length.div_ceil(BLOCK as u64)).unwrap_or(usize::MAX).saturating_mul(HASH)
}

/// Reads `file` for as long as its first `length` bytes match the `list`, and gives each such
/// block to `keep`. This blocks.
pub(crate) fn matching_start(
    mut file: File,
    length: u64,
    list: &[u8],
    mut keep: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Checkpoint> {
    let (mut kept, mut buffer) = (Checkpoint::default(), vec![0; BLOCK]);
    for hash in list.chunks(HASH) {
        let block = &mut buffer[..block_length(length, kept.length)];
        if file.read_exact(block).is_err() || digest::hash(block) != hash {
            break;
        }
        keep(block)?;
        kept.extend(block);
    }
    Ok(kept)
}

/// The hashes of the blocks of `content`.
pub(crate) struct Hashes<B> {
    content: Option<B>,
    hasher: BlockHasher,
    has_worked: bool,
    _permit: Permit,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Hashes<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (this, mut hashes) = (self.get_mut(), Vec::new());
        while let Some(content) = this.content.as_mut().filter(|_| hashes.is_empty()) {
            // Flow control would hardly ever make this wait, so it leaves the thread to others by itself.
            if std::mem::take(&mut this.has_worked) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            match ready!(Pin::new(content).poll_frame(cx)).transpose().map_err(Into::into)? {
                Some(frame) => this
                    .hasher
                    .update(&frame.into_data().unwrap_or_default(), |it| hashes.extend(it)),
                None => {
                    hashes.extend(this.hasher.finish().into_iter().flatten());
                    this.content = None;
                }
            }
            this.has_worked = true;
        }
        Poll::Ready((!hashes.is_empty()).then(|| Ok(Frame::data(hashes.into()))))
    }
}
