//! Answers the request on one stream.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use bytes::Buf;
use eddy_h3::{Code, Part};
use eddy_quic::Connection;
use http::header::CONTENT_TYPE;
use http::{Method, Response, StatusCode, Version, request};
use http_body::{Body, Frame};
use tokio::time::timeout;

use crate::budget::Account;
use crate::recv::Receiver;
use crate::send::Sender;
use crate::server::exchange::{Exchange, HttpService, REQUEST_STATE, complete, refusal};
use crate::server::interim::{Interim, Next};
use crate::server::limits::{GRACE, ProgressTimeout};
use crate::server::peer::{EarlyData, Peer};
use crate::server::request_body::Source;
use crate::server::response_body::ResponseBody;
use crate::server::settings::Settings;
use crate::server::upgrade::OnUpgrade;
use crate::session::RequestStream;
use crate::tunnel::Tunnel;
use crate::{BoxError, ConnectProtocol, Error, hop};

/// Returns the length of the content, if the whole response has been handed to QUIC.
pub(super) async fn respond(
    stream: Arc<RequestStream>,
    is_early: bool,
    settings: Arc<Settings>,
    peer: Peer,
    service: impl HttpService,
) -> Option<u64> {
    let sender = Sender::new(stream.clone(), Code::H3_INTERNAL_ERROR);
    let mut reply = Reply { sender, quic: stream.handle.quic(), settings: &settings, sent: None };
    let mut body = Receiver::new(stream.clone());
    let head = reply.read_head(&mut body, peer.account()).await;
    if matches!(head, Ok(Err(_)) | Err(Error::Protocol(_))) {
        peer.meter().on_bad_head(peer.arm(), Version::HTTP_3);
    }
    let result = match head {
        Ok(Ok(mut head)) => {
            if is_early {
                head.extensions.insert(EarlyData);
            }
            match ConnectProtocol::of(&head).is_some_and(|it| settings.runs_tunnels_of(it)) {
                // Boxed, so that other requests have no room for it.
                true => Box::pin(reply.answer_tunnel(&stream, head, body, peer, service)).await,
                false => reply.answer(head, body, peer, service).await,
            }
        }
        Ok(Err(status)) => reply.refuse(status, body).await,
        Err(error) => Err(error),
    };
    if let Err(error) = result {
        reply.sender.reset(reset_code(error));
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
    quic: &'a Connection,
    settings: &'a Settings,
    sent: Option<u64>,
}

impl Reply<'_> {
    /// The request's head, or the status with which to refuse it.
    async fn read_head(
        &mut self,
        body: &mut Receiver,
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
                _waiting =
                    Some(account.begin_request(REQUEST_STATE + 2 * body.buffered().min(max_head)));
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
        body: Receiver,
        peer: Peer,
        service: impl HttpService,
    ) -> Result<(), Error> {
        let method = head.method.clone();
        let body = (!body.is_end_stream()).then(|| Arc::new(Mutex::new(body)));
        let source = body.clone().map_or(Source::Empty, Source::Http3);
        let response = self.ask_service(head, source, peer, service).await?;
        // RFC 9114 §4.1 lets a server stop an upload at once, but curl then misses the response.
        if let Some(Ok(unread)) = body.and_then(Arc::into_inner).map(Mutex::into_inner) {
            unread.linger(GRACE);
        }
        self.send(response, &method).await
    }

    /// The final response, after any interim ones have been sent.
    async fn ask_service<S: HttpService>(
        &mut self,
        head: request::Parts,
        source: Source,
        peer: Peer,
        service: S,
    ) -> Result<Response<ResponseBody<S::Body>>, Error> {
        let interim = Interim::new(true);
        let exchange = Exchange { head, source, peer, interim: interim.clone() };
        let (mut answer, mut done) = (pin!(exchange.answer(service, self.settings)), None);
        loop {
            match self.sender.unless_stopped(interim.next(answer.as_mut(), &mut done)).await? {
                Next::Interim(early) => self.send_interim(early).await?,
                Next::Final(response) => return response.map_err(Error::application),
            }
        }
    }

    /// Serves a request for WebTransport or CONNECT-UDP. It is in flight until its tunnel has ended.
    async fn answer_tunnel(
        &mut self,
        stream: &Arc<RequestStream>,
        mut head: request::Parts,
        capsules: Receiver,
        peer: Peer,
        service: impl HttpService,
    ) -> Result<(), Error> {
        let (handle, id, upgrade) = (&stream.handle, stream.id, OnUpgrade::default());
        let admitted = handle
            .unless_blocked(|it, quic| it.session.admit_tunnel(quic, handle.now(), id, &head));
        match timeout(self.settings.limits.head_timeout, admitted).await {
            Ok(admitted) => admitted?,
            Err(_) => return self.refuse(StatusCode::REQUEST_TIMEOUT, capsules).await,
        }
        head.extensions.insert(upgrade.clone());
        let response = self.ask_service(head, Source::Empty, peer, service).await?;
        if !response.status().is_success() {
            capsules.linger(GRACE);
            return self.send(response, &Method::CONNECT).await;
        }
        // The request is logged and counted when its body is dropped.
        let (mut head, _body) = response.into_parts();
        hop::remove_framing(&mut head.headers);
        head.headers.remove(CONTENT_TYPE);
        let tunnel = Tunnel::new(stream.clone(), |it, quic| {
            it.accept_tunnel(quic, handle.now(), id, &head)
        })?;
        capsules.release();
        self.sender.release();
        let closed = tunnel.closed();
        upgrade.start(tunnel);
        closed.await;
        self.sent = Some(0);
        Ok(())
    }

    async fn refuse(&mut self, status: StatusCode, unread: Receiver) -> Result<(), Error> {
        drop(unread);
        let response = complete(refusal::<String>(status), &Method::GET, Version::HTTP_3);
        self.send(response, &Method::GET).await
    }

    async fn send_interim(&mut self, response: Response<()>) -> Result<(), Error> {
        let (head, ()) = response.into_parts();
        let work = pin!(self.sender.interim(&head));
        unless_stalled(work, self.settings, self.quic, &AtomicBool::new(false)).await
    }

    async fn send(
        &mut self,
        response: Response<impl Body<Error: Into<BoxError>>>,
        method: &Method,
    ) -> Result<(), Error> {
        let (head, body) = response.into_parts();
        let (body, is_late) = (pin!(body), AtomicBool::new(false));
        let work = pin!(async {
            let (mut length, allows_content) = (0, eddy_h3::allows_content(method, head.status));
            let body = Watched { body, is_late: &is_late, length: &mut length };
            self.sender.message(Some(head), pin!(body), allows_content).await?;
            self.sent = Some(length);
            Ok(())
        });
        unless_stalled(work, self.settings, self.quic, &is_late).await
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
