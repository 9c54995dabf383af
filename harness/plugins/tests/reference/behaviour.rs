//! The five plugins give the same replies to the same calls on both hosts.
//!
//! A client and a server exchange packets under seeded loss, with calls from their applications in
//! between. Each end is both hosts at once, and every reply is compared.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use eddy_plugin::abi::{
    Anchor, Bytes, ConnectionField, Field, Frame, Header, PacketType, Position, Quic,
    RecoveryField, Routine, Space, Timestamp, Value,
};
use eddy_plugin::{BUNDLED, PluginSet, Stack};
use fastrand::Rng;
use plugin_harness::{Mock, built};

use crate::hosts::{Eddy, Host, Input, Reference, Reply};

const PARAMETERS: [u64; 2] = [0xbd01, 0xd0d0];
const WINDOW: Field = Field::Recovery(RecoveryField::CongestionWindow);
const RTT: Duration = Duration::from_millis(50);

fn values<const N: usize>(values: [Value; N]) -> [Input<'static>; N] {
    values.map(Input::Value)
}

struct End {
    eddy: Eddy,
    reference: Reference,
    /// The definitions that have run.
    seen: BTreeSet<String>,
}

impl End {
    fn new(is_server: bool, now: Duration, set: &PluginSet, files: &[PathBuf]) -> Self {
        let fields = vec![
            (Field::Connection(ConnectionField::IsServer), is_server.into()),
            (Field::Connection(ConnectionField::IsEstablished), true.into()),
            (Field::Recovery(RecoveryField::MinRtt), RTT.into()),
            (Field::Recovery(RecoveryField::LatestRtt), RTT.into()),
            (Field::Recovery(RecoveryField::SmoothedRtt), RTT.into()),
            (WINDOW, 12_000usize.into()),
        ];
        let mock = Mock { now, fields };
        let (eddy, reference) = (Eddy::new(mock.clone(), set), Reference::new(mock, files));
        assert_eq!(eddy.frames(), reference.frames());
        Self { eddy, reference, seen: BTreeSet::new() }
    }

    fn call(&mut self, routine: Routine, inputs: &[Input<'_>]) -> Reply {
        let reply = self.eddy.call(routine, inputs);
        assert_eq!(reply, self.reference.call(routine, inputs), "{routine} with {inputs:?}");
        assert_eq!(self.eddy.mock(), self.reference.mock(), "after {routine}");
        if reply != Reply::Undefined {
            self.seen.insert(routine.to_string());
        }
        reply
    }

    fn output(&mut self, routine: Routine, inputs: &[Input<'_>]) -> Option<Value> {
        let Reply::Done { outputs, .. } = self.call(routine, inputs) else { return None };
        outputs.first().copied()
    }

    fn advance(&mut self, now: Duration, in_flight: usize) {
        for mock in [self.eddy.mock(), self.reference.mock()] {
            mock.now = now;
            mock.set(Field::Recovery(RecoveryField::BytesInFlight), in_flight.into());
        }
        assert_eq!(self.eddy.expire(), self.reference.expire());
    }

    /// The frames of one packet, each with its type and its bytes.
    fn send(&mut self, packet: PacketType, mut room: usize) -> Vec<(u64, Value, Vec<u8>)> {
        let (mut registered, mut sent) = (self.eddy.frames(), Vec::new());
        registered.sort_by_key(|it| (it.position == Position::End, it.position != Position::First));
        let (space, now) = (packet.space().into(), Timestamp(self.eddy.mock().now).into());
        for ty in registered.iter().map(|it| it.ty) {
            let inputs = values([packet.into(), space, false.into(), room.into(), now]);
            if self.output(Routine::ShouldSendFrame(ty), &inputs) != Some(true.into()) {
                continue;
            }
            let prepared = self.output(Routine::PrepareFrame(ty), &values([space, room.into()]));
            let Some(frame) = prepared else { break };
            self.call(Routine::WireLen(ty), &values([frame]));
            let inputs = [Input::Value(frame), Input::Writable(room)];
            if let Reply::Done { written, .. } = self.call(Routine::WriteFrame(ty), &inputs) {
                self.call(Routine::OnFrameReserved(ty), &values([frame]));
                self.call(Routine::LogFrame(ty), &[Input::Value(frame), Input::Writable(99)]);
                room -= written.len();
                sent.push((ty, frame, written));
            }
        }
        sent
    }

    fn process(&mut self, ty: u64, frame: Value) {
        let header = Header {
            first: 0x40,
            version: None,
            destination: Bytes::NONE,
            source: None,
            supported_versions: None,
            extras: None,
        };
        let now = Timestamp(self.eddy.mock().now).into();
        let inputs = values([frame, header.into(), 0usize.into(), Space::Application.into(), now]);
        self.call(Routine::ProcessFrame(ty), &inputs);
    }

    fn act_as_application(&mut self, rng: &mut Rng) {
        let capacity = [Value::U64(rng.u64(..9_000_000)), Value::U64(rng.u64(30_000..80_000))];
        match rng.u8(..12) {
            0 => self.call(Routine::Control(1), &[]),
            1 => self.call(Routine::Control(2), &[]),
            2 => self.call(Routine::Control(0x80001), &values([rng.bool().into()])),
            3 => self.call(Routine::Control(0x80001), &values([Value::U64(1)])),
            4 => self.call(Routine::Control(0xbd00), &values(capacity)),
            _ => self.call(Routine::Control(0xbd01), &[]),
        };
    }
}

fn exchange(from: &mut End, to: &mut End, rng: &mut Rng) {
    let packet = if rng.u8(..8) == 0 { PacketType::Handshake } else { PacketType::Short };
    let (room, lost) = (if rng.bool() { rng.usize(..20) } else { 1300 }, rng.u8(..5) == 0);
    for (ty, frame, wire) in from.send(packet, room) {
        match frame {
            _ if lost => {}
            Value::Quic(Quic::Frame(Frame::Extension { .. })) => {
                let body = &wire[4..wire.len() - usize::from(wire.len() > 4 && rng.u8(..9) == 0)];
                let inputs = [Input::Readable(body), Input::Value(packet.into())];
                let parsed = to.output(Routine::ParseFrame(ty), &inputs);
                parsed.into_iter().for_each(|frame| to.process(ty, frame));
            }
            Value::Quic(Quic::Frame(Frame::PathChallenge(data))) => {
                from.process(0x1b, Frame::PathResponse(data).into());
            }
            _ => {}
        }
        from.call(Routine::NotifyFrame(ty), &values([frame, lost.into()]));
    }
    let [largest, delay, range_count, first_range] = [(); 4].map(|()| rng.u64(..1000));
    let ack =
        Frame::Ack { largest, delay, range_count, first_range, ranges: Bytes::NONE, ecn: None };
    from.process(2, ack.into());
}

/// The contents of the logs in `folder`, which is emptied. Their names come from each host's clock.
fn take_logs(folder: &Path) -> BTreeSet<String> {
    let take =
        |path: PathBuf| (fs::read_to_string(&path).unwrap(), fs::remove_file(path).unwrap()).0;
    fs::read_dir(folder).unwrap().map(|entry| take(entry.unwrap().path())).collect()
}

fn compare(files: &[PathBuf], folders: [&Path; 2]) {
    let (set, mut seen, mut resumed) = (Eddy::compile(files, folders[0]), BTreeSet::new(), false);
    for seed in 0..2 {
        // pluginop panics on a timer from before its connection, so this clock is ahead.
        let (mut rng, mut now) = (Rng::with_seed(seed), Duration::from_secs(1 << 33));
        let [mut client, mut server] = [false, true].map(|it| End::new(it, now, &set, files));
        for step in 0..600 {
            now += Duration::from_micros(rng.u64(..6000));
            for end in [&mut client, &mut server] {
                end.advance(now, rng.usize(..20_000));
                end.act_as_application(&mut rng);
                for id in PARAMETERS.into_iter().filter(|_| step == 20) {
                    end.call(Routine::WriteTransportParameter(id), &[Input::Writable(99)]);
                    end.call(Routine::DecodeTransportParameter(id), &[Input::Readable(&[])]);
                }
            }
            exchange(&mut client, &mut server, &mut rng);
            exchange(&mut server, &mut client, &mut rng);
        }
        resumed |= server.eddy.mock().get(WINDOW) != Some(12_000usize.into());
        seen.extend(client.seen.into_iter().chain(server.seen));
        let logs = folders.map(take_logs);
        assert_eq!(logs[0], logs[1]);
        assert!(logs[0].iter().map(|log| log.lines().count()).eq([600, 600]));
    }
    assert!(resumed);
    for entry in set.plugins().iter().flat_map(|plugin| plugin.entry_points()) {
        let is_called_by_host = matches!(entry.routine, Routine::Init | Routine::OnTimeout(_));
        let is_exempt = is_called_by_host || entry.anchor != Anchor::Define;
        assert!(is_exempt || seen.contains(&entry.routine.to_string()), "{entry:?} never ran");
    }
}

/// One test, since pluginop writes its files to the process's working folder.
#[test]
fn the_bundled_plugins_and_fresh_builds_of_them_behave_alike_on_both_hosts() {
    let [copies, ours, theirs] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    std::env::set_current_dir(&theirs).unwrap();
    // pluginop has no routines for controllers and schedulers.
    let portable = || BUNDLED.iter().filter(|(name, _)| !["newreno", "round-robin"].contains(name));
    let bundled = portable().map(|(name, wasm)| {
        let path = copies.path().join(name);
        fs::write(&path, wasm).map(|()| path).unwrap()
    });
    let fresh = portable().map(|(name, _)| built(name));
    for files in [bundled.collect::<Vec<_>>(), fresh.collect()] {
        compare(&files, [ours.path(), theirs.path()]);
    }
}
