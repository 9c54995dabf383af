//! A store can hold no borrowed data, so the connection reaches the imports through the thread.

use scoped_tls_hkt::scoped_thread_local;

use crate::stack::Stack;

scoped_thread_local!(static mut STACK: for<'a> &'a mut (dyn Stack + 'a));

/// Runs `work`, whose plugins act on `stack`.
#[inline(always)]
pub(super) fn lend_stack<T>(stack: &mut dyn Stack, work: impl FnOnce() -> T) -> T {
    STACK.set(stack, work)
}

/// Only for imports, which always run within [`lend_stack`].
#[inline(always)]
pub(super) fn with_stack<T>(work: impl FnOnce(&mut dyn Stack) -> T) -> T {
    STACK.with(|stack| work(stack))
}
