//! Both hosts around one mock connection.

use std::path::{Path, PathBuf};
use std::time::Duration;

use eddy_plugin::abi::{Field, Timestamp, Value};
use eddy_plugin::{Reading, Stack};
use pluginop::api::{CTPError, ConnectionToPlugin, ToPluginizableConnection};
use pluginop::common::PluginVal;
use pluginop::common::quic::{ConnectionField, RecoveryField};
use pluginop::{Exports, PluginizableConnection};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// wasmer 4 names this symbol, which Rust no longer exports. Singlepass never calls it.
#[unsafe(no_mangle)]
extern "C" fn __rust_probestack() {
    std::process::abort();
}

/// Where `plugins/build` leaves the plugin `name`.
pub fn built(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../plugins/target/plugins");
    folder.join(name).with_extension("wasm")
}

/// Turns one host's type into the other's, by way of the encoding.
pub fn convert<T: DeserializeOwned>(value: &impl Serialize) -> T {
    postcard::from_bytes(&postcard::to_allocvec(value).unwrap()).unwrap()
}

/// A connection that is nothing but its fields and its clock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mock {
    pub now: Duration,
    pub fields: Vec<(Field, Value)>,
}

impl Stack for Mock {
    fn now(&self) -> Timestamp {
        Timestamp(self.now)
    }

    fn get(&self, field: Field) -> Option<Reading> {
        self.fields.iter().find(|it| it.0 == field).map(|it| it.1.into())
    }

    fn set(&mut self, field: Field, value: Value) -> bool {
        self.fields.retain(|it| it.0 != field);
        self.fields.push((field, value));
        true
    }
}

impl Mock {
    /// `get_recovery` cannot fail in the SDK, so a missing field is `false`, as on Eddy's host.
    fn encode<'a>(&self, field: Field, to: &'a mut [u8]) -> postcard::Result<&'a mut [u8]> {
        match self.get(field) {
            Some(Reading::Value(value)) => postcard::to_slice(&value, to),
            _ => postcard::to_slice(&PluginVal::Bool(false), to),
        }
    }

    fn decode(&mut self, field: Field, value: &[u8]) -> Result<(), CTPError> {
        self.set(field, postcard::from_bytes(value).or(Err(CTPError::SerializeError))?);
        Ok(())
    }
}

/// Like [`convert`], without allocating: the benchmark must not charge pluginop for the mock.
fn field<T: DeserializeOwned>(field: impl Serialize) -> T {
    postcard::from_bytes(postcard::to_slice(&field, &mut [0; 16]).unwrap()).unwrap()
}

impl ConnectionToPlugin for Mock {
    fn get_connection<'a>(
        &self,
        name: ConnectionField,
        to: &'a mut [u8],
    ) -> postcard::Result<&'a mut [u8]> {
        self.encode(Field::Connection(field(name)), to)
    }

    fn set_connection(&mut self, name: ConnectionField, value: &[u8]) -> Result<(), CTPError> {
        self.decode(Field::Connection(field(name)), value)
    }

    fn get_recovery<'a>(
        &self,
        name: RecoveryField,
        to: &'a mut [u8],
    ) -> postcard::Result<&'a mut [u8]> {
        self.encode(Field::Recovery(field(name)), to)
    }

    fn set_recovery(&mut self, name: RecoveryField, value: &[u8]) -> Result<(), CTPError> {
        self.decode(Field::Recovery(field(name)), value)
    }
}

/// Only pluginop's macros use these.
impl ToPluginizableConnection<Self> for Mock {
    fn set_pluginizable_connection(&mut self, _: *mut PluginizableConnection<Self>) {}

    fn get_pluginizable_connection(&mut self) -> Option<&mut PluginizableConnection<Self>> {
        None
    }
}

/// `mock` on the reference host, with the plugins in these files.
pub fn reference(mock: Mock, plugins: &[PathBuf]) -> Box<PluginizableConnection<Mock>> {
    let mut host = PluginizableConnection::new_pluginizable_connection(|_, _| Exports::new(), mock);
    let address = &raw const *host;
    host.ph.set_pluginizable_connection(address);
    plugins.iter().for_each(|path| host.ph.insert_plugin(path).unwrap());
    host
}
