//! The flags of `eddy serve`, which are also the keys of its configuration file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::capacity::CapacityArgs;
use super::certificate::Store;
use super::config::Config;
use super::credentials::CredentialArgs;
use super::fleet::FleetArgs;
use super::limits::LimitArgs;
use super::listen::{Listen, Transports};
use super::site::{Site, SiteArgs};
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
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) site: SiteArgs,
    #[command(flatten)]
    pub(super) upload: UploadArgs,
    /// Read settings from this TOML file, whose keys are these flags; a flag wins over its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit
    #[arg(long)]
    pub(super) check: bool,
    /// An address to listen on, with UDP and TCP; can be repeated [default: localhost:4433]
    #[arg(long, value_name = "ADDR")]
    pub(super) listen: Vec<Listen>,
    #[command(flatten)]
    pub(super) transports: Transports,
    /// Append a line for each request to FILE, or with - to standard output [default: off]
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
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
    #[arg(long, value_name = "DIR", requires = "early_data", conflicts_with = "client_ca")]
    pub(super) ticket_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) credentials: CredentialArgs,
    #[command(flatten)]
    pub(super) limits: LimitArgs,
    #[command(flatten)]
    pub(super) capacity: CapacityArgs,
    #[command(flatten)]
    pub(super) fleet: FleetArgs,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
}

impl Args {
    pub(super) fn access_log(&self) -> Option<&Path> {
        let path = self.access_log.as_deref()?;
        path.to_str().and_then(super::access_log::keyword).unwrap_or(Some(path))
    }

    /// The site, without the server's own files. This blocks.
    pub(super) fn open_site(&self, config: &Config) -> Result<Site, Failure> {
        let site = self.site.open(self.upload.uploaders(self.credentials.has_client_ca())?)?;
        site.keep_outside("--upload-token-file", self.upload.given_token_file())?;
        site.keep_outside("--access-log", self.access_log())?;
        site.keep_outside("--lb-key-file", self.fleet.balancer_key())?;
        let store = Store::in_data_directory().map(Store::into_folder);
        let secrets =
            self.credentials.secrets().chain(store.as_deref()).chain(self.ticket_dir.as_deref());
        site.hide(secrets.chain(config.path()));
        Ok(site)
    }
}
