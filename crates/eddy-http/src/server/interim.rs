//! 1xx responses (RFC 9110 §15.2).

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use http::{HeaderMap, Response, StatusCode};

use crate::hop;
use crate::sync::lock;

/// The most interim responses that wait to be sent.
const MAX_QUEUED: usize = 16;

/// Sends 1xx responses, such as 103 Early Hints. It is in the extensions of every request.
#[derive(Clone, Debug)]
pub struct Interim(Arc<Mutex<Queue>>);

#[derive(Debug, Default)]
struct Queue {
    responses: VecDeque<Response<()>>,
    sender: Option<Waker>,
    closed: bool,
}

/// What to send next.
pub(super) enum Next<T> {
    Interim(Response<()>),
    Final(T),
}

impl Interim {
    /// With `supported` false, it takes nothing.
    pub(crate) fn new(supported: bool) -> Self {
        Self(Arc::new(Mutex::new(Queue { closed: !supported, ..Queue::default() })))
    }

    /// Sends a response ahead of the final one, and returns whether it did.
    ///
    /// It does not on HTTP/1.1, once the service has answered, while 16 others wait, or if the
    /// status is 101 or not 1xx. There is no need to send 100: reading the body does that.
    pub fn send(&self, status: StatusCode, mut headers: HeaderMap) -> bool {
        let is_interim = status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS;
        let mut queue = lock(&self.0);
        if !is_interim || queue.closed || queue.responses.len() == MAX_QUEUED {
            return false;
        }
        // RFC 9110 §8.6, RFC 9112 §6.1: it has no content, and so no framing.
        hop::remove_framing(&mut headers);
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        queue.responses.push_back(response);
        queue.sender.take().into_iter().for_each(Waker::wake);
        true
    }

    #[cfg(all(any(test, fuzzing), feature = "files", feature = "proxy"))]
    pub(crate) fn take_queued(&self) -> Vec<Response<()>> {
        lock(&self.0).responses.drain(..).collect()
    }

    /// Drives `answer`, whose output waits in `done` until the interim responses have been taken.
    pub(super) fn next<T>(
        &self,
        mut answer: Pin<&mut impl Future<Output = T>>,
        done: &mut Option<T>,
    ) -> impl Future<Output = Next<T>> + Unpin {
        poll_fn(move |cx| {
            if done.is_none()
                && let Poll::Ready(output) = answer.as_mut().poll(cx)
            {
                *done = Some(output);
            }
            let mut queue = lock(&self.0);
            queue.closed = done.is_some();
            if let Some(response) = queue.responses.pop_front() {
                return Poll::Ready(Next::Interim(response));
            }
            queue.sender = (!queue.closed).then(|| cx.waker().clone());
            done.take().map_or(Poll::Pending, |output| Poll::Ready(Next::Final(output)))
        })
    }
}
