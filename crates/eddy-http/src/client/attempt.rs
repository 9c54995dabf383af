//! Sends a request on one connection, and judges whether it may be sent again.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};

use eddy_quic::ConnectionError;
use http::{HeaderValue, Request, Response, StatusCode};

use super::error::ClientError;
use super::options::{ClientOptions, Protocols};
use super::origin_pool::{Channel, OriginPool, Quic};
use super::pool::Lease;
use super::request_body::RequestBody;
use super::response_body::{ResponseBody, Source};
use super::response_timeout::ResponseTimeout;
use super::tcp::TcpConnection;
use super::upload::Upload;
use crate::Error;

/// A reason to send a request again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    /// The server is known not to have processed it.
    Refused,
    /// It may have been processed, but is idempotent, and another connection may do better.
    Lost,
    /// Status 425 (RFC 8470 §5.2), or 421 from an alternative service (RFC 7838 §6).
    Asked,
}

type Verdict<B> = (Result<Response<B>, ClientError>, Option<Retry>);

pub(super) async fn attempt(
    options: &ClientOptions,
    mut lease: Lease,
    mut request: Request<RequestBody>,
) -> Verdict<ResponseBody> {
    let mut response_timeout = ResponseTimeout::new(options.timeout);
    request.body_mut().clock = Some(response_timeout.upload.clone());
    let (is_idempotent, is_reused) = (request.method().is_idempotent(), !lease.is_new);
    let attempt = Attempt { options, slot: &lease.slot, is_idempotent, is_reused };
    let connection = match &lease.channel {
        Channel::Quic(quic) => Some(quic.connection.clone()),
        Channel::Tcp(_) => None,
    };
    // A request that waits for a stream is not at fault while those ahead of it move.
    let (has_stream, clock) = (AtomicBool::new(false), response_timeout.upload.clone());
    let queue = || {
        let waiting = connection.as_ref().filter(|_| !has_stream.load(Ordering::Relaxed))?;
        let stats = waiting.quic().stats();
        Some(stats.stream_bytes_received + stats.stream_bytes_sent)
    };
    let on_open = || {
        has_stream.store(true, Ordering::Relaxed);
        clock.tick();
    };
    let sent = async {
        match &mut lease.channel {
            Channel::Quic(quic) => attempt.over_quic(quic, request, on_open).await,
            Channel::Tcp(tcp) => attempt.over_tcp(tcp, request).await,
        }
    };
    let (result, retry) = tokio::select! {
        biased;
        verdict = sent => verdict,
        () = response_timeout.exhausted(queue) => (Err(clock.timeout_error()), None),
    };
    // TCP may die without a sign.
    if let (Err(_), Channel::Tcp(tcp)) = (&result, &lease.channel) {
        lease.slot.retire_tcp(tcp);
    }
    response_timeout.renew();
    let body =
        |(source, upload)| ResponseBody::new(source, upload, response_timeout, lease.release());
    (result.map(|response| response.map(body)), retry)
}

struct Attempt<'a> {
    options: &'a ClientOptions,
    slot: &'a OriginPool,
    is_idempotent: bool,
    is_reused: bool,
}

impl Attempt<'_> {
    /// RFC 9110 §9.2.2. A connection that has been idle may have ended as the request left.
    fn if_lost(&self) -> Option<Retry> {
        (self.is_idempotent && self.is_reused).then_some(Retry::Lost)
    }

    async fn over_tcp(
        &self,
        tcp: &mut TcpConnection,
        request: Request<RequestBody>,
    ) -> Verdict<(Source, Upload)> {
        match tcp.send(request).await {
            Ok(response) => {
                tracing::debug!(status = response.status().as_u16(), "got a response over TCP");
                (Ok(response.map(|(body, upload)| (Source::Tcp(body), upload))), None)
            }
            Err(failure) => {
                let retry = match failure.unprocessed {
                    true => Some(Retry::Refused),
                    false => self.if_lost().filter(|_| !failure.is_malformed),
                };
                (Err(failure.error), retry)
            }
        }
    }

    async fn over_quic(
        &self,
        quic: &Quic,
        mut request: Request<RequestBody>,
        on_open: impl FnOnce(),
    ) -> Verdict<(Source, Upload)> {
        // RFC 7838 §5
        if quic.target != self.slot.origin
            && let Ok(used) = HeaderValue::try_from(quic.target.to_string())
        {
            request.headers_mut().insert("alt-used", used);
        }
        // Any other request waits on, since it may have been processed and its response may come.
        let moves_to_tcp = async {
            if self.is_idempotent {
                quic.blackhole.clone().detected().await
            } else {
                pending().await
            }
        };
        let result = tokio::select! {
            biased;
            result = quic.connection.exchange(request, on_open) => result,
            () = moves_to_tcp => return (Err(ClientError::TimedOut), Some(Retry::Lost)),
        };
        let retry = self.judge(quic, result.as_ref().map(Response::status)).await;
        let source = |(body, upload)| (Source::Http3(body, quic.blackhole.clone()), upload);
        (result.map(|response| response.map(source)).map_err(Into::into), retry)
    }

    async fn judge(&self, quic: &Quic, outcome: Result<StatusCode, &Error>) -> Option<Retry> {
        let (origin, target, alt_svc) = (&self.slot.origin, &quic.target, &self.options.alt_svc);
        let connected = async || quic.connection.quic().handshake().await.is_ok();
        match outcome {
            Ok(StatusCode::MISDIRECTED_REQUEST) if target != origin => {
                alt_svc.mark_broken(origin, target);
                self.slot.retire_quic(target);
                Some(Retry::Asked)
            }
            Ok(StatusCode::TOO_EARLY) => connected().await.then_some(Retry::Asked),
            Ok(_) => {
                alt_svc.mark_working(origin, target);
                None
            }
            Err(Error::Rejected) => Some(Retry::Refused),
            // A resumption has failed, before which only safe requests are sent.
            Err(Error::Connection(_)) if !connected().await => Some(Retry::Refused),
            // The idle timeout is shorter than it takes to notice a black hole.
            Err(Error::Connection(ConnectionError::TimedOut))
                if self.options.protocols == Protocols::Any =>
            {
                alt_svc.mark_broken(origin, target);
                self.is_idempotent.then_some(Retry::Lost)
            }
            Err(Error::Connection(_)) => self.if_lost(),
            Err(_) => None,
        }
    }
}

/// What a request has used up of its retries.
#[derive(Default)]
pub(super) struct Retries {
    used: Vec<Retry>,
    /// Refusals in a row between which the origin answered no other request either.
    stalls: usize,
    answered: u64,
}

impl Retries {
    /// A server that takes a few requests on each connection refuses one in a long queue often.
    const MAX: usize = 1000;
    const MAX_STALLS: usize = 10;

    /// `answered` is the origin's count of responses.
    pub(super) fn allow(&mut self, retry: Retry, answered: u64) -> bool {
        let has_moved = std::mem::replace(&mut self.answered, answered) != answered;
        self.stalls = if has_moved { 1 } else { self.stalls + 1 };
        let is_allowed = match retry {
            Retry::Refused => self.stalls <= Self::MAX_STALLS && self.used.len() < Self::MAX,
            _ => !self.used.contains(&retry),
        };
        self.used.push(retry);
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_borne_for_longer_while_others_are_answered() {
        let borne = |retry, step: u64| {
            let mut retries = Retries::default();
            (0..).take_while(|round| retries.allow(retry, round * step)).count()
        };
        assert_eq!(
            [borne(Retry::Refused, 0), borne(Retry::Refused, 1), borne(Retry::Lost, 1)],
            [10, 1000, 1]
        );
    }
}
