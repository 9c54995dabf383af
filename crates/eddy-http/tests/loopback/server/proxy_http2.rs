//! The proxy, with an application that speaks HTTP/2 on a Unix socket.

use std::convert::Infallible;

use bytes::Bytes;
use eddy_http::Proxy;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use tokio::net::UnixListener;

use super::visitor::serving;
use crate::setup::run;

fn fields(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs
        .iter()
        .map(|&(name, value)| (name.try_into().unwrap(), value.try_into().unwrap()))
        .collect()
}

#[test]
fn both_bodies_stream_at_once_and_end_with_trailers() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("app")).unwrap();
        let target =
            serving(Proxy::new(&format!("h2c+unix:{}/app", folder.path().display())).unwrap());
        for version in [Version::HTTP_2, Version::HTTP_3] {
            let (mut upload, body) = Channel::<Bytes, Infallible>::new(1);
            let request = Request::post("https://site.test/a.B/C?d").header("te", "trailers");
            let request = request.header("x-forwarded-for", "x").body(body).unwrap();
            let application = async {
                let mut connection =
                    h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
                let (request, mut reply) = connection.accept().await.unwrap().unwrap();
                // The response begins before any of the request's body has been sent.
                let download = reply.send_response(Response::new(()), false).unwrap();
                (
                    request,
                    download,
                    tokio::spawn(async move { connection.accept().await.is_none() }),
                )
            };
            let mut visitor = target.connect(version).await.unwrap();
            let (response, (request, mut download, driver)) =
                tokio::join!(visitor.send(request), application);
            let (head, mut received) = request.into_parts();
            assert_eq!(head.uri, "http://site.test/a.B/C?d");
            assert_eq!(
                ["te", "x-forwarded-for"].map(|it| &head.headers[it]),
                ["trailers", "127.0.0.1"]
            );

            let mut response = response.unwrap().into_body();
            upload.send_data("ping".into()).await.unwrap();
            assert_eq!(received.data().await.unwrap().unwrap(), "ping");
            download.send_data(Bytes::from("pong"), false).unwrap();
            assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "pong");

            upload.send_trailers(fields(&[("sum", "1"), ("x-forwarded-for", "x")])).await.unwrap();
            drop(upload);
            assert_eq!(received.trailers().await.unwrap(), Some(fields(&[("sum", "1")])));
            download.send_trailers(fields(&[("grpc-status", "0")])).unwrap();
            let rest = response.collect().await.unwrap();
            assert_eq!(rest.trailers(), Some(&fields(&[("grpc-status", "0")])));
            // The proxy closes the connection once it has been idle.
            assert!(driver.await.unwrap());
        }
    });
}
