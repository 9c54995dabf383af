//! A path scheduler that takes the ready paths in turn.

use std::cell::Cell;

use kit::{Env, routines};

/// The inputs that describe each path, after the one that counts them.
const INPUTS_PER_PATH: u32 = 5;

thread_local! {
    /// The ID of the path that was chosen last.
    static LAST: Cell<Option<u64>> = const { Cell::new(None) };
}

routines! {
    fn init(env) {
        env.enable();
        Ok(())
    }

    fn choose_path(env) {
        let mut ready = Vec::new();
        for index in 0..env.get_input::<usize>(0)? {
            let first = 1 + INPUTS_PER_PATH * index as u32;
            if env.get_input(first + 1)? {
                ready.push((env.get_input::<u64>(first)?, index));
            }
        }
        let next = ready.into_iter().min_by_key(|&(id, _)| (Some(id) <= LAST.get(), id));
        let Some((id, index)) = next else { return Ok(()) };
        LAST.set(Some(id));
        env.output(index)
    }
}
