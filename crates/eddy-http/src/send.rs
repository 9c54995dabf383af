//! Sends one request or response.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use eddy_h3::Code;
use eddy_h3::session::{RequestError, Session};
use eddy_quic::proto::Connection as Quic;
use http::{HeaderMap, header, response};
use http_body::{Body, Frame};

use crate::error::{BoxError, Error};
use crate::session::RequestStream;
use crate::waiters::Waiters;

/// The sending half of a request stream. Unless the whole message is sent, the stream is reset.
#[derive(Debug)]
pub(crate) struct Sender {
    stream: Arc<RequestStream>,
    /// The code for the reset on drop; `None` once QUIC has the whole message.
    reset_code: Option<Code>,
}

impl Sender {
    pub(crate) fn new(stream: Arc<RequestStream>, reset_code: Code) -> Self {
        Self { stream, reset_code: Some(reset_code) }
    }

    /// Sends the head of an interim response.
    pub(crate) async fn interim(&mut self, head: &response::Parts) -> Result<(), Error> {
        let id = self.stream.id;
        self.send(|session, quic| session.send_response(quic, id, head)).await
    }

    /// Sends a response's `head` if there is one, the content and trailers, and ends the stream.
    /// What is ready together is written under one lock, and so leaves in one packet if it fits.
    pub(crate) async fn message(
        &mut self,
        mut head: Option<response::Parts>,
        mut body: Pin<&mut impl Body<Error: Into<BoxError>>>,
        allows_content: bool,
    ) -> Result<(), Error> {
        while self.reset_code.is_some() {
            let is_over = !allows_content || body.is_end_stream();
            let next = poll_fn(|cx| match is_over {
                true => Poll::Ready(Ok(Some(None))),
                false => self.poll_frame(cx, body.as_mut(), head.is_some()),
            });
            let next = next.await?;
            let is_last = next.as_ref().is_some_and(|frame| {
                frame.as_ref().is_none_or(|frame| frame.is_trailers() || body.is_end_stream())
            });
            // The head's extensions may use the connection when they are dropped, so not under its lock.
            let (id, owned_head) = (self.stream.id, head.take());
            let head = owned_head.as_ref();
            self.send(move |session, quic| {
                head.map_or(Ok(()), |head| session.send_response(quic, id, head))?;
                match next.flatten().map(|frame| frame.into_data().map_err(Frame::into_trailers)) {
                    Some(Ok(data)) => session.send_data(quic, id, data)?,
                    Some(Err(Ok(trailers))) => session.send_trailers(quic, id, &trailers)?,
                    _ => {}
                }
                if is_last { session.finish(quic, id) } else { Ok(()) }
            })
            .await?;
            match is_last {
                true => self.reset_code = None,
                // A body that is always ready must not starve the other tasks.
                false => tokio::task::consume_budget().await,
            }
        }
        Ok(())
    }

    /// The body's next frame, or its end. A head does not wait for a late frame: this then gives
    /// `None`.
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: Pin<&mut impl Body<Error: Into<BoxError>>>,
        has_head: bool,
    ) -> Poll<Result<Option<Option<Frame<Bytes>>>, Error>> {
        match body.poll_frame(cx).map_err(Error::application)? {
            // This takes a `Bytes` as it is.
            Poll::Ready(frame) => Poll::Ready(Ok(Some(
                frame.map(|it| it.map_data(|mut data| data.copy_to_bytes(data.remaining()))),
            ))),
            Poll::Pending if has_head => Poll::Ready(Ok(None)),
            Poll::Pending => self.poll_stopped(cx).map(Err),
        }
    }

    /// Ends a message that has no content.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        let finished = self.stream.with(|session, quic, _| session.finish(quic, self.stream.id));
        if let Err(RequestError::Unsendable(error)) = finished {
            return Err(Error::Unsendable(error));
        }
        // After any other failure the stream is already gone, and the peer knows it.
        self.reset_code = None;
        Ok(())
    }

    /// Runs `write`, and waits until QUIC has taken all that it wrote.
    fn send(
        &mut self,
        write: impl FnOnce(&mut Session, &mut Quic) -> Result<(), RequestError>,
    ) -> impl Future<Output = Result<(), Error>> {
        let mut write = Some(write);
        poll_fn(move |cx| {
            self.stream.with(|session, quic, waiters| {
                if let Some(error) = end_of_sending(session, quic, waiters) {
                    // A message that was blocked may have been taken, and acknowledged, since.
                    let is_taken = write.is_none() && waiters.was_writable;
                    return Poll::Ready(if is_taken { Ok(()) } else { Err(error) });
                }
                write
                    .take()
                    .map_or(Ok(()), |write| write(session, quic))
                    .map_err(Error::of_session)?;
                if !session.is_blocked(self.stream.id) {
                    return Poll::Ready(Ok(()));
                }
                (waiters.sender, waiters.was_writable) = (Some(cx.waker().clone()), false);
                Poll::Pending
            })
        })
    }

    /// Waits for `work`, but drops it when the peer no longer wants the message.
    pub(crate) fn unless_stopped<T>(
        &mut self,
        mut work: impl Future<Output = T> + Unpin,
    ) -> impl Future<Output = Result<T, Error>> {
        poll_fn(move |cx| match Pin::new(&mut work).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.poll_stopped(cx).map(Err),
        })
    }

    /// Ready once the message is stopped, aborted or acknowledged. The last counts as `H3_NO_ERROR`.
    pub(crate) fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        self.stream.with(|session, quic, waiters| {
            waiters.sender = Some(cx.waker().clone());
            end_of_sending(session, quic, waiters).map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Has whoever reads the response fail with `error`.
    pub(crate) fn fail_response(&self, error: Error) {
        let reader = self.stream.with(|_, _, waiters| {
            waiters.upload_failure = Some(Box::new(error));
            waiters.reader.take()
        });
        reader.into_iter().for_each(std::task::Waker::wake);
    }

    /// Leaves the stream to its tunnel.
    pub(crate) fn release(&mut self) {
        self.reset_code = None;
    }

    pub(crate) fn reset(mut self, code: Code) {
        self.reset_code = self.reset_code.and(Some(code));
    }
}

fn end_of_sending(session: &Session, quic: &Quic, waiters: &Waiters) -> Option<Error> {
    waiters.send_end.map(Error::Aborted).or_else(|| session.error(quic).map(Error::of_session))
}

impl Drop for Sender {
    fn drop(&mut self) {
        if let Some(code) = self.reset_code {
            self.stream.with(|session, quic, _| session.reset(quic, self.stream.id, code));
        }
    }
}

/// Adds `content-length` if the body knows it.
pub(crate) fn announce_length(headers: &mut HeaderMap, body: &impl Body) {
    if let Some(length) = body.size_hint().exact() {
        headers.entry(header::CONTENT_LENGTH).or_insert_with(|| length.into());
    }
}

/// The number in `content-length`.
pub(crate) fn announced_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
