//! The flags of `eddy serve`, which are also the keys of its configuration file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::access_log;
use super::acme::AcmeArgs;
use super::capacity::CapacityArgs;
use super::certificate::Store;
use super::config::{Config, Keys, Value};
use super::credential_args::CredentialArgs;
use super::fleet::FleetArgs;
use super::limits::LimitArgs;
use super::listen::{self, Listen, Transports};
use super::site::{Site, SiteArgs};
use super::sites::Sites;
use super::upload::UploadArgs;
use crate::failure::Failure;
use crate::network::NetworkArgs;

const EXAMPLES: &str = "\
Examples:
  eddy serve                                 # this folder, on port 4433 of loopback
  eddy serve ./public --listen 0.0.0.0:4433  # for other machines too
  eddy serve ./public --listen '[::]:443' --cert fullchain.pem --key key.pem
  eddy serve ./inbox --upload                # takes uploads from eddy cp
  eddy serve --proxy http://127.0.0.1:8080   # HTTP/3 for an existing application
  eddy serve --config eddy.toml              # SIGHUP reloads it

Set SSLKEYLOGFILE to a file to log TLS secrets for Wireshark, and QLOGDIR to a folder for qlog.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    pub(super) site: SiteArgs,
    #[command(flatten)]
    pub(super) upload: UploadArgs,
    /// Read settings from this TOML file, whose keys are these flags and which can have several
    /// sites; a flag wins over its key
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit
    #[arg(long)]
    pub(super) check: bool,
    /// An address to listen on, with UDP and TCP; can be repeated [default: localhost:4433, or :443
    /// with ACME]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Listen>,
    /// An address at which plain HTTP is redirected to https; can be repeated [default: none, or :80
    /// with ACME]
    #[arg(long, value_name = "ADDR")]
    listen_http: Vec<Listen>,
    #[command(flatten)]
    pub(super) transports: Transports,
    /// Append a line for each request to FILE, or with - to standard output [default: off]
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// The format of those lines: combined or json
    #[arg(long, value_name = "FORMAT", default_value = "combined")]
    pub(super) access_log_format: access_log::Format,
    /// Serve Prometheus at http://ADDR/metrics; a port alone is on loopback
    #[arg(long, value_name = "ADDR", value_parser = super::metrics::address)]
    pub(super) metrics: Option<SocketAddr>,
    /// Make every client prove its address with a Retry, not only under load
    #[arg(long)]
    pub(super) retry: bool,
    /// Answer a returning client's GET and other safe requests in 0-RTT, a round trip sooner
    #[arg(long)]
    pub(super) early_data: bool,
    /// Keep the tickets for 0-RTT in this folder, so that it works after a restart, and on every
    /// server that shares the folder
    #[arg(long, value_name = "DIR")]
    pub(super) ticket_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) credentials: CredentialArgs,
    #[command(flatten)]
    pub(super) acme: AcmeArgs,
    #[command(flatten)]
    pub(super) limits: LimitArgs,
    #[command(flatten)]
    pub(super) capacity: CapacityArgs,
    #[command(flatten)]
    pub(super) fleet: FleetArgs,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
}

impl Keys for Args {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "listen" => self.listen = value.list(|item| item.parse(str::parse))?,
            "listen-http" if !value.is_set() => {
                return Err(value.refuse(
                    "give an address; without the key, only ACME has one, which it needs",
                ));
            }
            "listen-http" => self.listen_http = value.list(|item| item.parse(str::parse))?,
            "access-log" => {
                let word = Some(value.text()?).filter(|it| access_log::keyword(it).is_some());
                self.access_log = Some(word.map_or_else(|| value.path(), |word| Ok(word.into()))?);
            }
            "access-log-format" => self.access_log_format = value.parse(str::parse)?,
            "metrics" => self.metrics = Some(value.parse(super::metrics::address)?),
            "retry" => self.retry = value.flag()?,
            "early-data" => self.early_data = value.flag()?,
            "ticket-dir" => self.ticket_dir = Some(value.path()?),
            _ => {
                return Ok(self.site.set(value)?
                    || self.upload.set(value)?
                    || self.transports.set(value)?
                    || self.credentials.set(value)?
                    || self.acme.set(value)?
                    || self.limits.set(value)?
                    || self.capacity.set(value)?
                    || self.fleet.set(value)?
                    || self.network.set(value)?);
            }
        }
        Ok(true)
    }
}

impl Args {
    pub(super) fn access_log(&self) -> Option<&Path> {
        let path = self.access_log.as_deref()?;
        path.to_str().and_then(access_log::keyword).unwrap_or(Some(path))
    }

    /// The addresses for https, and those for plain HTTP. A certificate authority connects to port 80.
    pub(super) fn addresses(&self) -> [Vec<SocketAddr>; 2] {
        let usual = |port| listen::every_interface(port).filter(|_| self.acme.is_on());
        let https = match usual(":443").filter(|_| self.listen.is_empty()) {
            Some(address) => vec![address],
            None => listen::addresses(&self.listen),
        };
        match self.listen_http.is_empty() {
            true => [https, usual(":80").into_iter().collect()],
            false => [https, listen::addresses(&self.listen_http)],
        }
    }

    /// The sites, without the server's own files. This blocks.
    pub(super) fn open_sites(&self, config: &Config) -> Result<Sites, Failure> {
        let has_client_ca = self.credentials.has_client_ca();
        let uploaders = self.upload.uploaders(has_client_ca)?;
        let sites = Sites::open(&self.site, uploaders, has_client_ca, config)?;
        sites.iter().try_for_each(|site| self.protect(site, config))?;
        Ok(sites)
    }

    fn protect(&self, site: &Site, config: &Config) -> Result<(), Failure> {
        site.keep_outside("--upload-token-file", self.upload.given_token_file())?;
        site.keep_outside("--access-log", self.access_log())?;
        site.keep_outside("--lb-key-file", self.fleet.balancer_key())?;
        let store = Store::in_data_directory().map(Store::into_folder);
        let secrets =
            self.credentials.secrets().chain(store.as_deref()).chain(self.ticket_dir.as_deref());
        site.hide(secrets.chain(config.path()));
        Ok(())
    }
}
