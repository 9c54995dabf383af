use crate::*;

#[tokio::test]
async fn one_server_serves_ipv4_and_ipv6_without_gso() {
    let (config, server) = configs(|_| {});
    let both = || Endpoint::builder().gso(false).bind(address(LOOPBACK)).bind(address("[::1]:0"));
    let ends = Ends {
        client: both().build().unwrap(),
        server: both().server_config(server).build().unwrap(),
        config,
    };
    for to in ends.server.local_addrs() {
        let (client, server) = ends.connect_to(to).await;
        transfer(&server, &client, 500_000).await;
        assert_eq!(server.remote_address().is_ipv6(), to.is_ipv6());
    }
}

/// A client takes packets only from the address that it spoke to.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_wildcard_socket_answers_from_the_address_spoken_to() {
    let one = Endpoint::builder();
    let steered = one.clone().workers(Workers::new(4).unwrap());
    let builders = [one, steered.clone().kernel_steering(false), steered];
    let cases = builders.iter().flat_map(|builder| [(builder, "0.0.0.0:0"), (builder, "[::]:0")]);
    for (builder, wildcard) in cases {
        let (config, mut server) = configs(|_| {});
        server.retry_above = 0;
        let server = builder.clone().server_config(server).bind(address(wildcard)).build().unwrap();
        let ends = Ends { client: Endpoint::client(address(wildcard)).unwrap(), server, config };
        let to = SocketAddr::new([127, 0, 0, 77].into(), ends.server.local_addr().unwrap().port());
        let (client, server) = ends.connect_to(to).await;
        transfer(&server, &client, 100_000).await;
        assert!(client.stats().retried);
        let stranger = tokio::net::UdpSocket::bind(LOOPBACK).await.unwrap();
        stranger.send_to(&[0x40; 99], to).await.unwrap();
        assert_eq!(stranger.recv_from(&mut [0; 99]).await.unwrap(), (43, to), "a stateless reset");
        assert_eq!(server.stats().paths[0].local, to);
        assert_eq!(client.stats().paths[0].local, server.remote_address());
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn ecn_marks_survive_batching() {
    let (client, server) = connect(|_| {}).await;
    transfer(&server, &client, 2_000_000).await;
    assert!(server.stats().paths[0].ecn);
}

#[tokio::test]
async fn tiny_socket_buffers_only_slow_a_transfer() {
    let (config, server) = configs(|_| {});
    let tiny = || Endpoint::builder().socket_buffer(4096).bind(address(LOOPBACK));
    let ends = Ends {
        client: tiny().build().unwrap(),
        server: tiny().server_config(server).build().unwrap(),
        config,
    };
    let (client, server) = ends.connect().await;
    transfer(&server, &client, 500_000).await;
}

#[tokio::test]
async fn bad_addresses_get_clear_errors() {
    let ends = Ends::new(configs(|_| {}));
    let taken = ends.server.local_addr().unwrap();
    let error = Endpoint::client(taken).unwrap_err();
    assert!(
        error.kind() == std::io::ErrorKind::AddrInUse
            && error.to_string().contains(&taken.to_string())
    );

    let connect = |to, name| ends.client.connect_with(ends.config.clone(), to, name).unwrap_err();
    for to in ["[::1]:9", "127.0.0.1:0", "0.0.0.0:9"].map(address) {
        assert_eq!(connect(to, "localhost"), ConnectError::InvalidRemoteAddress(to));
    }
    assert_eq!(connect(taken, "no name"), ConnectError::InvalidServerName("no name".into()));
    assert_eq!(
        ends.client.connect(taken, "localhost").unwrap_err(),
        ConnectError::NoDefaultClientConfig
    );
}

#[tokio::test]
async fn bursts_arrive_without_batched_receiving() {
    let (config, server) = configs(|_| {});
    let unbatched = || Endpoint::builder().batched_receive(false).bind(address(LOOPBACK));
    let ends = Ends {
        client: unbatched().build().unwrap(),
        server: unbatched().server_config(server).build().unwrap(),
        config,
    };
    let (client, server) = ends.connect_to(ends.server.local_addr().unwrap()).await;
    transfer(&server, &client, 500_000).await;
}

/// No GSO, no `recvmmsg` and no steering: all that a system other than Linux does.
#[tokio::test]
async fn the_portable_socket_calls_carry_data_to_every_worker() {
    let (config, server) = configs(|_| {});
    let portable = Endpoint::builder().gso(false).batched_receive(false).kernel_steering(false);
    let portable = portable.bind(address(LOOPBACK));
    let server = portable.clone().server_config(server).workers(Workers::new(2).unwrap());
    let ends = Ends { client: portable.build().unwrap(), server: server.build().unwrap(), config };
    // A connection's worker is drawn at random.
    for _ in 0..40 {
        let (client, server) = ends.connect().await;
        let before = ends.server.stats().forwarded_datagrams;
        transfer(&client, &server, 200_000).await;
        transfer(&server, &client, 200_000).await;
        if ends.server.stats().forwarded_datagrams > before + 100 {
            return;
        }
    }
    panic!("the second worker had no connection");
}

/// Other systems ignore the name, and give the socket that `bind` does.
#[tokio::test]
async fn a_connection_moves_to_a_socket_with_or_without_an_interface() {
    let ends = Ends::new(configs(|_| {}));
    let tied = ends.client.bind_to_interface(address(LOOPBACK), "lo").unwrap();
    for local in [tied, ends.client.bind(address(LOOPBACK)).unwrap()] {
        let (client, server) = ends.connect().await;
        transfer(&server, &client, 10_000).await;
        client.migrate(local).unwrap();
        transfer(&client, &server, 100_000).await;
        assert_eq!(server.remote_address(), local);
    }
}
