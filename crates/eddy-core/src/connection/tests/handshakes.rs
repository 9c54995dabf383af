//! Handshakes, version negotiation and address validation.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::pair::*;
use crate::observe::Frame;
use crate::wire::header::{self, Invariant};
use crate::*;

fn connect_time(pair: &mut Pair) -> Duration {
    pair.run_until(|pair| pair.client().is_connected() || pair.client().error().is_some())
}

#[test]
fn two_eddy_ends_reach_vreverso_from_a_v1_first_flight_in_one_round_trip() {
    let mut pair = Configs::new().start();
    let first_flight = pair.collect(Side::Client);
    assert!(first_flight.iter().all(|d| d.data.len() >= 1200 && d.data[1..5] == [0, 0, 0, 1]));
    first_flight.into_iter().for_each(|datagram| pair.deliver(datagram));
    assert_eq!(connect_time(&mut pair), ONE_WAY);
    assert_eq!([pair.client().version(), pair.server().version()], [Version::Reverso; 2]);
    assert_eq!(pair.client().open(Dir::Bi).map(u64::from), Some(4));
    assert_eq!(pair.client().alpn(), Some(&b"test"[..]));
    assert_eq!(pair.server().server_name(), Some("localhost"));
}

#[test]
fn any_first_version_can_become_any_other() {
    for (first, wanted) in
        VERSIONS.into_iter().flat_map(|first| VERSIONS.map(|wanted| (first, wanted)))
    {
        let mut configs = Configs::new();
        (configs.client.first_version, configs.client.versions) = (first, vec![wanted]);
        let mut pair = configs.start();
        assert_eq!(connect_time(&mut pair), 2 * ONE_WAY);
        assert_eq!([pair.client().version(), pair.server().version()], [wanted; 2]);
        pair.transfer(Side::Client, 20_000);
    }
}

#[test]
fn every_cipher_carries_every_version() {
    for suite in
        rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES.iter().filter(|suite| suite.tls13().is_some())
    {
        for version in VERSIONS {
            let mut configs = Configs::only(version);
            let mut provider = rustls::crypto::aws_lc_rs::default_provider();
            provider.cipher_suites.sort_by_key(|other| other != suite);
            let resolver = configs.server.tls.cert_resolver.clone();
            let builder = rustls::ServerConfig::builder_with_provider(provider.into());
            let builder = builder.with_safe_default_protocol_versions().unwrap();
            *configs.server_tls() = builder.with_no_client_auth().with_cert_resolver(resolver);
            configs.server_tls().ignore_client_order = true;
            configs.server_tls().alpn_protocols = vec![b"test".into()];
            let mut pair = configs.connect();
            assert_eq!(pair.client().cipher_suite(), Some(suite.suite()));
            pair.transfer(Side::Server, 20_000);
        }
    }
}

#[test]
fn a_vreverso_first_flight_falls_back_after_version_negotiation() {
    let mut configs = Configs::new();
    (configs.client.first_version, configs.server.versions) = (Version::Reverso, vec![Version::V1]);
    let mut pair = configs.start();
    assert_eq!(connect_time(&mut pair), 4 * ONE_WAY);
    assert_eq!((pair.client().version(), pair.client().error()), (Version::V1, None));
    assert_eq!(pair.client().open(Dir::Bi).map(u64::from), Some(0));

    configs.client.versions = vec![Version::Reverso];
    let mut pair = configs.start();
    pair.settle();
    assert_eq!(pair.client().error(), Some(&ConnectionError::VersionMismatch));
}

#[test]
fn a_forged_version_negotiation_packet_cannot_downgrade() {
    let mut configs = Configs::new();
    configs.client.first_version = Version::Reverso;
    let mut pair = configs.start();
    let first = pair.collect(Side::Client).remove(0);
    let data =
        header::version_negotiation(&Invariant::decode(&first.data).unwrap(), [1].into_iter());
    pair.deliver(Datagram {
        sender: Side::Server,
        from: first.to,
        to: first.from,
        ecn: None,
        data,
    });
    pair.settle();
    assert_eq!(pair.fault(Side::Client), Some(ErrorCode::VERSION_NEGOTIATION_ERROR));
}

#[test]
fn a_post_quantum_client_hello_survives_retry_and_reordering() {
    for version in VERSIONS {
        let mut configs = Configs::only(version);
        configs.server.retry_above = 0;
        let mut pair = configs.start();
        pair.run_until(|pair| pair.client().stats().retried);
        let flight = pair.collect(Side::Client);
        assert!(flight.len() >= 2 && pair.server.connection.is_none());
        flight.into_iter().rev().for_each(|datagram| pair.deliver(datagram));
        assert_eq!(connect_time(&mut pair), ONE_WAY);
        assert!(pair.server().stats().retried);
        pair.transfer(Side::Server, 20_000);
    }
}

#[test]
fn a_token_from_an_earlier_connection_spares_the_retry() {
    let mut configs = Configs::new();
    configs.server.retry_above = 0;
    let mut pair = configs.connect();
    assert!(pair.client().stats().retried);
    pair.dial(configs.client.clone());
    assert_eq!(connect_time(&mut pair), 2 * ONE_WAY);
    assert!(!pair.client().stats().retried);
}

#[test]
fn under_load_a_server_sends_retry_and_then_refuses() {
    let mut configs = Configs::new();
    (configs.server.retry_above, configs.server.max_handshakes) = (1, 2);
    let (mut pair, mut half_open) = (configs.start(), Vec::new());
    let mut retried = Vec::new();
    for _ in 0..2 {
        pair.run_until(|pair| pair.server.connection.is_some());
        retried.push(pair.client().stats().retried);
        half_open.push(pair.server.connection.take());
        pair.dial(configs.client.clone());
    }
    assert_eq!(retried, [false, true]);
    connect_time(&mut pair);
    let refusal = ConnectionError::PeerTransport {
        code: ErrorCode::CONNECTION_REFUSED,
        reason: Default::default(),
    };
    assert_eq!(pair.client().error(), Some(&refusal));

    drop(half_open);
    pair.dial(configs.client.clone());
    assert_eq!(connect_time(&mut pair), 2 * ONE_WAY);
}

#[test]
fn an_unproven_address_gets_at_most_three_times_what_it_sent() {
    let mut pair = Configs::with_names(800).start();
    let first_flight = pair.collect(Side::Client);
    let received: usize = first_flight.iter().map(|datagram| datagram.data.len()).sum();
    first_flight.into_iter().for_each(|datagram| pair.deliver(datagram));
    let sent = Rc::new(Cell::new(0));
    let count = sent.clone();
    pair.filter = Box::new(move |datagram| {
        count.set(
            count.get() + if datagram.sender == Side::Server { datagram.data.len() } else { 0 },
        );
        false
    });
    pair.run(Duration::from_secs(3));
    assert!((2 * received..=3 * received).contains(&sent.get()), "{} for {received}", sent.get());
    pair.filter = Box::new(|_| true);
    pair.transfer_after_handshake();
}

impl Pair {
    fn transfer_after_handshake(&mut self) {
        connect_time(self);
        assert_eq!(self.client().error(), None);
        self.transfer(Side::Client, 5000);
    }
}

#[test]
fn a_handshake_survives_the_loss_of_any_two_datagrams() {
    let configs = Configs::with_names(100);
    for (first, second) in (0..9).flat_map(|first| (first..10).map(move |second| (first, second))) {
        let (mut pair, mut index) = (configs.start(), -1);
        pair.filter = Box::new(move |_| {
            index += 1;
            index != first && index != second
        });
        pair.transfer_after_handshake();
    }
}

#[test]
fn a_finished_that_comes_twice_in_one_packet_is_harmless() {
    let mut pair = Configs::new().start();
    pair.run(2 * ONE_WAY - Duration::from_nanos(1));
    pair.filter = Box::new(|datagram| datagram.sender == Side::Server);
    pair.run(ONE_WAY);
    // The lost Finished is queued twice, as two probe timeouts in a row can do.
    for _ in 0..2 {
        let finished = crate::packet::record::SentFrame::Crypto { offset: 0, len: 52 };
        pair.client().state.handshake.on_lost(crate::types::Epoch::Handshake, finished);
    }
    pair.filter = Box::new(|_| true);
    pair.settle();
    assert!(pair.client().is_confirmed() && pair.server().error().is_none());
}

#[test]
fn an_untrusted_certificate_is_reported_to_both_ends() {
    let configs = Configs { server: Configs::new().server, ..Configs::new() };
    let mut pair = configs.start();
    pair.settle();
    let Some(ConnectionError::Transport(error)) = pair.client().error() else { panic!() };
    assert!(matches!(error.tls_error(), Some(rustls::Error::InvalidCertificate(_))));
    let sent = error.code();
    assert!(
        matches!(pair.server().error(), Some(ConnectionError::PeerTransport { code, .. }) if *code == sent)
    );
}

#[test]
fn a_silent_server_times_the_handshake_out() {
    let mut pair = Configs::new().start();
    pair.filter = Box::new(|_| false);
    assert_eq!(connect_time(&mut pair), Duration::from_secs(10));
    assert_eq!(pair.client().error(), Some(&ConnectionError::HandshakeTimedOut));
}

#[test]
fn a_server_that_talks_but_never_confirms_times_the_handshake_out() {
    let mut pair = Configs::new().start();
    connect_time(&mut pair);
    pair.filter = Box::new(|datagram| datagram.sender == Side::Client);
    for _ in 0..10 {
        assert_eq!(pair.client().error(), None);
        pair.inject(Side::Server, Frame::Ping);
        pair.run(Duration::from_secs(1));
    }
    assert_eq!(pair.client().error(), Some(&ConnectionError::HandshakeTimedOut));
}

#[test]
fn the_users_key_log_still_gets_the_secrets() {
    #[derive(Debug, Default)]
    struct Labels(Mutex<Vec<String>>);
    impl rustls::KeyLog for Labels {
        fn log(&self, label: &str, _: &[u8], _: &[u8]) {
            self.0.lock().unwrap().push(label.into());
        }
    }
    let (mut configs, labels) = (Configs::new(), Arc::new(Labels::default()));
    configs.client_tls().key_log = labels.clone();
    configs.connect();
    assert!(labels.0.lock().unwrap().iter().any(|label| label == "SERVER_TRAFFIC_SECRET_0"));
}

#[test]
fn a_damaged_first_packet_leaves_no_state_and_never_panics() {
    let mut pair = Configs::new().start();
    let first = pair.collect(Side::Client).remove(0);
    for (index, flip) in
        (0..60).flat_map(|index| [0x01, 0x30, 0x80, 0xff].map(|flip| (index, flip)))
    {
        let mut damaged = first.clone();
        damaged.data[index] ^= flip;
        pair.deliver(damaged);
        pair.deliver(Datagram { data: first.data[..index].to_vec(), ..first.clone() });
        assert!(pair.server.connection.is_none());
    }
    assert!(format!("{:?}", pair.server.endpoint).contains("connections: 0, handshakes: 0"));
}
