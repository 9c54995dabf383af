//! The proxy's decision on a request for a tunnel (RFC 9298 §3.1).

use std::convert::Infallible;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use eddy_h3::ConnectProtocol;
use eddy_h3::connect_udp::Target;
use http::{HeaderValue, Request, Response, StatusCode, request};
use ipnet::IpNet;

use super::CAPSULE_PROTOCOL;
use super::relay::TargetSocket;
use super::rules::{Rules, is_own};
use crate::Resolver;
use crate::server::{OnUpgrade, account_of, unavailable};

/// A UDP proxy, as a service for a server with [`Server::connect_udp`](crate::Server::connect_udp).
///
/// It reaches only the targets that it is [allowed](Self::allow) to, and by default none. It asks for
/// no credentials: put a tower layer in front of it for that. A request names its
/// [target](Target::of_request) in its query or at the end of its path.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UdpProxy {
    rules: Arc<Rules>,
    resolver: Resolver,
}

/// A status, and the `proxy-status` that goes with it (RFC 9209 §2.3).
type Refusal = (StatusCode, &'static str);

const BAD_REQUEST: Refusal = (StatusCode::BAD_REQUEST, "eddy; error=http_request_error");
const PROHIBITED: Refusal = (StatusCode::FORBIDDEN, "eddy; error=destination_ip_prohibited");
const DNS_ERROR: Refusal = (StatusCode::BAD_GATEWAY, "eddy; error=dns_error");
const UNROUTABLE: Refusal = (StatusCode::BAD_GATEWAY, "eddy; error=destination_ip_unroutable");

impl UdpProxy {
    /// Lets tunnels reach these `ports` in a `network`. A name is resolved first, and its addresses
    /// are judged.
    ///
    /// Loopback, private, link-local and multicast addresses are reached only through a network that
    /// lies within their own range, and the machine's public addresses only through one that is that
    /// address alone. So `0.0.0.0/0` and `::/0` stand for the public internet.
    pub fn allow(mut self, network: IpNet, ports: RangeInclusive<u16>) -> Self {
        Arc::make_mut(&mut self.rules).add(network, ports);
        self
    }

    /// Sets how the names of targets are looked up. Default: the system's way.
    pub fn resolver(self, resolver: Resolver) -> Self {
        Self { resolver, ..self }
    }

    async fn answer(&self, head: request::Parts) -> Result<Response<String>, Refusal> {
        let is_udp = ConnectProtocol::of(&head) == Some(&ConnectProtocol::CONNECT_UDP);
        let upgrade = head.extensions.get::<OnUpgrade>().filter(|_| is_udp).ok_or(BAD_REQUEST)?;
        let target = Target::of_request(&head.uri).ok_or(BAD_REQUEST)?;
        // No name is looked up for a request that no answer could save.
        if !self.rules.allows_port(target.port()) {
            return Err(PROHIBITED);
        }
        let Some(descriptor) = account_of(&head.extensions).reserve_file().await else {
            return Ok(unavailable(String::new()));
        };
        let socket = self.connect(&target).await?;
        upgrade.spawn(async move |tunnel| {
            socket.relay(tunnel).await;
            drop(descriptor);
        });
        let mut response = Response::new(String::new());
        response.headers_mut().extend([CAPSULE_PROTOCOL]);
        Ok(response)
    }

    /// A socket to the first of the target's addresses that is allowed and has a route.
    async fn connect(&self, target: &Target) -> Result<TargetSocket, Refusal> {
        let found = self.resolver.resolve(target.host(), target.port()).await.unwrap_or_default();
        let mut refusal = if found.is_empty() { DNS_ERROR } else { PROHIBITED };
        let addresses =
            found.into_iter().map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
        for address in addresses.filter(|&address| self.rules.allows(address, is_own)) {
            match TargetSocket::connect(address) {
                Ok(socket) => return Ok(socket),
                Err(error) => {
                    tracing::debug!(%address, %error, "a tunnel's target is out of reach")
                }
            }
            refusal = UNROUTABLE;
        }
        Err(refusal)
    }
}

fn refusal((status, reason): Refusal) -> Response<String> {
    let mut response = Response::new(String::new());
    *response.status_mut() = status;
    response.headers_mut().insert("proxy-status", HeaderValue::from_static(reason));
    response
}

impl<B> tower_service::Service<Request<B>> for UdpProxy {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (this, (head, _)) = (self.clone(), request.into_parts());
        Box::pin(async move { Ok(this.answer(head).await.unwrap_or_else(refusal)) })
    }
}
