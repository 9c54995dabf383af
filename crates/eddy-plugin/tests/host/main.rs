//! The host, with plugins written in WebAssembly text and a stack that only keeps fields.

mod assembler;
mod calls;
mod frames;
mod hostile;
mod loading;
mod permissions;

use std::time::Duration;

use eddy_plugin::abi::{Field, Timestamp, Value};
use eddy_plugin::{CallError, Limits, Plugin, PluginSet, Reading, Session, Stack};

#[derive(Default)]
struct Fields {
    now: Duration,
    values: Vec<(Field, Reading)>,
    printed: Vec<String>,
}

impl Stack for Fields {
    fn now(&self) -> Timestamp {
        Timestamp(self.now)
    }

    fn get(&self, field: Field) -> Option<Reading> {
        self.values.iter().rfind(|(other, _)| *other == field).map(|(_, value)| value.clone())
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        self.values.push((field, value.into()));
        true
    }

    fn print(&mut self, plugin: &str, text: &str) {
        self.printed.push(format!("{plugin}: {text}"));
    }
}

fn plugin(name: &str, exports: &[(&str, &str)]) -> Plugin {
    Plugin::new(name, &assembler::assemble(exports)).unwrap()
}

struct Rig {
    stack: Fields,
    session: Session,
}

impl Rig {
    fn new(plugins: impl IntoIterator<Item = Plugin>) -> Self {
        Self::limited(plugins, Limits::default())
    }

    fn limited(plugins: impl IntoIterator<Item = Plugin>, limits: Limits) -> Self {
        let mut stack = Fields::default();
        let session = PluginSet::new(plugins, limits).unwrap().attach(&mut stack).unwrap();
        Self { stack, session }
    }

    /// One plugin, whose control 1 is `body`.
    fn running(body: &str) -> Self {
        Self::new([plugin("test", &[("plugin_control_1", body)])])
    }

    fn control(&mut self, id: u64, inputs: &[Value]) -> Result<Vec<Value>, CallError> {
        self.session.control(&mut self.stack, id, inputs).map(<[_]>::to_vec)
    }

    /// What control 1 returns.
    fn code(&mut self) -> i64 {
        match self.control(1, &[]) {
            Ok(_) => 0,
            Err(CallError::Code(code)) => code,
            Err(error) => panic!("{error}"),
        }
    }

    fn wait(&mut self, millis: u64) -> Result<(), eddy_plugin::Fault> {
        self.stack.now += Duration::from_millis(millis);
        self.session.on_timeout(&mut self.stack)
    }
}
