//! Runs one end of a copy over a pair of byte streams, such as those of ssh.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{future, io};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::digest::BLOCK;
use super::end::{End, Ended, Opening, Role};
use super::error::Error;
use super::outbox::Outgoing;
use super::progress::Progress;

/// `output` is dropped after this end's last message.
pub(super) async fn copy(
    (input, output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    role: Role,
    opening: Opening,
    progress: Progress,
) -> Ended {
    let (end, outgoing, feeder) = End::start(role, opening, progress);
    let input = ReadBody { input, buffer: BytesMut::new() };
    let running = end
        .finish(async move { feeder.feed(input, |error| Error::CutOff(error.to_string())).await });
    let (mut running, mut writing) =
        (std::pin::pin!(running), std::pin::pin!(write(outgoing, output)));
    tokio::select! {
        ended = &mut running => {
            _ = tokio::time::timeout(super::end::LINGER, writing).await;
            ended
        }
        _ = &mut writing => running.await,
    }
}

async fn write(mut outgoing: Outgoing, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(Ok(frame)) = outgoing.frame().await {
        output.write_all(&frame.into_data().unwrap_or_default()).await?;
        output.flush().await?;
    }
    output.shutdown().await
}

struct ReadBody<R> {
    input: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Body for ReadBody<R> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { input, buffer } = self.get_mut();
        if buffer.capacity() < BLOCK / 4 {
            buffer.reserve(BLOCK);
        }
        let length = ready!(future::Future::poll(std::pin::pin!(input.read_buf(buffer)), cx))?;
        Poll::Ready((length > 0).then(|| Ok(Frame::data(buffer.split().freeze()))))
    }
}
