//! Uploads that outlast their responses.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{Client, ClientError, Protocols, RequestBody, ResponseBody};
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use tokio::sync::mpsc;

use super::{EACH, Web};
use crate::setup::run;

/// Starts an upload that the server answers at once. Gives both its ends, and the response.
async fn answered(
    web: &Web,
    client: &Client,
) -> (Sender<Bytes, io::Error>, RequestBody, ResponseBody) {
    let (bodies, mut received) = mpsc::unbounded_channel();
    let address = web.serve(tower::service_fn(move |request: Request<RequestBody>| {
        bodies.send(request.into_body()).unwrap();
        async { Ok::<_, io::Error>(Response::new(String::new())) }
    }));
    let (mut sender, body) = Channel::<Bytes, io::Error>::new(1);
    sender.send_data("x".into()).await.unwrap();
    let request = Request::put(format!("https://{address}/")).body(body).unwrap();
    let response = client.send(request).await.unwrap();
    (sender, received.recv().await.unwrap(), response.into_body())
}

#[test]
fn the_failure_of_a_body_is_reported_after_the_response() {
    run(async {
        let web = Web::new();
        for (protocols, _) in EACH {
            let client = web.client(|options| options.protocols = protocols);
            let (sender, _reader, mut response) = answered(&web, &client).await;
            while response.frame().await.transpose().unwrap().is_some() {}
            sender.abort(io::Error::other("broken"));
            let result = response.finish_upload().await;
            assert!(matches!(result, Err(ClientError::Body(_))), "{protocols:?} {result:?}");
        }
    });
}

#[test]
fn a_server_may_decline_the_rest() {
    run(async {
        let web = Web::new();
        for protocols in [Protocols::Http3, Protocols::Tcp] {
            let client = web.client(|options| options.protocols = protocols);
            let (_sender, reader, response) = answered(&web, &client).await;
            drop(reader);
            response.finish_upload().await.unwrap();
        }
    });
}

#[test]
fn an_upload_that_stalls_after_the_response_times_out() {
    run(async {
        let web = Web::new();
        let client = web.client(|options| {
            (options.protocols, options.timeout) = (Protocols::Http3, Some(Duration::from_secs(2)));
        });
        let (_sender, _reader, response) = answered(&web, &client).await;
        assert!(matches!(response.finish_upload().await, Err(ClientError::BodyStalled)));
    });
}
