//! Requests in 0-RTT. The tests run on one thread, so that a request is written before the
//! handshake can go on.

use std::convert::Infallible;

use eddy_http::{ALPN, ClientConnection, Connector, EarlyData, RequestBody, Server};
use eddy_quic::tls;
use eddy_quic::{ServerConfig, ZeroRtt};
use http::{Request, Response};

use crate::setup::{Site, content, get, post};
use crate::wire;

/// A site that says whether each request was marked, and a connector with a ticket for it.
async fn visited(configure: fn(Server) -> Server) -> (Site, Connector) {
    let site = Site::with_early_data(true);
    let service = tower::service_fn(async |request: Request<RequestBody>| {
        let is_early = request.extensions().get::<EarlyData>().is_some();
        Ok::<_, Infallible>(Response::new(is_early.to_string()))
    });
    tokio::spawn(configure(Server::new(site.endpoint.clone())).serve(service));
    let connector = Connector::new(site.config.clone());
    let first = resume(&site, &connector).await;
    assert_eq!(content(first.send(get()).await).await.unwrap(), "false");
    (site, connector)
}

async fn resume(site: &Site, connector: &Connector) -> ClientConnection {
    connector.resume("localhost", site.address).await.unwrap()
}

#[tokio::test]
async fn a_service_that_opted_in_sees_which_requests_were_early() {
    let (site, connector) = visited(|server| server.early_data(true)).await;
    let client = resume(&site, &connector).await;
    assert_eq!(content(client.send(get()).await).await.unwrap(), "true");
    assert_eq!(client.quic().stats().zero_rtt, ZeroRtt::Accepted);
    assert_eq!(content(client.send(get()).await).await.unwrap(), "false");
}

#[tokio::test]
async fn by_default_an_early_request_gets_425_and_can_be_sent_again() {
    let (site, connector) = visited(|server| server).await;
    let client = resume(&site, &connector).await;
    assert_eq!(client.send(get()).await.unwrap().status(), 425);
    assert_eq!(content(client.send(get()).await).await.unwrap(), "false");
}

#[tokio::test]
async fn an_unsafe_request_waits_for_the_handshake() {
    let (site, connector) = visited(|server| server.early_data(true)).await;
    let client = resume(&site, &connector).await;
    assert_eq!(client.quic().stats().zero_rtt, ZeroRtt::Pending);
    assert_eq!(content(client.send(post(String::new())).await).await.unwrap(), "false");
}

#[tokio::test]
async fn a_request_survives_the_refusal_of_early_data() {
    let (site, connector) = visited(|server| server.early_data(true)).await;
    // A restarted server has forgotten its tickets.
    site.endpoint
        .set_server_config(Some(ServerConfig::new(tls::server(&site.identity, ALPN).unwrap())));
    let client = resume(&site, &connector).await;
    assert_eq!(content(client.send(get()).await).await.unwrap(), "false");
    assert_eq!(client.quic().stats().zero_rtt, ZeroRtt::Rejected);
}

#[tokio::test]
async fn an_unsafe_request_that_comes_early_gets_425_despite_the_opt_in() {
    let (site, _) = visited(|server| server.early_data(true)).await;
    let endpoint = eddy_quic::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
    let connecting = endpoint.connect_with(site.config, site.address, "localhost").unwrap();
    let quic = connecting.with_early_data().await.unwrap();
    let (mut send, recv) = quic.open_bi().await.unwrap();
    send.write_all(wire::EMPTY_POST).await.unwrap();
    send.finish().unwrap();
    assert_eq!(wire::status(recv).await, 425);
}
