//! The order of responses on HTTP/3. The tests run on one thread, so that all responses are
//! written before much of any is sent.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use eddy_http::RequestBody;
use eddy_quic::{Connection, RecvStream, SendStream};
use http::{Request, Response};
use http_body_util::Full;
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use super::visitor::{headers_frame, serving};

/// Within the initial window of a stream.
const LENGTH: usize = 1_000_000;

/// A connection whose server waits for `count` requests, and then answers them all. A request's
/// field `reply` becomes the response's `priority`, and one with `small` gets one byte.
async fn connect(count: usize) -> (Connection, SendStream) {
    let (barrier, content) = (Arc::new(Barrier::new(count)), Bytes::from(vec![0; LENGTH]));
    let service = tower::service_fn(move |request: Request<RequestBody>| {
        let length = if request.headers().contains_key("small") { 1 } else { LENGTH };
        let (barrier, mut response) =
            (barrier.clone(), Response::new(Full::new(content.slice(..length))));
        if let Some(priority) = request.headers().get("reply") {
            response.headers_mut().insert("priority", priority.clone());
        }
        async move {
            barrier.wait().await;
            Ok::<_, Infallible>(response)
        }
    });
    let quic = serving(service).quic().await.unwrap();
    let mut control = quic.open_uni().await.unwrap();
    control.write_all(b"\x00\x04\x00").await.unwrap();
    (quic, control)
}

async fn request(quic: &Connection, requests: &[&[(&str, &str)]]) -> Vec<RecvStream> {
    let mut responses = Vec::new();
    for fields in requests {
        let (mut send, recv) = quic.open_bi().await.unwrap();
        send.write_all(&headers_frame(false, fields)).await.unwrap();
        send.finish().unwrap();
        responses.push(recv);
    }
    responses
}

async fn update(control: &mut SendStream, stream: u64, value: &str) {
    let header = [0x80, 0x0f, 0x07, 0x00, value.len() as u8 + 1, stream as u8];
    control.write_all(&[&header, value.as_bytes()].concat()).await.unwrap();
}

/// The indices of the responses, in the order in which they end.
async fn arrivals(responses: Vec<RecvStream>) -> Vec<usize> {
    let read = |(index, mut response): (usize, RecvStream)| async move {
        while response.read_chunk(usize::MAX).await.unwrap().is_some() {}
        index
    };
    responses.into_iter().enumerate().map(read).collect::<JoinSet<_>>().join_all().await
}

#[tokio::test]
async fn urgency_decides_and_then_the_order_of_requests() {
    let (quic, _control) = connect(5).await;
    let values = ["u=6", "u=2, i", "u=2", "u=0", "u=2"].map(|value| [("priority", value)]);
    let responses = request(&quic, &values.each_ref().map(|fields| &fields[..])).await;
    assert_eq!(arrivals(responses).await, [3, 2, 4, 1, 0]);
}

#[tokio::test]
async fn incremental_responses_and_those_without_a_priority_take_turns() {
    for field in [("priority", "i"), ("other", "")] {
        let (quic, _control) = connect(2).await;
        let responses = request(&quic, &[&[field], &[field, ("small", "")]]).await;
        assert_eq!(arrivals(responses).await, [1, 0]);
    }
}

#[tokio::test]
async fn the_service_overrides_the_client() {
    let (quic, _control) = connect(2).await;
    let requests: [&[_]; 2] = [&[("priority", "u=1")], &[("priority", "u=7"), ("reply", "u=0")]];
    assert_eq!(arrivals(request(&quic, &requests).await).await, [1, 0]);
}

#[tokio::test]
async fn an_update_counts_before_its_request_and_during_its_response() {
    let (quic, mut control) = connect(3).await;
    let mut responses = request(&quic, &[&[("priority", "u=2")], &[("priority", "u=3")]]).await;
    let second = responses[1].id().into();
    update(&mut control, second + 4, "u=1").await;
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    responses.extend(request(&quic, &[&[("priority", "u=7")]]).await);
    responses[2].read_chunk(1).await.unwrap();
    update(&mut control, second, "u=0").await;
    assert_eq!(arrivals(responses).await, [1, 2, 0]);
}
