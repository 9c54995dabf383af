//! The client's key shares suit every server. QUIC and TCP use the same configuration.

use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group::*};
use rustls::{ClientConnection, HandshakeKind, NamedGroup, ServerConnection};

use crate::*;

/// The group of a handshake with a server that has these `groups`, and whether it took one try.
fn handshake(
    client: &Arc<rustls::ClientConfig>,
    groups: &[&'static dyn SupportedKxGroup],
) -> (NamedGroup, Option<HandshakeKind>) {
    let identity = Identity::self_signed(&["localhost"]).unwrap();
    let provider =
        rustls::crypto::CryptoProvider { kx_groups: groups.into(), ..default_provider() };
    let server = rustls::ServerConfig::builder_with_provider(provider.into());
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let server =
        server.with_single_cert(identity.certificates().into(), identity.key().clone_key());
    let mut ends: [rustls::Connection; 2] = [
        ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap().into(),
        ServerConnection::new(server.unwrap().into()).unwrap().into(),
    ];
    for flight in 0..6 {
        let mut wire = Vec::new();
        ends[flight % 2].write_tls(&mut wire).unwrap();
        let (receiver, mut wire) = (&mut ends[1 - flight % 2], &wire[..]);
        while !wire.is_empty() {
            receiver.read_tls(&mut wire).unwrap();
            receiver.process_new_packets().unwrap();
        }
    }
    (ends[0].negotiated_key_exchange_group().unwrap().name(), ends[0].handshake_kind())
}

fn client() -> Arc<rustls::ClientConfig> {
    tls::client(Trust::Insecure, &[]).unwrap().into()
}

#[test]
fn no_server_needs_a_hello_retry_request() {
    let servers: [(&[_], _); 5] = [
        (&[X25519, SECP256R1], X25519),
        (&[SECP256R1], SECP256R1),
        (&[SECP384R1], SECP384R1),
        (&[X25519, SECP256R1, SECP384R1], SECP384R1),
        (&[X25519, SECP384R1, X25519MLKEM768], X25519MLKEM768),
    ];
    for (groups, chosen) in servers {
        let client = client();
        for _first_and_again in 0..2 {
            assert_eq!(handshake(&client, groups), (chosen.name(), Some(HandshakeKind::Full)));
        }
    }
}

#[test]
fn a_server_that_gains_a_post_quantum_group_uses_it_at_once() {
    let client = client();
    assert_eq!(handshake(&client, &[X25519]).0, NamedGroup::X25519);
    let upgraded = handshake(&client, &[X25519, X25519MLKEM768]);
    assert_eq!(upgraded, (NamedGroup::X25519MLKEM768, Some(HandshakeKind::Full)));
}

#[test]
fn the_client_hello_fits_two_datagrams() {
    let mut endpoint = eddy_core::Endpoint::new(&EndpointConfig::default(), None);
    let route = Route { local: address("192.0.2.1:1"), remote: address("192.0.2.2:443") };
    let (now, name) = (std::time::Instant::now(), ["a-long-host-name"; 12].join("."));
    let mut client = endpoint.connect(now, configs(|_| {}).0, route, &name).unwrap();
    assert_eq!(client.poll_transmit(now, 64, &mut [0; 9000]).unwrap().len, 2400);
}
