//! Tunnels, against a peer that writes the bytes itself.

use eddy_core::{ConnectionError, Dir, ReadError, StreamId, TransportConfig, Window};

use super::raw_peer::{RawPeer, connect_request, response};
use super::{Event, RequestError, TunnelEnd, wire};
use crate::webtransport::Draft;
use crate::{Code, ConnectProtocol, Part, Role};

const UNI: &[u8] = b"\x40\x54\x04";
const BIDI: &[u8] = b"\x40\x41\x04";

impl RawPeer {
    /// The peer's first request will be on stream 4, since VReverso does not use stream 0.
    fn server_with(change: impl FnOnce(&mut TransportConfig)) -> (Self, StreamId) {
        let mut transport = TransportConfig::default();
        change(&mut transport);
        let mut pair = Self::new(Role::Server, transport);
        let id = pair.open(Dir::Bi, b"").unwrap();
        assert_eq!(u64::from(id), 4);
        (pair, id)
    }

    fn with_session() -> (Self, StreamId) {
        let (mut pair, id) = Self::server_with(|_| {});
        pair.send_settings();
        pair.establish(id, Draft::Current.protocol()).unwrap();
        (pair, id)
    }

    fn request(&mut self, id: StreamId, protocol: ConnectProtocol) -> Result<(), RequestError> {
        let head = self.encode_request(&connect_request(protocol));
        self.write(id, &head);
        self.settle();
        let Some(Part::Request(head)) = self.session.read(&mut self.quic, self.now, id)? else {
            panic!()
        };
        self.session.admit_tunnel(&mut self.quic, self.now, id, &head)
    }

    fn establish(&mut self, id: StreamId, protocol: ConnectProtocol) -> Result<(), RequestError> {
        self.request(id, protocol)?;
        self.session.accept_tunnel(&mut self.quic, self.now, id, &response(200))
    }

    fn send_datagram(&mut self, datagram: &[u8]) {
        self.peer.send_datagram(datagram.to_vec().into()).unwrap();
        self.settle();
    }

    fn stop_code(&mut self, id: StreamId) -> Option<Code> {
        self.settle();
        self.peer.send_stream(id).stopped().unwrap().map(|code| Code(code.into()))
    }

    fn close_code(&mut self) -> Option<Code> {
        self.settle();
        match self.peer.error()? {
            ConnectionError::PeerApplication { code, .. } => Some(Code(code.into_inner())),
            other => panic!("{other}"),
        }
    }
}

#[test]
fn streams_and_datagrams_that_come_before_their_session_wait_within_limits() {
    let (mut pair, id) = RawPeer::server_with(|transport| transport.max_uni_streams = 400);
    let streams: Vec<_> = (0..300).map(|_| pair.open(Dir::Uni, UNI).unwrap()).collect();
    // With its overhead, each takes a KiB.
    (0..200).for_each(|index| pair.send_datagram(&[&[1][..], &[index; 960]].concat()));
    assert_eq!(pair.stop_code(streams[256]), Some(Code::WT_BUFFERED_STREAM_REJECTED));

    // The request may even overtake the settings.
    assert_eq!(pair.request(id, Draft::Current.protocol()), Err(RequestError::Blocked));
    pair.send_settings();
    pair.settle();
    let head = connect_request(Draft::Current.protocol());
    pair.session.admit_tunnel(&mut pair.quic, pair.now, id, &head).unwrap();
    pair.session.accept_tunnel(&mut pair.quic, pair.now, id, &response(200)).unwrap();
    assert!(
        std::iter::from_fn(|| pair.session.accept_stream(id, Dir::Uni))
            .eq(streams[..256].iter().copied())
    );
    let datagrams = std::iter::from_fn(|| pair.session.recv_datagram(&mut pair.quic, id));
    assert!(datagrams.map(|datagram| datagram[0]).eq(72..200));
}

#[test]
fn the_streams_of_a_refused_session_are_rejected() {
    let (mut pair, id) = RawPeer::server_with(|_| {});
    pair.send_settings();
    let early = pair.open(Dir::Bi, BIDI).unwrap();
    pair.request(id, Draft::Draft02.protocol()).unwrap();
    assert_eq!(pair.stop_code(early), None);
    pair.session.send_response(&mut pair.quic, id, &response(403)).unwrap();
    pair.session.finish(&mut pair.quic, id).unwrap();
    let late = pair.open(Dir::Uni, UNI).unwrap();
    assert_eq!([early, late].map(|id| pair.stop_code(id)), [Some(Code::WT_SESSION_GONE); 2]);
    assert_eq!(pair.events.iter().filter(|it| matches!(it, Event::Request(_))).count(), 1);
}

#[test]
fn a_header_may_come_byte_by_byte_and_in_a_long_encoding() {
    let (mut pair, id) = RawPeer::with_session();
    let stream = pair.open(Dir::Bi, b"").unwrap();
    for &byte in b"\x80\x00\x00\x41\xc0\x00\x00\x00\x00\x00\x00\x04!" {
        pair.write(stream, &[byte]);
        pair.settle();
    }
    assert_eq!(pair.session.accept_stream(id, Dir::Bi), Some(stream));
    assert_eq!(pair.quic.recv_stream(stream).read(9), Ok(Some("!".into())));
}

#[test]
fn a_new_stream_waits_for_the_credit_for_its_header() {
    let (mut pair, id) = RawPeer::server_with(|it| it.connection_window = Window::fixed(1000));
    pair.send_settings();
    pair.establish(id, Draft::Current.protocol()).unwrap();
    let first = pair.session.open_stream(&mut pair.quic, id, Dir::Uni).unwrap();
    pair.quic.send_stream(first).write(&[0; 1000]).unwrap();
    let second = pair.session.open_stream(&mut pair.quic, id, Dir::Uni).unwrap();
    pair.settle();
    assert!(pair.session.is_opening(second));
    pair.events.clear();
    pair.peer.recv_stream(first).consume(1000);
    pair.settle();
    assert!(!pair.session.is_opening(second) && pair.events.contains(&Event::Openable));
    assert_eq!(pair.peer.recv_stream(second).read(9), Ok(Some(UNI.into())));
}

#[test]
fn a_second_session_is_rejected_and_one_without_the_settings_is_malformed() {
    let (mut pair, _) = RawPeer::with_session();
    let second = pair.open(Dir::Bi, b"").unwrap();
    assert_eq!(pair.request(second, Draft::Current.protocol()), Err(RequestError::Rejected));
    assert_eq!(pair.stop_code(second), Some(Code::H3_REQUEST_REJECTED));

    let (mut pair, id) = RawPeer::server_with(|_| {});
    pair.open(Dir::Uni, b"\x00\x04\x02\x33\x01");
    assert!(matches!(pair.request(id, Draft::Current.protocol()), Err(RequestError::Protocol(_))));
    assert_eq!(pair.stop_code(id), Some(Code::H3_MESSAGE_ERROR));
}

#[test]
fn violations_close_the_connection_with_their_codes() {
    type Misdeed = fn(&mut RawPeer, StreamId);
    let cases: [(Code, Misdeed); 5] = [
        (Code::H3_ID_ERROR, |pair, _| _ = pair.open(Dir::Uni, b"\x40\x54\x02")),
        (Code::H3_ID_ERROR, |pair, _| _ = pair.open(Dir::Bi, b"\x40\x41\x01")),
        (Code::H3_FRAME_ERROR, |pair, id| pair.write(id, BIDI)),
        (Code::H3_DATAGRAM_ERROR, |pair, _| pair.send_datagram(b"")),
        (Code::H3_DATAGRAM_ERROR, |pair, _| pair.send_datagram(&[0xff; 8])),
    ];
    for (code, misdeed) in cases {
        let (mut pair, id) = RawPeer::with_session();
        misdeed(&mut pair, id);
        assert_eq!(pair.close_code(), Some(code));
        assert!(matches!(
            pair.session.tunnel_end(id),
            Some(TunnelEnd::Failed(RequestError::Protocol(_)))
        ));
    }
    let (mut pair, _) = RawPeer::server_with(|_| {});
    pair.open(Dir::Uni, b"\x00\x04\x05\xac\x7c\xf0\x00\x02");
    assert_eq!(pair.close_code(), Some(Code::H3_SETTINGS_ERROR));
}

#[test]
fn a_bad_capsule_ends_only_its_session() {
    let (mut pair, id) = RawPeer::with_session();
    let stream = pair.open(Dir::Bi, BIDI).unwrap();
    pair.write(id, b"\x00\x04\x68\x43\x01x");
    assert_eq!(pair.stop_code(id), Some(Code::H3_MESSAGE_ERROR));
    assert_eq!(
        pair.peer.recv_stream(stream).read(9),
        Err(ReadError::Reset(wire(Code::WT_SESSION_GONE)))
    );
    assert_eq!(pair.close_code(), None);
}

#[test]
fn a_stop_that_overtakes_the_close_does_not_lose_the_reason() {
    let (mut pair, id) = RawPeer::with_session();
    pair.peer.recv_stream(id).stop(wire(Code::WT_SESSION_GONE));
    pair.settle();
    pair.write(id, b"\x00\x09\x68\x43\x06\x00\x00\x00\x09no");
    pair.settle();
    assert_eq!(
        pair.session.tunnel_end(id),
        Some(TunnelEnd::PeerClosed { code: 9, reason: "no".into() })
    );
}

#[test]
fn a_datagram_for_an_ordinary_request_aborts_it() {
    let (mut pair, id) = RawPeer::server_with(|_| {});
    let head =
        pair.encode_request(&http::Request::post("https://a/").body(()).unwrap().into_parts().0);
    pair.write(id, &head);
    pair.settle();
    pair.session.read(&mut pair.quic, pair.now, id).unwrap();
    pair.send_datagram(b"\x01x");
    assert_eq!(pair.stop_code(id), Some(Code::H3_DATAGRAM_ERROR));
    // One for a request that has ended is only dropped.
    pair.send_datagram(b"\x01late");
    assert_eq!(pair.close_code(), None);
}

#[test]
fn an_unread_tunnel_counts_as_memory_and_costs_another_no_datagram() {
    let (mut pair, unread) = RawPeer::server_with(|_| {});
    pair.send_settings();
    let other = pair.open(Dir::Bi, b"").unwrap();
    [unread, other]
        .into_iter()
        .for_each(|id| pair.establish(id, ConnectProtocol::CONNECT_UDP).unwrap());
    [&b"\x02\x02of another context"[..], b"\x02\x00kept"]
        .into_iter()
        .for_each(|it| pair.send_datagram(it));
    (0..2000).for_each(|_| pair.send_datagram(&[1; 1000]));
    assert!((1 << 20..1 << 20 | 1 << 16).contains(&pair.quic.stats().buffer_memory));
    assert_eq!(pair.session.recv_udp(&mut pair.quic, pair.now, other), Some("kept".into()));
    pair.session.release_tunnel(&mut pair.quic, unread);
    pair.settle();
    assert!(pair.quic.stats().buffer_memory < 1 << 16);
}

#[test]
fn a_goaway_waits_for_a_request_whose_first_bytes_are_late() {
    let (mut pair, late) = RawPeer::server_with(|_| {});
    pair.open(Dir::Bi, b"\x01");
    pair.settle();
    assert!(!pair.events.contains(&Event::Request(late)));
    pair.session.go_away(&mut pair.quic, pair.now);
    assert_eq!(pair.session.poll_event(), Some(Event::Request(late)));
}
