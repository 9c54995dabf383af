//! A plugin as the path scheduler of one connection.

use std::fmt;

use eddy_core::multipath::{Candidate, Repeat, Scheduler};
use eddy_plugin::abi::{Field, Routine, Timestamp, Value};
use eddy_plugin::{Reading, Stack};

use super::Instance;
use crate::fields::{Printer, size};

pub(crate) struct PluginScheduler {
    instance: Instance,
    stack: NoFields,
    fallback: Box<dyn Scheduler>,
}

/// All that a scheduler learns is in its inputs. Its clock stands at the time of its making.
struct NoFields(Timestamp, Printer);

impl PluginScheduler {
    pub(crate) fn new(
        instance: Instance,
        fallback: Box<dyn Scheduler>,
        (now, printer): (Timestamp, Printer),
    ) -> Self {
        Self { instance, stack: NoFields(now, printer), fallback }
    }
}

fn inputs_of(path: &Candidate) -> [Value; 5] {
    let [window, in_flight] = [path.window, path.in_flight].map(|bytes| size(Some(bytes)));
    [u64::from(path.id).into(), path.ready.into(), path.rtt.smoothed().into(), window, in_flight]
}

impl Scheduler for PluginScheduler {
    fn choose(&mut self, paths: &[Candidate]) -> Option<usize> {
        let inputs = [paths.len().into()].into_iter().chain(paths.iter().flat_map(inputs_of));
        let read = |output| match output {
            None => Ok(None),
            Some(Value::Usize(index)) if index < paths.len() as u64 => Ok(Some(index as usize)),
            Some(_) => Err("gave no path's index"),
        };
        let choice = self.instance.call(&mut self.stack, Routine::ChoosePath, inputs, read);
        match choice.map(|it| it.filter(|&index| paths[index].ready)) {
            Some(Some(index)) => Some(index),
            // Without anything in flight, no acknowledgement would end the wait.
            Some(None) if paths.iter().any(|path| path.in_flight > 0) => None,
            _ => self.fallback.choose(paths),
        }
    }

    fn repeats(&self) -> Repeat {
        self.fallback.repeats()
    }
}

impl Stack for NoFields {
    fn now(&self) -> Timestamp {
        self.0
    }

    fn get(&self, _: Field) -> Option<Reading> {
        None
    }

    fn set(&mut self, _: Field, _: Value) -> bool {
        false
    }

    fn print(&mut self, plugin: &str, text: &str) {
        (self.1)(plugin, text);
    }
}

impl fmt::Debug for PluginScheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PluginScheduler").field(&self.instance).field(&self.fallback).finish()
    }
}
