//! Runs of packets that are sealed and opened as one, and guessing their place in version 1.

use bytes::{Bytes, BytesMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::pair::*;
use crate::observe::{Frame, StreamSpan};
use crate::packet::numbering::Place;
use crate::*;

fn copied_share(configs: Configs) -> f64 {
    let mut pair = configs.connect();
    pair.transfer(Side::Server, 3_000_000);
    let stats = pair.client().stats();
    assert_eq!(stats.stream_bytes_received, 3_000_000);
    stats.stream_bytes_copied as f64 / 3e6
}

#[test]
fn vreverso_spares_the_copy_and_guessing_spares_most_of_it() {
    assert!(copied_share(Configs::only(Version::Reverso)) < 0.0005);
    assert!(copied_share(Configs::only(Version::V1)) < 0.035);
    assert_eq!(copied_share(Configs::only(Version::V1).transport(|t| t.speculate = false)), 1.0);
}

/// What happens to a datagram on its way, or before it arrives.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    Lost,
    Repeated,
    /// A forgery comes first.
    Forged(usize),
    Overtaken,
    /// The batch ends here, and the application reads.
    Read(usize),
    Gather(usize),
    Fill(usize),
}

fn mishap() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        60 => Just(Mishap::None),
        1 => Just(Mishap::Lost),
        1 => Just(Mishap::Repeated),
        2 => (12..1100usize).prop_map(Mishap::Forged),
        1 => Just(Mishap::Overtaken),
        5 => prop_oneof![Just(usize::MAX), 1..4000usize].prop_map(Mishap::Read),
        1 => (1..30_000usize).prop_map(Mishap::Gather),
        1 => (1..30_000usize).prop_map(Mishap::Fill),
    ]
}

/// The application of the receiving end. It keeps every piece, so that damage to one shows.
#[derive(Default)]
struct Reader {
    pieces: Vec<Bytes>,
    /// The length of the buffer that the stream is filling.
    filling: Option<usize>,
    is_done: bool,
}

impl Reader {
    fn act(&mut self, mut stream: RecvStream<'_>, mishap: Mishap) {
        match (self.filling, mishap) {
            (Some(len), _) => {
                if let Ok(filled) = stream.take_filled(len) {
                    self.pieces.push(filled.freeze());
                    self.filling = None;
                }
            }
            (None, Mishap::Gather(len)) => _ = stream.gather(len),
            (None, Mishap::Fill(len)) => {
                self.filling = stream.fill(BytesMut::zeroed(len)).ok().map(|()| len);
            }
            (None, Mishap::Read(max)) => match stream.read(max) {
                Ok(None) => self.is_done = true,
                piece => self.pieces.extend(piece.ok().flatten()),
            },
            _ => {}
        }
    }
}

fn survives(version: Version, mishaps: &[Mishap]) {
    let (mut pair, data) = (Configs::only(version).connect(), content(250_000));
    let id = pair.client().open(Dir::Uni).unwrap();
    let mut stream = pair.client().send_stream(id);
    assert_eq!(stream.write_chunks(&mut [data.clone()]), Ok(data.len()));
    stream.finish().unwrap();
    let (mut reader, mut mishaps) = (Reader::default(), mishaps.iter());
    while mishaps.len() > 0 && !pair.client().is_flushed() {
        let (mut batch, mut late) = (Vec::new(), Vec::new());
        for datagram in pair.collect(Side::Client) {
            match *mishaps.next().unwrap_or(&Mishap::None) {
                Mishap::None => batch.push(datagram),
                Mishap::Lost => {}
                Mishap::Repeated => batch.extend([datagram.clone(), datagram]),
                Mishap::Forged(at) => {
                    let mut forged = datagram.clone();
                    forged.data[at % datagram.data.len()] ^= 1;
                    batch.extend([forged, datagram]);
                }
                Mishap::Overtaken => late.push(datagram),
                act => {
                    pair.deliver_all(std::mem::replace(&mut batch, vec![datagram]));
                    reader.act(pair.server().recv_stream(id), act);
                }
            }
        }
        pair.deliver_all(batch.into_iter().chain(late));
        pair.now += ONE_WAY;
        let now = pair.now;
        [Side::Client, Side::Server]
            .into_iter()
            .for_each(|it| pair.connection(it).handle_timeout(now));
        let acks = pair.collect(Side::Server);
        pair.deliver_all(acks);
    }
    pair.settle();
    while !reader.is_done {
        let before = (reader.pieces.len(), reader.filling);
        reader.act(pair.server().recv_stream(id), Mishap::Read(usize::MAX));
        assert!(reader.is_done || before != (reader.pieces.len(), reader.filling), "stalled");
    }
    assert!(reader.pieces.concat() == data, "wrong bytes");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::with_cases(120) })]

    #[test]
    fn no_mishap_in_a_train_changes_a_byte(reversed: bool, mishaps in prop::collection::vec(mishap(), 200)) {
        survives(if reversed { Version::Reverso } else { Version::V1 }, &mishaps);
    }
}

/// Other stacks give a STREAM frame a length, and put other frames on either side of it.
#[test]
fn other_frames_in_a_train_are_acted_on_and_move_no_data() {
    for version in [Version::V1, Version::Reverso] {
        let (mut pair, data) = (Configs::only(version).connect(), content(30_000));
        let id = pair.open_with(Side::Client, Dir::Uni, &data[..1000]);
        pair.settle();
        let packet = |index: usize| {
            let (offset, fin) = (index as u64 * 1000, index == 29);
            let span = StreamSpan { id, offset, len: 1000, fin };
            let stream = Frame::Stream(span, &data[offset as usize..][..1000]);
            let (limit, nothing) = (Frame::MaxData((1 << 40) + offset), Frame::Padding(0));
            let frames = match index % 10 {
                4 => [limit, stream],
                7 => [stream, limit],
                _ => [nothing, stream],
            };
            let forgery = Forgery { place: Place::new(id, offset), ..Forgery::default() };
            pair.forge(Side::Client, forgery, &[&|p| p.push(frames[0]), &|p| p.push(frames[1])])
        };
        let datagrams: Vec<_> = (1..30).map(packet).collect();
        pair.deliver_all(datagrams);
        let mut stream = pair.server().recv_stream(id);
        let pieces: Vec<_> = std::iter::from_fn(|| stream.read(usize::MAX).unwrap()).collect();
        assert!(pieces.concat() == data);
        assert!(pair.server().stats().stream_bytes_copied < 15_000);
        assert_eq!(pair.server().state.streams.send_streams.credit().limit(), (1 << 40) + 27_000);
    }
}

#[test]
fn a_forgery_in_a_train_is_dropped_alone_and_counts_for_nothing() {
    for version in [Version::V1, Version::Reverso] {
        let copied = |forges: bool| {
            let mut pair = Configs::only(version).connect();
            let id = pair.open_with(Side::Client, Dir::Uni, &content(20_000));
            pair.settle();
            pair.client().send_stream(id).write(&content(8000)).unwrap();
            let mut datagrams = pair.collect(Side::Client);
            let mut forged = datagrams[3].clone();
            forged.data[1000] ^= 1;
            datagrams.splice(3..3, forges.then_some(forged));
            pair.deliver_all(datagrams);
            assert_eq!(pair.server().stats().stream_bytes_received, 28_000);
            pair.server().stats().stream_bytes_copied
        };
        assert_eq!(copied(true), copied(false));
    }
}

#[test]
fn a_train_beyond_the_window_is_a_fault() {
    let window = |config: &mut TransportConfig| config.stream_window = Window::fixed(20_000);
    let (mut pair, data) = (Configs::only(Version::Reverso).transport(window).connect(), [7; 1000]);
    let id = pair.open_with(Side::Client, Dir::Uni, &data);
    pair.settle();
    let packet = |offset| {
        let frame = Frame::Stream(StreamSpan { id, offset, len: 1000, fin: false }, &data);
        let forgery = Forgery { place: Place::new(id, offset), ..Forgery::default() };
        pair.forge(Side::Client, forgery, &[&|packet| packet.push(frame)])
    };
    let datagrams: Vec<_> = (1000..22_000).step_by(1000).map(packet).collect();
    pair.deliver_all(datagrams);
    assert_eq!(pair.fault(Side::Server), Some(ErrorCode::FLOW_CONTROL_ERROR));
}
