//! What is served: a folder, or an application behind the proxy.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use eddy_http::{Proxy, ServeFiles};

use crate::failure::Failure;
use crate::units::seconds_or_never;

#[derive(Debug, clap::Args)]
pub(super) struct SiteArgs {
    /// The folder to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Show the names in a folder that has no index.html
    #[arg(long)]
    listing: bool,
    /// Also serve files and folders whose names start with a dot
    #[arg(long)]
    dot_files: bool,
    /// Forward every request to the application at this http:// URL
    #[arg(long, value_name = "URL", value_parser = Proxy::new)]
    #[arg(conflicts_with_all = ["dir", "listing", "dot_files"])]
    proxy: Option<Proxy>,
    /// How long the application may take to begin its response [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never, requires = "proxy")]
    proxy_timeout: Option<Duration>,
}

impl SiteArgs {
    pub(super) const KEYS: [&str; 5] = ["dir", "listing", "dot-files", "proxy", "proxy-timeout"];

    pub(super) fn open(&self) -> Result<Site, Failure> {
        if let Some(proxy) = self.proxy.clone() {
            return Ok(Site::Proxy(Box::new(
                self.proxy_timeout.into_iter().fold(proxy, Proxy::timeout),
            )));
        }
        let files = ServeFiles::new(&self.dir).map_err(|error| {
            Failure::file("serve", &self.dir, error).advise("name a folder that you can read")
        })?;
        Ok(Site::Files(self.dir.clone(), files.dot_files(self.dot_files).listing(self.listing)))
    }
}

#[derive(Clone, Debug)]
pub(super) enum Site {
    Files(PathBuf, ServeFiles),
    Proxy(Box<Proxy>),
}

impl Site {
    /// Keeps these paths, and the logs that the environment names, from being served.
    pub(super) fn hide_secrets<'a>(&self, secrets: impl Iterator<Item = &'a Path>) {
        let Self::Files(folder, files) = self else { return };
        // Logs name other clients. A QLOGDIR that holds the whole site cannot be hidden, though.
        let qlogs = env::var_os("QLOGDIR").and_then(|logs| fs::canonicalize(logs).ok());
        let qlogs = qlogs.filter(|logs| folder.canonicalize().is_ok_and(|f| !f.starts_with(logs)));
        let key_log = env::var_os("SSLKEYLOGFILE").map(PathBuf::from);
        for secret in secrets.map(Path::to_owned).chain(qlogs).chain(key_log) {
            // This fails only for a path in a folder that does not exist.
            _ = files.hide(secret);
        }
    }
}
