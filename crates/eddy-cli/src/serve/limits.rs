//! The flags for time-outs and size limits.

use std::time::Duration;

use eddy_http::{Config, Limits, Server};

use super::config::{Keys, Value};
use crate::failure::Failure;
use crate::units::{seconds_or_never, size, size_or_unlimited};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits (0 means none)")]
pub(super) struct LimitArgs {
    /// The largest body of a request, such as 100MB [default: none]
    #[arg(long, value_name = "SIZE", value_parser = size_or_unlimited)]
    max_body: Option<u64>,
    /// The largest head of a request [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = head_size)]
    max_head: Option<u32>,
    /// How long the head of a request may take [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never)]
    head_timeout: Option<Duration>,
    /// How long the body of a request may pause [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never)]
    body_timeout: Option<Duration>,
    /// How long a client may take nothing of its responses [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never)]
    send_timeout: Option<Duration>,
    /// How long a connection is kept without a request [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never)]
    idle_timeout: Option<Duration>,
    /// How long requests may go on after SIGINT or SIGTERM [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never)]
    drain_timeout: Option<Duration>,
    /// How much may be written to QLOGDIR in one run
    #[arg(long, value_name = "SIZE", value_parser = size_or_unlimited, default_value = "1GiB")]
    pub(super) max_qlog: u64,
}

impl Keys for LimitArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "max-body" => self.max_body = Some(value.parse(size_or_unlimited)?),
            "max-head" => self.max_head = Some(value.parse(head_size)?),
            "head-timeout" => self.head_timeout = Some(value.parse(seconds_or_never)?),
            "body-timeout" => self.body_timeout = Some(value.parse(seconds_or_never)?),
            "send-timeout" => self.send_timeout = Some(value.parse(seconds_or_never)?),
            "idle-timeout" => self.idle_timeout = Some(value.parse(seconds_or_never)?),
            "drain-timeout" => self.drain_timeout = Some(value.parse(seconds_or_never)?),
            "max-qlog" => self.max_qlog = value.parse(size_or_unlimited)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl LimitArgs {
    pub(super) fn apply(&self, server: Server) -> Server {
        let (mut limits, mut config) = (Limits::default(), Config::default());
        limits.max_body_size = self.max_body;
        limits.head_timeout = self.head_timeout.unwrap_or(limits.head_timeout);
        limits.body_timeout = self.body_timeout.unwrap_or(limits.body_timeout);
        limits.send_timeout = self.send_timeout.unwrap_or(limits.send_timeout);
        limits.idle_timeout = self.idle_timeout.unwrap_or(limits.idle_timeout);
        limits.drain_timeout = self.drain_timeout.unwrap_or(limits.drain_timeout);
        config.max_field_section_size = self.max_head.unwrap_or(config.max_field_section_size);
        server.with_limits(limits).with_config(config)
    }
}

fn head_size(text: &str) -> Result<u32, &'static str> {
    let bytes = size(text)?.try_into().ok().filter(|bytes| (1000..=1 << 20).contains(bytes));
    bytes.ok_or("expected a size from 1kB to 1MiB")
}
