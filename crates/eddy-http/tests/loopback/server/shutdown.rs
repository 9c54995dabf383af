//! Draining loses no request.

use std::time::Duration;

use http::{Response, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::visitor::{VERSIONS, bind, config, text};
use crate::setup::{echo, get, relay, run};

#[test]
fn requests_in_flight_are_answered_and_idle_connections_closed() {
    run(async {
        let ((server, target), (service, mut requests)) = (bind(config()), relay());
        let (stop, stopped) = oneshot::channel::<()>();
        let server = tokio::spawn(server.serve_until(service, async { _ = stopped.await }));
        let (mut idle, mut in_flight) = (Vec::new(), Vec::new());
        for version in VERSIONS {
            idle.push(target.connect(version).await.unwrap());
            let target = target.clone();
            let visit = tokio::spawn(async move { text(target.send(version, get()).await).await });
            in_flight.push((visit, requests.recv().await.unwrap().1));
        }
        drop(stop);
        // Longer than the server waits for an idle client.
        sleep(Duration::from_millis(2500)).await;
        assert!(!server.is_finished());
        for (visit, reply) in in_flight {
            reply.send(Response::new("x".repeat(5 << 20))).unwrap();
            assert_eq!(visit.await.unwrap().unwrap().len(), 5 << 20);
        }
        server.await.unwrap();
        for mut visitor in idle {
            visitor.send(get()).await.unwrap_err();
        }
    });
}

/// On one thread, so that the connection is still in the listener's backlog.
#[tokio::test]
async fn a_connection_that_was_never_accepted_gets_its_answer() {
    let (server, target) = bind(config());
    let mut visit = std::pin::pin!(target.send(Version::HTTP_11, get()));
    tokio::time::timeout(Duration::from_millis(200), &mut visit).await.unwrap_err();
    let (response, ()) = tokio::join!(visit, server.serve_until(echo(), async {}));
    assert_eq!(response.unwrap().headers()["connection"], "close");
}

#[cfg(target_os = "linux")]
#[test]
fn the_end_of_a_response_survives_what_a_slow_client_sends_after_it() {
    run(async {
        let ((server, target), (service, mut requests)) = (bind(config()), relay());
        tokio::spawn(server.serve(service));
        let (mut stream, mut response) = (target.tcp("http/1.1").await.unwrap(), Vec::new());
        stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").await.unwrap();
        // More than the client's buffer takes, and less than the server's.
        requests.recv().await.unwrap().1.send(Response::new("x".repeat(1 << 20))).unwrap();
        sleep(Duration::from_millis(1500)).await;
        stream.write_all(b"\r\n").await.unwrap();
        stream.read_to_end(&mut response).await.unwrap();
        assert!(response.len() > 1 << 20);
    });
}

#[test]
fn a_response_without_an_end_is_cut_off_after_the_drain_timeout() {
    run(async {
        let ((server, target), (service, mut requests)) = (bind(config()), relay::<String>());
        let mut limits = eddy_http::Limits::default();
        assert_eq!(limits.drain_timeout, Duration::from_secs(30));
        limits.drain_timeout = Duration::from_millis(100);
        let (stop, stopped) = oneshot::channel::<()>();
        let server = server.with_limits(limits).serve_until(service, async { _ = stopped.await });
        let (server, mut in_flight) = (tokio::spawn(server), Vec::new());
        for version in VERSIONS {
            let target = target.clone();
            let visit = tokio::spawn(async move { target.send(version, get()).await.is_err() });
            in_flight.push((visit, requests.recv().await.unwrap()));
        }
        drop(stop);
        server.await.unwrap();
        for (visit, _unanswered) in in_flight {
            assert!(visit.await.unwrap());
        }
    });
}
