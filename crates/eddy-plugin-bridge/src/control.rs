//! Calls from the application to its connection's plugins.

use std::time::Instant;

use eddy_core::{Connection, ConnectionError};
use eddy_plugin::CallError;
use eddy_plugin::abi::{CustomName, Routine, Value};

use crate::attached::{Attached, failure};

/// Why a plugin control gave no outputs.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// No plugin defines it, or its plugin has not been enabled by the peer's parameters.
    #[error("no enabled plugin defines that control")]
    Undefined,
    /// The plugin returned this error code.
    #[error("the plugin returned {0}")]
    Code(i64),
    /// A plugin has failed, in this call or earlier, and ended the connection.
    #[error(transparent)]
    Failed(ConnectionError),
}

/// Calls `plugin_control_<id>` and returns its outputs. That works after the connection's end too.
///
/// The plugins are then offered a packet, so poll the connection as after any other use.
///
/// # Errors
/// If no enabled plugin defines the control, it returns an error code, or a plugin has failed.
pub fn control(
    connection: &mut Connection,
    now: Instant,
    id: u64,
    inputs: &[Value],
) -> Result<Vec<Value>, ControlError> {
    run(connection, now, Routine::Control(id), inputs)
}

/// Like [`control`], for a routine whose `name` is a plugin's own and none of the interface's.
///
/// # Errors
/// As for [`control`].
pub fn call(
    connection: &mut Connection,
    now: Instant,
    name: &str,
    inputs: &[Value],
) -> Result<Vec<Value>, ControlError> {
    let name = CustomName::new(name).ok_or(ControlError::Undefined)?;
    run(connection, now, Routine::Custom(name), inputs)
}

fn run(
    connection: &mut Connection,
    now: Instant,
    routine: Routine,
    inputs: &[Value],
) -> Result<Vec<Value>, ControlError> {
    let result = connection.with_extension(now, |attached: &mut Attached, view| {
        view.want_packet();
        let (session, mut stack) = attached.parts(view)?;
        Ok(match session.call(&mut stack, routine, |it| it.extend(inputs.iter().copied())) {
            Ok(outputs) => Ok(outputs.to_vec()),
            Err(CallError::Code(code)) => Err(ControlError::Code(code)),
            Err(CallError::Fault(fault)) => return Err(failure(fault)),
            Err(_) => Err(ControlError::Undefined),
        })
    });
    result.unwrap_or_else(|| match connection.error() {
        Some(error @ ConnectionError::Extension(_)) => Err(ControlError::Failed(error.clone())),
        _ => Err(ControlError::Undefined),
    })
}
