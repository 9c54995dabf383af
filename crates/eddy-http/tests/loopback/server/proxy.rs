//! The proxy, with an application that the test plays byte by byte.

use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use eddy_http::{ALPN, Proxy};
use eddy_quic::ServerConfig;
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity, Trust};
use http::{Request, Version};
use http_body_util::channel::Channel;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use super::application::{Application, OK, read_through};
use super::visitor::{VERSIONS, bind, headers_frame, limited, serving, text};
use crate::setup::{URL, get, post, run};

#[test]
fn the_application_learns_the_client_and_nothing_forged() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        for (version, via) in
            VERSIONS.into_iter().zip(["via: 1.1 eddy", "via: 2 eddy", "via: 3 eddy"])
        {
            let request = Request::get("https://site.test:8443/a%2Fb?c").header("cookie", "a=1");
            let forged =
                ["x-forwarded-for", "x_forwarded_host", "forwarded", "client-cert", "proxy"];
            let request =
                forged.into_iter().fold(request, |request, name| request.header(name, "x"));
            let request = request.header("cookie", "b=2").body(String::new()).unwrap();
            let response = "HTTP/1.0 404 Gone\r\nconnection: x-hop\r\nx-hop: 1\r\nalt-svc: clear\r\n\
                            set-cookie: a\r\nset-cookie: b\r\n\r\nuntil the close";
            let (response, lines) =
                tokio::join!(target.send(version, request), application.answer(response));
            let expected = [
                "GET /a%2Fb?c HTTP/1.1",
                "cookie: a=1; b=2",
                "host: site.test:8443",
                via,
                "x-forwarded-for: 127.0.0.1",
                "x-forwarded-host: site.test:8443",
                "x-forwarded-proto: https",
            ];
            assert_eq!(lines, expected);
            let response = response.unwrap();
            assert_eq!((response.status().as_u16(), response.version()), (404, version));
            assert_eq!(response.headers().get_all("set-cookie").iter().count(), 2);
            assert_eq!(response.headers()["alt-svc"], r#"h3=":8443"; ma=86400"#);
            assert!(!response.headers().contains_key("x-hop"));
            assert_eq!(text(Ok(response)).await.unwrap(), "until the close");
        }
    });
}

#[test]
fn a_request_cannot_name_another_machine_or_strip_the_proxys_fields() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        let request = "GET http://elsewhere.invalid/x HTTP/1.1\r\nhost: a\r\nupgrade: h2c\r\n\
                       early-data: 1\r\nconnection: close, upgrade, x-forwarded-for, early-data\r\n\r\n";
        let (_, lines) = tokio::join!(target.raw(request), application.answer(OK));
        let head = lines.join("\n");
        assert!(
            head.starts_with("GET /x HTTP/1.1\nearly-data: 1\nhost: elsewhere.invalid\n"),
            "{head}"
        );
        assert!(head.contains("x-forwarded-for") && !head.contains("upgrade"), "{head}");
        let tunnel =
            "CONNECT elsewhere.invalid:22 HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
        assert!(target.raw(tunnel).await.starts_with("HTTP/1.1 501"));
    });
}

#[test]
fn a_client_certificate_is_passed_on() {
    run(async {
        let (application, proxy) = Application::new().await;
        let identity = Identity::self_signed(&["localhost"]).unwrap();
        let clients = ClientAuth::Required(identity.certificates().to_vec());
        let tls = tls::server_with(Certificates::new([&identity]).unwrap(), clients, ALPN).unwrap();
        let (server, mut target) = bind(ServerConfig::new(tls));
        tokio::spawn(server.serve(proxy));
        target.tls = tls::client_as(&identity, Trust::Insecure, ALPN).unwrap();
        let (_, lines) = tokio::join!(target.send(Version::HTTP_3, get()), application.answer(OK));
        let encoded = base64::prelude::BASE64_STANDARD.encode(&identity.certificates()[0]);
        assert!(lines.contains(&format!("client-cert: :{encoded}:")), "{lines:?}");
    });
}

#[test]
fn an_upload_streams_and_one_that_breaks_never_looks_whole() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = limited(proxy.spool(None), |limits| limits.max_body_size = Some(10));
        for version in VERSIONS {
            let (mut upload, body) = Channel::<Bytes, Infallible>::new(1);
            upload.send_data("first".into()).await.unwrap();
            let (response, rest) = tokio::join!(target.send(version, post(body)), async {
                let (mut stream, head) = application.accept().await;
                assert!(head.contains("transfer-encoding: chunked"), "{head}");
                assert_eq!(read_through(&mut stream, "first\r\n").await, "5\r\nfirst\r\n");
                upload.send_data("far too much".into()).await.unwrap();
                stream.read_to_end(&mut Vec::new()).await.unwrap()
            });
            assert_eq!((response.unwrap().status().as_u16(), rest), (413, 0));
        }
    });
}

#[test]
fn a_request_that_ends_after_its_head_is_not_chunked() {
    run(async {
        let (application, proxy) = Application::new().await;
        let (mut send, _recv) = serving(proxy).quic().await.unwrap().open_bi().await.unwrap();
        send.write_all(&headers_frame(true, &[])).await.unwrap();
        tokio::time::sleep(Duration::from_millis(50)).await;
        send.finish().unwrap();
        assert_eq!(application.answer(OK).await[1], "content-length: 0");
    });
}

#[test]
fn an_application_that_is_down_silent_or_cut_off_is_reported() {
    run(async {
        // The port is ours, but nothing listens on it.
        let down = TcpSocket::new_v4().unwrap();
        down.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let down = (serving(Proxy::new(&down.local_addr().unwrap().to_string()).unwrap()), down);
        let (_silent, proxy) = Application::new().await;
        let silent = serving(proxy.timeout(Duration::from_millis(50)));
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        for version in VERSIONS {
            assert_eq!(text(down.0.send(version, get()).await).await.unwrap(), "502 Bad Gateway\n");
            assert_eq!(silent.send(version, post("x".to_owned())).await.unwrap().status(), 504);
            for wrong in ["nonsense\r\n\r\n", "HTTP/1.1 101 Unasked\r\n\r\n"] {
                let (response, _) =
                    tokio::join!(target.send(version, get()), application.answer(wrong));
                assert_eq!(response.unwrap().status(), 502);
            }
            let cut = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n";
            text(tokio::join!(target.send(version, get()), application.answer(cut)).0)
                .await
                .unwrap_err();
        }
    });
}

#[test]
fn early_hints_are_passed_on() {
    run(async {
        let (application, proxy) = Application::new().await;
        let request = Request::get(URL).body(()).unwrap();
        let (mut response, _) = serving(proxy).h2().await.send_request(request, true).unwrap();
        application
            .answer(&format!(
                "HTTP/1.1 103 Early Hints\r\ncontent-length: 5\r\nlink: </a>\r\n\r\n{OK}"
            ))
            .await;
        let hint = poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap();
        assert_eq!(
            (&hint.headers()["link"], hint.headers().len()),
            (&"</a>".parse::<http::HeaderValue>().unwrap(), 1)
        );
        assert_eq!(response.await.unwrap().status(), 200);
    });
}

#[test]
fn a_websocket_is_tunnelled_until_one_end_closes() {
    run(async {
        let (application, proxy) = Application::new().await;
        let mut client = serving(proxy).tcp("http/1.1").await.unwrap();
        let fields = "connection: upgrade\r\nupgrade: websocket\r\n";
        client
            .write_all(format!("GET / HTTP/1.1\r\nhost: a\r\n{fields}\r\n").as_bytes())
            .await
            .unwrap();
        let (mut stream, head) = application.accept().await;
        assert!(head.contains(fields), "{head}");
        stream.write_all(format!("HTTP/1.1 101 OK\r\n{fields}\r\nping").as_bytes()).await.unwrap();
        assert!(read_through(&mut client, "ping").await.starts_with("HTTP/1.1 101"));
        client.write_all(b"pong").await.unwrap();
        assert_eq!(read_through(&mut stream, "pong").await, "pong");
        drop(stream);
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    });
}

/// More than all buffers on the way hold.
fn large_upload() -> Request<http_body_util::Full<Bytes>> {
    post(http_body_util::Full::new(vec![0; 20 << 20].into()))
}

#[test]
fn an_application_that_stops_reading_gets_504_and_is_left() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy.timeout(Duration::from_millis(200)));
        for version in [Version::HTTP_2, Version::HTTP_3] {
            let (response, (mut stream, _)) =
                tokio::join!(target.send(version, large_upload()), application.accept());
            assert_eq!(response.unwrap().status(), 504, "{version:?}");
            assert!(stream.read_to_end(&mut Vec::new()).await.unwrap() < 20 << 20);
        }
    });
}

#[test]
fn a_refusal_and_a_close_during_an_upload_reach_the_client() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        let refusal = "HTTP/1.1 401 No\r\ncontent-length: 2\r\n\r\nno";
        for _ in 0..20 {
            let (response, _) = tokio::join!(
                target.send(Version::HTTP_3, large_upload()),
                application.answer(refusal)
            );
            assert_eq!(response.unwrap().status(), 401);
        }
    });
}

#[test]
fn the_framing_of_a_response_suits_every_version() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        for (rest, status, lengths, content) in [
            ("204 OK\r\ncontent-length: 5\r\n\r\n", 204, &[][..], ""),
            ("200 OK\r\ncontent-length: 2\r\ncontent-length: 2\r\n\r\nok", 200, &["2"], "ok"),
            ("200 OK\r\ncontent-length: 2, 2\r\n\r\nok", 200, &["2"], "ok"),
            (
                "200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
                502,
                &["16"],
                "502 Bad Gateway\n",
            ),
        ] {
            let answer =
                format!("HTTP/1.1 {}", rest.replacen("\r\n", "\r\nconnection: close\r\n", 1));
            for version in VERSIONS {
                let (response, _) =
                    tokio::join!(target.send(version, get()), application.answer(&answer));
                let response = response.unwrap();
                assert_eq!(response.status(), status, "{version:?} {rest}");
                assert!(
                    response.headers().get_all("content-length").iter().eq(lengths),
                    "{version:?} {rest}"
                );
                assert_eq!(text(Ok(response)).await.unwrap(), content);
            }
        }
    });
}

#[test]
fn a_kept_connection_that_closes_costs_no_request_and_repeats_no_post() {
    run(async {
        let (application, proxy) = Application::new().await;
        let (target, kept) = (serving(proxy), OK.replace("1.0", "1.1"));
        for (request, is_repeated) in [(get(), true), (post("x".to_owned()), false)] {
            let (first, mut stream) = tokio::join!(target.send(Version::HTTP_3, get()), async {
                let (mut stream, _) = application.accept().await;
                stream.write_all(kept.as_bytes()).await.unwrap();
                stream
            });
            assert_eq!(text(first).await.unwrap(), "ok");
            // It closes as soon as anything arrives, or the proxy lets go.
            let closer = tokio::spawn(async move { stream.read(&mut [0; 4]).await.unwrap() });
            let (second, _) =
                tokio::join!(target.send(Version::HTTP_3, request), application.answer(OK));
            assert_eq!(text(second).await.unwrap(), "ok");
            assert!(closer.await.unwrap() == 0 || is_repeated);
        }
    });
}

#[test]
fn many_fields_pass_in_both_directions() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        let fields: String = (0..120).map(|index| format!("x-{index}: a\r\n")).collect();
        let answer = OK.replacen("\r\n", &format!("\r\n{fields}"), 1);
        for version in VERSIONS {
            let request =
                (0..120).fold(Request::get(URL), |it, index| it.header(format!("x-{index}"), "a"));
            let request = target.send(version, request.body(String::new()).unwrap());
            let (response, lines) = tokio::join!(request, application.answer(&answer));
            assert!(lines.contains(&"x-119: a".into()));
            assert_eq!(response.unwrap().headers()["x-119"], "a");
        }
    });
}

#[test]
fn a_query_that_curl_sends_unescaped_reaches_the_application_over_http3() {
    run(async {
        let (application, proxy) = Application::new().await;
        let (mut send, _recv) = serving(proxy).quic().await.unwrap().open_bi().await.unwrap();
        let path = br#"/?filter={"a":1}"#;
        let section =
            [&[0, 0, 0xd1, 0xd7, 0x50, 1, b'a', 0x51, path.len() as u8][..], path].concat();
        send.write_all(&[&[1, section.len() as u8], &section[..]].concat()).await.unwrap();
        send.finish().unwrap();
        assert_eq!(application.answer(OK).await[0], "GET /?filter={%22a%22:1} HTTP/1.1");
    });
}

#[test]
fn a_response_that_stalls_is_aborted_and_its_connection_closed() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy.timeout(Duration::from_millis(300)));
        for version in VERSIONS {
            let download = async { text(target.send(version, get()).await).await };
            let (outcome, rest) = tokio::join!(download, async {
                let (mut stream, _) = application.accept().await;
                stream
                    .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nhalf")
                    .await
                    .unwrap();
                stream.read(&mut [0]).await.unwrap()
            });
            assert!(outcome.is_err() && rest == 0);
        }
    });
}

#[test]
fn a_request_is_not_forwarded_with_a_coding_that_stays_or_beyond_max_forwards() {
    run(async {
        let (application, proxy) = Application::new().await;
        let target = serving(proxy);
        let request = |line, field| {
            format!("{line} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{field}\r\n\r\n")
        };
        let coded = request("POST /", "transfer-encoding: gzip, chunked") + "0\r\n\r\n";
        assert!(target.raw(&coded).await.starts_with("HTTP/1.1 501"));
        assert!(
            target.raw(&request("OPTIONS *", "max-forwards: 0")).await.starts_with("HTTP/1.1 200")
        );
        let passing = request("OPTIONS *", "max-forwards: 2");
        let (_, lines) = tokio::join!(target.raw(&passing), application.answer(OK));
        assert!(lines[0] == "OPTIONS * HTTP/1.1" && lines.contains(&"max-forwards: 1".into()));
    });
}
