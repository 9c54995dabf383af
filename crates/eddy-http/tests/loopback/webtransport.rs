//! WebTransport between Eddy's client and an axum router.

use axum::Router;
use axum::routing::{any, connect, get};
use bytes::Bytes;
use eddy_http::webtransport::{Draft, SendDatagramError, Session, Upgrade, offer_protocols};
use eddy_http::{Code, Server, TunnelEnd, TunnelError};
use eddy_quic::{ReadError, VarInt, Version, WriteError};
use http::{Request, StatusCode};
use tokio::sync::{mpsc, oneshot};

use crate::setup::{Site, content, run};

/// A server that hands its sessions to the test.
struct Lobby {
    site: Site,
    sessions: mpsc::UnboundedReceiver<Session>,
    shutdown: Option<oneshot::Sender<()>>,
}

impl Lobby {
    fn new() -> Self {
        let (sender, sessions) = mpsc::unbounded_channel();
        let route = |adjust: fn(Upgrade) -> Upgrade| {
            let sender = sender.clone();
            connect(async move |it| adjust(it).on_upgrade(async move |it| sender.send(it)))
        };
        let app = Router::new()
            .route("/", route(|upgrade| upgrade.protocols(&["chat-1", "chat-2"])))
            .route("/friends", route(|upgrade| upgrade.allow_origin("https://Friend.example:443/")))
            .route("/public", route(Upgrade::allow_any_origin))
            .route("/closed", connect(async |_: Upgrade| StatusCode::UNAUTHORIZED))
            .route("/any", any("for any method"))
            .route("/page", get("a page"));
        let (site, (shutdown, signal)) = (Site::new(), oneshot::channel());
        let server = Server::new(site.endpoint.clone()).webtransport(true);
        tokio::spawn(server.serve_until(app, async { _ = signal.await }));
        Self { site, sessions, shutdown: Some(shutdown) }
    }

    /// The client's end and the server's.
    async fn pair(&mut self) -> (Session, Session) {
        let client = Session::connect(&self.site.connector(), self.site.url("/")).await.unwrap();
        (client, self.sessions.recv().await.unwrap())
    }

    /// The same on a connection that outlasts the session.
    async fn pair_on_own_connection(&mut self) -> (Session, Session) {
        let mut connector = self.site.connector();
        connector.http.webtransport = true;
        let connection = connector.resume("localhost", self.site.address).await.unwrap();
        let request = Request::get(self.site.url("/")).body(()).unwrap();
        (Session::open(&connection, request).await.unwrap(), self.sessions.recv().await.unwrap())
    }

    async fn status(&self, path: &str, origin: Option<&str>) -> u16 {
        let request =
            origin.into_iter().fold(Request::get(self.site.url(path)), |request, origin| {
                request.header("origin", origin)
            });
        match Session::connect_with(&self.site.connector(), request.body(()).unwrap()).await {
            Ok(_) => 200,
            Err(TunnelError::Refused(response)) => response.status().as_u16(),
            Err(error) => panic!("{error}"),
        }
    }
}

fn data(len: usize) -> Bytes {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn peer_closed(code: u32, reason: &str) -> TunnelEnd {
    TunnelEnd::PeerClosed { code, reason: reason.into() }
}

const GONE: VarInt = VarInt::from_u32(Code::WT_SESSION_GONE.0 as u32);

#[test]
fn streams_and_datagrams_go_both_ways() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        assert_eq!([client.draft(), server.draft()], [Draft::Current; 2]);
        for (near, far) in [(&client, &server), (&server, &client)] {
            // More than may be open at once.
            for len in (0..150).map(|index| index * 37) {
                near.open_uni().await.unwrap().finish_with(&mut [data(len)]).await.unwrap();
                assert_eq!(
                    far.accept_uni().await.unwrap().read_to_end(len).await.unwrap(),
                    data(len)
                );
                let (mut send, mut recv) = near.open_bi().await.unwrap();
                let (mut answer, mut request) = far.accept_bi().await.unwrap();
                send.finish_with(&mut ["ping".into()]).await.unwrap();
                assert_eq!(request.read_to_end(4).await.unwrap(), b"ping");
                answer.finish_with(&mut [data(len)]).await.unwrap();
                assert_eq!(recv.read_to_end(len).await.unwrap(), data(len));
            }
            let limit = near.max_datagram_size().unwrap();
            for len in [0, limit] {
                near.send_datagram(data(len)).await.unwrap();
                assert_eq!(far.read_datagram().await.unwrap(), data(len));
            }
            assert_eq!(near.send_datagram_now(data(2000)), Err(SendDatagramError::TooLarge(limit)));
        }
    });
}

#[test]
fn a_large_message_is_read_where_it_was_decrypted() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        let mut send = server.open_uni().await.unwrap();
        let mut recv = client.accept_uni().await.unwrap();
        let (read, written) =
            tokio::join!(recv.read_contiguous(4_000_000), send.write_chunk(data(4_000_000)));
        assert!(written.is_ok() && read.unwrap() == data(4_000_000));
        assert_eq!(client.quic().version(), Version::Reverso);
        assert!(client.quic().stats().stream_bytes_copied < 40_000);

        send.write_all(b"next").await.unwrap();
        assert_eq!(recv.read_unordered(9).await.unwrap().unwrap().offset, 4_000_000);
    });
}

#[test]
fn error_codes_arrive_as_they_were_sent() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        for code in [0, 30, Code::WT_SESSION_GONE.0 as u32, u32::MAX].map(VarInt::from_u32) {
            // The reset overtakes the header, which must arrive all the same.
            let (mut send, mut recv) = client.open_bi().await.unwrap();
            send.reset(code);
            recv.stop(code);
            let (mut send, mut recv) = server.accept_bi().await.unwrap();
            assert_eq!(recv.read_to_end(9).await, Err(ReadError::Reset(code)));
            assert_eq!(send.stopped().await, Ok(Some(code)));
            assert_eq!(send.write(b"x").await, Err(WriteError::Stopped(code)));
        }
        drop(client.open_uni().await.unwrap());
        let read = server.accept_uni().await.unwrap().read_to_end(9).await;
        assert_eq!(read, Err(ReadError::Reset(VarInt::from_u32(0))));
    });
}

#[test]
fn a_close_tells_its_reason_and_ends_the_streams_at_both_ends() {
    run(async {
        let mut lobby = Lobby::new();
        for client_closes in [true, false] {
            let (client, server) = lobby.pair_on_own_connection().await;
            let (near, far) = if client_closes { (client, server) } else { (server, client) };
            let (mut near_send, mut near_recv) = near.open_bi().await.unwrap();
            let (mut far_send, mut far_recv) = far.accept_bi().await.unwrap();
            near.open_uni().await.unwrap().finish_with(&mut ["whole".into()]).await.unwrap();
            let (read, closed) =
                tokio::join!(near_recv.read_chunk(1), near.close_gracefully(7, "adieu ✓"));
            assert_eq!((read, closed), (Err(ReadError::Aborted(GONE)), Ok(())));

            assert_eq!(far.closed().await, peer_closed(7, "adieu ✓"));
            assert_eq!(near.close_reason(), Some(TunnelEnd::LocallyClosed));
            assert_eq!(far_recv.read_chunk(1).await, Err(ReadError::Aborted(GONE)));
            for send in [&mut near_send, &mut far_send] {
                assert_eq!(send.write(b"x").await, Err(WriteError::Aborted(GONE)));
            }
            assert_eq!(far.accept_uni().await.unwrap().read_to_end(9).await.unwrap(), b"whole");
            assert_eq!(far.open_uni().await.err(), Some(peer_closed(7, "adieu ✓")));
            assert!(matches!(far.send_datagram(data(1)).await, Err(SendDatagramError::Closed(_))));
        }
    });
}

#[test]
fn a_dropped_session_delivers_what_was_finished() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        let mut send = server.open_uni().await.unwrap();
        drop(server);
        tokio::spawn(async move { send.finish_with(&mut [data(3_000_000)]).await });
        let read = client.accept_uni().await.unwrap().read_to_end(usize::MAX).await;
        assert!(read.unwrap() == data(3_000_000));
        assert_eq!(client.closed().await, peer_closed(0, ""));
    });
}

#[test]
fn only_allowed_origins_and_willing_routes_get_a_session() {
    run(async {
        let mut lobby = Lobby::new();
        let own = lobby.site.url("");
        let (other_scheme, friend) = (own.replace("https", "http"), "https://friend.example");
        for origin in
            [friend, "https://localhost", &other_scheme, "null", "", &format!("{own}.evil.example")]
        {
            assert_eq!(lobby.status("/", Some(origin)).await, 403, "{origin}");
        }
        assert_eq!(lobby.status("/friends", Some("https://friend.example:8443")).await, 403);
        for (path, status) in [("/closed", 401), ("/any", 405), ("/page", 405), ("/none", 404)] {
            assert_eq!(lobby.status(path, None).await, status, "{path}");
        }
        assert!(lobby.sessions.is_empty());
        for (path, origin) in
            [("/", None), ("/", Some(&*own)), ("/friends", Some(friend)), ("/public", Some("null"))]
        {
            assert_eq!(lobby.status(path, origin).await, 200, "{origin:?}");
            let session = lobby.sessions.recv().await.unwrap();
            assert_eq!(session.peer_headers().get("origin").map(|it| it.to_str().unwrap()), origin);
        }
    });
}

#[test]
fn a_connection_has_one_session_at_a_time_beside_its_requests() {
    run(async {
        let mut lobby = Lobby::new();
        let (first, _server) = lobby.pair_on_own_connection().await;
        let connection = first.connection().unwrap();
        let request = |path| Request::get(lobby.site.url(path)).body(()).unwrap();
        let page = connection.send(request("/page").map(|()| String::new())).await;
        assert_eq!(content(page).await.unwrap(), "a page");
        let refused = Session::open(connection, request("/")).await.unwrap_err();
        assert_eq!(refused.to_string(), "the connection has a WebTransport session already");

        first.close_gracefully(0, "").await.unwrap();
        let mut offer = request("/");
        offer_protocols(offer.headers_mut(), &["mail", "chat-2", "chat-1"]).unwrap();
        let client = Session::open(connection, offer).await.unwrap();
        let server = lobby.sessions.recv().await.unwrap();
        assert_eq!(
            [&client, &server, &first].map(Session::protocol),
            [Some("chat-2"), Some("chat-2"), None]
        );

        let [own, peers, firsts] = [&client, &server, &first].map(|session| {
            let mut key = [0; 16];
            session.export_keying_material(&mut key, b"label", b"context").map(|()| key).unwrap()
        });
        assert!(own == peers && own != firsts);
    });
}

#[test]
fn a_drain_and_a_shutdown_are_announced_while_the_session_goes_on() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        client.drain();
        server.draining().await.unwrap();

        let (client, server) = lobby.pair().await;
        lobby.shutdown.take();
        tokio::try_join!(client.draining(), server.draining()).unwrap();
        client.open_uni().await.unwrap().finish_with(&mut ["last".into()]).await.unwrap();
        assert_eq!(server.accept_uni().await.unwrap().read_to_end(9).await.unwrap(), b"last");

        server.quic().close(VarInt::from_u32(0x100), b"");
        assert!(matches!(client.accept_bi().await, Err(TunnelEnd::Failed(_))));
    });
}

#[test]
fn a_server_without_webtransport_is_named_as_the_cause() {
    run(async {
        let site = Site::serving(crate::setup::echo());
        let error = Session::connect(&site.connector(), site.url("/")).await.unwrap_err();
        assert_eq!(error.to_string(), "WebTransport is not enabled on both ends");
    });
}

#[test]
fn both_ends_of_an_exchange_close_gracefully_and_the_client_ends_its_connection() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        server.open_uni().await.unwrap().finish_with(&mut [data(9)]).await.unwrap();
        client.accept_uni().await.unwrap().read_to_end(9).await.unwrap();
        assert_eq!(client.close_gracefully(1, "done").await, Ok(()));
        assert_eq!(server.close_gracefully(0, "").await, Ok(()));
        assert_eq!(server.closed().await, peer_closed(1, "done"));
        assert!(matches!(
            server.quic().closed().await,
            eddy_quic::ConnectionError::PeerApplication { .. }
        ));
    });
}

#[test]
fn a_handler_that_panics_fails_its_session() {
    run(async {
        let mut lobby = Lobby::new();
        let (client, server) = lobby.pair().await;
        let handler = tokio::spawn(async move {
            let session = server;
            panic!("on purpose, with session {}", session.id());
        });
        assert!(handler.await.is_err());
        assert!(client.closed().await.to_string().contains("INTERNAL_ERROR"));
    });
}
