//! Uploads through the proxy: their length, `100 Continue`, and clients that leave.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use eddy_http::Proxy;
use http::Version;
use http_body_util::Full;
use http_body_util::channel::Channel;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::application::{Application, OK, read_through};
use super::visitor::{VERSIONS, bind, config, serving, text};
use crate::setup::{post, run};

fn without_length(content: Bytes) -> Channel<Bytes, Infallible> {
    let (mut upload, body) = Channel::new(1);
    upload.try_send(http_body::Frame::data(content)).unwrap();
    body
}

#[test]
fn an_upload_of_unknown_length_arrives_whole_with_a_length() {
    run(async {
        let (application, proxy) = Application::new().await;
        // There is room for one at a time, so each must give its room back.
        let target = serving(proxy.spool(Some(5_000_000)));
        for (version, length) in VERSIONS.into_iter().flat_map(|it| [(it, 2_000_001), (it, 5000)]) {
            let content = Bytes::from_iter((0..length).map(|index| (index % 251) as u8));
            let request = target.send(version, post(without_length(content.clone())));
            let (response, received) = tokio::join!(request, async {
                let ((mut stream, head), mut received) =
                    (application.accept().await, vec![0; length]);
                assert!(head.contains(&format!("content-length: {length}\r\n")), "{head}");
                stream.read_exact(&mut received).await.unwrap();
                stream.write_all(OK.as_bytes()).await.unwrap();
                received
            });
            assert!(text(response).await.unwrap() == "ok" && received == content);
        }
    });
}

#[test]
fn one_beyond_the_spools_limit_gets_413() {
    run(async {
        let target = serving(Proxy::new("127.0.0.1:1").unwrap().spool(Some(1000)));
        for version in VERSIONS {
            let response = target.send(version, post(without_length(vec![0; 1001].into()))).await;
            assert_eq!(response.unwrap().status(), 413);
        }
    });
}

#[test]
fn the_client_is_asked_for_its_body_unless_the_application_refuses_it() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        let refusal = "HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n";
        for (first, status) in
            [(refusal, "401"), ("HTTP/1.1 100 Continue\r\n\r\n", "100"), ("", "100")]
        {
            let mut client = target.tcp("http/1.1").await.unwrap();
            let head =
                "PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n";
            client.write_all(head.as_bytes()).await.unwrap();
            let (mut stream, head) = application.accept().await;
            assert!(head.contains("expect: 100-continue"), "{head}");
            stream.write_all(first.as_bytes()).await.unwrap();
            assert_eq!(&read_through(&mut client, "\r\n\r\n").await[9..12], status);
            match status {
                "100" => {
                    client.write_all(b"body").await.unwrap();
                    assert_eq!(read_through(&mut stream, "body").await, "body");
                }
                _ => assert_eq!(stream.read(&mut [0]).await.unwrap(), 0),
            }
        }
    });
}

#[test]
fn a_client_that_leaves_frees_all_although_the_application_reads_nothing() {
    run(async {
        let ((application, proxy), (server, target)) = (Application::new().await, bind(config()));
        let memory = server.memory();
        tokio::spawn(server.serve(proxy));
        for version in VERSIONS {
            let target = target.clone();
            let upload = tokio::spawn(async move {
                if version != Version::HTTP_11 {
                    return drop(
                        target.send(version, post(Full::new(vec![0; 20 << 20].into()))).await,
                    );
                }
                let mut client = target.tcp("http/1.1").await.unwrap();
                // Unread session tickets would turn the close into a reset.
                _ = timeout(Duration::from_millis(100), client.read_u8()).await;
                let head = "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 99999999\r\n\r\n";
                _ = client.write_all(&[head.as_bytes(), &vec![0; 50 << 20]].concat()).await;
            });
            let _unread = application.accept().await;
            while memory.usage().buffers < 300_000 {
                sleep(Duration::from_millis(10)).await;
            }
            sleep(Duration::from_millis(300)).await;
            upload.abort();
            while memory.usage().buffers > 200_000 {
                sleep(Duration::from_millis(10)).await;
            }
        }
    });
}

#[test]
fn what_is_read_ahead_during_a_stall_arrives_whole_even_if_the_spool_is_full() {
    run(async {
        for room in [1 << 30, 3 << 20] {
            let (application, proxy) = Application::new().await;
            let target = serving(proxy.spool(Some(room)));
            let content = Bytes::from_iter((0..40_000_001).map(|index| (index % 251) as u8));
            let request = target.send(Version::HTTP_11, post(Full::new(content.clone())));
            let (response, received) = tokio::join!(request, async {
                let (mut stream, mut received) =
                    (application.accept().await.0, vec![0; content.len()]);
                sleep(Duration::from_millis(1500)).await;
                stream.read_exact(&mut received).await.unwrap();
                stream.write_all(OK.as_bytes()).await.unwrap();
                received
            });
            assert!(text(response).await.unwrap() == "ok" && received == content);
        }
    });
}
