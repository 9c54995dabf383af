//! Carries messages from the task that receives them to a copy's thread.

use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::error::Error;
use super::message::{MAX_MESSAGE, Message};

/// How many chunks may wait. Each keeps up to 256 KiB of QUIC's memory.
const MAX_CHUNKS: usize = 16;
/// The thread is told of each such pause in the input.
const PAUSE: Duration = Duration::from_secs(1);
/// After so many pauses in a row the other end counts as gone, since it sends heartbeats.
const MAX_PAUSES: u32 = 30;

pub(super) fn channel() -> (Feeder, Inbox) {
    let (feeder, chunks) = mpsc::channel(MAX_CHUNKS);
    (Feeder(feeder), Inbox { chunks, chunk: Bytes::new(), message: Vec::new() })
}

/// The task's side. An empty chunk stands for a pause.
#[derive(Clone, Debug)]
pub(super) struct Feeder(mpsc::Sender<Bytes>);

impl Feeder {
    /// Passes `body` on until it ends. What comes after the thread has left is dropped.
    pub(super) async fn feed<B: Body<Data = Bytes>>(
        &self,
        body: B,
        explain: impl Fn(B::Error) -> Error,
    ) -> Result<(), Error> {
        let (mut body, mut pauses) = (pin!(body), 0);
        while pauses < MAX_PAUSES {
            let chunk = match timeout(PAUSE, body.frame()).await {
                Ok(None) => return Ok(()),
                Ok(Some(frame)) => match frame.map_err(&explain)?.into_data() {
                    Ok(chunk) if !chunk.is_empty() => chunk,
                    _ => continue,
                },
                Err(_) => Bytes::new(),
            };
            pauses = if chunk.is_empty() { pauses + 1 } else { 0 };
            _ = self.0.send(chunk).await;
        }
        Err(Error::CutOff("the other end has stopped answering".into()))
    }
}

/// The thread's side.
#[derive(Debug)]
pub(super) struct Inbox {
    chunks: mpsc::Receiver<Bytes>,
    chunk: Bytes,
    message: Vec<u8>,
}

impl Inbox {
    /// The next message other than a heartbeat. `on_pause` is called each second that nothing arrives.
    pub(super) fn receive(&mut self, on_pause: &mut dyn FnMut()) -> Result<Message, Error> {
        let mut length = [0; 4];
        while length == [0; 4] {
            self.read(&mut length, on_pause)?;
        }
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_MESSAGE {
            return Err(Error::Violation("a message that is too long"));
        }
        let mut bytes = std::mem::take(&mut self.message);
        bytes.resize(length, 0);
        self.read(&mut bytes, on_pause)?;
        let message = Message::decode(&bytes);
        self.message = bytes;
        match message
            .ok_or(Error::Violation("a malformed message, or a path that leads outside"))?
        {
            Message::Abort(reason) => Err(Error::Aborted(reason)),
            message => Ok(message),
        }
    }

    /// Fills `out` with the bytes that follow a message.
    pub(super) fn read(
        &mut self,
        mut out: &mut [u8],
        on_pause: &mut dyn FnMut(),
    ) -> Result<(), Error> {
        while !out.is_empty() {
            if self.chunk.is_empty() {
                // An empty rest still keeps its block of QUIC's memory.
                self.chunk = Bytes::new();
                self.chunk = self.chunks.blocking_recv().ok_or_else(Error::closed)?;
                if self.chunk.is_empty() {
                    on_pause();
                }
            }
            let (filled, rest) = out.split_at_mut(out.len().min(self.chunk.len()));
            self.chunk.copy_to_slice(filled);
            out = rest;
        }
        Ok(())
    }
}
