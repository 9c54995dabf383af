//! A session whose peer is a bare QUIC connection, on which a test or a fuzzer writes any bytes.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddy_core::{
    Batch, ClientConfig, Connection as Quic, Dir, Dispatch, Endpoint, EndpointConfig, Route,
    ServerConfig, StreamId, TransportConfig, rustls,
};
use http::{Request, Response, request, response};

use super::{Event, Session};
use crate::{Config, ConnectProtocol, Connection, CriticalStream, MessageWriter, Role};

static CONFIGS: LazyLock<(ClientConfig, ServerConfig)> = LazyLock::new(|| {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let certificate =
        rcgen::CertificateParams::new(["a".into()]).unwrap().self_signed(&key).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let client = rustls::ClientConfig::builder_with_provider(provider.clone());
    let client = client.with_safe_default_protocol_versions().unwrap();
    let mut client = client.with_root_certificates(roots).with_no_client_auth();
    client.resumption = rustls::client::Resumption::disabled();
    let server = rustls::ServerConfig::builder_with_provider(provider);
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let server = server.with_single_cert(vec![certificate.into()], key.into()).unwrap();
    (ClientConfig::new(client), ServerConfig::new(server))
});

pub(crate) fn connect_request(protocol: ConnectProtocol) -> request::Parts {
    Request::connect("https://a/").extension(protocol).body(()).unwrap().into_parts().0
}

pub(crate) fn response(status: u16) -> response::Parts {
    Response::builder().status(status).body(()).unwrap().into_parts().0
}

pub(crate) struct RawPeer {
    pub(crate) now: Instant,
    pub(crate) session: Session,
    /// The session's connection.
    pub(crate) quic: Quic,
    pub(crate) events: Vec<Event>,
    pub(crate) peer: Quic,
    /// Encodes the peer's settings and heads.
    peer_h3: Connection,
}

/// Returns whether `sender` had anything to send.
fn carry(sender: &mut Quic, now: Instant, mut deliver: impl FnMut(Batch<'_>)) -> bool {
    let (mut buffer, mut has_sent) = ([0; 1 << 14], false);
    sender.handle_timeout(now);
    while let Some(sent) = sender.poll_transmit(now, 64, &mut buffer) {
        let route = Route { local: sent.route.remote, remote: sent.route.local };
        deliver(Batch::new(route, sent.ecn, &mut buffer[..sent.len], sent.segment_size));
        has_sent = true;
    }
    has_sent
}

impl RawPeer {
    /// The session has this `role`, and both ends offer WebTransport. The peer has yet to say so.
    pub(crate) fn new(role: Role, transport: TransportConfig) -> Self {
        let ((mut client, mut server), now) = (CONFIGS.clone(), Instant::now());
        (client.transport, server.transport) = (transport.clone().into(), transport.into());
        let route = Route { local: ([192, 0, 2, 1], 1).into(), remote: ([192, 0, 2, 2], 2).into() };
        let mut config = EndpointConfig::default();
        config.seed = Some(1);
        let mut client = Endpoint::new(&config, None).connect(now, client, route, "a").unwrap();
        let (mut listener, mut server) = (Endpoint::new(&config, Some(server)), None::<Quic>);
        carry(&mut client, now, |mut batch| {
            while let Some(dispatch) = listener.dispatch(now, &mut batch) {
                match (dispatch, &mut server) {
                    (Dispatch::Accept(new), _) => server = Some(new),
                    (Dispatch::Deliver(_, batch), Some(known)) => known.handle_batch(now, batch),
                    _ => {}
                }
            }
        });
        let (mut quic, peer, peer_role) = match role {
            Role::Server => (server.unwrap(), client, Role::Client),
            Role::Client => (client, server.unwrap(), Role::Server),
        };
        let config = Config { webtransport: true, ..Config::default() };
        let (session, peer_h3) =
            (Session::new(&mut quic, now, &config), Connection::new(peer_role, &config));
        let mut pair = Self { now, session, quic, events: Vec::new(), peer, peer_h3 };
        pair.settle();
        assert!(pair.quic.is_confirmed() && pair.peer.is_confirmed());
        pair
    }

    /// Runs until neither end has anything to send.
    pub(crate) fn settle(&mut self) {
        let mut quiet_rounds = 0;
        while quiet_rounds < 4 {
            self.now += Duration::from_millis(10);
            let now = self.now;
            let peer_sent = carry(&mut self.peer, now, |batch| self.quic.handle_batch(now, batch));
            while let Some(event) = self.quic.poll_event() {
                self.session.handle_event(&mut self.quic, now, event);
            }
            while self.session.resume(&mut self.quic, now) {}
            self.events.extend(std::iter::from_fn(|| self.session.poll_event()));
            let sent = carry(&mut self.quic, now, |batch| self.peer.handle_batch(now, batch));
            while self.peer.poll_event().is_some() {}
            quiet_rounds = if sent || peer_sent { 0 } else { quiet_rounds + 1 };
        }
    }

    /// Has the peer open a stream, and write to it.
    pub(crate) fn open(&mut self, dir: Dir, bytes: &[u8]) -> Option<StreamId> {
        let id = self.peer.open(dir)?;
        self.write(id, bytes);
        Some(id)
    }

    pub(crate) fn write(&mut self, id: StreamId, bytes: &[u8]) {
        _ = self.peer.send_stream(id).write(bytes);
    }

    pub(crate) fn send_settings(&mut self) {
        if let Some(settings) = self.peer_h3.poll_transmit(CriticalStream::Control) {
            self.open(Dir::Uni, &settings);
        }
    }

    pub(crate) fn encode_request(&mut self, head: &request::Parts) -> Bytes {
        MessageWriter::new(0).request(head, &mut self.peer_h3).unwrap()
    }

    pub(crate) fn encode_response(&mut self, status: u16) -> Bytes {
        MessageWriter::new(0)
            .response(&response(status), &http::Method::CONNECT, &mut self.peer_h3)
            .unwrap()
    }
}
