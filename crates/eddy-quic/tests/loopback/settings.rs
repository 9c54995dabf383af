//! What an application changes or derives on a live connection.

use crate::*;

#[tokio::test]
async fn the_peer_opens_as_many_streams_as_it_is_now_allowed() {
    let (client, server) = connect(|it| (it.max_bidi_streams, it.max_uni_streams) = (0, 1)).await;
    let _first = client.open_uni().await.unwrap();
    assert!(cancel(client.open_uni()).await.is_none() && cancel(client.open_bi()).await.is_none());
    server.set_max_concurrent_bi_streams(1);
    server.set_max_concurrent_uni_streams(2);
    let _more = tokio::try_join!(client.open_uni(), client.open_bi()).unwrap();
    assert!(cancel(client.open_uni()).await.is_none() && cancel(client.open_bi()).await.is_none());
}

#[tokio::test]
async fn a_small_raise_is_announced_although_the_peer_has_used_no_stream() {
    let (client, server) = connect(|it| it.max_uni_streams = 100).await;
    server.set_max_concurrent_uni_streams(101);
    let mut streams = Vec::new();
    while streams.len() < 101 {
        streams.push(client.open_uni().await.unwrap());
    }
    assert!(cancel(client.open_uni()).await.is_none());
}

#[tokio::test]
async fn a_larger_receive_window_lets_a_blocked_writer_go_on() {
    let (client, server) = connect(|it| it.connection_window = Window::fixed(20_000)).await;
    let (mut send, mut chunks) = (client.open_uni().await.unwrap(), [content(200_000)]);
    assert_eq!(send.write_chunks(&mut chunks).await, Ok(20_000));
    let mut recv = server.accept_uni().await.unwrap();
    server.set_receive_window(Window::fixed(200_000));
    send.finish_with(&mut chunks).await.unwrap();
    client.delivered().await.unwrap();
    server.set_receive_window(Window::fixed(20_000));
    assert!(recv.read_to_end(200_000).await.unwrap() == content(200_000));

    let mut send = client.open_uni().await.unwrap();
    assert!(send.write_chunks(&mut [content(200_000)]).await.unwrap() <= 20_000);
}

#[tokio::test]
async fn the_send_window_limits_what_a_write_takes() {
    let (client, _server) = connect(|_| {}).await;
    client.set_send_window(40_000);
    let mut send = client.open_uni().await.unwrap();
    assert!(send.write_chunks(&mut [content(200_000)]).await.unwrap() <= 40_000);
}

#[tokio::test]
async fn a_datagram_that_does_not_wait_displaces_the_oldest() {
    let (client, server) = connect(|it| it.datagram_buffer = 4000).await;
    let room = client.datagram_send_buffer_space();
    for number in 0..100 {
        client.send_datagram_now(vec![number; 1000].into()).unwrap();
    }
    assert!(room > 3000 && client.datagram_send_buffer_space() == 0);
    for number in 96..100 {
        assert_eq!(server.read_datagram().await.unwrap()[0], number);
    }
    assert!(matches!(client.send_datagram_now(content(2000)), Err(SendDatagramError::TooLarge(_))));
}

/// The client's is rustls's own, and the server's is derived by Eddy.
#[tokio::test]
async fn both_ends_export_the_same_keying_material_under_every_cipher_suite() {
    for suite in
        rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES.iter().filter(|it| it.tls13().is_some())
    {
        let (client, mut server) = configs(|_| {});
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.cipher_suites.sort_by_key(|it| it != suite);
        let mut tls = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(server.tls.cert_resolver.clone());
        (tls.ignore_client_order, tls.alpn_protocols) = (true, vec!["test".into()]);
        server.tls = tls.into();
        let (client, server) = Ends::new((client, server)).connect().await;
        assert_eq!(server.cipher_suite(), Some(suite.suite()));
        let export = |end: &Connection, len, label: &[u8], context: &[u8]| {
            let mut output = vec![0; len];
            end.export_keying_material(&mut output, label, context).map(|()| output)
        };
        for (len, label) in [(1, &[][..]), (32, b"label"), (8160, &[b'x'; 249])] {
            assert_eq!(
                export(&client, len, label, b"a").unwrap(),
                export(&server, len, label, b"a").unwrap()
            );
        }
        assert_ne!(export(&server, 32, b"label", b"a"), export(&server, 32, b"label", b"b"));
        for (len, label) in [(0, &[][..]), (8161, b""), (32, &[b'x'; 250])] {
            assert_eq!(
                export(&server, len, label, b""),
                Err(ExportKeyingMaterialError::InvalidLength)
            );
        }
    }
}
