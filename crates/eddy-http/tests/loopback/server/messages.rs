//! What a service sees and says is the same in every version.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use axum::{Extension, Router, routing};
use bytes::Bytes;
use eddy_http::{Interim, Peer, Server};
use http::{HeaderMap, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::visitor::{VERSIONS, bind, config, headers_frame, serving, statuses, text};
use crate::setup::{URL, echo, get, post, relay, run_alone};

type Stream = Channel<Bytes, io::Error>;

#[test]
fn one_router_answers_on_one_port_and_points_to_http3() {
    run_alone(async {
        let page = async |Extension(peer): Extension<Peer>,
                          info: ConnectInfo<SocketAddr>,
                          version: Version| {
            assert_eq!((peer.address(), peer.certificates()), (info.0, &[][..]));
            format!("{} {:?} {version:?}", peer.address().ip(), peer.server_name())
        };
        let target = serving(Router::new().route("/", routing::get(page)));
        for version in VERSIONS {
            let mut visitor = target.connect(version).await.unwrap();
            let head = Request::head("https://localhost:8443/").body(String::new()).unwrap();
            let head = visitor.send(head).await.unwrap();
            assert_eq!(head.headers()["alt-svc"], r#"h3=":8443"; ma=86400"#);
            assert_eq!(head.headers()["content-length"], "36");
            assert!(head.headers().contains_key("date"));
            assert_eq!(text(Ok(head)).await.unwrap(), "");
            let page = text(visitor.send(get()).await).await.unwrap();
            assert_eq!(page, format!(r#"127.0.0.1 Some("localhost") {version:?}"#));
        }
    });
}

#[test]
fn a_server_with_one_transport_names_no_alternative() {
    run_alone(async {
        for (quic, version) in [(true, Version::HTTP_3), (false, Version::HTTP_2)] {
            let builder = Server::builder(config()).bind(([127, 0, 0, 1], 0).into());
            let server = builder.quic(quic).tcp(!quic).build().unwrap();
            assert_eq!(server.endpoint().is_some(), quic);
            let mut target = bind(config()).1;
            target.address = server.local_addr().unwrap();
            tokio::spawn(server.serve(echo()));
            let response = target.send(version, get()).await.unwrap();
            assert!(!response.headers().contains_key("alt-svc"));
        }
        Server::builder(config())
            .bind(([127, 0, 0, 1], 0).into())
            .quic(false)
            .tcp(false)
            .build()
            .unwrap_err();
    });
}

#[test]
fn both_directions_stream_at_once() {
    run_alone(async {
        let target = serving(echo());
        for version in VERSIONS {
            let (mut upload, body) = Stream::new(1);
            let mut download = target.send(version, post(body)).await.unwrap().into_body();
            for round in 0..23 {
                let sent: Bytes = (0..1u32 << round).map(|index| (index % 251) as u8).collect();
                upload.send_data(sent.clone()).await.unwrap();
                let mut echoed = Vec::new();
                while echoed.len() < sent.len() {
                    let frame = download.frame().await.unwrap().unwrap();
                    echoed.extend_from_slice(frame.data_ref().unwrap());
                }
                assert!(echoed == sent);
            }
            let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
            upload.send_trailers(trailers.clone()).await.unwrap();
            drop(upload);
            // HTTP/1.1 carries only trailers that were announced.
            let expected = (version != Version::HTTP_11).then_some(&trailers);
            assert_eq!(download.collect().await.unwrap().trailers(), expected);
        }
    });
}

#[test]
fn a_body_that_fails_never_looks_whole() {
    run_alone(async {
        let (service, mut requests) = relay();
        let target = serving(service);
        for version in VERSIONS {
            let ((upload, up), (mut download, down)) = (Stream::new(1), Stream::new(1));
            let (response, request) = tokio::join!(target.send(version, post(up)), async {
                let (request, reply) = requests.recv().await.unwrap();
                reply.send(Response::new(down)).unwrap();
                request
            });
            download.send_data("half".into()).await.unwrap();
            download.abort(io::Error::other("the disk broke"));
            text(response).await.unwrap_err();
            upload.abort(io::Error::other("the disk broke"));
            request.into_body().collect().await.unwrap_err();
        }
    });
}

#[test]
fn a_client_that_leaves_cancels_the_service() {
    run_alone(async {
        let (service, mut requests) = relay::<String>();
        let target = serving(service);
        for version in VERSIONS {
            let (_request, mut reply) = tokio::select! {
                result = target.send(version, get()) => panic!("{result:?}"),
                request = requests.recv() => request.unwrap(),
            };
            reply.closed().await;
        }
    });
}

fn hinting() -> Router {
    let hint = async |Extension(interim): Extension<Interim>, body: String| {
        assert!(!interim.send(StatusCode::OK, HeaderMap::new()));
        let link = HeaderMap::from_iter([(http::header::LINK, "</a.css>".parse().unwrap())]);
        format!("{body} {}", interim.send(StatusCode::EARLY_HINTS, link))
    };
    Router::new().route("/", routing::post(hint))
}

#[test]
fn interim_responses_precede_the_final_one_on_http3() {
    run_alone(async {
        let quic = serving(hinting()).quic().await.unwrap();
        let (mut send, mut recv) = quic.open_bi().await.unwrap();
        send.write_all(&headers_frame(true, &[("expect", "100-continue")])).await.unwrap();
        assert_eq!(statuses(recv.read_chunk(1000).await.unwrap().unwrap()), [100]);
        send.finish().unwrap();
        assert_eq!(statuses(recv.read_to_end(1000).await.unwrap()), [103, 200]);
    });
}

#[test]
fn interim_responses_precede_the_final_one_on_http2() {
    run_alone(async {
        let request = Request::post(URL).header("expect", "100-continue").body(()).unwrap();
        let (mut response, mut upload) =
            serving(hinting()).h2().await.send_request(request, false).unwrap();
        let mut next =
            async || poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap();
        assert_eq!(next().await.status(), 100);
        upload.send_data("sent".into(), true).unwrap();
        assert_eq!(next().await.headers()["link"], "</a.css>");
        assert_eq!(response.await.unwrap().body_mut().data().await.unwrap().unwrap(), "sent true");
    });
}

#[test]
fn http1_has_continue_but_no_hints() {
    run_alone(async {
        let mut stream = serving(hinting()).tcp("http/1.1").await.unwrap();
        let head = "POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n";
        stream.write_all(format!("{head}connection: close\r\n\r\n").as_bytes()).await.unwrap();
        let (mut first, mut rest) = ([0; 12], String::new());
        stream.read_exact(&mut first).await.unwrap();
        assert_eq!(&first, b"HTTP/1.1 100");
        stream.write_all(b"sent").await.unwrap();
        stream.read_to_string(&mut rest).await.unwrap();
        assert!(rest.ends_with("\r\n\r\nsent false"), "{rest}");
    });
}

#[test]
fn http1_tells_a_whole_upload_from_a_cut_one_after_the_response() {
    run_alone(async {
        let (service, mut requests) = relay();
        let target = serving(service);
        for (framing, upload, is_whole) in [
            ("content-length: 4", "sent", true),
            ("content-length: 5", "sent", false),
            ("transfer-encoding: chunked", "4\r\nsent\r\n0\r\n\r\n", true),
            ("transfer-encoding: chunked", "4\r\nsent\r\n0\r\nx-sum: 7\r\n\r\n", true),
            ("transfer-encoding: chunked", "4\r\nsent\r\n0\r\nx-sum: 7\r\n", false),
            ("transfer-encoding: chunked", "4\r\nsent\r\n", false),
        ] {
            let mut stream = target.tcp("http/1.1").await.unwrap();
            let head = format!("PUT / HTTP/1.1\r\nhost: a\r\n{framing}\r\n\r\n");
            stream.write_all(head.as_bytes()).await.unwrap();
            let (request, reply) = requests.recv().await.unwrap();
            reply.send(Response::new(String::new())).unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), b'H');
            stream.write_all(upload.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
            let body = request.into_body().collect().await.ok();
            let seen = body.map(|body| (body.trailers().is_some(), body.to_bytes()));
            let expected = is_whole.then(|| (upload.contains("x-sum"), "sent".into()));
            assert_eq!(seen, expected, "{framing} {upload:?}");
        }
    });
}

#[test]
fn http1_needs_exactly_one_host() {
    run_alone(async {
        let target = serving(echo());
        for hosts in ["", "host: a\r\nhost: b\r\n", "host: a/b\r\n", "host: user@a\r\n"] {
            let response =
                target.raw(&format!("GET / HTTP/1.1\r\n{hosts}connection: close\r\n\r\n")).await;
            assert!(response.starts_with("HTTP/1.1 400"), "{response}");
        }
        assert!(target.raw("GET / HTTP/1.0\r\n\r\n").await.starts_with("HTTP/1.0 200"));
    });
}

#[test]
fn each_request_is_logged_once_however_it_ends() {
    run_alone(async {
        let ((server, target), (service, mut requests)) = (bind(config()), relay());
        let (log, mut records) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(server.access_log(move |record| _ = log.send(record.clone())).serve(service));
        for version in VERSIONS {
            let answer =
                async { requests.recv().await.unwrap().1.send(Response::new("four".to_owned())) };
            text(tokio::join!(target.send(version, get()), answer).0).await.unwrap();
            let line = records.recv().await.unwrap().to_string();
            assert!(line.starts_with("127.0.0.1 - - ["), "{line}");
            assert!(line.contains(&format!(r#"] "GET / {version:?}" 200 4 "-" "-" "#)), "{line}");

            let _unanswered = tokio::select! {
                result = target.send(version, get()) => panic!("{result:?}"),
                request = requests.recv() => request,
            };
            assert_eq!(records.recv().await.unwrap().status, None);
        }
    });
}
