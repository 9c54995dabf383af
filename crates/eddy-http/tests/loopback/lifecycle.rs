//! Connecting, cancelling and shutting down.

use bytes::Bytes;
use eddy_http::{Code, ConnectError, Connector, Error, Server};
use eddy_quic::ConnectionError;
use http::Response;
use http_body_util::channel::Channel;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::setup::{Site, content, echo, get, post, relay, run_alone};

#[test]
fn localhost_is_reached_when_only_ipv4_answers() {
    run_alone(async {
        let site = Site::serving(echo());
        let client = Connector::new(site.config).connect("localhost", site.address.port()).await;
        assert_eq!(client.unwrap().quic().remote_address(), site.address);
    });
}

#[test]
fn a_bad_certificate_is_reported_rather_than_the_silent_address() {
    run_alone(async {
        let port = Site::serving(echo()).address.port();
        let error =
            Connector::new(Site::new().config).connect("localhost", port).await.unwrap_err();
        assert!(matches!(error, ConnectError::Handshake(ConnectionError::Transport(_))), "{error}");
    });
}

#[test]
fn dropping_a_request_drops_its_handler() {
    run_alone(async {
        let (service, mut requests) = relay::<String>();
        let client = Site::serving(service).client().await;
        let (_request, mut reply) = tokio::select! {
            result = client.send(get()) => panic!("{result:?}"),
            request = requests.recv() => request.unwrap(),
        };
        reply.closed().await;
        assert!(client.is_open());
    });
}

#[test]
fn dropping_a_response_drops_both_bodies_at_their_sources() {
    run_alone(async {
        let (service, mut requests) = relay();
        let client = Site::serving(service).client().await;
        let (mut upload, request_body) = Channel::<Bytes>::new(1);
        let (mut download, response_body) = Channel::<Bytes>::new(1);
        let (response, _request) = tokio::join!(client.send(post(request_body)), async {
            let (request, reply) = requests.recv().await.unwrap();
            reply.send(Response::new(response_body)).unwrap();
            request
        });
        drop(response.unwrap());
        while upload.send_data("up".into()).await.is_ok() {}
        while download.send_data("down".into()).await.is_ok() {}
        assert!(client.is_open());
    });
}

#[test]
fn a_service_that_fails_or_panics_resets_only_its_stream() {
    run_alone(async {
        let service = tower::service_fn(async |request: http::Request<_>| {
            assert_eq!(request.method(), "GET", "a panic on purpose");
            Err::<Response<String>, _>("a failure on purpose")
        });
        let client = Site::serving(service).client().await;
        for request in [post(String::new()), get()] {
            let error = client.send(request).await.unwrap_err();
            assert!(matches!(error, Error::Aborted(Code::H3_INTERNAL_ERROR)), "{error}");
        }
    });
}

#[test]
fn the_connection_lives_as_long_as_a_body_and_then_closes_cleanly() {
    run_alone(async {
        let client = Site::serving(echo()).client().await;
        let quic = client.quic().clone();
        let response = client.send(post("x".repeat(5 << 20))).await;
        drop(client);
        assert_eq!(content(response).await.unwrap().len(), 5 << 20);
        assert!(matches!(quic.closed().await, ConnectionError::LocallyClosed));
    });
}

#[test]
fn shutdown_answers_requests_in_flight_and_refuses_new_ones() {
    run_alone(async {
        let site = Site::new();
        let (service, mut requests) = relay();
        let (stop, stopped) = oneshot::channel::<()>();
        let server = Server::new(site.endpoint.clone());
        let server = tokio::spawn(server.serve_until(service, async { _ = stopped.await }));
        let client = site.client().await;
        let in_flight = tokio::spawn({
            let client = client.clone();
            async move { client.send(get()).await }
        });
        let (_, reply) = requests.recv().await.unwrap();

        drop(stop);
        while client.is_open() {
            tokio::task::yield_now().await;
        }
        assert!(matches!(client.send(get()).await, Err(Error::Rejected)));
        // The refusal can arrive just after the client's half of the handshake is done.
        if let Ok(late) = site.quic().await {
            assert!(matches!(late.closed().await, ConnectionError::PeerTransport { .. }));
        }

        // The response is read only after the server has gone.
        reply.send(Response::new("x".repeat(20_000))).unwrap();
        server.await.unwrap();
        assert_eq!(content(in_flight.await.unwrap()).await.unwrap().len(), 20_000);
        let reason = client.quic().closed().await;
        assert!(
            matches!(reason, ConnectionError::PeerApplication { code, .. } if code.into_inner() == 0x100)
        );
    });
}

#[test]
fn under_load_shutdown_answers_or_rejects_every_request() {
    run_alone(async {
        let site = Site::new();
        let (stop, mut stopped) = tokio::sync::mpsc::unbounded_channel();
        let server = Server::new(site.endpoint.clone());
        let server =
            tokio::spawn(server.serve_until(echo(), async move { _ = stopped.recv().await }));
        let client = site.client().await;
        let mut workers = JoinSet::new();
        for _ in 0..20 {
            let (client, stop) = (client.clone(), stop.clone());
            workers.spawn(async move {
                for round in 0.. {
                    match content(client.send(post("x".repeat(5000))).await).await {
                        Err(Error::Rejected) => break,
                        result => assert_eq!(result.unwrap().len(), 5000),
                    }
                    if round == 10 {
                        _ = stop.send(());
                    }
                }
            });
        }
        workers.join_all().await;
        server.await.unwrap();
    });
}
