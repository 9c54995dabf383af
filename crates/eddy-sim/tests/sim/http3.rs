//! What an HTTP/3 session tells its application beside requests.

use std::time::Duration;

use bytes::Bytes;
use eddy_sim::h3::session::{Event, RequestError, Session};
use eddy_sim::h3::{Config, ConnectProtocol, Part};
use eddy_sim::http3::{Handler, Http3};
use eddy_sim::quic::{Dir, SendDatagramError, Version};
use eddy_sim::{Context, Link, NodeId};

use crate::pair::{MBIT, Pair, ms};

/// Opens one tunnel once the settings are known. The server sends a datagram in it, and the client
/// answers. Both note all that happens.
#[derive(Default)]
struct Probe {
    is_client: bool,
    sent: Option<Result<(), SendDatagramError>>,
    datagrams: Vec<Bytes>,
    unknown: Vec<(u64, Bytes)>,
    table_capacity: Option<u64>,
}

impl Handler for Probe {
    fn on_event(
        &mut self,
        session: &mut Session,
        cx: &mut Context<'_>,
        event: Event,
    ) -> Result<(), RequestError> {
        let (now, quic) = (cx.now(), &mut *cx.connection);
        match event {
            Event::Settings if self.is_client => {
                self.table_capacity = session.peer_setting(0x01);
                let request =
                    http::Request::connect("https://a/").extension(ConnectProtocol::CONNECT_UDP);
                session.send_request(quic, &request.body(()).unwrap().into_parts().0)?;
                let id = quic.open(Dir::Uni).unwrap();
                quic.send_stream(id).write(b"\x40\x54rest").unwrap();
            }
            Event::Request(id) | Event::Readable(id) => match session.read(quic, now, id)? {
                Some(Part::Request(head)) => {
                    session.admit_tunnel(quic, now, id, &head)?;
                    session.accept_tunnel(
                        quic,
                        now,
                        id,
                        &http::Response::new(()).into_parts().0,
                    )?;
                    self.sent = Some(session.send_datagram(quic, id, b"ping"));
                }
                Some(Part::Response(head)) => session.establish_tunnel(quic, now, id, &head)?,
                other => panic!("{other:?}"),
            },
            Event::Datagram(id) => {
                self.datagrams.extend(std::iter::from_fn(|| session.recv_datagram(quic, id)));
                if self.is_client {
                    self.sent = Some(session.send_datagram(quic, id, b"pong"));
                }
            }
            Event::UnknownStream(id, kind) => {
                self.unknown.push((kind, quic.recv_stream(id).read(100).unwrap().unwrap()));
            }
            _ => {}
        }
        Ok(())
    }
}

fn connect(datagrams: [bool; 2]) -> (Pair, [NodeId; 2]) {
    let mut pair = Pair::new(Version::Reverso, Link::new(10 * MBIT, ms(10)));
    let end = move |is_client: bool| {
        let mut config = Config::default();
        config.datagrams = datagrams[usize::from(!is_client)];
        config.extended_connect = true;
        Http3::new(Probe { is_client, ..Probe::default() }, config)
    };
    pair.sim.listen(pair.server_host, pair.server.clone(), move || end(false));
    let client =
        pair.sim.connect(pair.client_address, pair.server_address, pair.client.clone(), end(true));
    pair.sim.run_for(Duration::from_secs(1)).unwrap();
    let server = pair.sim.accepted(pair.server_host)[0];
    (pair, [client, server])
}

fn probe(pair: &Pair, node: NodeId) -> &Probe {
    &pair.sim.application::<Http3<Probe>>(node).handler
}

#[test]
fn settings_datagrams_and_unknown_streams_reach_the_application() {
    let (pair, nodes) = connect([true, true]);
    let [client, server] = nodes.map(|node| probe(&pair, node));
    assert_eq!(client.table_capacity, Some(4096));
    assert_eq!(
        (&client.datagrams[..], &server.datagrams[..]),
        (&["ping".into()][..], &["pong".into()][..])
    );
    assert_eq!(server.unknown, [(0x54, "rest".into())]);
}

#[test]
fn datagrams_need_the_setting_at_both_ends() {
    for offers in [[true, false], [false, true]] {
        let (pair, [_, server]) = connect(offers);
        assert_eq!(probe(&pair, server).sent, Some(Err(SendDatagramError::Unsupported)));
    }
}
