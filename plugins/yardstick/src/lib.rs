//! The work that Table III of the Core QUIC paper times. It is not bundled.

use std::cell::Cell;

use kit::{Code, Env, Outcome, routines};
use pluginop_wasm::quic::{ConnectionField, Frame, FrameSendOrder, MaxDataFrame};
use pluginop_wasm::{Bytes, PluginEnv};

const MAX_DATA: u8 = 0x10;
const LIMIT: u64 = 0x2000;
/// Marks a QUIC integer of two bytes.
const TWO_BYTES: u16 = 0x4000;

thread_local! {
    static OPERANDS: Cell<(i32, i32)> = const { Cell::new((0, 1)) };
}

fn results() -> [i32; 4] {
    let (a, b) = OPERANDS.get();
    [a + b, a - b, a * b, a / b]
}

fn limit(env: &PluginEnv) -> Outcome<u64> {
    match env.get_input(0)? {
        Frame::MaxData(frame) => Ok(frame.maximum_data),
        _ => Err(Code::INVALID),
    }
}

// Rows B, C and D.
routines! {
    fn empty(_) {
        Ok(())
    }

    fn set_constants(_) {
        OPERANDS.set((12, 3));
        Ok(())
    }

    fn return_results(_) {
        Err(Code(results().into_iter().map(i64::from).sum()))
    }

    fn set_operands(env) {
        OPERANDS.set((env.get_input(0)?, env.get_input(1)?));
        Ok(())
    }

    fn output_results(env) {
        results().into_iter().try_for_each(|result| env.output(result))
    }
}

// Rows F and G: MAX_DATA, with every routine in the plugin.
routines! {
    fn init(env) {
        env.enable();
        env.register_frame(MAX_DATA.into(), FrameSendOrder::AfterACK, true)
    }

    fn should_send_frame_10(env) {
        let sends = env.is_ordinary_packet()?;
        env.output(sends)
    }

    fn prepare_frame_10(env) {
        env.output(Frame::MaxData(MaxDataFrame { maximum_data: LIMIT }))
    }

    fn wire_len_10(env) {
        env.output(3usize)
    }

    fn write_frame_10(env) {
        let [high, low] = (limit(env)? as u16 | TWO_BYTES).to_be_bytes();
        env.write_frame(&[MAX_DATA, high, low])
    }

    fn on_frame_reserved_10(_) {
        Ok(())
    }

    fn notify_frame_10(_) {
        Ok(())
    }

    fn parse_frame_10(env) {
        let packet: Bytes = env.get_input(0)?;
        let field = env.get_bytes(packet.tag, 2)?.try_into().or(Err(Code::INVALID))?;
        let maximum_data = (u16::from_be_bytes(field) & !TWO_BYTES).into();
        env.output(Frame::MaxData(MaxDataFrame { maximum_data }))
    }

    fn process_frame_10(env) {
        let (new, old) = (limit(env)?, env.get_connection::<u64>(ConnectionField::MaxTxData)?);
        if new > old {
            env.set_connection(ConnectionField::MaxTxData, new)?;
        }
        Ok(())
    }
}
