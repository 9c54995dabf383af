//! Bodies stream both ways, and never look whole when they are not.

use std::io;
use std::time::Duration;

use axum::{Router, routing};
use bytes::Bytes;
use eddy_http::{Code, Error, RequestBodyError};
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::setup::{Site, URL, content, echo, get, post, relay, run};

type Stream = Channel<Bytes, io::Error>;

#[test]
fn an_axum_router_is_served() {
    run(async {
        let app =
            Router::new().route("/", routing::get(async || "page").post(async |b: String| b + "!"));
        let client = Site::serving(app).client().await;
        assert_eq!(
            content(client.clone().oneshot(post("hi".to_owned())).await).await.unwrap(),
            "hi!"
        );

        let head = client.send(Request::head(URL).body(String::new()).unwrap()).await.unwrap();
        assert_eq!(head.headers()["content-length"], "4");
        assert!(head.headers().contains_key("date"));
        assert_eq!(content(Ok(head)).await.unwrap(), "");
    });
}

#[test]
fn both_directions_stream_at_once_and_carry_trailers() {
    run(async {
        let client = Site::serving(echo()).client().await;
        let (mut upload, body) = Stream::new(1);
        let mut download = client.send(post(body)).await.unwrap().into_body();
        // Each round waits for its echo, so neither end can be collecting the body first.
        for round in 0..25 {
            let sent: Bytes = (0..1u32 << round).map(|index| (index % 251) as u8).collect();
            upload.send_data(sent.clone()).await.unwrap();
            let mut echoed = Vec::new();
            while echoed.len() < sent.len() {
                echoed.extend_from_slice(
                    download.frame().await.unwrap().unwrap().data_ref().unwrap(),
                );
            }
            assert!(echoed == sent);
        }
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        upload.send_trailers(trailers.clone()).await.unwrap();
        drop(upload);
        assert_eq!(download.collect().await.unwrap().trailers(), Some(&trailers));
    });
}

#[test]
fn more_requests_than_streams_are_all_answered() {
    run(async {
        let client = Site::serving(echo()).client().await;
        let mut requests = JoinSet::new();
        for number in 0..1000 {
            let (client, text) = (client.clone(), number.to_string().repeat(number));
            requests.spawn(async move {
                assert_eq!(content(client.send(post(text.clone())).await).await.unwrap(), text);
            });
        }
        requests.join_all().await;
    });
}

#[test]
fn a_client_that_does_not_read_holds_its_own_upload_back() {
    run(async {
        let client = Site::serving(echo()).client().await;
        let (mut upload, body) = Stream::new(1);
        let response = client.send(post(body)).await;
        let (chunk, mut sent) = (Bytes::from(vec![1; 1 << 20]), 0);
        while timeout(Duration::from_millis(300), upload.send_data(chunk.clone())).await.is_ok() {
            sent += chunk.len();
            assert!(sent < 200 << 20, "nothing pushes back");
        }
        drop(upload);
        assert_eq!(content(response).await.unwrap().len(), sent);
    });
}

/// Bodies that fail, fall short of their content-length, or exceed it.
async fn broken_bodies() -> Vec<(HeaderMap, Stream)> {
    let mut bodies = Vec::new();
    for length in [None, Some(5), Some(3)] {
        let (mut sender, body) = Stream::new(1);
        sender.send_data("four".into()).await.unwrap();
        if length.is_none() {
            sender.abort(io::Error::other("the disk broke"));
        }
        let headers = length.map(|length| (http::header::CONTENT_LENGTH, length.into()));
        bodies.push((headers.into_iter().collect(), body));
    }
    bodies
}

#[test]
fn a_broken_response_body_resets_the_stream() {
    run(async {
        let (service, mut requests) = relay();
        let client = Site::serving(service).client().await;
        for (headers, body) in broken_bodies().await {
            let mut response = Response::new(body);
            *response.headers_mut() = headers;
            let answer = async { requests.recv().await.unwrap().1.send(response).unwrap() };
            let error = content(tokio::join!(client.send(get()), answer).0).await.unwrap_err();
            assert!(matches!(error, Error::Aborted(Code::H3_INTERNAL_ERROR)), "{error}");
        }
        assert!(client.is_open());
    });
}

#[test]
fn a_broken_request_body_fails_the_request() {
    run(async {
        let client = Site::serving(echo()).client().await;
        for (headers, body) in broken_bodies().await {
            let mut request = post(body);
            *request.headers_mut() = headers;
            let error = content(client.send(request).await).await.unwrap_err();
            assert!(matches!(error, Error::Application(_) | Error::Unsendable(_)), "{error}");
        }
    });
}

#[test]
fn a_body_that_was_cut_off_keeps_failing() {
    run(async {
        let (service, mut requests) = relay::<String>();
        let client = Site::serving(service).client().await;
        let (upload, body) = Stream::new(1);
        tokio::spawn(async move { client.send(post(body)).await });
        let (mut request, _reply) = requests.recv().await.unwrap();
        upload.abort(io::Error::other("the disk broke"));
        for _ in 0..2 {
            let error = request.frame().await.unwrap().unwrap_err();
            assert!(
                matches!(
                    error,
                    RequestBodyError::Http3(Error::Aborted(Code::H3_REQUEST_CANCELLED))
                ),
                "{error}"
            );
            assert!(!request.is_end_stream());
        }
    });
}

#[test]
fn a_server_can_answer_without_reading_the_upload() {
    run(async {
        let app = Router::new().route("/", routing::post(async || "enough"));
        let client = Site::serving(app).client().await;
        let (mut upload, body) = Stream::new(1);
        let response = client.send(post(body)).await;
        while upload.send_data("more".into()).await.is_ok() {}
        assert_eq!(content(response).await.unwrap(), "enough");
    });
}
