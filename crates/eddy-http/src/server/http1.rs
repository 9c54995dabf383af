//! HTTP/1.1, by hyper.

use std::io;
use std::pin::pin;

use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::sleep;

use super::exchange::{Exchange, HttpService};
use super::interim::Interim;
use super::limits::GRACE;
use super::peer::Peer;
use super::request_body::{Http1Body, Source};
use super::settings::{Context, Settings};
use super::socket::TlsStream;
use crate::BoxError;

/// How much of a response may wait for the socket. The same size limits what hyper reads ahead, so
/// it is raised to hold a whole head.
const BUFFER: usize = 64 << 10;
/// The most fields in a request's head. hyper's own limit of 100 is within reach of honest clients.
const MAX_FIELDS: usize = 1000;

pub(super) async fn serve(
    stream: TlsStream,
    peer: Peer,
    context: &Context,
    service: impl HttpService,
) -> Result<(), BoxError> {
    let peer = &peer;
    let service = service_fn(move |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let (source, interim) = (Source::Http1(Http1Body::new(body)), Interim::new(false));
        let exchange = Exchange { head, source, peer: peer.clone(), interim };
        let answer = exchange.answer(service.clone(), &context.settings);
        async move {
            let mut response = answer.await.map_err(report)?;
            announce_close_if_draining(&mut response, context);
            io::Result::Ok(response.map(|body| body.map_err(report)))
        }
    });
    let connection = builder(&context.settings).serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection.with_upgrades());
    // There is no GOAWAY to tell a client that its request came too late, so one that is on its
    // way gets time to arrive.
    let closing = async {
        context.draining().await;
        sleep(GRACE).await;
    };
    let result = tokio::select! {
        result = &mut connection => result,
        () = closing => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    // A late head is not counted, since hyper ends an idle connection with the same error.
    if result.as_ref().is_err_and(hyper::Error::is_parse) {
        peer.meter().on_bad_head(peer.arm(), Version::HTTP_11);
    }
    Ok(result?)
}

fn builder(settings: &Settings) -> Builder {
    let max_head = settings.config.max_field_section_size as usize;
    let mut builder = Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(settings.limits.head_timeout)
        .max_header_size(max_head)
        .max_headers(MAX_FIELDS)
        .max_buf_size(max_head.max(BUFFER));
    builder
}

/// RFC 9112 §9.6. An upgrade needs the `connection` field for itself.
fn announce_close_if_draining<B>(response: &mut Response<B>, context: &Context) {
    if context.is_draining() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
}

fn report(error: BoxError) -> io::Error {
    tracing::warn!(%error, "closing a connection whose response failed");
    io::Error::other(error)
}
