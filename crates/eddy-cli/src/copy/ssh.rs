//! The flags that say how the far end is started.

use std::ffi::OsString;

use eddy_transfer::copy::Ssh;

use super::far_end::Ports;
use crate::failure::{Exit, Failure};
use crate::network::NetworkArgs;
use crate::shell::quote;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Over ssh")]
pub(super) struct SshArgs {
    /// Start the far end with this command, as in rsync
    #[arg(short = 'e', long, value_name = "COMMAND", default_value = "ssh")]
    rsh: String,
    /// The eddy program on the other machine
    #[arg(long, value_name = "PATH", default_value = "eddy")]
    remote_eddy: String,
    /// The UDP port for the far end, or a range such as 60000-60100 [default: any]
    #[arg(long, value_name = "PORTS")]
    remote_port: Option<Ports>,
    /// The port of ssh
    #[arg(short = 'P', value_name = "PORT")]
    port: Option<u16>,
    /// The key for ssh
    #[arg(short = 'i', value_name = "FILE")]
    identity: Vec<OsString>,
    /// An option for ssh, such as ProxyJump=HOST; can be repeated
    #[arg(short = 'o', value_name = "OPTION")]
    option: Vec<OsString>,
}

impl SshArgs {
    pub(super) fn ssh(&self, network: &NetworkArgs) -> Result<Ssh, Failure> {
        let words = shlex::split(&self.rsh).filter(|words| !words.is_empty());
        let words =
            words.ok_or_else(|| Exit::Usage.with("-e needs a command, with its quotes closed"))?;
        let mut ssh = Ssh::default();
        ssh.command = words.into_iter().map(OsString::from).collect();
        let port = self.port.map(|port| OsString::from(port.to_string()));
        for (flag, values) in
            [("-p", port.as_slice()), ("-i", &self.identity), ("-o", &self.option)]
        {
            ssh.command.extend(values.iter().flat_map(|value| [flag.into(), value.clone()]));
        }
        let program = match self.remote_eddy.strip_prefix("~/") {
            Some(path) => format!("~/{}", quote(path)),
            None => quote(&self.remote_eddy),
        };
        let ports = self.remote_port.iter().map(|ports| format!("--ports={ports}"));
        let words =
            [program, "far-end".into()].into_iter().chain(ports).chain(network.for_far_end());
        ssh.remote_command = words.collect::<Vec<_>>().join(" ");
        Ok(ssh)
    }
}
