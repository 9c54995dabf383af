//! Makes the application's response the client's.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::{Lease, ProxyBody};
use super::fields;
use crate::server::exchange::unavailable;
use crate::{hop, http1};

pub(super) type Answer = Response<ProxyBody>;

/// `websocket` is the client's side of the upgrade that it has asked for.
pub(super) fn relay(
    mut from: Response<Incoming>,
    lease: Lease,
    websocket: Option<OnUpgrade>,
    timeout: Duration,
) -> Result<Answer, StatusCode> {
    let (status, mut headers) = (from.status(), std::mem::take(from.headers_mut()));
    // RFC 9112 §6.1: a response without content may name the codings that it would have had.
    let has_content = !http_body::Body::is_end_stream(from.body());
    if let Some(coding) = http1::unknown_transfer_coding(&headers).filter(|_| has_content) {
        tracing::warn!("the application used the transfer coding {coding:?}");
        return Err(StatusCode::BAD_GATEWAY);
    }
    fields::normalize_length(&mut headers);
    hop::remove_fields(&mut headers);
    // The application's alternatives are not this server's.
    headers.remove(header::ALT_SVC);
    let body = if status == StatusCode::SWITCHING_PROTOCOLS {
        let client = websocket.ok_or(StatusCode::BAD_GATEWAY)?;
        tokio::spawn(tunnel(client, hyper::upgrade::on(&mut from), lease));
        ask_for_websocket(&mut headers);
        ProxyBody::text(String::new())
    } else {
        ProxyBody::relayed(from.into_body(), lease, timeout)
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

/// No other upgrade passes: after one to HTTP/2 a client could send any field that it likes.
pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

async fn tunnel(client: OnUpgrade, application: OnUpgrade, lease: Lease) {
    let copy = async {
        let (client, application) = tokio::try_join!(client, application).ok()?;
        let (mut client, mut application) = (TokioIo::new(client), TokioIo::new(application));
        tokio::io::copy_bidirectional(&mut client, &mut application).await.ok()
    };
    tokio::select! {
        _ = copy => {}
        () = lease.connection.account().ended() => {}
    }
}

/// The proxy's own answer.
pub(super) fn page(status: StatusCode) -> Answer {
    let text = ProxyBody::text(format!("{status}\n"));
    let mut response = if status == StatusCode::SERVICE_UNAVAILABLE {
        unavailable(text)
    } else {
        Response::new(text)
    };
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
