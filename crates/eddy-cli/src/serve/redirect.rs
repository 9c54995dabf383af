//! `--listen-http`: redirects to https, and answers the challenges of ACME.

use std::net::SocketAddr;

use http::{HeaderValue, Request, Response, StatusCode, header};

use super::acme::{Acme, Challenges};
use super::plain_http::{PlainHttp, text};
use super::router::Router;
use super::{no_thread, sites};
use crate::failure::{Exit, Failure};

const MAX_CONNECTIONS: usize = 256;

/// Returns the addresses as they were bound. ACME begins now, since its challenges can be answered.
pub(super) fn start(
    addresses: &[SocketAddr],
    https_port: u16,
    router: Router,
    acme: Option<Acme>,
) -> Result<Vec<SocketAddr>, Failure> {
    if addresses.is_empty() {
        return Ok(Vec::new());
    }
    let challenges = acme.as_ref().map(Acme::challenges).unwrap_or_default();
    let mut server =
        PlainHttp::new(MAX_CONNECTIONS, move |it| answer(it, https_port, &router, &challenges));
    let listen = |&address| {
        server.listen(address).map_err(|error| {
            let failure = Exit::Local.with(format_args!("cannot listen on {address}: {error}"));
            failure.advise("free the port, run with the right to bind it, or change --listen-http")
        })
    };
    let bound = addresses.iter().map(listen).collect::<Result<_, _>>()?;
    let renew = async {
        if let Some(acme) = acme {
            acme.run().await;
        }
    };
    server.start("http", renew).map(|()| bound).map_err(no_thread)
}

fn answer<B>(
    request: &Request<B>,
    port: u16,
    router: &Router,
    acme: &Challenges,
) -> Response<String> {
    if let Some(proof) = acme.answer(request.uri().path()) {
        return text(StatusCode::OK, proof);
    }
    if router.sites().find(request).is_none() {
        return text(StatusCode::MISDIRECTED_REQUEST, String::new());
    }
    let Some(location) = location(request, port) else {
        return text(StatusCode::BAD_REQUEST, String::new());
    };
    // RFC 9110 §15.4.9: unlike 301, it keeps the method.
    let mut response = text(StatusCode::PERMANENT_REDIRECT, String::new());
    response.headers_mut().insert(header::LOCATION, location);
    response
}

fn location<B>(request: &Request<B>, port: u16) -> Option<HeaderValue> {
    let target =
        request.uri().path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/'));
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    format!("https://{}{port}{}", sites::authority(request)?.host(), target.unwrap_or("/"))
        .try_into()
        .ok()
}
