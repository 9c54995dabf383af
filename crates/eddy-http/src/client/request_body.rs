//! Request bodies that can be sent again after a refusal or a redirect.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use super::response_timeout::UploadClock;
use crate::BoxError;
use crate::sync::lock;

/// How much of a streamed body is kept, beyond its first chunk.
const MAX_KEPT: usize = 1 << 20;
/// What a kept chunk counts at least, since it may pin a larger buffer.
const MIN_CHUNK: usize = 4096;

type Boxed = UnsyncBoxBody<Bytes, BoxError>;
type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

fn boxed(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Boxed {
    let body = body.map_err(Into::into);
    UnsyncBoxBody::new(AsBytes(Box::pin(body)))
}

/// Gives a request's body for each attempt.
pub(super) struct BodySource(Box<dyn FnMut() -> Option<Boxed> + Send>);

impl BodySource {
    pub(super) fn empty() -> Self {
        Self(Box::new(|| Some(Boxed::default())))
    }

    pub(super) fn repeating<B>(mut make: impl FnMut() -> B + Send + 'static) -> Self
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        Self(Box::new(move || Some(boxed(make()))))
    }

    /// Keeps the start of `body`, and can repeat it unless more than that has been sent.
    pub(super) fn recording(body: impl Body<Error: Into<BoxError>> + Send + 'static) -> Self {
        if body.is_end_stream() {
            return Self::empty();
        }
        let (size, source) = (body.size_hint(), boxed(body));
        let recording =
            ReplayBuffer { source, ended: false, kept: Some(Vec::new()), cost: 0, reader: 0 };
        let recording = Arc::new(Mutex::new(recording));
        Self(Box::new(move || {
            let mut state = lock(&recording);
            state.kept.as_ref()?;
            state.reader += 1;
            let (recording, reader) = (recording.clone(), state.reader);
            Some(UnsyncBoxBody::new(ReplayBody { recording, reader, position: 0, size }))
        }))
    }

    /// The body from its start, if that can still be had. Any earlier one fails from now on.
    pub(super) fn next(&mut self) -> Option<RequestBody> {
        Some(RequestBody { inner: self.0()?, clock: None })
    }
}

/// The body of one attempt.
pub(super) struct RequestBody {
    inner: Boxed,
    pub(super) clock: Option<UploadClock>,
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RequestBody")
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.inner).poll_frame(cx);
        self.clock.iter().for_each(|clock| clock.on_body_polled(polled.is_ready()));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Turns data into `Bytes`, which copies none that are. Unlike `map_frame` it keeps the size hint.
struct AsBytes<B>(Pin<Box<B>>);

impl<B: Body<Error = BoxError>> Body for AsBytes<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = self.0.as_mut().poll_frame(cx);
        polled.map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

#[derive(Clone)]
enum Kept {
    Data(Bytes),
    Trailers(HeaderMap),
}

struct ReplayBuffer {
    source: Boxed,
    ended: bool,
    /// All that `source` has given, or `None` once that is too much or it has failed.
    kept: Option<Vec<Kept>>,
    cost: usize,
    /// The number of the one [`ReplayBody`] that may read.
    reader: u32,
}

impl ReplayBuffer {
    fn keep(&mut self, frame: &Result<Frame<Bytes>, BoxError>) {
        let Some(kept) = &mut self.kept else { return };
        match frame.as_ref().map(|frame| (frame.data_ref(), frame.trailers_ref())) {
            Ok((Some(data), _)) => {
                self.cost += if kept.is_empty() { 0 } else { data.len().max(MIN_CHUNK) };
                kept.push(Kept::Data(data.clone()));
            }
            Ok((_, trailers)) => kept.push(Kept::Trailers(trailers.cloned().unwrap_or_default())),
            Err(_) => self.cost = usize::MAX,
        }
        if self.cost > MAX_KEPT {
            self.kept = None;
        }
    }
}

struct ReplayBody {
    recording: Arc<Mutex<ReplayBuffer>>,
    reader: u32,
    /// How many frames it has given.
    position: usize,
    /// That of the whole body, which is all that its users ask for.
    size: SizeHint,
}

impl Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let mut recording = lock(&this.recording);
        if recording.reader != this.reader {
            return Poll::Ready(Some(Err("the body has gone to another attempt".into())));
        }
        let frame = match recording.kept.as_ref().and_then(|kept| kept.get(this.position)).cloned()
        {
            Some(Kept::Data(data)) => Some(Ok(Frame::data(data))),
            Some(Kept::Trailers(trailers)) => Some(Ok(Frame::trailers(trailers))),
            None if recording.ended => None,
            None => {
                let frame = ready!(Pin::new(&mut recording.source).poll_frame(cx));
                recording.ended = frame.is_none();
                frame.inspect(|frame| recording.keep(frame))
            }
        };
        this.position += 1;
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}
