//! The flags for one of several servers behind a load balancer.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use eddy_quic::{EndpointConfig, QuicLb, Secrets, tls};

use super::config::{Keys, Value};
use crate::failure::{Exit, Failure};
use crate::secret;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A fleet")]
pub(super) struct FleetArgs {
    /// Share tickets and tokens with the servers that have this file; `eddy secret` makes it
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Put this ID into connection IDs for a QUIC-LB load balancer, such as 0a01
    #[arg(long, value_name = "HEX", value_parser = server_id)]
    server_id: Option<ServerId>,
    /// The ID of the balancer's configuration, from 0 to 6 [default: 0]
    #[arg(long, value_name = "N")]
    lb_config_id: Option<u8>,
    /// The length of the nonce that follows the server's ID [default: 8]
    #[arg(long, value_name = "BYTES")]
    lb_nonce_length: Option<usize>,
    /// Encrypt the server's ID with the key in this file: 32 hexadecimal digits
    #[arg(long, value_name = "FILE")]
    lb_key_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
struct ServerId(Vec<u8>);

fn server_id(text: &str) -> Result<ServerId, &'static str> {
    let bytes = hex::decode(text.replace(':', ""));
    bytes.map(ServerId).or(Err("expected two hexadecimal digits for each byte, such as 0a01"))
}

impl Keys for FleetArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "secret-file" => self.secret_file = Some(value.path()?),
            // TOML would have made 4660 of 0x1234.
            "server-id" if !value.is_string() => {
                return Err(
                    value.refuse(r#"expected hexadecimal digits in quotes, such as "0a01""#)
                );
            }
            "server-id" => self.server_id = Some(value.parse(server_id)?),
            "lb-config-id" => self.lb_config_id = Some(value.parse(str::parse)?),
            "lb-nonce-length" => self.lb_nonce_length = Some(value.parse(str::parse)?),
            "lb-key-file" => self.lb_key_file = Some(value.path()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl FleetArgs {
    pub(super) fn balancer_key(&self) -> Option<&Path> {
        self.lb_key_file.as_deref()
    }

    pub(super) fn secrets(&self) -> Result<Option<Secrets>, Failure> {
        self.secret_file.as_deref().map(secret::read).transpose()
    }

    /// For the server that listens on `addresses`.
    pub(super) fn load(&self, addresses: &[SocketAddr]) -> Result<EndpointConfig, Failure> {
        let mut config = EndpointConfig::default();
        config.name = unique_name(addresses).unwrap_or_default();
        config.secrets = self.secrets()?;
        self.secret_file.as_deref().into_iter().for_each(secret::warn_if_public);
        config.quic_lb = self.server_id.as_ref().map(|id| self.balancer(id)).transpose()?;
        Ok(config)
    }

    fn balancer(&self, ServerId(id): &ServerId) -> Result<QuicLb, Failure> {
        let plain =
            QuicLb::new(self.lb_config_id.unwrap_or(0), id, self.lb_nonce_length.unwrap_or(8));
        let plain = plain.map_err(|error| {
            Exit::Usage.with(error).advise("see --server-id, --lb-config-id and --lb-nonce-length")
        })?;
        let key = self.lb_key_file.as_ref().map(tls::read_balancer_key).transpose();
        Ok(key.map_err(|error| Exit::Local.with(error))?.iter().fold(plain, QuicLb::encrypted))
    }
}

/// A name that outlasts a restart, and that no other running server has. Cloned machines share
/// their host name, but no two servers share a kernel, a network namespace and a port.
fn unique_name(addresses: &[SocketAddr]) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/net").ok()?;
    let mut fixed: Vec<_> = addresses.iter().filter(|address| address.port() != 0).collect();
    fixed.sort();
    (!fixed.is_empty()).then(|| format!("{boot} {namespace:?} {fixed:?}"))
}
