//! Notices that an HTTP/1.1 client has left, while the application reads nothing of its upload.
//!
//! TCP's FIN waits behind the data in both sockets' buffers. So during a stall that much is read
//! ahead from time to time, into a spool.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::spool::{Spool, SpoolSpace};
use crate::BoxError;
use crate::budget::Account;
use crate::server::request_body::{RequestBody, RequestBodyError};

/// More than Linux's largest send and receive buffers hold together by default.
const IN_SOCKETS: usize = 16 << 20;
/// The stall after which to read ahead doubles from the first of these to the second.
const STALLS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

type Piece = Result<Bytes, BoxError>;

/// A body of known length.
#[derive(Debug)]
pub(super) struct ReadAhead {
    remaining: u64,
    pieces: mpsc::Receiver<Piece>,
    /// It starts when the body is first wanted, since reading asks the client for it.
    unstarted: Option<Box<Reader>>,
    task: JoinSet<()>,
}

impl ReadAhead {
    pub(super) fn new(body: RequestBody, space: &Arc<SpoolSpace>, account: &Arc<Account>) -> Self {
        let ((sender, pieces), remaining) = (mpsc::channel(1), body.size_hint().lower());
        let (spool, space, account) = (Spool::new(account), space.clone(), account.clone());
        let unstarted = Some(Box::new(Reader { body, sender, spool, space, account }));
        Self { remaining, pieces, unstarted, task: JoinSet::new() }
    }

    pub(super) fn remaining(&self) -> u64 {
        self.remaining
    }

    pub(super) fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Option<Piece>> {
        if let Some(reader) = self.unstarted.take() {
            self.task.spawn(reader.run());
        }
        let piece = ready!(self.pieces.poll_recv(cx)?);
        Poll::Ready(piece.inspect(|piece| self.remaining -= piece.len() as u64).map(Ok))
    }
}

#[derive(Debug)]
struct Reader {
    body: RequestBody,
    sender: mpsc::Sender<Piece>,
    spool: Spool,
    space: Arc<SpoolSpace>,
    account: Arc<Account>,
}

impl Reader {
    async fn run(mut self) {
        if let Err(error) = self.relay().await {
            _ = self.sender.send(Err(error)).await;
        }
    }

    async fn relay(&mut self) -> Result<(), BoxError> {
        let Self { body, sender, spool, space, account } = self;
        let (mut stall, mut to_read_ahead) = (STALLS[0], 0);
        while spool.remaining() > 0 || !body.is_end_stream() {
            tokio::select! {
                biased;
                permit = sender.reserve() => {
                    to_read_ahead = 0;
                    permit?.send(Ok(match spool.remaining() {
                        0 => read(body).await?,
                        _ => poll_fn(|cx| spool.poll_piece(cx)).await?,
                    }));
                }
                data = read(body), if to_read_ahead > 0 && !body.is_end_stream() => {
                    if let Err(RequestBodyError::Tcp(_)) = data {
                        account.end();
                    }
                    let data = data?;
                    let left = usize::saturating_sub(to_read_ahead, data.len());
                    let has_room = spool.push(data, space).await.is_ok() && space.has_plenty();
                    to_read_ahead = if has_room { left } else { 0 };
                }
                () = sleep(stall), if to_read_ahead == 0 => {
                    (to_read_ahead, stall) = (IN_SOCKETS, STALLS[1].min(2 * stall));
                }
            }
        }
        Ok(())
    }
}

async fn read(body: &mut RequestBody) -> Result<Bytes, RequestBodyError> {
    let frame = body.frame().await.transpose()?;
    let early = || RequestBodyError::Tcp(Arc::new(std::io::Error::other("it ended early")));
    frame.and_then(|frame| frame.into_data().ok()).ok_or_else(early)
}
