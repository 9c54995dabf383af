//! Skips most of slow start on a path that the two ends have used before.
//!
//! In BDP frames a server tells its client what the path holds. The client's application keeps that
//! and hands it to the next connection, whose client returns it in the same frame.

mod capacity;

use std::cell::Cell;

use capacity::{Capacity, Flight};
use kit::{Code, Env, Outcome, routines};
use pluginop_wasm::quic::{ConnectionField, Frame, FrameSendOrder, RecoveryField, Registration};
use pluginop_wasm::{Bytes, PluginEnv};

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
    static FLIGHT: Cell<Option<Flight>> = const { Cell::new(None) };
}

fn frame(env: &PluginEnv) -> Outcome<Capacity> {
    match env.get_input(0)? {
        Frame::Extension(frame) => Ok(Capacity::unpack(frame.tag)),
        _ => Err(Code::INVALID),
    }
}

/// A server measures once in a round trip, and speaks when the path has held clearly more.
fn measure(env: &PluginEnv) -> Outcome {
    let now = env.packet_time()?;
    if FLIGHT.get().is_none_or(|flight| flight.has_landed(env, now))
        && let Some(landed) = FLIGHT.replace(Flight::present(env, now))
        && let Some(capacity) = landed.capacity(env)
        && capacity.bytes / 9 * 8 > SENT.get().map_or(0, |sent| sent.bytes)
    {
        PENDING.set(Some(capacity));
    }
    Ok(())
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
        } else if is_first
            && env.get_connection(ConnectionField::IsEstablished)?
            && let Some(window) = capacity.cautious_window(env)
        {
            // Slow start goes on from there. If the host refuses, nothing is lost.
            _ = env.set_recovery(RecoveryField::CongestionWindow, window);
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
