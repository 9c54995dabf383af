//! Table III of the Core QUIC paper, on both hosts with the same plugin.
//!
//! The hosts take turns in every round, and a ratio is the median of the ratios within rounds.

use std::hint::black_box;
use std::time::{Duration, Instant};

use eddy_plugin::abi::{self, ConnectionField, Field, PacketType, Routine, Value};
use eddy_plugin::{CallError, Limits, Offer, Opening, Plugin, PluginSet, Session};
use plugin_harness::{Mock, built, convert, reference};
use pluginop::common::quic::{self, KPacketNumberSpace};
use pluginop::common::{PluginOp, PluginVal};
use pluginop::handler::PluginHandler;
use pluginop::octets::{Octets, OctetsMut};
use pluginop::{IntoWithPH, OctetsMutPtr, OctetsPtr};

const MAX_DATA: u64 = 0x10;
const WIRE: [u8; 3] = [0x10, 0x60, 0x00];
const ROOM: usize = 1350;
const HEADER: abi::Header = abi::Header {
    first: 0x40,
    version: None,
    destination: abi::Bytes::NONE,
    source: None,
    supported_versions: None,
    extras: None,
};

fn mock() -> Mock {
    let fields = vec![(Field::Connection(ConnectionField::MaxTxData), Value::U64(2000))];
    Mock { fields, now: abi::Timestamp::now().0 }
}

fn eddy_frame(session: &mut Session, stack: &mut Mock, packet: &mut [u8]) {
    let opening = Opening::new(PacketType::Short, ROOM);
    let Ok(Offer::Written(frame)) = session.offer(stack, MAX_DATA, opening) else { panic!() };
    packet[..WIRE.len()].copy_from_slice(session.written());
    session.reserved(stack, MAX_DATA, frame).unwrap();
    session.notify(stack, MAX_DATA, frame, false).unwrap();
    assert_eq!(packet[..3], WIRE);

    let parsed = session.parse(stack, MAX_DATA, PacketType::Short, &packet[1..3]);
    let (Ok(Some((frame, 2))), now) = (parsed, abi::Timestamp(stack.now)) else { panic!() };
    let processed = session.enter(stack, Routine::ProcessFrame(MAX_DATA), |inputs| {
        inputs.push(frame).push(HEADER).push(0usize).push(abi::Space::Application).push(now);
    });
    assert_eq!(processed, Ok(true));
}

fn reference_frame(host: &mut PluginHandler<Mock>, fixed: [PluginVal; 2], packet: &mut [u8]) {
    let [header, now] = fixed;
    let (short, space) =
        (quic::PacketType::Short.into(), KPacketNumberSpace::ApplicationData.into());
    let inputs = [short, space, false.into(), ROOM.into(), now];
    assert_eq!(host.call(&PluginOp::ShouldSendFrame(MAX_DATA), &inputs).unwrap(), [true.into()]);
    let frame = host.call(&PluginOp::PrepareFrame(MAX_DATA), &[space, ROOM.into()]).unwrap()[0];
    assert_eq!(host.call(&PluginOp::WireLen(MAX_DATA), &[frame]).unwrap(), [3usize.into()]);
    let mut writer = OctetsMut::with_slice(packet);
    let buffer = OctetsMutPtr::from(&mut writer).into_with_ph(host);
    host.call(&PluginOp::WriteFrame(MAX_DATA), &[frame, buffer]).unwrap();
    host.call(&PluginOp::OnFrameReserved(MAX_DATA), &[frame]).unwrap();
    host.call(&PluginOp::NotifyFrame(MAX_DATA), &[frame, false.into()]).unwrap();
    assert_eq!(packet[..3], WIRE);

    let mut reader = Octets::with_slice(&packet[1..3]);
    let buffer = OctetsPtr::from(&mut reader).into_with_ph(host);
    let frame = host.call(&PluginOp::ParseFrame(MAX_DATA), &[buffer, short]).unwrap()[0];
    let inputs = [frame, header, 0usize.into(), space, now];
    host.call(&PluginOp::ProcessFrame(MAX_DATA), &inputs).unwrap();
    host.clear_bytes_content();
}

/// Nanoseconds for each run of `work`, over at least `span`.
fn time(span: Duration, work: &mut impl FnMut()) -> f64 {
    // The other host has had the caches.
    work();
    let (start, mut runs, mut batch) = (Instant::now(), 0u32, 1);
    while runs == 0 || start.elapsed() < span {
        (0..batch).for_each(|_| work());
        (runs, batch) = (runs + batch, (2 * batch).min(1024));
    }
    start.elapsed().as_nanos() as f64 / f64::from(runs)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn row(rounds: usize, name: &str, mut eddy: impl FnMut(), mut reference: impl FnMut()) {
    // So short that few samples are interrupted.
    let span = Duration::from_micros(300);
    let times: Vec<_> =
        (0..rounds).map(|_| (time(span, &mut eddy), time(span, &mut reference))).collect();
    let column = |pick: fn(&(f64, f64)) -> f64| median(times.iter().map(pick));
    let shown = |nanos: f64| format!("{:.2?}", Duration::from_secs_f64(nanos / 1e9));
    let (eddy, reference) = (shown(column(|it| it.0)), shown(column(|it| it.1)));
    println!("| {name} | {eddy} | {reference} | {:.2} |", column(|it| it.1 / it.0));
}

fn main() {
    let rounds = if std::env::args().any(|arg| arg == "--quick") { 1 } else { 2001 };
    let files = [built("yardstick")];
    let compile = || PluginSet::new([Plugin::load(&files[0]).unwrap()], Limits::default()).unwrap();
    let (set, stack) = (compile(), &mut mock());
    let (mut session, mut connection) = (set.attach(stack).unwrap(), reference(mock(), &files));
    let host = &mut connection.ph;
    let named = |name| (Routine::from_export(name).unwrap().1, PluginOp::from_name(name).0);
    println!("| Benchmark | Eddy | pluginop | Times as fast |\n|---|---|---|---|");

    let empty = named("empty");
    let eddy = || assert!(session.call(stack, empty.0, |_| {}).is_ok());
    row(rounds, "B: an empty call", eddy, || assert!(host.call(&empty.1, &[]).is_ok()));

    let (set_constants, results) = (named("set_constants"), named("return_results"));
    let eddy = || {
        session.call(stack, set_constants.0, |_| {}).unwrap();
        assert_eq!(session.call(stack, results.0, |_| {}), Err(CallError::Code(64)));
    };
    row(rounds, "C: two calls with arithmetic", eddy, || {
        host.call(&set_constants.1, &[]).unwrap();
        assert!(matches!(host.call(&results.1, &[]), Err(pluginop::Error::OperationError(64))));
    });

    let (set_operands, results) = (named("set_operands"), named("output_results"));
    let eddy = || {
        session.call(stack, set_operands.0, |inputs| _ = inputs.push(12).push(3)).unwrap();
        assert_eq!(session.call(stack, results.0, |_| {}).unwrap()[2], Value::I32(36));
    };
    row(rounds, "D: two inputs and four outputs", eddy, || {
        host.call(&set_operands.1, &[12.into(), 3.into()]).unwrap();
        assert_eq!(host.call(&results.1, &[]).unwrap()[2], PluginVal::I32(36));
    });

    let fixed = [Value::from(HEADER), abi::Timestamp(stack.now).into()].map(|it| convert(&it));
    let (mut ours, mut theirs) = ([0; ROOM], [0; ROOM]);
    let eddy = || eddy_frame(&mut session, stack, &mut ours);
    row(rounds, "F: send and receive a frame", eddy, || reference_frame(host, fixed, &mut theirs));
    assert_eq!(stack.fields, connection.conn.fields);

    let load = || drop(black_box(reference(mock(), &files)));
    row(
        rounds,
        "G: attach to a connection, and drop",
        || drop(set.attach(&mut mock()).unwrap()),
        load,
    );
    row(rounds.div_ceil(100), "Compile (Eddy: once; pluginop: row G)", || drop(compile()), load);
}
