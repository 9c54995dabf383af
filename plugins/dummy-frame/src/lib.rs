//! Sends one empty DUMMY frame in each round trip, if the peer has this plugin too. Every fourth
//! that arrives turns the privacy-padding plugin off or on again.

use std::cell::Cell;

use kit::{Env, routines};
use pluginop_wasm::Bytes;
use pluginop_wasm::quic::{FrameSendOrder, Registration};

/// The ID of the transport parameter, and the type of the frame.
const DUMMY: u32 = 0xd0d0;
const WIRE: [u8; 4] = kit::varint(DUMMY);
const SET_PADDING: u64 = 0x80001;
const FRAMES_PER_TOGGLE: u32 = 4;

thread_local! {
    static IN_FLIGHT: Cell<bool> = const { Cell::new(false) };
    static RECEIVED: Cell<u32> = const { Cell::new(0) };
}

routines! {
    fn init(env) {
        env.register(Registration::TransportParameter(DUMMY.into()))?;
        env.register_frame(DUMMY.into(), FrameSendOrder::AfterACK, true)
    }

    fn write_transport_parameter_d0d0(env) {
        env.write_flag(DUMMY)
    }

    fn decode_transport_parameter_d0d0(env) {
        env.enable();
        Ok(())
    }

    fn should_send_frame_d0d0(env) {
        let sends = !IN_FLIGHT.get() && env.is_ordinary_packet()?;
        env.output(sends)
    }

    fn prepare_frame_d0d0(env) {
        env.output_frame(DUMMY.into(), 0)
    }

    fn wire_len_d0d0(env) {
        env.output(WIRE.len())
    }

    fn write_frame_d0d0(env) {
        env.write_frame(&WIRE)
    }

    fn on_frame_reserved_d0d0(_) {
        IN_FLIGHT.set(true);
        Ok(())
    }

    fn notify_frame_d0d0(_) {
        IN_FLIGHT.set(false);
        Ok(())
    }

    fn parse_frame_d0d0(env) {
        env.output_frame(DUMMY.into(), 0)
    }

    fn process_frame_d0d0(env) {
        let received = RECEIVED.get().wrapping_add(1);
        RECEIVED.set(received);
        if received.is_multiple_of(FRAMES_PER_TOGGLE) {
            let on = received.is_multiple_of(2 * FRAMES_PER_TOGGLE);
            // The other plugin need not be there.
            _ = env.poctl(SET_PADDING, &[on.into()]);
        }
        Ok(())
    }

    fn log_frame_d0d0(env) {
        let buffer: Bytes = env.get_input(1)?;
        env.put_bytes(buffer.tag, b"DUMMY")?;
        Ok(())
    }
}
