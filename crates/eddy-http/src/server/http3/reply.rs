//! Answers the request on one stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use bytes::Buf;
use eddy_h3::{Code, MessageReader, Part, Priority};
use eddy_quic::{Connection, RecvStream, SendStream, StreamId};
use http::{HeaderMap, Method, Response, StatusCode, Version, request};
use http_body::{Body, Frame};

use crate::budget::Account;
use crate::send::{Sender, unless_aborted};
use crate::server::exchange::{Exchange, HttpService, REQUEST_STATE, complete, refusal};
use crate::server::interim::{Interim, Next};
use crate::server::limits::{GRACE, ProgressTimeout};
use crate::server::peer::{EarlyData, Peer};
use crate::server::request_body::Source;
use crate::server::settings::Settings;
use crate::session::{Handle, Session};
use crate::{BoxError, Error, RecvBody};

/// Returns the length of the content, if the whole response has been handed to QUIC.
pub(super) async fn respond(
    handle: Handle,
    (send, recv): (SendStream, RecvStream),
    admitted: Result<(), eddy_h3::Error>,
    settings: Arc<Settings>,
    peer: Peer,
    service: impl HttpService,
) -> Option<u64> {
    let (id, is_early, session) = (recv.id(), recv.is_early_data(), handle.session.clone());
    let sender = Sender::new(handle.clone(), send, Code::H3_INTERNAL_ERROR);
    let mut reply = Reply { sender, id, session: &session, settings: &settings, sent: None };
    let mut body = RecvBody::new(handle, recv, MessageReader::request(id.into()));
    let head = match admitted {
        Ok(()) => {
            let head = reply.read_head(&mut body, peer.account()).await;
            if matches!(head, Ok(Err(_)) | Err(Error::Protocol(_))) {
                peer.meter().on_bad_head(peer.arm(), Version::HTTP_3);
            }
            head
        }
        Err(error) => {
            body.abort(error.code);
            Err(Error::Protocol(error))
        }
    };
    let result = match head {
        Ok(Ok(mut head)) => {
            if is_early {
                head.extensions.insert(EarlyData);
            }
            let aborted = body.watch_abort();
            unless_aborted(aborted, pin!(reply.answer(head, body, peer, service))).await
        }
        Ok(Err(status)) => Ok(reply.refuse(status, body).await),
        Err(error) => Ok(Err(error)),
    };
    match result {
        Ok(Ok(())) => {}
        Ok(Err(error)) => reply.sender.reset(reset_code(error)),
        Err(code) => reply.sender.reset(code),
    }
    reply.sent
}

fn reset_code(error: Error) -> Code {
    match error {
        Error::Protocol(error) => error.code,
        Error::Rejected => Code::H3_REQUEST_REJECTED,
        Error::Application(_) | Error::Unsendable(_) => {
            tracing::warn!(%error, "resetting a response");
            Code::H3_INTERNAL_ERROR
        }
        _ => Code::H3_REQUEST_CANCELLED,
    }
}

/// The sending half of a request stream.
struct Reply<'a> {
    sender: Sender,
    id: StreamId,
    session: &'a Session,
    settings: &'a Settings,
    sent: Option<u64>,
}

impl Reply<'_> {
    /// The request's head, or the status with which to refuse it.
    async fn read_head(
        &mut self,
        body: &mut RecvBody,
        account: &Arc<Account>,
    ) -> Result<Result<request::Parts, StatusCode>, Error> {
        let pick = |part| if let Part::Request(head) = part { Some(head) } else { None };
        let (mut progress_timeout, mut _waiting) =
            (ProgressTimeout::new(self.settings.limits.head_timeout), None);
        let max_head = self.settings.config.max_field_section_size as usize;
        let head = poll_fn(|cx| {
            let polled = body.poll_head(cx, pick);
            let mut is_rejected = account.budget.is_overrun(0);
            if polled.is_pending() {
                // The buffer for the part that has come grows by doubling.
                _waiting = Some(
                    account.begin_request(REQUEST_STATE + 2 * body.bytes_read().min(max_head)),
                );
                is_rejected |= account.may_grow() == Some(false);
            }
            if is_rejected {
                // RFC 9114 §4.1.1. Even a 503 would wait in memory for the client's credit.
                body.abort(Code::H3_REQUEST_REJECTED);
                return Poll::Ready(Some(Err(Error::Rejected)));
            }
            progress_timeout.check(polled, cx)
        });
        match self.sender.unless_stopped(head).await? {
            None => Ok(Err(StatusCode::REQUEST_TIMEOUT)),
            // RFC 9114 §4.2.2
            Some(Err(Error::Protocol(error))) if error.is_fields_too_large() => {
                Ok(Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE))
            }
            Some(head) => head.map(Ok),
        }
    }

    async fn answer(
        &mut self,
        head: request::Parts,
        body: RecvBody,
        peer: Peer,
        service: impl HttpService,
    ) -> Result<(), Error> {
        let (method, asked) =
            (head.method.clone(), Priority::default().merge_headers(&head.headers));
        self.prioritize(asked, &HeaderMap::new());
        let body = (!body.is_end_stream()).then(|| Arc::new(Mutex::new(body)));
        let (source, interim) =
            (body.clone().map_or(Source::Empty, Source::Http3), Interim::new(true));
        let exchange = Exchange { head, source, peer, interim: interim.clone() };
        let response = {
            let (mut answer, mut done) = (pin!(exchange.answer(service, self.settings)), None);
            loop {
                match self.sender.unless_stopped(interim.next(answer.as_mut(), &mut done)).await? {
                    Next::Interim(early) => self.send_interim(early, &method).await?,
                    Next::Final(response) => break response.map_err(Error::application)?,
                }
            }
        };
        // RFC 9114 §4.1 lets a server stop an upload at once, but curl then misses the response.
        if let Some(Ok(unread)) = body.and_then(Arc::into_inner).map(Mutex::into_inner) {
            unread.linger(GRACE);
        }
        if Priority::default().merge_headers(response.headers()).is_some() {
            self.prioritize(asked, response.headers());
        }
        self.send(response, &method).await
    }

    async fn refuse(&mut self, status: StatusCode, unread: RecvBody) -> Result<(), Error> {
        drop(unread);
        let response = complete(refusal::<String>(status), &Method::GET, Version::HTTP_3);
        self.send(response, &Method::GET).await
    }

    /// RFC 9218 §7, §8. Without any signal a response keeps rank 0 and takes turns, so that a
    /// client that knows no priorities gets a small one while a large one is under way.
    fn prioritize(&self, asked: Option<Priority>, response: &HeaderMap) {
        // Under the lock, so that this cannot undo a newer update.
        self.session.update(|state| {
            let asked = state.h3.priority_update(self.id.into()).or(asked);
            if let Some(priority) = asked.unwrap_or_default().merge_headers(response).or(asked) {
                self.session.quic.set_stream_priority(self.id, priority.rank(self.id.into()));
            }
        });
    }

    async fn send_interim(&mut self, response: Response<()>, method: &Method) -> Result<(), Error> {
        let (head, ()) = response.into_parts();
        let work = pin!(self.sender.fields(|writer, h3| writer.response(&head, method, h3)));
        unless_stalled(work, self.settings, &self.session.quic, &AtomicBool::new(false)).await
    }

    async fn send(
        &mut self,
        response: Response<impl Body<Error: Into<BoxError>>>,
        method: &Method,
    ) -> Result<(), Error> {
        let (head, body) = response.into_parts();
        let (body, is_late) = (pin!(body), AtomicBool::new(false));
        let work = pin!(async {
            let head = self.sender.encode(move |writer, h3| writer.response(&head, method, h3));
            let (head, mut length) = (head.await?, 0);
            let body = Watched { body, is_late: &is_late, length: &mut length };
            self.sender.body(head, pin!(body)).await?;
            self.sent = Some(length);
            Ok(())
        });
        unless_stalled(work, self.settings, &self.session.quic, &is_late).await
    }
}

/// Gives `work` up if the client takes nothing, unless it is the service that `is_late`.
pub(super) async fn unless_stalled(
    work: Pin<&mut impl Future<Output = Result<(), Error>>>,
    settings: &Settings,
    quic: &Connection,
    is_late: &AtomicBool,
) -> Result<(), Error> {
    let progress = || (!is_late.load(Relaxed)).then(|| quic.stats().stream_bytes_sent);
    tokio::select! {
        biased;
        result = work => result,
        () = settings.limits.stalled(progress) => Err(Error::Aborted(Code::H3_REQUEST_CANCELLED)),
    }
}

/// A body that tells whether it is being waited for, and how long it was.
struct Watched<'a, B> {
    body: Pin<&'a mut B>,
    is_late: &'a AtomicBool,
    length: &'a mut u64,
}

impl<B: Body> Body for Watched<'_, B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = self.body.as_mut().poll_frame(cx);
        self.is_late.store(polled.is_pending(), Relaxed);
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            *self.length += frame.data_ref().map_or(0, Buf::remaining) as u64;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
