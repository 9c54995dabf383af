//! Hides the sizes and the rhythm of packets: pads each to the path's size, and waits for a random
//! time after it. It needs nothing of the peer.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use kit::{Code, Env, Outcome, routines};
use pluginop_wasm::quic::{ConnectionField, Frame, FrameSendOrder, PaddingFrame};
use pluginop_wasm::{Bytes, Duration, PluginEnv};

const PADDING: u64 = 0;
/// Never sent: preparing it is what holds packets back.
const GATE: u64 = 0xaaaa;
const PAUSE_MICROS: std::ops::Range<u64> = 1000..10_000;

thread_local! {
    static ACTIVE: Cell<bool> = const { Cell::new(true) };
    static PAUSED: Cell<bool> = const { Cell::new(false) };
    static RNG: RefCell<Option<Rng>> = const { RefCell::new(None) };
}

fn pause(env: &mut PluginEnv) -> Outcome {
    let now = env.packet_time()?;
    let micros = RNG.with_borrow_mut(|rng| {
        rng.get_or_insert_with(|| Rng::with_seed(kit::seed(now))).u64(PAUSE_MICROS)
    });
    env.set_timer(now + Duration::from_micros(micros), 0, 0)?;
    PAUSED.set(true);
    Ok(())
}

fn length(env: &PluginEnv) -> Outcome<usize> {
    match env.get_input(0)? {
        Frame::Padding(padding) => Ok(padding.length as usize),
        _ => Err(Code::INVALID),
    }
}

routines! {
    fn init(env) {
        env.register_frame(GATE, FrameSendOrder::First, false)?;
        env.register_frame(PADDING, FrameSendOrder::End, false)?;
        env.enable();
        Ok(())
    }

    fn should_send_frame_aaaa(env) {
        let holds = ACTIVE.get() && PAUSED.get() && env.is_ordinary_packet()?;
        env.output(holds)
    }

    fn prepare_frame_aaaa(_) {
        Err(Code::HALT)
    }

    /// This is asked once for each packet that is about to leave, so the pause begins here.
    fn should_send_frame_0(env) {
        if ACTIVE.get()
            && env.is_ordinary_packet()?
            && env.get_connection(ConnectionField::IsEstablished)?
        {
            pause(env)?;
        }
        let room: usize = env.get_input(3)?;
        env.output(ACTIVE.get() && room > 0)
    }

    fn prepare_frame_0(env) {
        let room: usize = env.get_input(1)?;
        env.output(Frame::Padding(PaddingFrame { length: room as u64 }))
    }

    fn wire_len_0(env) {
        env.output(length(env)?)
    }

    fn write_frame_0(env) {
        let (length, buffer) = (length(env)?, env.get_input::<Bytes>(1)?);
        let zeros = [0; 1500];
        for start in (0..length).step_by(zeros.len()) {
            env.put_bytes(buffer.tag, &zeros[..zeros.len().min(length - start)])?;
        }
        env.output(length)
    }

    fn on_plugin_timeout_0(_) {
        PAUSED.set(false);
        Ok(())
    }

    /// Turns padding and pauses on or off, by its one `Bool`.
    fn plugin_control_80001(env) {
        ACTIVE.set(env.get_input(0)?);
        Ok(())
    }
}
