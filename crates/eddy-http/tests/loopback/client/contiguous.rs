//! Bodies that are read so many bytes at a time.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ClientError, RequestBody};
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::channel::Channel;
use http_body_util::{BodyExt, Full};

use super::{EACH, Web};
use crate::setup::{Site, get, relay, run, run_alone};

fn content(len: usize) -> Bytes {
    (0..len).map(|i| (i % 251) as u8).collect()
}

#[test]
fn pieces_of_any_size_add_up_to_the_body_in_every_version() {
    run(async {
        let web = Web::new();
        // It echoes pieces of 70,001 bytes, so each is a frame of its own.
        let server = web.serve(tower::service_fn(async |request: Request<RequestBody>| {
            let ((mut sender, echo), mut body) = (Channel::<Bytes>::new(1), request.into_body());
            tokio::spawn(async move {
                while let Ok(piece) = body.read_contiguous(70_001).await {
                    assert_eq!(piece.len(), 70_001);
                    sender.send_data(piece).await.unwrap();
                }
                sender.send_data(body.collect().await.unwrap().to_bytes()).await.unwrap();
            });
            Ok::<_, Infallible>(Response::new(echo))
        }));
        for (protocols, _) in EACH {
            let (client, mut expected) =
                (web.client(|it| it.protocols = protocols), content(500_000));
            let request =
                Request::post(format!("https://{server}/")).body(Full::new(expected.clone()));
            let mut body = client.send(request.unwrap()).await.unwrap().into_body();
            for len in [0, 1, 70_000, 5, 300_000, 100_000] {
                assert!(body.read_contiguous(len).await.unwrap() == expected.split_to(len));
            }
            let early = body.read_contiguous(1 << 45).await;
            assert!(matches!(early, Err(ClientError::FinishedEarly(29_994))), "{early:?}");
            assert!(!body.is_end_stream() && body.size_hint().lower() == 29_994);
            assert!(body.bytes(usize::MAX).await.unwrap() == expected);
        }
    });
}

#[test]
fn content_of_a_known_length_is_not_copied_and_a_cancelled_read_loses_nothing() {
    const LEN: usize = 8 << 20;
    run_alone(async {
        let (service, mut requests) = relay();
        let (client, (mut sender, body)) =
            (Site::serving(service).client().await, Channel::<Bytes>::new(1));
        let answer = async {
            let response = Response::builder().header("content-length", LEN).body(body).unwrap();
            _ = requests.recv().await.unwrap().1.send(response);
        };
        let mut body = tokio::join!(client.send(get()), answer).0.unwrap().into_body();
        let expected = content(LEN);
        sender.send_data(expected.slice(..100)).await.unwrap();
        let cancelled = tokio::time::timeout(Duration::from_millis(50), body.read_contiguous(LEN));
        assert!(cancelled.await.is_err());
        let rest = async {
            for start in (100..LEN).step_by(100_000) {
                sender.send_data(expected.slice(start..LEN.min(start + 100_000))).await.unwrap();
            }
            sender.send_trailers(HeaderMap::new()).await.unwrap();
        };
        assert!(tokio::join!(body.read_contiguous(LEN), rest).0.unwrap() == expected);
        assert!(body.frame().await.unwrap().unwrap().is_trailers());
        assert!(client.quic().stats().stream_bytes_copied < LEN as u64 / 100);
    });
}
