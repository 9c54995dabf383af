//! Skips most of slow start on a path that the two ends have used before.
//!
//! In BDP frames a server tells its client what the path holds. The client's application keeps that
//! and hands it to the next connection, whose client returns it in the same frame.

mod capacity;

use std::cell::Cell;

use capacity::Capacity;
use kit::{Code, Env, Outcome, routines};
use pluginop_wasm::quic::{ConnectionField, Frame, FrameSendOrder, RecoveryField, Registration};
use pluginop_wasm::{Bytes, PluginEnv, UnixInstant};

/// The ID of the transport parameter, and the type of the frame.
const BDP: u32 = 0xbd01;
/// The type, the bytes and the microseconds.
const WIRE_LEN: usize = 12;

thread_local! {
    static IS_SERVER: Cell<bool> = const { Cell::new(false) };
    /// What is to be sent, what was sent last, and what was received last.
    static PENDING: Cell<Option<Capacity>> = const { Cell::new(None) };
    static SENT: Cell<Option<Capacity>> = const { Cell::new(None) };
    static RECEIVED: Cell<Option<Capacity>> = const { Cell::new(None) };
    static NEXT_MEASUREMENT: Cell<Option<UnixInstant>> = const { Cell::new(None) };
}

fn frame(env: &PluginEnv) -> Outcome<Capacity> {
    match env.get_input(0)? {
        Frame::Extension(frame) => Ok(Capacity::unpack(frame.tag)),
        _ => Err(Code::INVALID),
    }
}

/// A server measures once in a round trip, and speaks when the result has moved.
fn measure(env: &PluginEnv) -> Outcome {
    let now = env.packet_time()?;
    if NEXT_MEASUREMENT.get() <= Some(now)
        && let Some(capacity) = Capacity::measure(env)
    {
        let rtt = capacity::time(env, RecoveryField::SmoothedRtt);
        NEXT_MEASUREMENT.set(rtt.and_then(|rtt| now.checked_add(rtt)));
        if SENT.get().is_none_or(|sent| capacity.differs_from(sent)) {
            PENDING.set(Some(capacity));
        }
    }
    Ok(())
}

fn resume(env: &mut PluginEnv, capacity: Capacity) {
    // A host may refuse, and the connection is then no worse off than without this plugin.
    if let Some(window) = capacity.cautious_window(env)
        && env.set_recovery(RecoveryField::CongestionWindow, window).is_ok()
    {
        _ = env.set_recovery(RecoveryField::Ssthresh, 2 * window);
    }
}

routines! {
    fn init(env) {
        IS_SERVER.set(env.get_connection(ConnectionField::IsServer)?);
        env.register(Registration::TransportParameter(BDP.into()))?;
        env.register_frame(BDP.into(), FrameSendOrder::BeforeStream, true)
    }

    fn write_transport_parameter_bd01(env) {
        env.write_flag(BDP)
    }

    fn decode_transport_parameter_bd01(env) {
        env.enable();
        Ok(())
    }

    /// On a client: returns an earlier connection's bytes and microseconds, two `U64`.
    fn plugin_control_bd00(env) {
        let number = |index| env.get_input::<u64>(index)?.try_into().or(Err(Code::INVALID));
        let capacity = Capacity { bytes: number(0)?, rtt_micros: number(1)? };
        if !IS_SERVER.get() {
            PENDING.set(Some(capacity));
        }
        Ok(())
    }

    /// Outputs what the peer said last, as `plugin_control_bd00` takes it, or nothing.
    fn plugin_control_bd01(env) {
        let Some(capacity) = RECEIVED.get() else { return Ok(()) };
        env.output(u64::from(capacity.bytes))?;
        env.output(u64::from(capacity.rtt_micros))
    }

    fn should_send_frame_bd01(env) {
        let is_ordinary = env.is_ordinary_packet()?;
        if is_ordinary && IS_SERVER.get() {
            measure(env)?;
        }
        env.output(is_ordinary && PENDING.get().is_some())
    }

    fn prepare_frame_bd01(env) {
        env.output_frame(BDP.into(), PENDING.get().ok_or(Code::INVALID)?.pack())
    }

    fn wire_len_bd01(env) {
        env.output(WIRE_LEN)
    }

    fn write_frame_bd01(env) {
        env.write_frame(&[&kit::varint(BDP)[..], &frame(env)?.pack().to_be_bytes()].concat())
    }

    fn on_frame_reserved_bd01(_) {
        SENT.set(PENDING.take());
        Ok(())
    }

    fn notify_frame_bd01(env) {
        let is_latest = SENT.get() == Some(frame(env)?) && PENDING.get().is_none();
        if is_latest && env.get_input(1)? {
            PENDING.set(SENT.get());
        }
        Ok(())
    }

    fn parse_frame_bd01(env) {
        let packet: Bytes = env.get_input(0)?;
        let body = env.get_bytes(packet.tag, 8)?.try_into().or(Err(Code::INVALID))?;
        env.output_frame(BDP.into(), u64::from_be_bytes(body))
    }

    fn process_frame_bd01(env) {
        let capacity = frame(env)?;
        let is_first = RECEIVED.replace(Some(capacity)).is_none();
        if !IS_SERVER.get() {
            env.print(&format!("to resume: bd00={},{}", capacity.bytes, capacity.rtt_micros));
        } else if is_first && env.get_connection(ConnectionField::IsEstablished)? {
            resume(env, capacity);
        }
        Ok(())
    }

    fn log_frame_bd01(env) {
        let (capacity, buffer) = (frame(env)?, env.get_input::<Bytes>(1)?);
        let text = format!("BDP of {} bytes at {} us", capacity.bytes, capacity.rtt_micros);
        env.put_bytes(buffer.tag, text.as_bytes())?;
        Ok(())
    }
}
