//! One interface to both hosts.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use eddy_plugin::abi::{FrameRegistration, Registration, Routine, Timestamp, Value};
use eddy_plugin::{CallError, Limits, Plugin, PluginSet, Session};
use plugin_harness::{Mock, convert, reference};
use pluginop::common::{Anchor, PluginOp, PluginVal};
use pluginop::octets::{Octets, OctetsMut};
use pluginop::{Error, IntoWithPH, OctetsMutPtr, OctetsPtr, PluginizableConnection};

#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Value(Value),
    Readable(&'a [u8]),
    Writable(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done {
        outputs: Vec<Value>,
        written: Vec<u8>,
    },
    Code(i64),
    /// No plugin defines the routine, so only its hooks ran.
    Undefined,
}

pub trait Host {
    fn mock(&mut self) -> &mut Mock;
    fn call(&mut self, routine: Routine, inputs: &[Input<'_>]) -> Reply;
    fn frames(&self) -> Vec<FrameRegistration>;
    /// Runs the timers that have expired by the mock's clock, and returns the next deadline.
    fn expire(&mut self) -> Option<Duration>;
}

pub struct Eddy(Mock, Session);

impl Eddy {
    pub fn compile(files: &[PathBuf], folder: &Path) -> PluginSet {
        let plugins = files.iter().map(|file| {
            let mut plugin = Plugin::load(file).unwrap();
            plugin.permissions.folder = Some(folder.to_owned());
            plugin
        });
        PluginSet::new(plugins, Limits::default()).unwrap()
    }

    pub fn new(mut mock: Mock, set: &PluginSet) -> Self {
        let session = set.attach(&mut mock).unwrap();
        Self(mock, session)
    }
}

impl Host for Eddy {
    fn mock(&mut self) -> &mut Mock {
        &mut self.0
    }

    fn call(&mut self, routine: Routine, inputs: &[Input<'_>]) -> Reply {
        let result = self.1.call(&mut self.0, routine, |list| {
            for input in inputs {
                match *input {
                    Input::Value(value) => list.push(value),
                    Input::Readable(data) => list.push_readable(data),
                    Input::Writable(room) => list.push_writable(room),
                };
            }
        });
        match result {
            Ok(outputs) => {
                Reply::Done { outputs: outputs.into(), written: self.1.written().into() }
            }
            Err(CallError::Code(code)) => Reply::Code(code),
            Err(CallError::Undefined) => Reply::Undefined,
            Err(error) => panic!("{error}"),
        }
    }

    fn frames(&self) -> Vec<FrameRegistration> {
        self.1.frames().to_vec()
    }

    fn expire(&mut self) -> Option<Duration> {
        self.1.on_timeout(&mut self.0).unwrap();
        self.1.deadline().map(|at| at.0)
    }
}

pub struct Reference(Box<PluginizableConnection<Mock>>);

impl Reference {
    pub fn new(mock: Mock, files: &[PathBuf]) -> Self {
        Self(reference(mock, files))
    }

    fn unix(&mut self, instant: Instant) -> Duration {
        let value: PluginVal = instant.into_with_ph(&mut self.0.ph);
        let Value::Instant(Timestamp(time)) = convert(&value) else { panic!() };
        time
    }
}

impl Host for Reference {
    fn mock(&mut self) -> &mut Mock {
        &mut self.0.conn
    }

    fn call(&mut self, routine: Routine, inputs: &[Input<'_>]) -> Reply {
        let (host, (routine, _)) = (&mut self.0.ph, PluginOp::from_name(&routine.to_string()));
        let (mut unread, mut space) = (Vec::new(), Vec::new());
        for input in inputs {
            match *input {
                Input::Readable(data) => unread = data.to_vec(),
                Input::Writable(room) => space = vec![0; room],
                Input::Value(_) => {}
            }
        }
        let (mut reader, mut writer) =
            (Octets::with_slice(&unread), OctetsMut::with_slice(&mut space));
        let inputs = inputs.iter().map(|input| match input {
            Input::Value(value) => convert(value),
            Input::Readable(_) => OctetsPtr::from(&mut reader).into_with_ph(host),
            Input::Writable(_) => OctetsMutPtr::from(&mut writer).into_with_ph(host),
        });
        let inputs: Vec<PluginVal> = inputs.collect();
        let result = host.call(&routine, &inputs);
        if let Err(Error::NoDefault(_)) = result {
            host.call_direct(&routine, Anchor::After, &inputs).unwrap();
        }
        host.clear_bytes_content();
        let len = writer.off();
        match result {
            Ok(outputs) => Reply::Done { outputs: convert(&outputs), written: space[..len].into() },
            Err(Error::OperationError(code)) => Reply::Code(code),
            Err(Error::NoDefault(_)) => Reply::Undefined,
            Err(error) => panic!("{error:?}"),
        }
    }

    fn frames(&self) -> Vec<FrameRegistration> {
        let frame = |registration| match convert(registration) {
            Registration::Frame(frame) => Some(frame),
            Registration::TransportParameter(_) => None,
        };
        self.0.ph.get_registrations().iter().filter_map(frame).collect()
    }

    fn expire(&mut self) -> Option<Duration> {
        let present = Instant::now();
        let now = present + (self.0.conn.now - self.unix(present));
        self.0.ph.on_timeout(now).unwrap();
        self.0.ph.timeout().map(|at| self.unix(at))
    }
}
