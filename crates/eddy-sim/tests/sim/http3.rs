//! What an HTTP/3 session tells its application beside requests.

use std::time::Duration;

use bytes::Bytes;
use eddy_sim::h3::session::{Event, RequestError, Session};
use eddy_sim::h3::{Code, Config};
use eddy_sim::http3::{Handler, Http3};
use eddy_sim::quic::{ConnectionError, Dir, SendDatagramError, Version};
use eddy_sim::{Context, Link, NodeId};

use crate::pair::{MBIT, Pair, ms};

/// Opens one request, on which it sends a datagram once the settings are known. Echoes datagrams
/// on a server, and notes all that happens.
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
                let head = http::Request::post("https://a/").body(()).unwrap().into_parts().0;
                session.send_request(quic, &head)?;
                let id = quic.open(Dir::Uni).unwrap();
                quic.send_stream(id).write(b"\x40\x54rest").unwrap();
            }
            Event::Request(id) => self.sent = Some(session.send_datagram(quic, id, b"ping")),
            Event::Datagram => {
                while let Some((id, datagram)) = session.recv_datagram(quic, now) {
                    if self.is_client {
                        self.sent = Some(session.send_datagram(quic, id, b"pong"));
                    }
                    self.datagrams.push(datagram);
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

#[test]
fn a_datagram_for_no_request_is_dropped_and_a_malformed_one_closes_the_connection() {
    for (datagram, is_malformed) in [(&b"\x09late"[..], false), (b"", true), (&[0xff; 8], true)] {
        let (mut pair, [client, server]) = connect([true, true]);
        pair.sim.act(client, |cx| cx.connection.send_datagram(datagram.into()).unwrap());
        pair.sim.run_for(ms(100)).unwrap();
        let code = match pair.sim.connection(client).error() {
            Some(ConnectionError::PeerApplication { code, .. }) => Some(Code(code.into_inner())),
            _ => None,
        };
        assert_eq!(code, is_malformed.then_some(Code::H3_DATAGRAM_ERROR));
        assert_eq!(probe(&pair, server).datagrams.len(), 1);
    }
}
