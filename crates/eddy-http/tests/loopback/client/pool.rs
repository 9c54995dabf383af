//! Sharing connections, retries and time-outs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ALPN, ClientError, Link, Protocols, Server};
use eddy_quic::{ConnectionError, ServerConfig, VarInt, tls};
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use tokio::task::JoinSet;
use tower::ServiceExt;

use super::{EACH, Web, describe, start, text};
use crate::setup::{relay, run};

#[test]
fn requests_at_once_share_connections() {
    run(async {
        let web = Web::new();
        let url = format!("https://{}", web.serve(describe()));
        for (protocols, version) in EACH {
            let client = web.client(|options| {
                (options.protocols, options.max_http1_connections) = (protocols, 3);
            });
            let mut requests = JoinSet::new();
            for index in 0..150 {
                let request = Request::post(format!("{url}/a{index}")).body("x".repeat(index));
                let response = client.clone().oneshot(request.unwrap());
                requests.spawn(async move {
                    assert_eq!(
                        text(response.await).await,
                        (version, format!("POST /a{index} {index}"))
                    );
                });
            }
            requests.join_all().await;
            assert!(web.take_links().len() <= if version == Version::HTTP_11 { 3 } else { 1 });
        }
    });
}

#[test]
fn a_connection_outlives_the_pool_timeout_only_while_it_is_used() {
    run(async {
        let (web, (service, mut requests)) = (Web::new(), relay());
        let client = web.client(|options| options.pool_timeout = Duration::from_millis(10));
        let url = format!("https://{}/", web.serve(service));
        let (mut sender, body) = Channel::<Bytes>::new(1);
        let answer = async { requests.recv().await.unwrap().1.send(Response::new(body)).unwrap() };
        let (response, ()) = tokio::join!(client.get(url), answer);
        tokio::time::sleep(Duration::from_millis(300)).await;
        sender.send_data("late".into()).await.unwrap();
        drop(sender);
        assert_eq!(text(response).await.1, "late");

        let Some(Link::Quic(connection)) = web.take_links().pop() else { panic!() };
        let quic = connection.quic().clone();
        drop(connection);
        assert_eq!(quic.closed().await, ConnectionError::LocallyClosed);
    });
}

#[test]
fn a_post_that_goaway_excludes_is_sent_again_with_its_body() {
    run(async {
        let web = Web::new();
        let endpoint = web.server(true, false).endpoint().unwrap().clone();
        let request = Request::post(format!("https://{}/", endpoint.local_addr().unwrap()));
        tokio::spawn(async move {
            let quic = endpoint.accept().await.unwrap().await.unwrap();
            let (_response, mut request) = quic.accept_bi().await.unwrap();
            request.read_to_end(1000).await.unwrap();
            let mut control = quic.open_uni().await.unwrap();
            // SETTINGS, and a GOAWAY that excludes everything.
            control.write_all(b"\x00\x04\x00\x07\x01\x00").await.unwrap();
            Server::new(endpoint).serve(describe()).await;
        });
        let response = web.client(|_| {}).send(request.body("abc".to_owned()).unwrap()).await;
        assert_eq!((text(response).await.1, web.take_links().len()), ("POST / 3".into(), 2));
    });
}

#[test]
fn after_a_lost_connection_only_an_idempotent_request_is_sent_again() {
    run(async {
        for method in ["PUT", "POST"] {
            let web = Web::new();
            let endpoint = web.server(true, false).endpoint().unwrap().clone();
            let url = format!("https://{}/", endpoint.local_addr().unwrap());
            tokio::spawn(async move {
                let quic = endpoint.accept().await.unwrap().await.unwrap();
                let (mut response, _request) = quic.accept_bi().await.unwrap();
                response.write_all(b"\x01\x03\0\0\xd9").await.unwrap();
                response.finish().unwrap();
                let _second = quic.accept_bi().await.unwrap();
                quic.close(VarInt::from_u32(0x102), b"");
                Server::new(endpoint).serve(describe()).await;
            });
            let client = web.client(|_| {});
            text(client.get(&url).await).await;
            let request = Request::builder().method(method).uri(url).body("abc".to_owned());
            match (method, client.send(request.unwrap()).await) {
                ("PUT", response) => assert_eq!(text(response).await.1, "PUT / 3"),
                (_, response) => assert!(matches!(response, Err(ClientError::Http3(_)))),
            }
        }
    });
}

#[test]
fn a_silent_server_times_out_before_the_head_and_within_the_body() {
    run(async {
        let (web, (service, mut requests)) = (Web::new(), relay());
        let url = format!("https://{}/", web.serve(service));
        let impatient = |protocols, millis| {
            web.client(|options| {
                (options.protocols, options.timeout) =
                    (protocols, Some(Duration::from_millis(millis)));
            })
        };
        let mut bodies = JoinSet::new();
        for (protocols, _) in EACH {
            let (client, (sender, body)) = (impatient(protocols, 2000), Channel::<Bytes>::new(1));
            let answer =
                async { requests.recv().await.unwrap().1.send(Response::new(body)).unwrap() };
            let (response, ()) = tokio::join!(client.get(&url), answer);
            bodies.spawn(async { (response.unwrap().into_body().collect().await, sender) });
        }
        for (protocols, _) in EACH {
            assert!(matches!(impatient(protocols, 50).get(&url).await, Err(ClientError::TimedOut)));
        }
        for (result, _) in bodies.join_all().await {
            assert!(matches!(result, Err(ClientError::TimedOut)));
        }
    });
}

#[test]
fn an_upload_that_moves_does_not_time_out() {
    run(async {
        let web = Web::new();
        let client = web.client(|options| {
            (options.protocols, options.timeout) = (Protocols::Http3, Some(Duration::from_secs(2)));
        });
        let (mut sender, body) = Channel::<Bytes>::new(1);
        let request = Request::put(format!("https://{}/", web.serve(describe()))).body(body);
        let (response, ()) = tokio::join!(client.send(request.unwrap()), async move {
            for _ in 0..30 {
                sender.send_data("x".into()).await.unwrap();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        assert_eq!(text(response).await.1, "PUT / 30");
    });
}

#[test]
fn a_request_waits_for_a_stream_while_those_ahead_of_it_move() {
    run(async {
        let (web, (service, mut requests)) = (Web::new(), relay());
        let mut config = ServerConfig::new(tls::server(&web.identity, ALPN).unwrap());
        Arc::make_mut(&mut config.transport).max_bidi_streams = 1;
        let server = Server::builder(config).bind(([127, 0, 0, 1], 0).into()).build().unwrap();
        let url = format!("https://{}/", start(server, service));
        let client = web.client(|options| {
            (options.protocols, options.timeout) = (Protocols::Http3, Some(Duration::from_secs(2)));
        });
        tokio::spawn(async move {
            for length in [30, 0] {
                let (mut sender, body) = Channel::<Bytes>::new(1);
                requests.recv().await.unwrap().1.send(Response::new(body)).unwrap();
                for _ in 0..length {
                    sender.send_data("x".into()).await.unwrap();
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        });
        let get = async || text(client.get(&url).await).await.1.len();
        let (first, second) = tokio::join!(get(), get());
        assert_eq!(first + second, 30);
    });
}

#[test]
fn a_client_sets_its_own_alpn() {
    run(async {
        let web = Web::new();
        let address = start(web.server(true, false), describe());
        let trust = tls::Trust::Certificates(web.identity.certificates().to_vec());
        let client = eddy_http::Client::new(tls::client(trust, &[]).unwrap());
        let page = text(client.get(format!("https://{address}/a")).await).await;
        assert_eq!(page, (Version::HTTP_3, "GET /a 0".into()));
    });
}

#[test]
fn collecting_a_body_tells_one_that_is_too_long_from_one_that_fails() {
    run(async {
        let (web, (service, mut requests)) = (Web::new(), relay());
        let url = format!("https://{}", web.serve(service));
        let client = web.client(|_| ());
        for limit in [3, 4] {
            let (mut sender, body) = Channel::<Bytes, std::io::Error>::new(1);
            let answer = async { requests.recv().await.unwrap().1.send(Response::new(body)) };
            let body = tokio::join!(client.get(&url), answer).0.unwrap().into_body();
            sender.send_data("four".into()).await.unwrap();
            if limit == 3 {
                assert!(matches!(body.bytes(limit).await, Err(ClientError::TooLong(3))));
            } else {
                sender.abort(std::io::Error::other("broken"));
                assert!(matches!(body.bytes(limit).await, Err(ClientError::Http3(_))));
            }
        }
    });
}
