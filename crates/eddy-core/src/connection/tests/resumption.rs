//! Resumption and 0-RTT.

use std::sync::Arc;

use super::pair::*;
use crate::*;

fn early(mut configs: Configs) -> Configs {
    configs.client_tls().enable_early_data = true;
    configs.server_tls().max_early_data_size = u32::MAX;
    configs
}

/// Dials again and writes a request at once.
fn ask_early(pair: &mut Pair, configs: &Configs) -> StreamId {
    pair.dial(configs.client.clone());
    assert_eq!(pair.client().zero_rtt(), ZeroRtt::Pending);
    let id = pair.open_with(Side::Client, Dir::Bi, b"request");
    pair.client().send_stream(id).finish().unwrap();
    id
}

/// The one-way trips until the server has the request, and whether it came as early data.
fn arrival(pair: &mut Pair, id: StreamId) -> (u128, bool) {
    let time = pair.run_until(|pair| {
        pair.server.connection.as_mut().and_then(|c| c.accept(Dir::Bi)) == Some(id)
    });
    let mut stream = pair.server().recv_stream(id);
    assert_eq!(stream.read(99).unwrap().unwrap(), "request");
    (time.as_nanos() / ONE_WAY.as_nanos(), stream.is_early_data())
}

#[test]
fn a_second_connection_resumes_but_sends_nothing_early_unless_both_opt_in() {
    let mut configs = Configs::new();
    configs.client_tls().enable_early_data = true;
    let mut pair = configs.connect();
    pair.dial(configs.client.clone());
    assert_eq!((pair.client().zero_rtt(), pair.client().open(Dir::Bi)), (ZeroRtt::Unused, None));
    pair.settle();
    assert!(pair.client().stats().resumed && pair.server().stats().resumed);
}

#[test]
fn only_datagrams_that_came_in_0_rtt_are_marked_as_early_data() {
    let configs = early(Configs::new());
    let mut pair = configs.connect();
    pair.dial(configs.client.clone());
    for data in ["early", "late"] {
        pair.client().send_datagram(data.into()).unwrap();
        pair.settle();
    }
    let received = std::iter::from_fn(|| pair.server().recv_datagram_with_info());
    let received: Vec<_> = received.map(|it| (it.data, it.is_early_data)).collect();
    assert_eq!(received, [("early".into(), true), ("late".into(), false)]);
}

#[test]
fn early_data_arrives_with_the_first_flight_and_is_answered_at_once() {
    for configs in VERSIONS.map(Configs::only).into_iter().chain([Configs::new()]).map(early) {
        let mut pair = configs.connect();
        let version = pair.client().version();
        let id = ask_early(&mut pair, &configs);
        assert_eq!(arrival(&mut pair, id), (1, true));
        pair.server().send_stream(id).write(b"response").unwrap();
        assert_eq!(pair.run_until(|pair| pair.client().recv_stream(id).read(99).is_ok()), ONE_WAY);
        assert_eq!(
            (pair.client().zero_rtt(), pair.client().version()),
            (ZeroRtt::Accepted, version)
        );
    }
}

#[test]
fn refused_early_data_is_sent_again() {
    for configs in VERSIONS.map(Configs::only).map(early) {
        let mut pair = configs.connect();
        let mut forgetful = configs.clone();
        forgetful.server_tls().session_storage = rustls::server::ServerSessionMemoryCache::new(9);
        pair.server.endpoint.set_server_config(Some(forgetful.server));
        let id = ask_early(&mut pair, &configs);
        assert_eq!(arrival(&mut pair, id), (3, false));
        assert_eq!(pair.client().stats().zero_rtt, ZeroRtt::Rejected);
    }
}

#[test]
fn no_early_data_is_sent_in_a_version_that_the_server_will_switch_from() {
    let mut configs = early(Configs::new());
    configs.client.versions = vec![Version::V1];
    let mut pair = configs.connect();
    // The ticket is still there, but nothing says which version it is for.
    (configs.client.memory, configs.client.versions) = (Arc::default(), Version::ALL.to_vec());
    pair.dial(configs.client.clone());
    assert_eq!(pair.client().zero_rtt(), ZeroRtt::Unused);
    pair.settle();
    assert_eq!(pair.client().version(), Version::Reverso);
    pair.transfer(Side::Client, 100);
}

#[test]
fn early_data_survives_a_retry() {
    let mut configs = early(Configs::new());
    let mut pair = configs.connect();
    configs.server.retry_above = 0;
    let secret = EndpointConfig { secrets: Some([9; 32].into()), ..Default::default() };
    pair.server.endpoint = Endpoint::new(&secret, Some(configs.server.clone()));
    let id = ask_early(&mut pair, &configs);
    assert_eq!(arrival(&mut pair, id), (3, true));
}

#[test]
fn a_replayed_first_flight_gets_no_early_data_accepted() {
    let configs = early(Configs::new());
    let mut pair = configs.connect();
    ask_early(&mut pair, &configs);
    let flight = pair.collect(Side::Client);
    let accepted = [(); 2].map(|()| {
        pair.server.connection = None;
        flight.iter().for_each(|datagram| pair.deliver(datagram.clone()));
        pair.server().accept(Dir::Bi).is_some()
    });
    assert_eq!(accepted, [true, false]);
}

#[test]
fn early_data_that_no_longer_fits_the_servers_limits_ends_in_a_clear_error() {
    let configs = early(Configs::new());
    let mut pair = configs.connect();
    let mut stricter = configs.server.clone();
    Arc::make_mut(&mut stricter.transport).stream_window = Window::fixed(4);
    pair.server.endpoint.set_server_config(Some(stricter));
    ask_early(&mut pair, &configs);
    pair.settle();
    assert_eq!(pair.client().error(), Some(&ConnectionError::EarlyDataRejected));
    assert_eq!(pair.server().accept(Dir::Bi), None);
    pair.dial(configs.client.clone());
    pair.settle();
    pair.transfer(Side::Client, 100);
}

#[test]
fn early_data_is_not_resent_to_another_protocol() {
    let mut configs = early(Configs::new());
    configs.client_tls().alpn_protocols.push(b"other".into());
    let mut pair = configs.connect();
    configs.server_tls().alpn_protocols = vec![b"other".into()];
    pair.server.endpoint.set_server_config(Some(configs.server.clone()));
    ask_early(&mut pair, &configs);
    pair.settle();
    assert_eq!(pair.client().error(), Some(&ConnectionError::EarlyDataRejected));
    assert_eq!(pair.server().accept(Dir::Bi), None);
}

#[test]
fn early_data_is_not_resent_to_another_protocol_after_version_negotiation() {
    let mut configs = early(Configs::only(Version::V2));
    configs.client.versions.push(Version::V1);
    configs.client_tls().alpn_protocols.push(b"other".into());
    let mut pair = configs.connect();
    configs.server_tls().alpn_protocols = vec![b"other".into()];
    configs.server.versions = vec![Version::V1];
    pair.server.endpoint.set_server_config(Some(configs.server.clone()));
    ask_early(&mut pair, &configs);
    pair.settle();
    assert_eq!(pair.client().error(), Some(&ConnectionError::EarlyDataRejected));
    assert_eq!(pair.server().accept(Dir::Bi), None);
}

#[test]
fn a_ticket_does_not_resume_under_another_version() {
    for version in [Version::V2, Version::Reverso] {
        let mut configs = Configs::only(Version::V1);
        let mut pair = configs.connect();
        (configs.client.first_version, configs.client.versions) = (version, vec![]);
        pair.dial(configs.client.clone());
        pair.settle();
        assert!(pair.client().is_confirmed() && !pair.client().stats().resumed);
    }
}
