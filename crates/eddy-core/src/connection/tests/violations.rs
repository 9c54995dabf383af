//! A peer that breaks the rules gets a close with the RFC's code, and cannot grow any queue.

use hex_literal::hex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::pair::*;
use crate::observe::{AckFrequency, Frame, StreamSpan};
use crate::types::Epoch;
use crate::wire::ack::OutgoingAck;
use crate::wire::cursor::{Encode, Writer};
use crate::wire::header::FIXED_BIT;
use crate::wire::params::TransportParameters;
use crate::*;

use ErrorCode as Code;

/// A frame written field by field, so that it can be invalid.
struct Fields<'a>(&'a [u64]);

impl Encode for Fields<'_> {
    fn encode<W: Writer>(&self, w: &mut W) {
        self.0.iter().for_each(|&field| w.varint(field));
    }
}

fn data(id: u64, offset: u64, fin: bool) -> Frame<'static> {
    Frame::Stream(StreamSpan { id: StreamId(id), offset, len: 1, fin }, b"x")
}

fn new_id(sequence: u64, retire_prior_to: u64, id: &[u8]) -> Frame<'static> {
    Frame::NewConnectionId {
        sequence,
        retire_prior_to,
        id: ConnectionId::new(id).unwrap(),
        reset_token: [sequence as u8; 16],
    }
}

/// Under each version, `misdeed` by the client makes the server close, and the client hears why.
#[track_caller]
fn closes_with(code: Code, misdeed: impl Fn(&mut Pair)) {
    for version in [Version::V1, Version::Reverso] {
        let mut pair = Configs::only(version).connect();
        misdeed(&mut pair);
        assert_eq!(pair.fault(Side::Server), Some(code), "under {version}");
        pair.settle();
        let heard = pair.client().error();
        assert!(
            matches!(heard, Some(ConnectionError::PeerTransport { code: sent, .. }) if *sent == code),
            "{heard:?}"
        );
    }
}

#[track_caller]
fn frames_close_with(code: Code, frames: &[Frame<'_>]) {
    closes_with(code, |pair| frames.iter().for_each(|&frame| pair.inject(Side::Client, frame)));
}

#[test]
fn limits_are_enforced() {
    frames_close_with(Code::FLOW_CONTROL_ERROR, &[data(4, 1 << 20, false)]);
    let every_window: Vec<_> =
        (1..=9).map(|stream| data(4 * stream, (1 << 20) - 1, false)).collect();
    frames_close_with(Code::FLOW_CONTROL_ERROR, &every_window);
    frames_close_with(
        Code::FLOW_CONTROL_ERROR,
        &[Frame::ResetStream { id: StreamId(4), code: VarInt(0), final_size: 1 << 30 }],
    );
    frames_close_with(Code::STREAM_LIMIT_ERROR, &[data(404, 0, false)]);
    frames_close_with(Code::STREAM_LIMIT_ERROR, &[data(402, 0, false)]);
    frames_close_with(
        Code::FRAME_ENCODING_ERROR,
        &[Frame::MaxStreams { dir: Dir::Bi, limit: (1 << 60) + 1 }],
    );
    frames_close_with(
        Code::FRAME_ENCODING_ERROR,
        &[Frame::StreamsBlocked { dir: Dir::Uni, limit: (1 << 60) + 1 }],
    );
    frames_close_with(Code::FRAME_ENCODING_ERROR, &[data(4, VarInt::MAX.0, false)]);
}

#[test]
fn a_final_size_is_final() {
    frames_close_with(Code::FINAL_SIZE_ERROR, &[data(4, 5, true), data(4, 6, false)]);
    frames_close_with(Code::FINAL_SIZE_ERROR, &[data(4, 5, false), data(4, 2, true)]);
    let reset = Frame::ResetStream { id: StreamId(4), code: VarInt(0), final_size: 9 };
    frames_close_with(Code::FINAL_SIZE_ERROR, &[data(4, 5, true), reset]);
}

#[test]
fn frames_for_the_wrong_direction_or_an_unopened_stream_are_refused() {
    let (clients_uni, servers_uni, unopened) = (StreamId(2), StreamId(3), StreamId(1));
    let code = VarInt(0);
    for id in [servers_uni, unopened] {
        frames_close_with(Code::STREAM_STATE_ERROR, &[data(id.0, 0, false)]);
        frames_close_with(
            Code::STREAM_STATE_ERROR,
            &[Frame::ResetStream { id, code, final_size: 0 }],
        );
        frames_close_with(Code::STREAM_STATE_ERROR, &[Frame::StreamDataBlocked { id, limit: 0 }]);
    }
    for id in [clients_uni, unopened] {
        frames_close_with(Code::STREAM_STATE_ERROR, &[Frame::StopSending { id, code }]);
        frames_close_with(Code::STREAM_STATE_ERROR, &[Frame::MaxStreamData { id, limit: 9 }]);
    }
}

#[test]
fn malformed_packets_are_refused() {
    closes_with(Code::FRAME_ENCODING_ERROR, |pair| pair.inject(Side::Client, Fields(&[0x21])));
    closes_with(Code::FRAME_ENCODING_ERROR, |pair| {
        pair.inject(Side::Client, Fields(&[0x02, 3, 0, 0, 4]))
    });
    closes_with(Code::PROTOCOL_VIOLATION, |pair| {
        let forgery = Forgery { flags: FIXED_BIT | 0x10, ..Forgery::default() };
        let datagram = pair.forge(Side::Client, forgery, &[&|packet| packet.push(Frame::Ping)]);
        pair.deliver(datagram);
    });
    closes_with(Code::PROTOCOL_VIOLATION, |pair| {
        let place = crate::packet::numbering::Place::new(StreamId(1 << 29), 0);
        let empty = pair.forge(Side::Client, Forgery { place, ..Forgery::default() }, &[]);
        pair.deliver(empty);
    });
    frames_close_with(Code::PROTOCOL_VIOLATION, &[Frame::HandshakeDone]);
    frames_close_with(Code::PROTOCOL_VIOLATION, &[Frame::NewToken(b"token")]);
    frames_close_with(Code::FRAME_ENCODING_ERROR, &[Frame::NewToken(b"")]);
    let too_eager = AckFrequency { sequence: 0, threshold: 1, max_delay: 999, reordering: 1 };
    frames_close_with(Code::PROTOCOL_VIOLATION, &[Frame::AckFrequency(too_eager)]);
}

#[test]
fn connection_ids_are_checked_and_bounded() {
    frames_close_with(Code::FRAME_ENCODING_ERROR, &[new_id(9, 0, b"")]);
    frames_close_with(Code::FRAME_ENCODING_ERROR, &[new_id(9, 10, b"some id")]);
    frames_close_with(Code::PROTOCOL_VIOLATION, &[new_id(1, 0, b"another")]);
    frames_close_with(Code::CONNECTION_ID_LIMIT_ERROR, &[new_id(5, 0, b"sixth")]);
    frames_close_with(Code::PROTOCOL_VIOLATION, &[Frame::RetireConnectionId(5)]);

    let mut pair = Configs::new().connect();
    (5..99u64).for_each(|sequence| {
        pair.inject(Side::Client, new_id(sequence, sequence, &sequence.to_be_bytes()))
    });
    assert_eq!(pair.fault(Side::Server), Some(Code::CONNECTION_ID_LIMIT_ERROR));
}

#[test]
fn acknowledging_what_was_never_sent_is_caught() {
    let ack =
        |numbers| OutgoingAck { path: None, ranges: std::iter::once(numbers), delay: 0, ecn: None };
    closes_with(Code::PROTOCOL_VIOLATION, |pair| pair.inject(Side::Client, ack(0..1000)));
    closes_with(Code::PROTOCOL_VIOLATION, |pair| {
        pair.transfer(Side::Server, 600_000);
        assert_eq!(pair.server().stats().paths[0].packets.lost, 0, "a skipped number is no loss");
        pair.inject(Side::Client, ack(0..400));
    });
}

#[test]
fn floods_grow_nothing() {
    let mut pair = Configs::new().connect();
    (0..1000u64).for_each(|i| pair.inject(Side::Client, Frame::PathChallenge(i.to_be_bytes())));
    assert!(pair.collect(Side::Server).len() <= 5);

    let gaps: Vec<_> = (0..1100).map(|i| data(4, 2 * i + 1, false)).collect();
    frames_close_with(Code::PROTOCOL_VIOLATION, &gaps);
    frames_close_with(
        Code::CRYPTO_BUFFER_EXCEEDED,
        &[Frame::Crypto { offset: 1 << 17, data: b"x" }],
    );
    let gaps: Vec<_> = (0..1100).map(|i| Frame::Crypto { offset: 2 * i + 1, data: b"x" }).collect();
    frames_close_with(Code::CRYPTO_BUFFER_EXCEEDED, &gaps);
}

#[test]
fn credit_given_byte_by_byte_buys_little_memory() {
    let small =
        |t: &mut TransportConfig| (t.stream_window, t.send_buffer) = (Window::fixed(1), 25_700);
    let mut pair = Configs::new().transport(small).connect();
    let (id, mut chunks) = (pair.server().open(Dir::Uni).unwrap(), 0);
    for limit in 2..1000 {
        while pair.server().send_stream(id).write(b"data").is_ok() {
            chunks += 1;
        }
        pair.inject(Side::Client, Frame::MaxStreamData { id, limit });
    }
    assert_eq!(chunks, 100);
}

#[test]
fn withholding_acknowledgements_does_not_multiply_control_frames() {
    let mut pair =
        Configs::new().transport(|t| (t.max_uni_streams, t.idle_timeout) = (0, None)).connect();
    pair.filter = Box::new(|datagram| {
        assert!(datagram.data.len() < 40, "a probe holds more than one STREAMS_BLOCKED");
        false
    });
    assert_eq!(pair.server().open(Dir::Uni), None);
    pair.run(std::time::Duration::from_secs(1000));
}

#[test]
fn sparse_data_holds_less_than_twice_the_window() {
    let mut pair = Configs::new().connect();
    (1..=100).for_each(|stream| pair.inject(Side::Client, data(4 * stream, 83_000, false)));
    assert_eq!(pair.server().error(), None);
    assert!(pair.server().stats().receive_memory < 2 * (8 << 20));
}

fn alert(description: rustls::AlertDescription) -> Code {
    Code::from_tls_alert(description.into())
}

#[test]
fn tls_messages_that_quic_forbids_are_refused() {
    let unexpected = alert(rustls::AlertDescription::UnexpectedMessage);
    let (key_update, end_of_early_data) = (hex!("18 000001 00"), hex!("05 000000"));
    frames_close_with(unexpected, &[Frame::Crypto { offset: 0, data: &key_update }]);
    for message in [&key_update[..], &end_of_early_data] {
        let frame = Frame::Crypto { offset: 0, data: message };
        assert_eq!(during_handshake(Side::Client, Epoch::Handshake, frame), Some(unexpected));
    }
    let mut configs = Configs::new();
    configs.client_tls().alpn_protocols = vec![b"other".into()];
    let mut pair = configs.start();
    pair.settle();
    assert_eq!(
        pair.fault(Side::Server),
        Some(alert(rustls::AlertDescription::NoApplicationProtocol))
    );
}

/// The receiver's verdict on `frame` in a long-header packet, when both ends have Handshake keys.
fn during_handshake(sender: Side, epoch: Epoch, frame: Frame<'_>) -> Option<Code> {
    let mut pair = Configs::new().start();
    for side in [Side::Client, Side::Server] {
        pair.collect(side).into_iter().for_each(|datagram| pair.deliver(datagram));
    }
    let forgery = Forgery { epoch, size: 1200, ..Forgery::default() };
    let datagram = pair.forge(sender, forgery, &[&|packet| packet.push(frame)]);
    pair.deliver(datagram);
    pair.fault(!sender)
}

#[test]
fn frames_are_refused_in_packets_that_forbid_them() {
    let forbidden = [
        Frame::HandshakeDone,
        data(4, 0, false),
        Frame::PathChallenge([0; 8]),
        Frame::ApplicationClose { code: VarInt(0), reason: b"" },
    ];
    for (sender, frame) in
        forbidden.into_iter().flat_map(|frame| [(Side::Client, frame), (Side::Server, frame)])
    {
        for epoch in [Epoch::Initial, Epoch::Handshake] {
            assert_eq!(
                during_handshake(sender, epoch, frame),
                Some(Code::PROTOCOL_VIOLATION),
                "{frame:?}"
            );
        }
    }
    let late_hello = Frame::Crypto { offset: 9000, data: b"x" };
    assert_eq!(
        during_handshake(Side::Client, Epoch::Initial, late_hello),
        Some(Code::PROTOCOL_VIOLATION)
    );
}

#[test]
fn crypto_in_early_data_is_refused() {
    let mut configs = Configs::new();
    (configs.client_tls().enable_early_data, configs.server_tls().max_early_data_size) =
        (true, u32::MAX);
    let mut pair = configs.connect();
    pair.dial(configs.client);
    pair.collect(Side::Client).into_iter().for_each(|datagram| pair.deliver(datagram));
    pair.inject(Side::Client, Frame::Crypto { offset: 0, data: b"x" });
    assert_eq!(pair.fault(Side::Server), Some(Code::PROTOCOL_VIOLATION));
}

#[test]
fn an_ack_after_the_keys_are_discarded_is_ignored() {
    let mut pair = Configs::new().start();
    pair.run(ONE_WAY);
    let ack = OutgoingAck { path: None, ranges: std::iter::once(0..99), delay: 0, ecn: None };
    let forgery = Forgery { epoch: Epoch::Handshake, ..Forgery::default() };
    let late = pair.forge(Side::Server, forgery, &[&|packet| packet.push_passive(&ack)]);
    pair.settle();
    pair.deliver(late);
    assert!(pair.client().is_confirmed() && pair.client().error().is_none());
}

/// The server's verdict on a ClientHello whose transport parameters `change` has altered.
fn verdict_on_hello(
    change: impl Fn(&mut TransportParameters),
    damage: impl Fn(&mut Vec<u8>),
) -> Option<Code> {
    let configs = Configs::only(Version::V1);
    let mut pair = configs.start();
    let initial_source_id = Some(pair.client().state.handshake.ids.local);
    let mut params = TransportParameters { initial_source_id, ..Default::default() };
    change(&mut params);
    let name = "localhost".try_into().unwrap();
    let tls = rustls::quic::ClientConnection::new(
        configs.client.tls,
        rustls::quic::Version::V1,
        name,
        params.encode(),
    );
    let mut hello = Vec::new();
    tls.unwrap().write_hs(&mut hello);
    damage(&mut hello);
    for (offset, data) in (0..).step_by(1000).zip(hello.chunks(1000)) {
        let forgery = Forgery { epoch: Epoch::Initial, size: 1200, ..Forgery::default() };
        let datagram = pair.forge(
            Side::Client,
            forgery,
            &[&|packet| packet.push(Frame::Crypto { offset, data })],
        );
        pair.deliver(datagram);
    }
    pair.fault(Side::Server)
}

#[test]
fn invalid_transport_parameters_end_the_handshake() {
    assert_eq!(verdict_on_hello(|_| {}, |_| {}), None);
    let changes: [fn(&mut TransportParameters); 7] = [
        |params| params.initial_source_id = None,
        |params| params.initial_source_id = Some([0; 8].into()),
        |params| params.original_destination_id = params.initial_source_id,
        |params| params.reset_token = Some([0; 16]),
        |params| params.limits.max_udp_payload_size = 1199,
        |params| params.limits.ack_delay_exponent = 21,
        |params| params.limits.max_ack_delay = 1 << 14,
    ];
    for change in changes {
        assert_eq!(verdict_on_hello(change, |_| {}), Some(Code::TRANSPORT_PARAMETER_ERROR));
    }
    let rename_extension = |hello: &mut Vec<u8>| {
        let at = hello.windows(6).position(|bytes| bytes == hex!("0039 000a 0f08")).unwrap();
        hello[at] = 0x7e;
    };
    assert_eq!(
        verdict_on_hello(|_| {}, rename_extension),
        Some(alert(rustls::AlertDescription::MissingExtension))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::with_cases(300) })]

    /// The connection may close, but it neither panics nor spins.
    #[test]
    fn arbitrary_frames_end_at_worst_in_a_close(
        version in prop::sample::select(&VERSIONS[..]),
        sender in prop::sample::select(&[Side::Client, Side::Server][..]),
        frames in prop::collection::vec((
            prop_oneof![0..0x20u64, Just(0x31), Just(0xaf)],
            prop::collection::vec(prop_oneof![6 => 0..9u64, 1 => 1000..70_000u64, 1 => Just(VarInt::MAX.0)], 0..6),
        ), 1..4),
    ) {
        let mut pair = Configs::only(version).connect();
        [Side::Client, Side::Server].into_iter().for_each(|side| _ = pair.open_with(side, Dir::Bi, &[0; 30_000]));
        pair.run(ONE_WAY);
        for (ty, fields) in frames {
            pair.inject(sender, Fields(&[&[ty], &fields[..]].concat()));
        }
        pair.run(std::time::Duration::from_secs(100));
        prop_assert!(pair.client().is_drained() && pair.server().is_drained());
    }
}
