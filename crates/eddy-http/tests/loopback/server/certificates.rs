//! Certificates by name, their replacement, and mutual TLS.

use axum::{Extension, Router, routing};
use eddy_http::{ALPN, Peer};
use eddy_quic::ServerConfig;
use eddy_quic::rustls::HandshakeKind;
use eddy_quic::rustls::client::Resumption;
use eddy_quic::rustls::crypto::CryptoProvider;
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity, Trust};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::visitor::{Target, VERSIONS, bind, text};
use crate::setup::{get, run};

fn identity(name: &str) -> Identity {
    Identity::self_signed(&[name]).unwrap()
}

/// A server that answers with the client's certificates.
fn start(certificates: Certificates, clients: ClientAuth) -> Target {
    let show = async |Extension(peer): Extension<Peer>| format!("{:?}", peer.certificates());
    let tls = tls::server_with(certificates, clients, ALPN).unwrap();
    let (server, mut target) = bind(ServerConfig::new(tls));
    tokio::spawn(server.serve(Router::new().route("/", routing::get(show))));
    target.tls.resumption = Resumption::disabled();
    target
}

#[test]
fn the_name_chooses_the_certificate() {
    run(async {
        let identities = ["first.test", "*.b.test", "Exact.b.test"].map(identity);
        let target = start(Certificates::new(&identities).unwrap(), ClientAuth::None);
        for (name, expected) in [
            ("exact.B.test", 2),
            ("x.b.test", 1),
            ("b.test", 0),
            ("y.x.b.test", 0),
            ("127.0.0.1", 0),
        ] {
            for version in VERSIONS {
                let visitor = Target { name, ..target.clone() }.connect(version).await.unwrap();
                assert_eq!(visitor.chain, identities[expected].certificates(), "{name}");
            }
        }
    });
}

#[test]
fn a_replacement_serves_new_connections_and_leaves_old_ones_alone() {
    run(async {
        for version in VERSIONS {
            let [old, new] = ["localhost"; 2].map(identity);
            let certificates = Certificates::new([&old]).unwrap();
            let target = start(certificates.clone(), ClientAuth::None);
            let mut before = target.connect(version).await.unwrap();
            certificates.replace([&new]).unwrap();
            certificates.replace([]).unwrap_err();
            assert_eq!(target.connect(version).await.unwrap().chain, new.certificates());
            assert_eq!(before.send(get()).await.unwrap().status(), 200);
        }
    });
}

#[test]
fn only_a_trusted_client_certificate_reaches_the_service() {
    run(async {
        let [server, friend, stranger] = ["localhost", "friend", "stranger"].map(identity);
        let (roots, shown) =
            (friend.certificates().to_vec(), format!("{:?}", friend.certificates()));
        for (clients, anonymous) in
            [(ClientAuth::Required(roots.clone()), None), (ClientAuth::Optional(roots), Some("[]"))]
        {
            let mut target = start(Certificates::new([&server]).unwrap(), clients);
            for (tls, expected) in [
                (tls::client_as(&friend, Trust::Insecure, ALPN), Some(&*shown)),
                (tls::client_as(&stranger, Trust::Insecure, ALPN), None),
                (tls::client(Trust::Insecure, ALPN), anonymous),
            ] {
                target.tls = tls.unwrap();
                for version in VERSIONS {
                    let answer = text(target.send(version, get()).await).await;
                    assert_eq!(answer.as_deref().ok(), expected, "{version:?}");
                }
            }
        }
        let certificates = Certificates::new([&server]).unwrap();
        tls::server_with(certificates, ClientAuth::Required(Vec::new()), ALPN).unwrap_err();
    });
}

#[test]
fn no_process_wide_crypto_provider_is_needed_or_installed() {
    run(async {
        let target = start(Certificates::new([&identity("localhost")]).unwrap(), ClientAuth::None);
        for version in VERSIONS {
            assert_eq!(target.send(version, get()).await.unwrap().status(), 200);
        }
        // rustls installs one as soon as any code asks for the default.
        assert!(CryptoProvider::get_default().is_none());
    });
}

#[test]
fn a_client_certificate_is_checked_on_every_connection() {
    run(async {
        let own = identity("localhost");
        let required = ClientAuth::Required(own.certificates().to_vec());
        for (clients, resumes) in [(ClientAuth::None, true), (required, false)] {
            let mut target = start(Certificates::new([&own]).unwrap(), clients);
            target.tls = tls::client_as(&own, Trust::Insecure, ALPN).unwrap();
            for expected in [false, resumes] {
                let mut stream = target.tcp("http/1.1").await.unwrap();
                stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
                // Tickets come before the response.
                stream.read_u8().await.unwrap();
                let kind = stream.get_ref().1.handshake_kind();
                assert_eq!(kind == Some(HandshakeKind::Resumed), expected);
            }
        }
    });
}
