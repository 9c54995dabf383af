//! What each import does for the plugin that calls it, within its permissions and limits.
//!
//! The error codes are those of the reference host, where they mean something else in each import.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::buffers::{printable, tag_bit};
use super::context::{Call, Context};
use super::lent::with_stack;
use super::span::Span;
use super::timers::Timer;
use crate::abi::{Field, RecoveryField, Registration, Routine, Timestamp, Value};
use crate::stack::Reading;

/// No timer expires sooner, so that none can keep the stack from other work.
const MIN_WAIT: Duration = Duration::from_millis(1);
const MAX_LINE: usize = 1024;

/// A result for the plugin: a count or zero, or else an error code.
pub(super) type Answer = Result<i64, i64>;

/// The memory of the plugin that is calling, and all else that an import can reach.
pub(super) struct Host<'a> {
    pub(super) memory: &'a mut [u8],
    pub(super) context: &'a mut Context,
}

fn now() -> Timestamp {
    with_stack(|stack| stack.now())
}

impl Host<'_> {
    /// Fails with `code`, and remembers why, unless the plugin may do `action`.
    fn require(&mut self, granted: bool, action: &'static str, code: i64) -> Answer {
        if granted {
            return Ok(0);
        }
        self.context.guest().denied = Some(action);
        Err(code)
    }

    fn require_change(&mut self, granted: bool, action: &'static str, code: i64) -> Answer {
        self.require(granted, action, code)?;
        self.require(!self.context.call.read_only, "change the connection from a hook", code)
    }

    /// A control can change its plugin's state, and so act with that plugin's permissions.
    pub(super) fn require_control(&mut self, id: u64) -> Answer {
        let (context, caller) = (&*self.context, self.context.call.plugin);
        let callee = context.roster.definer(Routine::Control(id));
        let Some(callee) = callee.filter(|&callee| callee != caller) else {
            return Ok(0);
        };
        let (in_hook, covers) = (context.call.read_only, context.roster.covers(caller, callee));
        self.require(!in_hook, "call another plugin from a hook", -5)?;
        self.require(covers, "call a plugin with wider permissions", -5)
    }

    #[inline]
    pub(super) fn get_input(&mut self, index: u32, to: Span) -> Answer {
        let input = self.context.call.inputs.get(index as usize).ok_or(-3)?;
        to.encode(self.memory, input).ok_or(-6)
    }

    pub(super) fn get_inputs(&mut self, to: Span) -> Answer {
        to.encode(self.memory, &self.context.call.inputs).ok_or(-5)
    }

    #[inline]
    pub(super) fn save_output(&mut self, from: Span) -> Answer {
        let (encoded, outputs) = (from.of(self.memory).ok_or(-3)?, &mut self.context.call.outputs);
        if outputs.len() >= self.context.roster.limits.values {
            return Err(-6);
        }
        match Value::deserialize(&mut postcard::Deserializer::from_bytes(encoded)) {
            Ok(value) => outputs.push(value),
            Err(_) => return Err(-5),
        }
        Ok(0)
    }

    pub(super) fn save_outputs(&mut self, from: Span) -> Answer {
        from.of(self.memory).ok_or(-3)?;
        let limit = self.context.roster.limits.values;
        self.context.call.outputs = from.decode_values(self.memory, limit).ok_or(-5)?;
        Ok(0)
    }

    pub(super) fn nested_call(&mut self, inputs: Span) -> Result<Call, i64> {
        let (limits, outer) = (&self.context.roster.limits, &self.context.call);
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

    pub(super) fn get<F: DeserializeOwned>(
        &mut self,
        kind: fn(F) -> Field,
        field: Span,
        to: Span,
    ) -> Answer {
        let field = field.decode(self.memory).map(kind);
        let answer = field.ok_or(-3).and_then(|field| self.read_field(field, to));
        // The SDK's `get_recovery` ignores the code, and would take an earlier value for this one.
        answer.inspect_err(|_| _ = to.encode(self.memory, &Value::Bool(false)))
    }

    fn read_field(&mut self, field: Field, to: Span) -> Answer {
        self.require(self.context.permissions().read, "read fields", -6)?;
        let written = with_stack(|stack| match &stack.get(field) {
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

    pub(super) fn set<F: DeserializeOwned>(
        &mut self,
        kind: fn(F) -> Field,
        field: Span,
        to: Span,
    ) -> Answer {
        use RecoveryField::{CongestionWindow, Ssthresh};
        let field = field.decode(self.memory).map(kind).ok_or(-3)?;
        self.require_change(self.context.permissions().write, "write fields", -6)?;
        let value = match (field, to.decode(self.memory).ok_or(-6)?) {
            (Field::Recovery(CongestionWindow | Ssthresh), Value::Usize(size)) => {
                Value::Usize(size.min(self.context.roster.limits.window))
            }
            (Field::Recovery(CongestionWindow | Ssthresh), _) => return Err(-6),
            (_, value) => value,
        };
        with_stack(|stack| stack.set(field, value)).then_some(0).ok_or(-6)
    }

    /// Copying is not charged for: each buffer can be read or filled only once.
    pub(super) fn get_bytes(&mut self, tag: u64, count: u64, to: Span) -> Option<i64> {
        let to = to.of(self.memory)?.get_mut(..usize::try_from(count).ok()?)?;
        if self.context.call.tags & tag_bit(tag) == 0 {
            return None;
        }
        to.copy_from_slice(self.context.buffers.read(tag, to.len())?);
        Some(count as i64)
    }

    pub(super) fn put_bytes(&mut self, tag: u64, from: Span) -> Option<i64> {
        let call = &self.context.call;
        if call.read_only || call.tags & tag_bit(tag) == 0 {
            return None;
        }
        self.context.buffers.write(tag, from.of(self.memory)?).map(|()| from.1.into())
    }

    pub(super) fn register(&mut self, from: Span) -> Answer {
        let registration = from.decode(self.memory).ok_or(-3)?;
        self.require_change(self.context.permissions().send, "send", -4)?;
        let context = &mut *self.context;
        if context.guest().registrations >= context.roster.limits.registrations {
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

    pub(super) fn enable(&mut self) -> Answer {
        self.context.guest().enabled |= !self.context.call.read_only;
        Ok(0)
    }

    pub(super) fn get_time(&mut self, to: Span) -> Answer {
        to.encode(self.memory, &now()).ok_or(-6)
    }

    pub(super) fn cancel_timer(&mut self, slot: u64) -> Answer {
        self.context.guest().timers.cancel(slot).map(|_| 0).ok_or(-1)
    }

    pub(super) fn set_timer(&mut self, from: Span, slot: u64, callback: u64) -> Answer {
        let at: Timestamp = from.decode(self.memory).ok_or(-3)?;
        let at = at.max(Timestamp(now().0.saturating_add(MIN_WAIT)));
        let timer = Timer { at, slot, callback };
        let limit = self.context.roster.limits.timers;
        self.context.guest().timers.set(timer, limit).map(|()| 0).ok_or(-4)
    }

    pub(super) fn create_file(&mut self, name: Span) -> Answer {
        self.require(self.context.permissions().folder.is_some(), "create files", -4)?;
        let name = name.of(self.memory).and_then(|name| str::from_utf8(name).ok()).ok_or(-3)?;
        let Context { roster, guests, call, .. } = &mut *self.context;
        let folder = roster.members[call.plugin].permissions.folder.as_deref().ok_or(-4)?;
        let descriptor = guests[call.plugin].files.create(folder, name, &roster.limits);
        descriptor.map(|descriptor| descriptor as i64).ok_or(-4)
    }

    pub(super) fn write_file(&mut self, descriptor: u64, from: Span) -> Option<i64> {
        let Context { roster, guests, call, .. } = &mut *self.context;
        guests[call.plugin].files.write(descriptor, from.of(self.memory)?, &roster.limits)?;
        Some(from.1.into())
    }

    pub(super) fn print(&mut self, from: Span) -> Option<i64> {
        let text = from.of(self.memory)?;
        let text = &text[..text.len().min(MAX_LINE)];
        let limit = self.context.roster.limits.printed_bytes;
        let printed = &mut self.context.guest().printed;
        *printed += text.len() as u64 + 1;
        if *printed > limit {
            return None;
        }
        with_stack(|stack| stack.print(self.context.name(), &printable(text)));
        Some(0)
    }
}
