//! Lets the application measure the round trip with a PATH_CHALLENGE, which any peer answers.

use std::cell::Cell;

use kit::{Code, Env, Outcome, routines};
use pluginop_wasm::quic::{Frame, FrameSendOrder, PathChallengeFrame};
use pluginop_wasm::{Duration, PluginEnv, UnixInstant};

const PATH_CHALLENGE: u8 = 0x1a;
const WIRE_LEN: usize = 9;

#[derive(Clone, Copy)]
enum Probe {
    None,
    Wanted,
    /// A packet is being filled at this time.
    Offered(UnixInstant),
    Sent {
        data: u64,
        at: UnixInstant,
    },
    Answered(Duration),
}

thread_local! {
    static PROBE: Cell<Probe> = const { Cell::new(Probe::None) };
}

fn challenge(env: &PluginEnv) -> Outcome<u64> {
    match env.get_input(0)? {
        Frame::PathChallenge(frame) => Ok(frame.data),
        _ => Err(Code::INVALID),
    }
}

routines! {
    fn init(env) {
        env.register_frame(PATH_CHALLENGE.into(), FrameSendOrder::AfterACK, true)?;
        env.enable();
        Ok(())
    }

    /// Starts a probe, and forgets the last.
    fn plugin_control_1(_) {
        PROBE.set(Probe::Wanted);
        Ok(())
    }

    /// Outputs the probe's round trip as a `Duration`, or nothing while there is no answer.
    fn plugin_control_2(env) {
        match PROBE.get() {
            Probe::Answered(round_trip) => env.output(round_trip),
            _ => Ok(()),
        }
    }

    fn should_send_frame_1a(env) {
        let is_due = matches!(PROBE.get(), Probe::Wanted | Probe::Offered(_));
        let sends = is_due && env.is_ordinary_packet()?;
        if sends {
            PROBE.set(Probe::Offered(env.packet_time()?));
        }
        env.output(sends)
    }

    fn prepare_frame_1a(env) {
        let Probe::Offered(now) = PROBE.get() else { return Err(Code::INVALID) };
        let data = fastrand::Rng::with_seed(kit::seed(now)).u64(..);
        env.output(Frame::PathChallenge(PathChallengeFrame { data }))
    }

    fn wire_len_1a(env) {
        env.output(WIRE_LEN)
    }

    fn write_frame_1a(env) {
        let mut wire = [PATH_CHALLENGE; WIRE_LEN];
        wire[1..].copy_from_slice(&challenge(env)?.to_be_bytes());
        env.write_frame(&wire)
    }

    fn on_frame_reserved_1a(env) {
        if let Probe::Offered(at) = PROBE.get() {
            PROBE.set(Probe::Sent { data: challenge(env)?, at });
        }
        Ok(())
    }

    fn notify_frame_1a(env) {
        let (notified, lost) = (challenge(env)?, env.get_input::<bool>(1)?);
        if lost && matches!(PROBE.get(), Probe::Sent { data, .. } if data == notified) {
            PROBE.set(Probe::Wanted);
        }
        Ok(())
    }

    fn before_process_frame_1b(env) {
        if let (Frame::PathResponse(response), Probe::Sent { data, at }) =
            (env.get_input(0)?, PROBE.get())
            && response.data == data
        {
            let round_trip = env.packet_time()?.saturating_duration_since(at);
            PROBE.set(Probe::Answered(round_trip));
            env.print(&format!("the path answered in {} us", round_trip.as_micros()));
        }
        Ok(())
    }
}
