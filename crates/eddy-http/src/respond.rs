//! Answers one request with a tower service.

use std::future::poll_fn;
use std::time::SystemTime;

use eddy_h3::{Code, MessageReader, Part};
use eddy_quic::{RecvStream, SendStream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Body;
use tower_service::Service;

use crate::send::{Sender, announce_length, unless_aborted};
use crate::session::Handle;
use crate::{BoxError, Error, RecvBody};

/// A tower service that a [`Server`](crate::Server) can run: one from requests to responses that
/// can be cloned and sent between threads. Every such service implements this trait.
pub trait HttpService:
    Service<Request<RecvBody>, Response = Response<Self::Body>, Error: Into<BoxError>, Future: Send>
    + Clone
    + Send
    + 'static
{
    /// The body of its responses.
    type Body: Body<Data: Send, Error: Into<BoxError>> + Send;
}

impl<S, B> HttpService for S
where
    S: Service<Request<RecvBody>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send,
{
    type Body = B;
}

/// In the extensions of a request that came in 0-RTT, of which an attacker may have sent a copy to
/// another server (RFC 8470). A service that must not act twice answers with status 425.
///
/// See [`Server::early_data`](crate::Server::early_data).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EarlyData;

pub(crate) async fn respond(
    handle: Handle,
    (send, recv): (SendStream, RecvStream),
    admitted: Result<(), eddy_h3::Error>,
    allow_early: bool,
    service: impl HttpService,
) {
    let (id, is_early) = (recv.id().into(), recv.is_early_data());
    let mut sender = Sender::new(handle.clone(), send, Code::H3_INTERNAL_ERROR);
    let (mut body, aborted) = RecvBody::new(handle, recv, MessageReader::request(id));
    if let Err(error) = admitted {
        body.abort(error.code);
        return sender.reset(error.code);
    }

    let head = body.head(|part| if let Part::Request(head) = part { Some(head) } else { None });
    let result = match sender.unless_stopped(head).await.and_then(|head| head) {
        // RFC 8470 §5.2
        Ok(_) if is_early && !allow_early => refuse(StatusCode::TOO_EARLY, &mut sender).await,
        Ok(mut head) => {
            if is_early {
                head.extensions.insert(EarlyData);
            }
            let work = call(service, Request::from_parts(head, body), &mut sender);
            match unless_aborted(aborted, work).await {
                Ok(result) => result,
                Err(code) => return sender.reset(code),
            }
        }
        // RFC 9114 §4.2.2
        Err(Error::Protocol(error)) if error.is_fields_too_large() => {
            refuse(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, &mut sender).await
        }
        Err(error) => Err(error),
    };
    match result {
        Ok(()) => {}
        Err(Error::Protocol(error)) => sender.reset(error.code),
        Err(error @ (Error::Application(_) | Error::Unsendable(_))) => {
            tracing::warn!(%error, "resetting a response");
        }
        Err(_) => sender.reset(Code::H3_REQUEST_CANCELLED),
    }
}

async fn refuse(status: StatusCode, sender: &mut Sender) -> Result<(), Error> {
    let mut response = Response::new(String::new());
    *response.status_mut() = status;
    send_response(response, &Method::GET, sender).await
}

async fn call(
    mut service: impl HttpService,
    request: Request<RecvBody>,
    sender: &mut Sender,
) -> Result<(), Error> {
    let method = request.method().clone();
    let logged = tracing::enabled!(tracing::Level::DEBUG).then(|| request.uri().path().to_owned());
    let response = async move {
        poll_fn(|cx| service.poll_ready(cx).map_err(Error::application)).await?;
        service.call(request).await.map_err(Error::application)
    };
    let response = sender.unless_stopped(response).await??;
    if let Some(path) = logged {
        tracing::debug!(%method, ?path, status = response.status().as_u16(), "answering");
    }
    send_response(response, &method, sender).await
}

async fn send_response(
    response: Response<impl Body<Error: Into<BoxError>>>,
    method: &Method,
    sender: &mut Sender,
) -> Result<(), Error> {
    let (mut head, body) = response.into_parts();
    // RFC 9110 §8.6, §6.6.1
    if !matches!(*method, Method::HEAD | Method::CONNECT)
        && !matches!(head.status.as_u16(), 204 | 304)
    {
        announce_length(&mut head.headers, &body);
    }
    if let Ok(now) = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now())) {
        head.headers.entry(header::DATE).or_insert(now);
    }
    sender.fields(|writer, h3| writer.response(&head, method, h3)).await?;
    sender.body(body).await
}
