//! Peers that the test plays itself, to send what Eddy never would.

use bytes::Bytes;
use eddy_http::{ClientConnection, Code, Config, Error};
use eddy_quic::{Connection, ConnectionError, ReadError, RecvStream, SendStream, VarInt};

use crate::setup::{Site, content, echo, get, run_alone};

/// A HEADERS frame: `POST https://a/`, and `content-length: 0`.
pub(crate) const EMPTY_POST: &[u8] = b"\x01\x09\0\0\xd4\xd7\xc1\x50\x01a\xc4";

async fn uni(quic: &Connection, bytes: &[u8]) -> SendStream {
    let mut stream = quic.open_uni().await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

async fn request(quic: &Connection, bytes: &[u8]) -> RecvStream {
    let (mut send, recv) = quic.open_bi().await.unwrap();
    // The server may stop the stream at any point.
    _ = send.write_all(bytes).await;
    _ = send.finish();
    recv
}

async fn close_code(quic: &Connection) -> Code {
    match quic.closed().await {
        ConnectionError::PeerApplication { code, .. } => Code(code.into_inner()),
        other => panic!("{other}"),
    }
}

#[test]
fn violations_close_the_connection_with_their_code() {
    run_alone(async {
        let site = Site::serving(echo());
        for (bytes, code) in [
            (&b"\x00\x07\x01\x00"[..], Code::H3_MISSING_SETTINGS),
            (b"\x00\x04\x00", Code::H3_CLOSED_CRITICAL_STREAM),
            (b"\x02\x3f\xe2\x1f", Code::QPACK_ENCODER_STREAM_ERROR),
            (b"\x03\x00", Code::QPACK_DECODER_STREAM_ERROR),
        ] {
            let quic = site.quic().await.unwrap();
            _ = uni(&quic, bytes).await.finish();
            assert_eq!(close_code(&quic).await, code);
        }
        for (bytes, code) in [
            (&b"\x00\x01x"[..], Code::H3_FRAME_UNEXPECTED),
            (b"\x01\x04\0\0\xff\x24", Code::QPACK_DECOMPRESSION_FAILED),
        ] {
            let quic = site.quic().await.unwrap();
            let _response = request(&quic, bytes).await;
            assert_eq!(close_code(&quic).await, code);
        }
    });
}

/// A connection whose streams have all arrived, with these bytes, before HTTP/3 reads any.
async fn preloaded(streams: &[&[u8]]) -> (ClientConnection, Connection) {
    let site = Site::new();
    let accepted = async { site.endpoint.accept().await.unwrap().await };
    let (client, server) = tokio::try_join!(site.quic(), accepted).unwrap();
    for bytes in streams {
        uni(&server, bytes).await.finish().unwrap();
    }
    server.delivered().await.unwrap();
    (ClientConnection::new(client, &Config::default()), server)
}

/// The code of the close shows which stream was read to its violation first.
#[test]
fn a_flooded_control_stream_does_not_hold_up_the_qpack_streams() {
    run_alone(async {
        // SETTINGS, empty frames of a reserved type, and SETTINGS again.
        let control = [&b"\x00\x04\x00"[..], &b"\x21\x00".repeat(100_000), b"\x04\x00"].concat();
        let (_client, server) = preloaded(&[&control, b"\x02\x3f\xe2\x1f"]).await;
        assert_eq!(close_code(&server).await, Code::QPACK_ENCODER_STREAM_ERROR);
        let (_client, server) = preloaded(&[&control]).await;
        assert_eq!(close_code(&server).await, Code::H3_FRAME_UNEXPECTED);
    });
}

#[test]
fn stopping_a_critical_stream_closes_the_connection() {
    run_alone(async {
        let quic = Site::serving(echo()).quic().await.unwrap();
        quic.accept_uni().await.unwrap().stop(VarInt::from_u32(0));
        assert_eq!(close_code(&quic).await, Code::H3_CLOSED_CRITICAL_STREAM);
    });
}

#[test]
fn bad_requests_and_unknown_streams_cost_only_their_stream() {
    run_alone(async {
        let quic = Site::serving(echo()).quic().await.unwrap();
        let stopped = uni(&quic, b"\x21grease").await.stopped().await.unwrap();
        assert_eq!(stopped.map(VarInt::into_inner), Some(Code::H3_STREAM_CREATION_ERROR.0));
        for (bytes, expected) in [
            (&b"\x01\x03\0\0\xd1"[..], Code::H3_MESSAGE_ERROR),
            (&[EMPTY_POST, b"\x00\x01x"].concat(), Code::H3_MESSAGE_ERROR),
            (b"", Code::H3_REQUEST_INCOMPLETE),
        ] {
            let mut response = request(&quic, bytes).await;
            let error = loop {
                match response.read_chunk(usize::MAX).await {
                    Ok(chunk) => assert!(chunk.is_some(), "the response looks whole"),
                    Err(error) => break error,
                }
            };
            assert!(
                matches!(error, ReadError::Reset(code) if code.into_inner() == expected.0),
                "{error}"
            );
        }
        assert_eq!(status(request(&quic, EMPTY_POST).await).await, 200);
    });
}

pub(crate) async fn status(mut response: RecvStream) -> u16 {
    let mut wire = Bytes::from(response.read_to_end(1000).await.unwrap());
    let mut h3 = eddy_h3::Connection::new(eddy_h3::Role::Client, &Default::default());
    match eddy_h3::MessageReader::response(0, http::Method::GET).read(&mut wire, &mut h3) {
        Ok(Some(eddy_h3::Part::Response(head))) => head.status.as_u16(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn oversized_headers_get_431() {
    run_alone(async {
        let quic = Site::serving(echo()).quic().await.unwrap();
        assert_eq!(status(request(&quic, b"\x01\x80\x10\0\0").await).await, 431);
    });
}

#[test]
fn a_request_waits_for_its_table_entry() {
    run_alone(async {
        let quic = Site::serving(echo()).quic().await.unwrap();
        let blocked = request(&quic, b"\x01\x06\x02\0\xd1\xd7\xc1\x80").await;
        assert_eq!(status(request(&quic, EMPTY_POST).await).await, 200);
        let _encoder = uni(&quic, b"\x02\x3f\x61\xc0\x01a").await;
        assert_eq!(status(blocked).await, 200);
    });
}

#[test]
fn the_client_skips_interim_responses_and_checks_the_length() {
    run_alone(async {
        let (client, server) = Site::new().pair().await;
        let answer = async |bytes: &[u8]| {
            let (response, _request) = tokio::join!(client.send(get()), async {
                let (mut send, recv) = server.accept_bi().await.unwrap();
                send.write_all(bytes).await.unwrap();
                send.finish().unwrap();
                recv
            });
            content(response).await
        };
        assert_eq!(answer(b"\x01\x03\0\0\xd8\x01\x03\0\0\xd9\x00\x02ok").await.unwrap(), "ok");
        let error = answer(b"\x01\x06\0\0\xd9\x54\x013\x00\x02ok").await.unwrap_err();
        assert!(matches!(error, Error::Protocol(e) if e.code == Code::H3_MESSAGE_ERROR), "{error}");
    });
}

#[test]
fn goaway_fails_a_request_that_it_excludes() {
    run_alone(async {
        let (client, server) = Site::new().pair().await;
        let (response, _streams) = tokio::join!(client.send(get()), async {
            (server.accept_bi().await.unwrap(), uni(&server, b"\x00\x04\x00\x07\x01\x00").await)
        });
        assert!(matches!(response, Err(Error::Rejected)));
    });
}

#[test]
fn a_blocked_response_fails_when_the_server_breaks_a_rule() {
    run_alone(async {
        let (client, server) = Site::new().pair().await;
        let (response, _streams) = tokio::join!(client.send(get()), async {
            let (mut send, recv) = server.accept_bi().await.unwrap();
            send.write_all(b"\x01\x03\x02\0\x80").await.unwrap();
            let mut unwanted = server.open_bi().await.unwrap();
            unwanted.0.write_all(b"x").await.unwrap();
            (send, recv, unwanted)
        });
        assert!(
            matches!(response, Err(Error::Protocol(e)) if e.code == Code::H3_STREAM_CREATION_ERROR)
        );
        assert_eq!(close_code(&server).await, Code::H3_STREAM_CREATION_ERROR);
    });
}

#[test]
fn content_does_not_take_the_credit_that_its_table_entry_needs() {
    run_alone(async {
        let mut site = Site::serving(tower::service_fn(async |request: http::Request<_>| {
            match *request.method() {
                http::Method::GET => {
                    http::Response::builder().header("x", "{{{{").body("x".repeat(1 << 20))
                }
                _ => http::Response::builder().body(String::new()),
            }
        }));
        std::sync::Arc::make_mut(&mut site.config.transport).connection_window =
            eddy_quic::Window::fixed(50_000);
        let quic = site.quic().await.unwrap();
        // A table of 4096 bytes, for which one stream may wait.
        let _control = uni(&quic, b"\x00\x04\x05\x01\x50\x00\x07\x01").await;
        // The first response that refers to the table shows that the settings have been read.
        while request(&quic, EMPTY_POST).await.read_to_end(1000).await.unwrap()[2] == 0 {}

        let _unread = request(&quic, b"\x01\x08\0\0\xd1\xd7\xc1\x50\x01a").await;
        let (_control, mut encoder) =
            (quic.accept_uni().await.unwrap(), quic.accept_uni().await.unwrap());
        let mut instructions = Vec::new();
        while !instructions.windows(4).any(|bytes| bytes == b"{{{{") {
            instructions.extend(encoder.read_chunk(usize::MAX).await.unwrap().unwrap());
        }
    });
}
