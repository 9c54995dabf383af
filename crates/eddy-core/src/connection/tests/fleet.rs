//! Servers that share their secrets, shards, and the limits on load.

use std::time::Duration;

use super::pair::*;
use crate::observe::Frame;
use crate::*;

fn server(configs: &Configs, name: &str, secrets: &Secrets) -> End {
    server_with(configs, secrets, |config| config.name = name.into())
}

fn server_with(configs: &Configs, secrets: &Secrets, change: impl Fn(&mut EndpointConfig)) -> End {
    let (mut config, mut configs) = (EndpointConfig::default(), configs.clone());
    config.secrets = Some(secrets.clone());
    change(&mut config);
    secrets.protect_tickets(configs.server_tls());
    // Only a ticket that holds the whole session can then resume it.
    configs.server_tls().session_storage = rustls::server::ServerSessionMemoryCache::new(9);
    End { endpoint: Endpoint::new(&config, Some(configs.server)), ..End::new(None) }
}

/// Connects to `server`. Returns whether the session was resumed, and whether there was a Retry.
fn visit(pair: &mut Pair, configs: &Configs, server: End) -> (bool, bool) {
    pair.server = server;
    pair.dial(configs.client.clone());
    pair.settle();
    assert!(pair.client().is_confirmed(), "{:?}", pair.client().error());
    (pair.client().stats().resumed, pair.client().stats().retried)
}

#[test]
fn tickets_and_tokens_hold_on_other_servers_until_their_secret_is_dropped() {
    let mut configs = Configs::new();
    configs.server.retry_above = 0;
    let mut pair = configs.start();
    let mut go = |name, secrets| visit(&mut pair, &configs, server(&configs, name, &secrets));
    assert_eq!(go("a", Secrets::new(&[1; 32], &[])), (false, true));
    assert_eq!(go("b", Secrets::new(&[1; 32], &[])), (true, false));
    assert_eq!(go("a", Secrets::new(&[2; 32], &[[1; 32]])), (true, false));
    assert_eq!(go("b", Secrets::new(&[2; 32], &[])), (true, false));
    assert_eq!(go("a", Secrets::new(&[3; 32], &[[1; 32]])), (false, true));
}

#[test]
fn only_the_same_server_resets_a_connection_even_after_a_rotation() {
    let (configs, secrets) = (Configs::new(), Secrets::from([1; 32]));
    let mut pair = configs.start();
    visit(&mut pair, &configs, server(&configs, "a", &secrets));
    secrets.replace(&Secrets::new(&[2; 32], &[[1; 32]]));
    pair.transfer(Side::Server, 10_000);
    for (name, outcome) in [("b", None), ("a", Some(&ConnectionError::Reset))] {
        pair.server = server(&configs, name, &secrets);
        for _ in 0..40 {
            pair.client().ping();
            pair.run(ONE_WAY);
        }
        assert_eq!(pair.client().error(), outcome);
    }
}

#[test]
fn servers_without_a_name_do_not_reset_each_others_connections() {
    let (configs, secrets) = (Configs::new(), Secrets::from([1; 32]));
    let mut pair = configs.start();
    visit(&mut pair, &configs, server(&configs, "", &secrets));
    pair.server = server(&configs, "", &secrets);
    for _ in 0..40 {
        pair.client().ping();
        pair.run(ONE_WAY);
    }
    assert_eq!(pair.client().error(), None);
}

#[test]
fn no_address_takes_every_connection_or_every_handshake() {
    let limits: [fn(&mut ServerConfig); 2] =
        [|config| config.max_connections = 8, |config| config.max_handshakes = 8];
    for limit in limits {
        let mut configs = Configs::new();
        limit(&mut configs.server);
        let (mut pair, mut admitted) = (configs.start(), Vec::new());
        for _ in 0..8 {
            pair.run_until(|it| it.server.connection.is_some() || it.client().error().is_some());
            admitted.extend(pair.server.connection.take());
            pair.dial(configs.client.clone());
        }
        assert_eq!(admitted.len(), 6);
        admitted.pop();
        pair.dial(configs.client.clone());
        pair.settle();
        assert!(pair.client().is_confirmed());
    }
}

#[test]
fn every_id_that_a_client_sends_to_names_the_server() {
    for (version, id_len) in VERSIONS.into_iter().zip([1, 6, 15]) {
        let mut configs = Configs::only(version);
        configs.server.retry_above = 0;
        let balancer = QuicLb::new(3, &[0xab; 15][..id_len], 4).unwrap();
        let secrets = Secrets::from([1; 32]);
        let mut pair = configs.start();
        pair.server = server_with(&configs, &secrets, |it| it.quic_lb = Some(balancer.clone()));
        pair.run_until(|pair| pair.client().stats().retried);
        pair.filter = Box::new(move |datagram| {
            let id = &datagram.data[if datagram.data[0] < 0x80 { 1 } else { 6 }..];
            assert!(datagram.sender == Side::Server || (id[0] >> 5, id[id_len]) == (3, 0xab));
            true
        });
        pair.settle();
        assert!(pair.client().rotate_connection_id());
        pair.transfer(Side::Client, 100_000);
    }
}

#[test]
fn one_shard_owns_a_first_flight_and_all_share_the_limits() {
    let mut configs = Configs::new();
    configs.server.max_connections = 3;
    let mut shards = Endpoint::shards(&EndpointConfig::default(), Some(configs.server.clone()), 4);
    let mut accepted = Vec::new();
    for _ in 0..8 {
        let mut pair = configs.start();
        let Datagram { from, to, data, .. } = pair.collect(Side::Client).remove(0);
        let (route, mut owners) = (Route { local: to, remote: from }, Vec::new());
        for (index, shard) in shards.iter_mut().enumerate() {
            let mut copy = data.clone();
            let mut batch = Batch::new(route, None, &mut copy, data.len());
            owners.push(match shard.triage(pair.now, &mut batch).unwrap() {
                Dispatch::Forward(owner, _) => owner,
                Dispatch::Postpone(mut batch) => {
                    if let Some(Dispatch::Accept(it)) = shard.dispatch(pair.now, &mut batch) {
                        accepted.push(it);
                    }
                    index
                }
                other => panic!("{other:?}"),
            });
        }
        assert_eq!(owners, [owners[0]; 4]);
    }
    let stats = shards[0].stats();
    assert_eq!((accepted.len(), stats.handshakes, stats.refusals), (3, 3, 5));
    assert_eq!(stats.forwarded_datagrams, 8 * 3);
}

#[test]
fn a_reset_token_of_zeros_does_not_draw_padded_first_flights() {
    let configs = Configs::new();
    let mut pair = configs.connect();
    let (id, reset_token) = ([7; 8].into(), [0; 16]);
    let frame = Frame::NewConnectionId { sequence: 9, retire_prior_to: 9, id, reset_token };
    pair.inject(Side::Client, frame);
    assert_eq!(pair.server().error(), None);

    let Datagram { from, to, mut data, .. } = configs.start().collect(Side::Client).remove(0);
    data.extend([0; 16]);
    let (route, size) = (Route { local: to, remote: from }, data.len());
    let mut batch = Batch::new(route, None, &mut data, size);
    let dispatch = pair.server.endpoint.dispatch(pair.now, &mut batch);
    assert!(matches!(dispatch, Some(Dispatch::Accept(_))));
}

/// Sends `len` bytes that the server does not read, and waits until its streams count as idle.
fn upload(pair: &mut Pair, len: usize) -> StreamId {
    let id = pair.open_with(Side::Client, Dir::Uni, &content(len));
    pair.run(Duration::from_secs(3));
    id
}

#[test]
fn beyond_the_limit_those_who_hold_more_than_their_share_are_closed() {
    let mut configs = Configs::new();
    configs.server.max_buffer_memory = 8 << 20;
    let mut endpoint = End::new(Some(configs.server.clone())).endpoint;
    let mut lend = |pair: &mut Pair| std::mem::swap(&mut pair.server.endpoint, &mut endpoint);
    // All are admitted while the server is empty.
    let mut pairs = [(); 16].map(|()| {
        let mut pair = configs.start();
        lend(&mut pair);
        pair.settle();
        lend(&mut pair);
        pair
    });
    let sizes = [[800_000; 15].as_slice(), &[70_000]].concat();
    let mut faults = Vec::new();
    for (pair, len) in pairs.iter_mut().zip(sizes) {
        lend(pair);
        upload(pair, len);
        faults.push(pair.fault(Side::Server));
        lend(pair);
    }
    let closed = Some(ErrorCode::INTERNAL_ERROR);
    assert_eq!(
        (&faults[..8], &faults[12..]),
        (&[None; 8][..], &[closed, closed, closed, None][..])
    );
    assert!(endpoint.stats().buffer_memory < 10 << 20);
}

#[test]
fn unread_datagrams_count_as_buffers() {
    let mut pair = Configs::new().connect();
    (0..50).for_each(|_| pair.client().send_datagram(content(1000)).unwrap());
    pair.settle();
    assert!(pair.server.endpoint.stats().buffer_memory >= 50_000);
}

#[test]
fn a_late_read_has_the_driver_count_again() {
    let mut pair = Configs::new().connect();
    let id = upload(&mut pair, 100_000);
    assert!(!pair.server().needs_polling());
    while let Ok(Some(_)) = pair.server().recv_stream(id).read(usize::MAX) {}
    assert!(pair.server().needs_polling());
    assert!(pair.collect(Side::Server).is_empty() && !pair.server().needs_polling());
    assert_eq!(pair.server.endpoint.stats().buffer_memory, 0);
}

#[test]
fn full_buffers_bring_retry_and_then_a_wait_and_are_given_back() {
    for (unread, waits) in [(3_100_000, false), (4_000_000, true)] {
        let mut configs = Configs::new().transport(|it| it.stream_window = Window::fixed(4 << 20));
        configs.server.max_buffer_memory = 4_000_000;
        let mut pair = configs.connect();
        let (id, mut left) = (pair.client().open(Dir::Uni).unwrap(), [content(unread)]);
        pair.run_until(|pair| {
            _ = pair.client().send_stream(id).write_chunks(&mut left);
            left[0].is_empty()
        });
        pair.run(Duration::from_secs(3));
        assert!(pair.server.endpoint.stats().buffer_memory >= unread);
        // The connection still moves, through a small send buffer.
        pair.transfer(Side::Server, 200_000);

        let mut stranger =
            Configs { client: ClientConfig::new(configs.client.tls), ..configs }.start();
        std::mem::swap(&mut stranger.server.endpoint, &mut pair.server.endpoint);
        stranger.run(Duration::from_secs(2));
        assert_eq!(stranger.client().is_confirmed(), !waits);
        assert_eq!(stranger.client().stats().retried, !waits);
        std::mem::swap(&mut stranger.server.endpoint, &mut pair.server.endpoint);

        while let Ok(Some(_)) = pair.server().recv_stream(id).read(usize::MAX) {}
        pair.run(Duration::from_secs(3));
        assert_eq!(pair.server.endpoint.stats().buffer_memory, 0);

        std::mem::swap(&mut stranger.server.endpoint, &mut pair.server.endpoint);
        stranger.run(Duration::from_secs(3));
        assert!(stranger.client().is_confirmed() && stranger.client().error().is_none());
    }
}

#[test]
fn a_send_buffer_gets_only_a_share_of_the_servers_memory() {
    let mut configs = Configs::new();
    configs.server.max_buffer_memory = 4 << 20;
    let mut pair = configs.connect();
    let id = pair.server().open(Dir::Uni).unwrap();
    assert_eq!(pair.server().send_stream(id).write(&content(1 << 20)), Ok((3 << 20) / 8));
}
