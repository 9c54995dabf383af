//! Sockets that were bound beforehand, and the connection that a handler reaches.

use std::convert::Infallible;
use std::net::{TcpListener, UdpSocket};

use eddy_http::{Peer, RequestBody, Server};
use http::{Request, Response, Version};

use super::visitor::{Target, VERSIONS, bind, config, text};
use crate::setup::{get, run};

#[test]
fn given_sockets_are_served_and_a_handler_reaches_its_quic_connection() {
    run(async {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (on_tcp, on_udp) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
        let server = Server::builder(config()).listener(tcp).socket(udp).build().unwrap();
        tokio::spawn(server.serve(tower::service_fn(async |request: Request<RequestBody>| {
            let quic = request.extensions().get::<Peer>().unwrap().quic();
            let has_read = quic.map(|quic| quic.stats().stream_bytes_received > 0);
            Ok::<_, Infallible>(Response::new(format!("{has_read:?}")))
        })));
        for version in VERSIONS {
            let (address, expected) =
                if version == Version::HTTP_3 { (on_udp, "Some(true)") } else { (on_tcp, "None") };
            let target = Target { address, ..bind(config()).1 };
            let response = target.send(version, get()).await;
            let alt_svc = format!(r#"h3=":{}"; ma=86400"#, on_udp.port());
            assert_eq!(response.as_ref().unwrap().headers()["alt-svc"], alt_svc);
            assert_eq!(text(response).await.unwrap(), expected);
        }
    });
}

#[test]
fn the_extensions_of_a_response_may_use_the_connection_when_they_are_dropped() {
    #[derive(Clone)]
    struct Guard(Peer);
    impl Drop for Guard {
        fn drop(&mut self) {
            _ = self.0.quic().map(|quic| quic.rtt());
        }
    }
    run(async {
        let (server, target) = bind(config());
        tokio::spawn(server.serve(tower::service_fn(async |request: Request<RequestBody>| {
            let guard = Guard(request.extensions().get::<Peer>().unwrap().clone());
            Response::builder().extension(guard).body(String::from("done"))
        })));
        assert_eq!(text(target.send(Version::HTTP_3, get()).await).await.unwrap(), "done");
    });
}
