//! Settings.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use eddy_core::congestion::Algorithm;
use eddy_core::{ClientConfig, EndpointConfig, ServerConfig, TransportConfig, Window};
use eddy_quic::tls::{self, Certificates, ClientAuth, Identity, Trust};

use super::pointers::{required, set, text};
use crate::endpoint::Endpoint;
use crate::status::{Error, Result, Status, run};

/// Milliseconds that the peer may be silent, or 0 for no limit. Default: 30,000.
pub const EDDY_OPTION_IDLE_TIMEOUT: u32 = 1;
/// Milliseconds that a handshake may take. Default: 10,000.
pub const EDDY_OPTION_HANDSHAKE_TIMEOUT: u32 = 2;
/// Milliseconds of silence before a PING, or 0 for none. Default: 0.
pub const EDDY_OPTION_KEEP_ALIVE: u32 = 3;
/// How many bidirectional streams, or requests, the peer may have open. Default: 100.
pub const EDDY_OPTION_MAX_BIDI_STREAMS: u32 = 4;
/// How many unidirectional streams the peer may have open. HTTP/3 needs 3. Default: 100.
pub const EDDY_OPTION_MAX_UNI_STREAMS: u32 = 5;
/// A fixed receive window for each stream, in bytes. Default: it follows the path.
pub const EDDY_OPTION_STREAM_WINDOW: u32 = 6;
/// A fixed receive window for each connection, in bytes. Default: it follows the path.
pub const EDDY_OPTION_CONNECTION_WINDOW: u32 = 7;
/// The largest UDP payload, from 1200 to 65,507. Default: 1452.
pub const EDDY_OPTION_MAX_UDP_PAYLOAD: u32 = 8;
/// 1 to probe for the largest payload that a path carries, or 0 to trust it. Default: 1.
pub const EDDY_OPTION_MTU_DISCOVERY: u32 = 9;
/// How many bytes of unreliable datagrams may wait, each way. 0 refuses them. Default: 1 MiB.
pub const EDDY_OPTION_DATAGRAM_BUFFER: u32 = 10;
/// How many paths a connection may have, from 1 to 32. Default: 4.
pub const EDDY_OPTION_MAX_PATHS: u32 = 11;
/// How many connections a server takes. Default: 100,000.
pub const EDDY_OPTION_MAX_CONNECTIONS: u32 = 12;
/// The bytes in the buffers of all of an endpoint's connections. Default: 1 GiB.
pub const EDDY_OPTION_MAX_BUFFER_MEMORY: u32 = 13;

/// The settings from which endpoints are made.
#[derive(Debug, Default)]
pub struct Config {
    pub(crate) identity: Option<Identity>,
    pub(crate) trust: Option<Trust>,
    /// `None` stands for `h3`.
    alpn: Option<String>,
    transport: TransportConfig,
    endpoint: EndpointConfig,
    max_connections: Option<usize>,
}

fn within<T: TryFrom<u64>>(value: u64, least: u64, most: u64) -> Result<T> {
    let number = T::try_from(value).ok().filter(|_| (least..=most).contains(&value));
    number.ok_or_else(|| Error::invalid(format_args!("the value must be from {least} to {most}")))
}

impl Config {
    fn set(&mut self, option: u32, value: u64) -> Result {
        const COUNT: u64 = u32::MAX as u64;
        const BYTES: u64 = 1 << 40;
        let transport = &mut self.transport;
        let time = |least| within(value, least, COUNT).map(Duration::from_millis);
        let optional_time = || time(0).map(|time| Some(time).filter(|it| !it.is_zero()));
        match option {
            EDDY_OPTION_IDLE_TIMEOUT => transport.idle_timeout = optional_time()?,
            EDDY_OPTION_HANDSHAKE_TIMEOUT => transport.handshake_timeout = time(1)?,
            EDDY_OPTION_KEEP_ALIVE => transport.keep_alive = optional_time()?,
            EDDY_OPTION_MAX_BIDI_STREAMS => transport.max_bidi_streams = within(value, 0, COUNT)?,
            EDDY_OPTION_MAX_UNI_STREAMS => transport.max_uni_streams = within(value, 0, COUNT)?,
            EDDY_OPTION_STREAM_WINDOW => {
                transport.stream_window = Window::fixed(within(value, 1, BYTES)?)
            }
            EDDY_OPTION_CONNECTION_WINDOW => {
                transport.connection_window = Window::fixed(within(value, 1, BYTES)?);
            }
            EDDY_OPTION_MAX_UDP_PAYLOAD => transport.max_udp_payload = within(value, 1200, 65_507)?,
            EDDY_OPTION_MTU_DISCOVERY => transport.mtu_discovery = within::<u8>(value, 0, 1)? == 1,
            EDDY_OPTION_DATAGRAM_BUFFER => transport.datagram_buffer = within(value, 0, COUNT)?,
            EDDY_OPTION_MAX_PATHS => transport.multipath.max_paths = within(value, 1, 32)?,
            EDDY_OPTION_MAX_CONNECTIONS => self.max_connections = Some(within(value, 1, COUNT)?),
            EDDY_OPTION_MAX_BUFFER_MEMORY => {
                self.endpoint.max_buffer_memory = Some(within(value, 1 << 20, BYTES)?);
            }
            _ => return Err(Error::invalid(format_args!("there is no option {option}"))),
        }
        Ok(())
    }

    fn alpn(&self) -> &str {
        self.alpn.as_deref().unwrap_or("h3")
    }

    pub(crate) fn client(&self) -> Result<Endpoint> {
        let trust = self.trust.clone().unwrap_or(Trust::Platform);
        let mut config = ClientConfig::new(match &self.identity {
            Some(identity) => tls::client_as(identity, trust, &[self.alpn()])?,
            None => tls::client(trust, &[self.alpn()])?,
        });
        config.transport = Arc::new(self.transport.clone());
        let core = eddy_core::Endpoint::new(&self.endpoint, None);
        Ok(Endpoint::new(core, Some(config), self.alpn() == "h3"))
    }

    pub(super) fn server(&self) -> Result<Endpoint> {
        let identity = self.identity.as_ref();
        let identity =
            identity.ok_or_else(|| Error::invalid("a server needs eddy_config_load_identity"))?;
        let clients = match &self.trust {
            Some(Trust::Certificates(list)) => ClientAuth::Required(list.clone()),
            _ => ClientAuth::None,
        };
        let tls = tls::server_with(Certificates::new([identity])?, clients, &[self.alpn()])?;
        let mut config = ServerConfig::new(tls);
        config.transport = Arc::new(self.transport.clone());
        config.max_connections = self.max_connections.unwrap_or(config.max_connections);
        config.max_buffer_memory =
            self.endpoint.max_buffer_memory.unwrap_or(config.max_buffer_memory);
        let core = eddy_core::Endpoint::new(&self.endpoint, Some(config));
        Ok(Endpoint::new(core, None, self.alpn() == "h3"))
    }
}

/// Makes a configuration with the defaults. You own it, and free it with `eddy_config_free`.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_config_new(config: Option<&mut MaybeUninit<Box<Config>>>) -> Status {
    run(|| set(config, || Ok(Box::default())))
}

/// Frees a configuration, unless it is NULL. Endpoints that were made from it do not need it.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_config_free(config: Option<Box<Config>>) {
    run(|| {
        drop(config);
        Ok(())
    });
}

/// Reads this end's certificate chain and its key, each from a PEM or DER file. A server needs them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_config_load_identity(
    config: Option<&mut Config>,
    certificate_file: *const c_char,
    key_file: *const c_char,
) -> Status {
    run(|| {
        // SAFETY: both are strings.
        let (certificate, key) = unsafe { (text(certificate_file)?, text(key_file)?) };
        let config = required(config)?;
        config.identity = Some(Identity::from_files(certificate, key)?);
        Ok(())
    })
}

/// Reads the certificates that peers must have, or be issued by, from a PEM or DER file. Without
/// this, a client trusts what the system does, and a server asks its clients for no certificate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_config_load_trust(
    config: Option<&mut Config>,
    file: *const c_char,
) -> Status {
    run(|| {
        // SAFETY: it is a string.
        let (config, file) = (required(config)?, unsafe { text(file) }?);
        config.trust = Some(Trust::from_file(file)?);
        Ok(())
    })
}

/// Sets the application protocol, of 1 to 255 bytes. With the default, "h3", connections run HTTP/3.
/// With any other, their streams are yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_config_set_alpn(
    config: Option<&mut Config>,
    protocol: *const c_char,
) -> Status {
    run(|| {
        // SAFETY: it is a string.
        let (config, protocol) = (required(config)?, unsafe { text(protocol) }?);
        if !(1..=255).contains(&protocol.len()) {
            return Err(Error::invalid("a protocol's name has 1 to 255 bytes"));
        }
        config.alpn = Some(protocol.into());
        Ok(())
    })
}

/// Chooses the congestion controller: "eddy", which is the default, "bbr", "cubic" or "newreno".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_config_set_congestion(
    config: Option<&mut Config>,
    name: *const c_char,
) -> Status {
    run(|| {
        // SAFETY: it is a string.
        let (config, name) = (required(config)?, unsafe { text(name) }?);
        config.transport.congestion = Arc::new(name.parse::<Algorithm>().map_err(Error::invalid)?);
        Ok(())
    })
}

/// Sets one of the `EDDY_OPTION_` numbers.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_config_set(config: Option<&mut Config>, option: u32, value: u64) -> Status {
    run(|| required(config)?.set(option, value))
}
