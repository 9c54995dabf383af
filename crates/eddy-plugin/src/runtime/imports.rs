//! The functions that plugins import: their names, their signatures and what they cost.

use wasmtime::{AsContextMut, Caller, Linker, Trap};

use super::call::{Invocation, Phase};
use super::context::Context;
use super::host::{Answer, Host};
use super::span::Span;
use crate::abi::{Field, Routine};
use crate::error::CallError;

/// What the host's own work counts as, in instructions.
const CHEAP: u64 = 50;
const SYSTEM_CALL: u64 = 10_000;
const BYTES_PER_INSTRUCTION: u64 = 8;
/// Charging takes longer than a cheap import does, so it waits until this much is owed.
const MAX_DEBT: u64 = 100 * CHEAP;

/// What a module's start function gets from any import.
const NO_MEMORY: i64 = -2;

macro_rules! imports {
    ($linker:ident; $($name:literal ($($arg:ident: $ty:ty),*), $cost:expr, |$host:ident| $body:expr;)*) => {
        $($linker.func_wrap(
            "env",
            concat!($name, "_from_plugin"),
            |mut caller: Caller<'_, Context>, $($arg: $ty),*| {
                serve(&mut caller, $cost, |$host| $body)
            },
        )?;)*
    };
}

pub(super) fn define(linker: &mut Linker<Context>) -> wasmtime::Result<()> {
    imports! { linker;
        "get_input" (index: u32, to: u32, room: u32), CHEAP,
            |host| host.get_input(index, Span(to, room));
        "get_inputs" (to: u32, room: u32), 10 * CHEAP,
            |host| host.get_inputs(Span(to, room));
        "save_output" (at: u32, len: u32), CHEAP,
            |host| host.save_output(Span(at, len));
        "save_outputs" (at: u32, len: u32), 10 * CHEAP,
            |host| host.save_outputs(Span(at, len));
        "get_connection" (at: u32, len: u32, to: u32, room: u32), CHEAP,
            |host| host.get(Field::Connection, Span(at, len), Span(to, room));
        "get_recovery" (at: u32, len: u32, to: u32, room: u32), CHEAP,
            |host| host.get(Field::Recovery, Span(at, len), Span(to, room));
        "set_connection" (at: u32, len: u32, value: u32, value_len: u32), CHEAP,
            |host| host.set(Field::Connection, Span(at, len), Span(value, value_len));
        "set_recovery" (at: u32, len: u32, value: u32, value_len: u32), CHEAP,
            |host| host.set(Field::Recovery, Span(at, len), Span(value, value_len));
        "get_bytes" (tag: u64, count: u64, to: u32, room: u32), CHEAP,
            |host| host.get_bytes(tag, count, Span(to, room)).ok_or(-3);
        "put_bytes" (tag: u64, at: u32, len: u32), CHEAP,
            |host| host.put_bytes(tag, Span(at, len)).ok_or(-3);
        "register" (at: u32, len: u32), CHEAP,
            |host| host.register(Span(at, len));
        "set_timer" (at: u32, len: u32, slot: u64, callback: u64), CHEAP,
            |host| host.set_timer(Span(at, len), slot, callback);
        "cancel_timer" (slot: u64), CHEAP,
            |host| host.cancel_timer(slot);
        "get_unix_instant" (to: u32, room: u32), CHEAP,
            |host| host.get_time(Span(to, room));
        "create_file" (at: u32, len: u32), 10 * SYSTEM_CALL + copying(len),
            |host| host.create_file(Span(at, len));
        "write_file" (descriptor: u64, at: u32, len: u32), SYSTEM_CALL + copying(len),
            |host| host.write_file(descriptor, Span(at, len)).ok_or(-3);
    }
    linker.func_wrap("env", "print_from_plugin", print)?;
    linker.func_wrap("env", "enable_from_plugin", enable)?;
    linker.func_wrap("env", "poctl_from_plugin", control)?;
    Ok(())
}

/// A length that no memory has is left to get its error code.
fn copying(len: u32) -> u64 {
    u64::from(len).min(16 << 20) / BYTES_PER_INSTRUCTION
}

/// Charges `cost` instructions, and has `answer` act for the calling plugin.
#[inline(always)]
fn serve(
    caller: &mut Caller<'_, Context>,
    cost: u64,
    answer: impl FnOnce(&mut Host<'_>) -> Answer,
) -> wasmtime::Result<i64> {
    let context = caller.data_mut();
    context.debt += cost;
    let (memory, is_due) = (context.guest().memory, context.debt >= MAX_DEBT);
    if is_due {
        collect_debt(caller)?;
    }
    let Some(memory) = memory else { return Ok(NO_MEMORY) };
    let (memory, context) = memory.data_and_store_mut(caller);
    Ok(answer(&mut Host { memory, context }).unwrap_or_else(|code| code))
}

#[cold]
fn collect_debt(caller: &mut Caller<'_, Context>) -> wasmtime::Result<()> {
    let debt = std::mem::take(&mut caller.data_mut().debt);
    caller.set_fuel(caller.get_fuel()?.checked_sub(debt).ok_or(Trap::OutOfFuel)?)
}

fn enable(mut caller: Caller<'_, Context>) -> wasmtime::Result<()> {
    serve(&mut caller, CHEAP, |host| host.enable()).map(drop)
}

fn print(mut caller: Caller<'_, Context>, at: u32, len: u32) -> wasmtime::Result<()> {
    serve(&mut caller, SYSTEM_CALL, |host| host.print(Span(at, len)).ok_or(-3)).map(drop)
}

/// Calls `plugin_control_<id>`, which may be the caller's own.
fn control(
    mut caller: Caller<'_, Context>,
    id: u64,
    at: u32,
    len: u32,
    to: u32,
    room: u32,
) -> wasmtime::Result<i64> {
    let mut outer = None;
    let code = serve(&mut caller, 20 * CHEAP, |host| {
        host.require_control(id)?;
        let inner = host.nested_call(Span(at, len))?;
        outer = Some(std::mem::replace(&mut host.context.call, inner));
        Ok(0)
    })?;
    let Some(outer) = outer else { return Ok(code) };
    let result = run_nested(&mut caller, Routine::Control(id));
    let outputs = std::mem::replace(&mut caller.data_mut().call, outer).outputs;
    match result {
        Ok(()) => {
            serve(&mut caller, CHEAP, |host| Span(to, room).encode(host.memory, &outputs).ok_or(-6))
        }
        Err(CallError::Fault(fault)) => Err(wasmtime::Error::new(fault)),
        Err(_) => Ok(-5),
    }
}

fn run_nested(caller: &mut Caller<'_, Context>, routine: Routine) -> Result<(), CallError> {
    let (roster, functions) = (caller.data().roster.clone(), caller.data().functions.clone());
    let (route, functions) = roster.route(routine).zip(functions).ok_or(CallError::Undefined)?;
    Invocation { store: caller.as_context_mut(), functions: &functions, routine }
        .run(route, Phase::Whole)
}
