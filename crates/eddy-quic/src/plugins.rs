//! A connection's plugins.

use eddy_plugin_bridge::ControlError;
use eddy_plugin_bridge::abi::Value;

use crate::connection::Connection;

/// Using [plugins](crate::plugin).
impl Connection {
    /// Calls `plugin_control_<id>` of this connection's plugins, and returns its outputs. It does
    /// not wait for the network, and works after the connection's end too.
    pub fn plugin_control(&self, id: u64, inputs: &[Value]) -> Result<Vec<Value>, ControlError> {
        let call =
            |core: &mut _| eddy_plugin_bridge::control(core, self.shared().now(), id, inputs);
        self.shared().update_and_wake(|state| call(&mut state.core))
    }
}
