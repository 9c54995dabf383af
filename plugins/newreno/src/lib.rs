//! NewReno (RFC 9002 §7) as a congestion controller. The host keeps the window and the threshold.

use std::cell::Cell;

use kit::{Code, Outcome, routines};
use pluginop_wasm::quic::RecoveryField::{self, CongestionWindow, MaxDatagramSize, Ssthresh};
use pluginop_wasm::{PluginEnv, PluginVal, UnixInstant};

#[derive(Clone, Copy)]
struct State {
    window: usize,
    threshold: usize,
}

thread_local! {
    /// Bytes acknowledged since congestion avoidance last added a datagram (RFC 3465 §2.1).
    static ACKED: Cell<usize> = const { Cell::new(0) };
    static RECOVERY_START: Cell<Option<UnixInstant>> = const { Cell::new(None) };
    /// The state before the last decrease, in case the loss proves spurious.
    static BEFORE_LOSS: Cell<Option<State>> = const { Cell::new(None) };
}

fn size(env: &PluginEnv, field: RecoveryField) -> Outcome<usize> {
    env.get_recovery::<PluginVal>(field).try_into().or(Err(Code::INVALID))
}

impl State {
    fn read(env: &PluginEnv) -> Outcome<Self> {
        Ok(Self { window: size(env, CongestionWindow)?, threshold: size(env, Ssthresh)? })
    }

    fn write(self, env: &mut PluginEnv) -> Outcome {
        env.set_recovery(CongestionWindow, self.window)?;
        Ok(env.set_recovery(Ssthresh, self.threshold)?)
    }
}

routines! {
    fn init(env) {
        env.enable();
        Ok(())
    }

    fn congestion_on_ack(env) {
        let (bytes, sent): (usize, UnixInstant) = (env.get_input(1)?, env.get_input(2)?);
        let is_app_limited: bool = env.get_input(3)?;
        if is_app_limited || RECOVERY_START.get().is_some_and(|start| sent <= start) {
            return Ok(());
        }
        // §7.3.1
        let State { mut window, threshold } = State::read(env)?;
        let slow_start = bytes.min(threshold.saturating_sub(window));
        window += slow_start;
        // §7.3.3
        ACKED.set(ACKED.get().saturating_add(bytes - slow_start));
        if ACKED.get() >= window {
            ACKED.set(ACKED.get() - window);
            window = window.saturating_add(size(env, MaxDatagramSize)?);
        }
        Ok(env.set_recovery(CongestionWindow, window)?)
    }

    fn congestion_on_loss(env) {
        let (is_new_round, is_persistent): (bool, bool) = (env.get_input(3)?, env.get_input(4)?);
        let minimum = 2 * size(env, MaxDatagramSize)?;
        // §7.3.2
        if is_new_round {
            let before = State::read(env)?;
            BEFORE_LOSS.set(Some(before));
            RECOVERY_START.set(Some(env.get_input(0)?));
            ACKED.set(0);
            let window = minimum.max(before.window / 2);
            State { window, threshold: window }.write(env)?;
        }
        // §7.6.2
        if is_persistent {
            RECOVERY_START.set(None);
            env.set_recovery(CongestionWindow, minimum)?;
        }
        Ok(())
    }

    fn congestion_on_spurious_loss(env) {
        let window = size(env, CongestionWindow)?;
        let Some(before) = BEFORE_LOSS.take().filter(|it| it.window > window) else { return Ok(()) };
        RECOVERY_START.set(None);
        before.write(env)
    }
}
