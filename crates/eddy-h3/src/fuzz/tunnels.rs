//! A whole session with WebTransport and CONNECT-UDP, in either role, against any peer.

use eddy_core::{Dir, StreamId, TransportConfig, VarInt, Window};

use super::capsules::capsule;
use super::input::Input;
use crate::session::Event;
use crate::session::raw_peer::{RawPeer, connect_request, response};
use crate::webtransport::{Draft, UNI_STREAM, stream_header};
use crate::{Code, ConnectProtocol, Part, Role, frame, varint};

/// Nothing may panic or hang, and a connection that ends leaves no tunnel open or in memory.
pub fn tunnels(data: &[u8]) {
    let input = &mut Input(data);
    let mut transport = TransportConfig::default();
    transport.stream_window = Window::fixed(input.pick(&[1 << 16, 1 << 16, 2, 90]));
    let mut run = Run {
        pair: RawPeer::new(input.pick(&[Role::Server, Role::Client]), transport),
        tunnels: Vec::new(),
    };
    if !input.rarely() {
        run.pair.send_settings();
    }
    while !input.is_empty() {
        match input.below(8) {
            0..4 => run.peer_acts(input),
            4 | 5 => run.application_acts(input),
            _ => run.settle(input),
        }
    }
    let Run { mut pair, tunnels } = run;
    pair.quic.close(pair.now, VarInt::default(), b"");
    pair.settle();
    for id in tunnels {
        assert!(pair.session.tunnel_end(id).is_some());
        pair.session.release_tunnel(&mut pair.quic, id);
    }
    assert!(pair.session.has_no_tunnel());
}

struct Run {
    pair: RawPeer,
    tunnels: Vec<StreamId>,
}

fn any_protocol(input: &mut Input<'_>) -> ConnectProtocol {
    [Draft::Current.protocol(), Draft::Draft02.protocol(), ConnectProtocol::CONNECT_UDP]
        [input.below(3)]
    .clone()
}

/// Mostly one of the first requests.
fn any_stream(input: &mut Input<'_>) -> StreamId {
    let id = if input.below(4) == 0 { input.below(32) } else { 4 + 4 * input.below(2) };
    VarInt::from_u32(id as u32).into()
}

impl Run {
    fn peer_acts(&mut self, input: &mut Input<'_>) {
        let (pair, id, mut wire) = (&mut self.pair, any_stream(input), Vec::new());
        let code = input.pick(&[Code::WT_SESSION_GONE, Code::H3_REQUEST_CANCELLED]);
        let code = VarInt::from_u32(code.0 as u32);
        match input.below(12) {
            0 | 1 if pair.peer.side().is_client() => {
                let head = pair.encode_request(&connect_request(any_protocol(input)));
                pair.open(Dir::Bi, &head);
            }
            0 | 1 => {
                let head = pair.encode_response(input.pick(&[200, 200, 204, 403]));
                pair.write(id, &head);
            }
            2 | 3 => {
                let (dir, signal) =
                    input.pick(&[(Dir::Bi, frame::WT_STREAM), (Dir::Uni, UNI_STREAM)]);
                let header = stream_header(signal, id.into());
                pair.open(dir, &header[..if input.rarely() { input.below(3) } else { 3 }]);
            }
            4 | 5 => {
                frame::put(&mut wire, frame::DATA, &capsule(input));
                pair.write(id, &wire);
            }
            6 => {
                varint::put(&mut wire, u64::from(id) / 4);
                wire.extend(input.bytes(8));
                _ = pair.peer.send_datagram(wire.into());
            }
            7 => pair.write(id, input.bytes(8)),
            8 => _ = pair.peer.send_stream(id).finish(),
            9 => {
                pair.peer.send_stream(id).set_reliable_boundary();
                pair.peer.send_stream(id).reset(code);
            }
            10 => pair.peer.recv_stream(id).stop(code),
            _ => {
                pair.send_settings();
                pair.peer.recv_stream(id).consume(usize::MAX);
            }
        }
    }

    fn application_acts(&mut self, input: &mut Input<'_>) {
        let RawPeer { session, quic, now, .. } = &mut self.pair;
        let (id, dir) = (any_stream(input), input.pick(&[Dir::Bi, Dir::Uni]));
        match input.below(12) {
            0..3 => _ = session.send_request(quic, &connect_request(any_protocol(input))),
            3 => _ = session.open_stream(quic, id, dir),
            4 => _ = session.accept_stream(id, dir).map(|id| quic.recv_stream(id).read(9)),
            5 => _ = session.send_udp(quic, id, &[0; 2000][..input.below(2000)]),
            6 => _ = session.send_datagram(quic, id, input.bytes(8)),
            7 => _ = session.recv_udp(quic, *now, id),
            8 => session.drain_tunnel(quic, id),
            9 => session.close_tunnel(quic, id, 7, "reason"),
            10 => session.release_tunnel(quic, id),
            _ => session.go_away(quic, *now),
        }
    }

    /// Takes up every request or response that has come.
    fn settle(&mut self, input: &mut Input<'_>) {
        self.pair.settle();
        let RawPeer { session, quic, now, events, .. } = &mut self.pair;
        for event in std::mem::take(events) {
            let (Event::Request(id) | Event::Readable(id)) = event else { continue };
            let started = match (!self.tunnels.contains(&id)).then(|| session.read(quic, *now, id))
            {
                Some(Ok(Some(Part::Request(head)))) => {
                    session.admit_tunnel(quic, *now, id, &head).and_then(|()| {
                        session.accept_tunnel(
                            quic,
                            *now,
                            id,
                            &response(if input.rarely() { 403 } else { 200 }),
                        )
                    })
                }
                Some(Ok(Some(Part::Response(head)))) => {
                    session.establish_tunnel(quic, *now, id, &head)
                }
                _ => continue,
            };
            self.tunnels.extend(started.ok().map(|()| id));
        }
    }
}
