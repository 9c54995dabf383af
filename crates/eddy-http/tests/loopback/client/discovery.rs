//! The choice between QUIC and TCP.

use std::net::SocketAddr;
use std::time::Duration;

use eddy_http::{ALPN, AltSvcCache, ClientError, Link, Protocols, Server};
use eddy_quic::{ServerConfig, tls};
use http::{Request, Version};

use super::firewall::{Firewall, Passes};
use super::{Web, describe, start, text};
use crate::setup::run;

/// A TCP server, with a QUIC server behind a firewall on the same port.
async fn guarded(web: &Web, passes: Passes) -> (SocketAddr, Firewall) {
    let quic = start(web.server(true, false), describe());
    loop {
        let address = start(web.server(false, true), describe());
        if let Ok(firewall) = Firewall::start(address, quic, passes).await {
            return (address, firewall);
        }
    }
}

#[test]
fn quic_wins_where_it_gets_through_and_needs_no_tcp() {
    run(async {
        let web = Web::new();
        for tcp in [true, false] {
            let address = start(web.server(true, tcp), describe());
            // Without a head start, TCP is refused before QUIC has connected.
            let client = web.client(|options| options.head_start *= u32::from(tcp));
            assert_eq!(
                text(client.get(format!("https://{address}/")).await).await.0,
                Version::HTTP_3
            );
            assert!(matches!(web.take_links()[..], [Link::Quic(_)]));
        }
    });
}

#[test]
fn blocked_quic_loses_the_race_and_is_not_tried_again() {
    run(async {
        let (web, cache) = (Web::new(), AltSvcCache::default());
        let (address, firewall) = guarded(&web, Passes::Nothing).await;
        for _ in 0..3 {
            let client = web.client(|options| {
                (options.head_start, options.alt_svc) = (Duration::from_millis(50), cache.clone());
            });
            let request = Request::post(format!("https://{address}/")).body("12".to_owned());
            let answer = text(client.send(request.unwrap()).await).await;
            assert_eq!(answer, (Version::HTTP_2, "POST / 2".into()));
        }
        assert!(firewall.attempts() <= 1 && cache.to_string().contains("broken-quic"));
    });
}

#[test]
fn quic_that_goes_dark_after_the_handshake_is_left_for_tcp() {
    run(async {
        let (web, cache) = (Web::new(), AltSvcCache::default());
        let (address, firewall) = guarded(&web, Passes::Bytes(0)).await;
        let url = format!("https://{address}/");
        let client = web.client(|options| options.alt_svc = cache.clone());
        let post = client.send(Request::post(&url).body("12".to_owned()).unwrap());
        tokio::select! {
            biased;
            result = post => panic!("a POST that may have arrived went on: {result:?}"),
            response = client.get(&url) => assert_eq!(text(response).await.0, Version::HTTP_2),
        }
        assert!(matches!(web.take_links()[..], [Link::Quic(_), Link::Tcp(_)]));

        let later = web.client(|options| options.alt_svc = cache);
        assert_eq!(
            (text(later.get(&url).await).await.0, firewall.attempts()),
            (Version::HTTP_2, 1)
        );
    });
}

#[test]
fn alt_svc_moves_later_requests_to_quic_on_another_port() {
    run(async {
        let (web, cache) = (Web::new(), AltSvcCache::default());
        let (address, _) = guarded(&web, Passes::Nothing).await;
        let port = start(web.server(true, false), describe()).port();
        let url = format!("https://{address}/alt?{port}");
        let client = web.client(|options| {
            (options.head_start, options.alt_svc) = (Duration::ZERO, cache.clone());
        });
        assert_eq!(text(client.get(&url).await).await.0, Version::HTTP_2);
        while text(client.get(&url).await).await.0 != Version::HTTP_3 {}

        let next_run = web.client(|options| _ = options.alt_svc.load(&cache.to_string()));
        let answer = text(next_run.get(&url).await).await;
        assert_eq!(answer, (Version::HTTP_3, "GET /alt 0 alt-used".into()));
    });
}

fn entry(origin: SocketAddr, alternative: SocketAddr) -> String {
    let (from, to) = (origin.port(), alternative.port());
    format!("h2 127.0.0.1 {from} h3 127.0.0.1 {to} \"20990101 00:00:00\" 0 0")
}

#[test]
fn an_alternative_with_another_certificate_or_status_421_is_passed_over() {
    run(async {
        let web = Web::new();
        let misdirected = axum::Router::new().fallback(http::StatusCode::MISDIRECTED_REQUEST);
        for alternative in [Web::new().serve(describe()), web.serve(misdirected)] {
            for protocols in [Protocols::Any, Protocols::Http3] {
                let origin = web.serve(describe());
                let client = web.client(|options| {
                    options.protocols = protocols;
                    options.alt_svc.load(&entry(origin, alternative));
                });
                assert_eq!(text(client.get(format!("https://{origin}/")).await).await.1, "GET / 0");
            }
        }
    });
}

#[test]
fn quic_that_is_remembered_as_broken_is_tried_if_there_is_no_tcp() {
    run(async {
        let web = Web::new();
        let address = start(web.server(true, false), describe());
        let broken = format!(
            "# broken-quic {0} {0} \"20990101 00:00:00\" 0",
            format!("127.0.0.1 {}", address.port())
        );
        let client = web.client(|options| assert!(options.alt_svc.load(&broken).is_empty()));
        assert_eq!(text(client.get(format!("https://{address}/")).await).await.0, Version::HTTP_3);
    });
}

#[test]
fn an_untrusted_certificate_is_reported_from_either_transport() {
    run(async {
        for (quic, tcp) in [(true, true), (true, false), (false, true)] {
            let address = start(Web::new().server(quic, tcp), describe());
            let client = Web::new().client(|options| options.head_start = Duration::ZERO);
            let error = client.get(format!("https://{address}/")).await.unwrap_err();
            assert!(
                matches!(&error, ClientError::Connect(_, e) if e.certificate_error().is_some()),
                "{error}"
            );
        }
    });
}

#[test]
fn status_421_teaches_no_alternative() {
    run(async {
        let (web, cache) = (Web::new(), AltSvcCache::default());
        let answer = (http::StatusCode::MISDIRECTED_REQUEST, [("alt-svc", "h3=\":1\"")]);
        let address = web.serve(axum::Router::new().fallback(move || async move { answer }));
        let client = web.client(|options| options.alt_svc = cache.clone());
        assert_eq!(client.get(format!("https://{address}/")).await.unwrap().status(), 421);
        assert!(!cache.to_string().contains(" h3 "), "{cache}");
    });
}

#[tokio::test]
async fn a_server_on_loopback_may_start_a_moment_after_its_client() {
    for protocols in [Protocols::Any, Protocols::Http3] {
        let web = Web::new();
        let address = web.server(true, true).local_addr().unwrap();
        let config = ServerConfig::new(tls::server(&web.identity, ALPN).unwrap());
        let client = web.client(|options| options.protocols = protocols);
        let server = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            start(Server::builder(config).bind(address).tcp(false).build().unwrap(), describe());
        };
        let (response, ()) = tokio::join!(client.get(format!("https://{address}/")), server);
        assert_eq!(text(response).await, (Version::HTTP_3, "GET / 0".into()));
    }
}
