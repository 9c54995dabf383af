//! Slow and oversized requests, and clients that do not read.

use std::convert::Infallible;
use std::time::Duration;

use axum::{Router, routing};
use bytes::Bytes;
use eddy_http::Code;
use eddy_quic::tls::Trust;
use eddy_quic::{ConnectionError, ReadError, VarInt};
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use super::visitor::{VERSIONS, bind, config, headers_frame, limited, serving, statuses, text};
use crate::setup::{URL, echo, get, post, relay, run_alone};

const SHORT: Duration = Duration::from_millis(100);

fn counting() -> Router {
    Router::new().route("/", routing::post(async |body: Bytes| body.len().to_string()))
}

#[test]
fn a_body_beyond_the_limit_gets_413_whether_or_not_it_was_announced() {
    run_alone(async {
        let target = limited(counting(), |limits| limits.max_body_size = Some(1000));
        for version in VERSIONS {
            let fitting = target.send(version, post("x".repeat(1000))).await;
            assert_eq!(text(fitting).await.unwrap(), "1000");
            assert_eq!(target.send(version, post("x".repeat(1001))).await.unwrap().status(), 413);
            let (mut upload, body) = Channel::<Bytes, Infallible>::new(2);
            upload.send_data(vec![0; 600].into()).await.unwrap();
            upload.send_data(vec![0; 401].into()).await.unwrap();
            assert_eq!(target.send(version, post(body)).await.unwrap().status(), 413);
        }
    });
}

#[test]
fn a_refusal_reaches_a_client_that_first_writes_its_whole_body() {
    run_alone(async {
        let target = limited(counting(), |limits| limits.max_body_size = Some(1000));
        let body = "x".repeat(10 << 20);
        let request =
            format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        assert!(target.raw(&request).await.starts_with("HTTP/1.1 413"));
    });
}

#[test]
fn an_oversized_head_gets_431_on_tcp() {
    run_alone(async {
        let target = serving(echo());
        for version in [Version::HTTP_11, Version::HTTP_2] {
            for (length, status) in [(60_000, 200), (70_000, 431)] {
                let request = Request::get(URL).header("cookie", "a".repeat(length));
                let response = target.send(version, request.body(String::new()).unwrap()).await;
                assert_eq!(response.unwrap().status(), status, "{version:?}");
            }
        }
    });
}

#[test]
fn a_body_that_pauses_gets_408() {
    run_alone(async {
        let target = limited(counting(), |limits| limits.body_timeout = SHORT);
        for version in VERSIONS {
            let (mut upload, body) = Channel::<Bytes, Infallible>::new(1);
            upload.send_data("start".into()).await.unwrap();
            assert_eq!(target.send(version, post(body)).await.unwrap().status(), 408);
        }
    });
}

#[test]
fn an_unfinished_head_is_given_up() {
    run_alone(async {
        let target = limited(echo(), |limits| limits.head_timeout = SHORT);
        assert_eq!(target.raw("GET / HTTP/1.1\r\nhost:").await, "");
        let (mut send, mut recv) = target.quic().await.unwrap().open_bi().await.unwrap();
        send.write_all(&headers_frame(false, &[])[..5]).await.unwrap();
        assert_eq!(statuses(recv.read_to_end(1000).await.unwrap()), [408]);
    });
}

#[test]
fn an_idle_connection_is_closed_even_if_its_client_ignores_goaway() {
    run_alone(async {
        let target = limited(echo(), |limits| limits.idle_timeout = SHORT);
        let reason = target.quic().await.unwrap().closed().await;
        assert!(
            matches!(reason, ConnectionError::PeerApplication { code, .. } if code.into_inner() == 0x100)
        );

        let (mut stream, mut frames) = (target.tcp("h2").await.unwrap(), Vec::new());
        stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
        _ = stream.read_to_end(&mut frames).await;
        assert!(frames.windows(4).any(|header| header == b"\0\0\x08\x07"), "no GOAWAY");
    });
}

#[test]
fn a_response_that_is_not_read_is_dropped() {
    run_alone(async {
        let (service, mut requests) = relay();
        let target = limited(service, |limits| limits.send_timeout = SHORT * 5);
        for version in VERSIONS {
            let (mut download, body) = Channel::<Bytes, Infallible>::new(1);
            let produce = async {
                requests.recv().await.unwrap().1.send(Response::new(body)).unwrap();
                let chunk = Bytes::from(vec![b'x'; 1 << 20]);
                while download.send_data(chunk.clone()).await.is_ok() {}
            };
            let (response, ()) = tokio::join!(target.send(version, get()), produce);
            text(response).await.unwrap_err();
        }
    });
}

#[test]
fn a_slow_service_is_not_held_against_the_client() {
    run_alone(async {
        let (service, mut requests) = relay();
        let target = limited(service, |limits| {
            (limits.send_timeout, limits.body_timeout) = (SHORT * 10, SHORT);
            (limits.head_timeout, limits.idle_timeout) = (Duration::MAX, Duration::MAX);
        });
        let visits = VERSIONS.map(|version| {
            let target = target.clone();
            tokio::spawn(async move { text(target.send(version, get()).await).await })
        });
        let mut downloads = Vec::new();
        for _ in VERSIONS {
            let (download, body) = Channel::<Bytes, Infallible>::new(1);
            requests.recv().await.unwrap().1.send(Response::new(body)).unwrap();
            downloads.push(download);
        }
        sleep(SHORT * 15).await;
        for mut download in downloads {
            download.send_data("late".into()).await.unwrap();
        }
        for visit in visits {
            assert_eq!(visit.await.unwrap().unwrap(), "late");
        }
    });
}

#[test]
fn a_tcp_client_beyond_the_limit_waits_for_a_place() {
    run_alone(async {
        let mut config = config();
        config.max_connections = 1;
        let (server, target) = bind(config);
        tokio::spawn(server.serve(echo()));
        let first = target.tcp("http/1.1").await.unwrap();
        let mut second = std::pin::pin!(target.send(Version::HTTP_2, get()));
        tokio::time::timeout(SHORT * 3, &mut second).await.unwrap_err();
        drop(first);
        assert_eq!(second.await.unwrap().status(), 200);
    });
}

#[test]
fn headers_and_trailers_that_expand_are_stopped_at_the_limit() {
    run_alone(async {
        // Each byte refers to a static entry of 108 bytes.
        let expanding = [&[0x01, 0x43, 0xea, 0, 0][..], &[0xfa; 1000]].concat();
        let (service, mut requests) = relay::<String>();
        let quic = serving(service).quic().await.unwrap();
        let (mut send, mut recv) = quic.open_bi().await.unwrap();
        send.write_all(&expanding).await.unwrap();
        assert_eq!(statuses(recv.read_to_end(1000).await.unwrap()), [431]);

        let (mut send, mut recv) = quic.open_bi().await.unwrap();
        send.write_all(&[headers_frame(true, &[]), expanding].concat()).await.unwrap();
        let (request, _reply) = requests.recv().await.unwrap();
        request.into_body().collect().await.unwrap_err();
        let excessive = ReadError::Reset(VarInt::from_u32(Code::H3_EXCESSIVE_LOAD.0 as u32));
        assert_eq!(recv.read_to_end(1000).await, Err(excessive));
    });
}

#[test]
fn quic_bears_silence_for_as_long_as_the_send_timeout() {
    run_alone(async {
        let mut config = config();
        std::sync::Arc::make_mut(&mut config.transport).idle_timeout = Some(SHORT);
        let (server, target) = bind(config);
        tokio::spawn(server.with_limits(eddy_http::Limits::default()).serve(echo()));
        let quic = target.quic().await.unwrap();
        tokio::time::timeout(SHORT * 15, quic.closed()).await.unwrap_err();
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has 127.0.0.2 by default")]
fn one_address_does_not_take_every_tcp_connection() {
    run_alone(async {
        let mut config = config();
        config.max_connections = 8;
        let (server, target) = bind(config);
        tokio::spawn(server.serve(echo()));
        let mut held = Vec::new();
        for _ in 0..8 {
            held.extend(target.tcp("h2").await);
        }
        assert_eq!(held.len(), 6);
        let other = tokio::net::TcpSocket::new_v4().unwrap();
        other.bind(([127, 0, 0, 2], 0).into()).unwrap();
        let tls = tokio_rustls::TlsConnector::from(std::sync::Arc::new(
            eddy_quic::tls::client(Trust::Insecure, &[]).unwrap(),
        ));
        let stream = other.connect(target.address).await.unwrap();
        tls.connect("localhost".try_into().unwrap(), stream).await.unwrap();
    });
}
