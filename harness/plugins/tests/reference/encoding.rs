//! `pluginop-common` is the oracle for every type that crosses the interface.

use std::fmt::Debug;
use std::time::Duration;

use eddy_plugin::abi::{self, Routine, Value};
use fastrand::Rng;
use plugin_harness::convert;
use pluginop::common::{self, PluginOp, PluginVal, quic};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Both types accept `bytes` or neither does, and they encode what they read alike.
fn decode_both<A, B>(bytes: &[u8]) -> Option<(A, B)>
where
    A: Serialize + DeserializeOwned,
    B: Serialize + DeserializeOwned,
{
    let (ours, theirs) = (postcard::from_bytes::<A>(bytes).ok(), postcard::from_bytes(bytes).ok());
    assert_eq!(postcard::to_allocvec(&ours), postcard::to_allocvec(&theirs), "{bytes:x?}");
    ours.zip(theirs)
}

/// The variants that the first bytes can name, after checking that both crates name them alike.
fn named_alike<A, B>() -> Vec<String>
where
    A: Serialize + DeserializeOwned + Debug,
    B: Serialize + DeserializeOwned + Debug,
{
    let spellings =
        [("packetnumberspace", "space"), ("data)", ")"), ("data,", ","), ("elem(", "element(")];
    let plain = |text: String| {
        let text = text.to_lowercase().replace("ellicited", "elicited");
        spellings.iter().fold(text, |text, (from, to)| text.replace(from, to))
    };
    let inputs = (0..32 * 8 * 8).map(|n| [n / 64, n / 8 % 8, n % 8, 0].map(|byte| byte as u8));
    let mut names = Vec::new();
    for (ours, theirs) in inputs.filter_map(|bytes| decode_both::<A, B>(&bytes)) {
        assert_eq!(plain(format!("{ours:?}")), plain(format!("{theirs:?}")));
        names.push(format!("{ours:?}").split('(').next().unwrap().to_owned());
    }
    names.dedup();
    names
}

#[test]
fn all_43_fields_have_the_same_numbers() {
    assert_eq!(named_alike::<abi::ConnectionField, quic::ConnectionField>().len(), 19);
    assert_eq!(named_alike::<abi::SpaceField, quic::PacketNumberSpaceField>().len(), 6);
    assert_eq!(named_alike::<abi::RecoveryField, quic::RecoveryField>().len(), 18);
}

#[test]
fn the_small_enums_have_the_same_numbers() {
    assert_eq!(named_alike::<abi::PacketType, quic::PacketType>().len(), 6);
    assert_eq!(named_alike::<abi::Position, quic::FrameSendOrder>().len(), 4);
}

#[test]
fn random_bytes_mean_the_same_or_nothing() {
    let (mut rng, mut accepted) = (Rng::with_seed(0), 0);
    for _ in 0..100_000 {
        let mut bytes: Vec<_> = match rng.u8(..3) {
            0 => vec![12, 1, rng.u8(..23)],
            1 => vec![12, rng.u8(..6)],
            _ => vec![rng.u8(..14)],
        };
        bytes.extend(
            (0..rng.u8(..40)).map(|_| if rng.u8(..4) > 0 { rng.u8(..2) } else { rng.u8(..) }),
        );
        accepted += usize::from(decode_both::<Value, PluginVal>(&bytes).is_some());
        decode_both::<abi::Registration, quic::Registration>(&bytes);
    }
    assert!(accepted > 50_000, "{accepted}");
}

#[test]
fn each_frame_has_its_fields_in_the_same_places() {
    use abi::Frame;
    use quic::Frame as Theirs;
    use quic::*;
    let ours = |tag| abi::Bytes { tag, readable: 8, writable: 9 };
    let theirs = |tag| common::Bytes { tag, max_read_len: 8, max_write_len: 9 };
    let ecn = Some(abi::EcnCounts { ect0: 5, ect1: 6, ce: 7 });
    let ecn_counts = Some(EcnCount { ect0_count: 5, ect1_count: 6, ectce_count: 7 });
    #[rustfmt::skip]
    let pairs = [
        (Frame::Padding(1), Theirs::Padding(PaddingFrame { length: 1 })),
        (Frame::Ping, Theirs::Ping(PingFrame)),
        (Frame::Ack { largest: 1, delay: 2, range_count: 3, first_range: 4, ranges: ours(0), ecn },
         Theirs::ACK(ACKFrame { largest_acknowledged: 1, ack_delay: 2, ack_range_count: 3,
             first_ack_range: 4, ack_ranges: theirs(0), ecn_counts })),
        (Frame::ResetStream { id: 1, code: 2, final_size: 3 },
         Theirs::ResetStream(ResetStreamFrame { stream_id: 1, application_protocol_error_code: 2,
             final_size: 3 })),
        (Frame::StopSending { id: 1, code: 2 },
         Theirs::StopSending(StopSendingFrame { stream_id: 1, application_protocol_error_code: 2 })),
        (Frame::Crypto { offset: 1, len: 2, data: ours(3) },
         Theirs::Crypto(CryptoFrame { offset: 1, length: 2, crypto_data: theirs(3) })),
        (Frame::NewToken { len: 1, token: ours(2) },
         Theirs::NewToken(NewTokenFrame { token_length: 1, token: theirs(2) })),
        (Frame::Stream { id: 1, offset: Some(2), len: Some(3), fin: true, data: ours(4) },
         Theirs::Stream(StreamFrame { stream_id: 1, offset: Some(2), length: Some(3), fin: true,
             stream_data: theirs(4) })),
        (Frame::MaxData(1), Theirs::MaxData(MaxDataFrame { maximum_data: 1 })),
        (Frame::MaxStreamData { id: 1, limit: 2 },
         Theirs::MaxStreamData(MaxStreamDataFrame { stream_id: 1, maximum_stream_data: 2 })),
        (Frame::MaxStreams { uni: true, limit: 2 },
         Theirs::MaxStreams(MaxStreamsFrame { unidirectional: true, maximum_streams: 2 })),
        (Frame::DataBlocked(1), Theirs::DataBlocked(DataBlockedFrame { maximum_data: 1 })),
        (Frame::StreamDataBlocked { id: 1, limit: 2 },
         Theirs::StreamDataBlocked(StreamDataBlockedFrame { stream_id: 1, maximum_stream_data: 2 })),
        (Frame::StreamsBlocked { uni: true, limit: 2 },
         Theirs::StreamsBlocked(StreamsBlockedFrame { unidirectional: true, maximum_streams: 2 })),
        (Frame::NewConnectionId { sequence: 1, retire_prior_to: 2, len: 3, id: ours(4),
             reset_token: ours(5) },
         Theirs::NewConnectionId(NewConnectionIdFrame { sequence_number: 1, retire_prior_to: 2,
             length: 3, connection_id: theirs(4), stateless_reset_token: theirs(5) })),
        (Frame::RetireConnectionId(1),
         Theirs::RetireConnectionId(RetireConnectionIdFrame { sequence_number: 1 })),
        (Frame::PathChallenge(1), Theirs::PathChallenge(PathChallengeFrame { data: 1 })),
        (Frame::PathResponse(1), Theirs::PathResponse(PathResponseFrame { data: 1 })),
        (Frame::ConnectionClose { code: 1, frame_type: Some(2), reason_len: 3, reason: ours(4) },
         Theirs::ConnectionClose(ConnectionCloseFrame { error_code: 1, frame_type: Some(2),
             reason_phrase_length: 3, reason_phrase: theirs(4) })),
        (Frame::HandshakeDone, Theirs::HandshakeDone(HandshakeDoneFrame)),
        (Frame::Extension { ty: 1, tag: 2 },
         Theirs::Extension(ExtensionFrame { frame_type: 1, tag: 2 })),
    ];
    for (ours, theirs) in pairs {
        assert_eq!(convert::<PluginVal>(&Value::from(ours)), theirs.into());
    }
}

#[test]
fn other_values_and_registrations_have_their_fields_in_the_same_places() {
    let (from, to) = ("192.0.2.1:1".parse().unwrap(), "[2001:db8::2]:2".parse().unwrap());
    let time = Duration::new(1, 2);
    let pairs: [(Value, PluginVal); 12] = [
        (true.into(), true.into()),
        (Value::I32(-1), (-1i32).into()),
        (Value::I64(-1), (-1i64).into()),
        (1u32.into(), 1u32.into()),
        (1u64.into(), 1u64.into()),
        (Value::F32(1.5), 1.5f32.into()),
        (Value::F64(1.5), 1.5f64.into()),
        (1usize.into(), 1usize.into()),
        (time.into(), time.into()),
        (abi::Timestamp(time).into(), unix_time::Instant::at(1, 2).into()),
        (Value::Quic(abi::Quic::Received { from, to }), quic::RcvInfo { from, to }.into()),
        (abi::Space::Application.into(), quic::KPacketNumberSpace::ApplicationData.into()),
    ];
    for (ours, theirs) in pairs {
        assert_eq!(convert::<PluginVal>(&ours), theirs);
    }
    let (order, kind) = (quic::FrameSendOrder::End, quic::FrameSendKind::ManyPerPacket);
    let theirs =
        quic::Registration::Frame(quic::FrameRegistration::new(7, order, kind, true, false));
    let (position, repetition) = (abi::Position::End, abi::Repetition::Many);
    let ours = abi::FrameRegistration {
        ty: 7,
        position,
        repetition,
        ack_eliciting: true,
        in_flight: false,
    };
    assert_eq!(convert::<abi::Registration>(&theirs), abi::Registration::Frame(ours));
}

#[test]
fn export_names_mean_the_same() {
    let routines = "init update_rtt my_routine write_transport_parameter_bf log_frame_0A \
        decode_transport_parameter_aaaaaaaa should_send_frame_10 prepare_frame_0 wire_len_42 \
        write_frame_x_1a on_frame_reserved_bd notify_frame_bd parse_frame_bd process_frame_2 \
        on_plugin_timeout_7 plugin_control_80001";
    for routine in routines.split(' ') {
        for name in ["", "pre_", "before_", "post_", "after_"].map(|it| format!("{it}{routine}")) {
            let ((anchor, ours), theirs) =
                (Routine::from_export(&name).unwrap(), PluginOp::from_name(&name));
            assert_eq!(PluginOp::from_name(&ours.to_string()).0, theirs.0);
            assert_eq!(format!("{anchor:?}"), format!("{:?}", theirs.1));
        }
    }
}
