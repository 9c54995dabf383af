//! The functions that plugins call. Their error codes are those of the reference host.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wasmtime::{AsContextMut, Caller, Linker, Trap};

use super::buffers::tag_bit;
use super::call::Phase;
use super::context::{Call, Context};
use super::timers::Timer;
use super::{STACK, printable};
use crate::abi::{Field, RecoveryField, Registration, Routine, Timestamp, Value};
use crate::error::CallError;
use crate::stack::Reading;

/// What the host's own work counts as, in instructions.
const CHEAP: u64 = 50;
const SYSTEM_CALL: u64 = 10_000;
const BYTES_PER_INSTRUCTION: u64 = 8;
/// Charging takes longer than a cheap import does, so it waits until this much is owed.
const MAX_DEBT: u64 = 100 * CHEAP;

/// No timer expires sooner, so that none can keep the stack from other work.
const MIN_WAIT: Duration = Duration::from_millis(1);
const MAX_LINE: usize = 1024;
const NO_MEMORY: i64 = -2;

/// A result for the plugin: a count or zero, or else an error code.
type Answer = Result<i64, i64>;

/// A range of a plugin's memory.
#[derive(Clone, Copy)]
struct Span(u32, u32);

/// The plugin that is calling.
struct Host<'a> {
    memory: &'a mut [u8],
    context: &'a mut Context,
}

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
            |host| Span(to, room).encode(host.memory, &host.context.call.inputs).ok_or(-5);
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
            |host| host.context.guest().timers.cancel(slot).map(|_| 0).ok_or(-1);
        "get_unix_instant" (to: u32, room: u32), CHEAP,
            |host| Span(to, room).encode(host.memory, &now()).ok_or(-6);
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

fn now() -> Timestamp {
    STACK.with(|stack| stack.now())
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
    let enable = |host: &mut Host<'_>| {
        host.context.guest().enabled |= !host.context.call.read_only;
        Ok(0)
    };
    serve(&mut caller, CHEAP, enable).map(drop)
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
    let (routine, functions) = (Routine::Control(id), caller.data().functions.clone());
    let result = functions.as_ref().and_then(|functions| {
        let route = functions.set.route(routine)?;
        Some(functions.run(&mut caller.as_context_mut(), routine, route, Phase::Whole))
    });
    let outputs = std::mem::replace(&mut caller.data_mut().call, outer).outputs;
    match result {
        Some(Ok(())) => {
            serve(&mut caller, CHEAP, |host| Span(to, room).encode(host.memory, &outputs).ok_or(-6))
        }
        Some(Err(CallError::Fault(fault))) => Err(wasmtime::Error::new(fault)),
        _ => Ok(-5),
    }
}

impl Span {
    #[inline]
    fn of(self, memory: &mut [u8]) -> Option<&mut [u8]> {
        memory.get_mut(self.0 as usize..)?.get_mut(..self.1 as usize)
    }

    /// Bytes that follow the value are ignored.
    #[inline]
    fn decode<T: DeserializeOwned>(self, memory: &mut [u8]) -> Option<T> {
        postcard::from_bytes(self.of(memory)?).ok()
    }

    fn decode_values(self, memory: &mut [u8], limit: usize) -> Option<Vec<Value>> {
        self.decode::<usize>(memory).filter(|&count| count <= limit)?;
        self.decode(memory)
    }

    #[inline]
    fn encode(self, memory: &mut [u8], value: &impl Serialize) -> Option<i64> {
        postcard::to_slice(value, self.of(memory)?).ok().map(|_| 0)
    }
}

impl Host<'_> {
    /// Fails with `code`, and remembers why, unless the plugin has the `permission`.
    fn require(&mut self, granted: bool, permission: &'static str, code: i64) -> Answer {
        if granted {
            return Ok(0);
        }
        self.context.guest().denied = Some(permission);
        Err(code)
    }

    fn require_change(&mut self, granted: bool, permission: &'static str, code: i64) -> Answer {
        self.require(granted, permission, code)?;
        self.require(!self.context.call.read_only, "change the connection from a hook", code)
    }

    /// A control can change its plugin's state, and so act with that plugin's permissions.
    fn require_control(&mut self, id: u64) -> Answer {
        let (context, caller) = (&*self.context, self.context.call.plugin);
        let target = context.set.route(Routine::Control(id)).and_then(|route| route.define.first());
        let Some(callee) = target.map(|it| it.plugin).filter(|&it| it != caller) else {
            return Ok(0);
        };
        let (in_hook, covers) = (context.call.read_only, context.covers(caller, callee));
        self.require(!in_hook, "call another plugin from a hook", -5)?;
        self.require(covers, "call a plugin with wider permissions", -5)
    }

    #[inline]
    fn get_input(&mut self, index: u32, to: Span) -> Answer {
        let input = self.context.call.inputs.get(index as usize).ok_or(-3)?;
        to.encode(self.memory, input).ok_or(-6)
    }

    #[inline]
    fn save_output(&mut self, from: Span) -> Answer {
        let (encoded, outputs) = (from.of(self.memory).ok_or(-3)?, &mut self.context.call.outputs);
        if outputs.len() >= self.context.set.limits().values {
            return Err(-6);
        }
        match Value::deserialize(&mut postcard::Deserializer::from_bytes(encoded)) {
            Ok(value) => outputs.push(value),
            Err(_) => return Err(-5),
        }
        Ok(0)
    }

    fn save_outputs(&mut self, from: Span) -> Answer {
        from.of(self.memory).ok_or(-3)?;
        let limit = self.context.set.limits().values;
        self.context.call.outputs = from.decode_values(self.memory, limit).ok_or(-5)?;
        Ok(0)
    }

    fn nested_call(&mut self, inputs: Span) -> Result<Call, i64> {
        let (limits, outer) = (self.context.set.limits(), &self.context.call);
        let inputs = inputs.decode_values(self.memory, limits.values).ok_or(-3)?;
        if outer.depth >= limits.nesting {
            return Err(-5);
        }
        let passed = inputs.iter().fold(0, |tags, input| match input {
            Value::Bytes(bytes) => tags | tag_bit(bytes.tag),
            _ => tags,
        });
        let (depth, tags) = (outer.depth + 1, outer.tags & passed);
        Ok(Call { inputs, outputs: Vec::new(), depth, tags, ..*outer })
    }

    fn get<F: DeserializeOwned>(&mut self, kind: fn(F) -> Field, field: Span, to: Span) -> Answer {
        let field = field.decode(self.memory).map(kind);
        let answer = field.ok_or(-3).and_then(|field| self.read_field(field, to));
        // The SDK's `get_recovery` ignores the code, and would take an earlier value for this one.
        answer.inspect_err(|_| _ = to.encode(self.memory, &Value::Bool(false)))
    }

    fn read_field(&mut self, field: Field, to: Span) -> Answer {
        self.require(self.context.plugin().permissions.read, "read fields", -6)?;
        let written = STACK.with(|stack| match &stack.get(field) {
            Some(Reading::Value(value)) => to.encode(self.memory, value),
            Some(Reading::Bytes(data)) => {
                let bytes = self.context.buffers.lend(data)?;
                self.context.call.tags |= tag_bit(bytes.tag);
                to.encode(self.memory, &Value::Bytes(bytes))
            }
            None => None,
        });
        written.ok_or(-6)
    }

    fn set<F: DeserializeOwned>(&mut self, kind: fn(F) -> Field, field: Span, to: Span) -> Answer {
        use RecoveryField::{CongestionWindow, Ssthresh};
        let field = field.decode(self.memory).map(kind).ok_or(-3)?;
        self.require_change(self.context.plugin().permissions.write, "write fields", -6)?;
        let value = match (field, to.decode(self.memory).ok_or(-6)?) {
            (Field::Recovery(CongestionWindow | Ssthresh), Value::Usize(size)) => {
                Value::Usize(size.min(self.context.set.limits().window))
            }
            (Field::Recovery(CongestionWindow | Ssthresh), _) => return Err(-6),
            (_, value) => value,
        };
        STACK.with(|stack| stack.set(field, value)).then_some(0).ok_or(-6)
    }

    /// Copying is not charged for: each buffer can be read or filled only once.
    fn get_bytes(&mut self, tag: u64, count: u64, to: Span) -> Option<i64> {
        let to = to.of(self.memory)?.get_mut(..usize::try_from(count).ok()?)?;
        if self.context.call.tags & tag_bit(tag) == 0 {
            return None;
        }
        to.copy_from_slice(self.context.buffers.read(tag, to.len())?);
        Some(count as i64)
    }

    fn put_bytes(&mut self, tag: u64, from: Span) -> Option<i64> {
        let call = &self.context.call;
        if call.read_only || call.tags & tag_bit(tag) == 0 {
            return None;
        }
        self.context.buffers.write(tag, from.of(self.memory)?).map(|()| from.1.into())
    }

    fn register(&mut self, from: Span) -> Answer {
        let registration = from.decode(self.memory).ok_or(-3)?;
        self.require_change(self.context.plugin().permissions.send, "send", -4)?;
        let context = &mut *self.context;
        if context.guest().registrations >= context.set.limits().registrations {
            return Err(-4);
        }
        context.guest().registrations += 1;
        match registration {
            Registration::Frame(frame) => context.frames.push(frame),
            Registration::TransportParameter(id) if context.parameters.contains(&id) => {}
            Registration::TransportParameter(id) => context.parameters.push(id),
        }
        Ok(0)
    }

    fn set_timer(&mut self, from: Span, slot: u64, callback: u64) -> Answer {
        let at: Timestamp = from.decode(self.memory).ok_or(-3)?;
        let at = at.max(Timestamp(now().0.saturating_add(MIN_WAIT)));
        let timer = Timer { at, slot, callback };
        let limit = self.context.set.limits().timers;
        self.context.guest().timers.set(timer, limit).map(|()| 0).ok_or(-4)
    }

    fn create_file(&mut self, name: Span) -> Answer {
        self.require(self.context.plugin().permissions.folder.is_some(), "create files", -4)?;
        let name = name.of(self.memory).and_then(|name| str::from_utf8(name).ok()).ok_or(-3)?;
        let Context { set, guests, call, .. } = &mut *self.context;
        let folder = set.plugins()[call.plugin].permissions.folder.as_deref().ok_or(-4)?;
        let descriptor = guests[call.plugin].files.create(folder, name, set.limits());
        descriptor.map(|descriptor| descriptor as i64).ok_or(-4)
    }

    fn write_file(&mut self, descriptor: u64, from: Span) -> Option<i64> {
        let Context { set, guests, call, .. } = &mut *self.context;
        guests[call.plugin].files.write(descriptor, from.of(self.memory)?, set.limits())?;
        Some(from.1.into())
    }

    fn print(&mut self, from: Span) -> Option<i64> {
        let text = from.of(self.memory)?;
        let text = &text[..text.len().min(MAX_LINE)];
        let limit = self.context.set.limits().printed_bytes;
        let printed = &mut self.context.guest().printed;
        *printed += text.len() as u64 + 1;
        if *printed > limit {
            return None;
        }
        STACK.with(|stack| stack.print(self.context.plugin().name(), &printable(text)));
        Some(0)
    }
}
