//! What is served: a folder, or an application behind the proxy.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use eddy_http::{Proxy, ServeFiles};
use eddy_transfer::copy::{ServeCopies, Uploaders};

use crate::failure::{Exit, Failure};
use crate::units::{seconds_or_never, size_or_unlimited};

#[derive(Debug, clap::Args)]
pub(super) struct SiteArgs {
    /// The folder to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Show the names in a folder that has no index.html
    #[arg(long)]
    listing: bool,
    /// Let anybody copy any folder with `eddy cp`, and so learn its names
    #[arg(long, conflicts_with = "proxy")]
    copy_folders: bool,
    /// Also serve files and folders whose names start with a dot
    #[arg(long)]
    dot_files: bool,
    /// Also serve to clients without a certificate what only its owner may read
    #[arg(long)]
    owner_only_files: bool,
    /// Forward every request to the application at this http:// URL
    #[arg(long, value_name = "URL", value_parser = Proxy::new)]
    #[arg(conflicts_with_all = ["dir", "listing", "dot_files", "owner_only_files"])]
    proxy: Option<Proxy>,
    /// How long the application may be silent, before or during its response [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never, requires = "proxy")]
    proxy_timeout: Option<Duration>,
    /// The room on disk for uploads of unknown length, which the application gets with a length
    /// [default: 8GiB]
    #[arg(long, value_name = "SIZE", value_parser = size_or_unlimited, requires = "proxy")]
    proxy_max_spool: Option<u64>,
    /// Pass such uploads on at once, in chunks, to an application that can read those
    #[arg(long, requires = "proxy", conflicts_with = "proxy_max_spool")]
    proxy_stream_uploads: bool,
}

impl SiteArgs {
    pub(super) const KEYS: [&str; 9] = [
        "dir",
        "listing",
        "copy-folders",
        "dot-files",
        "owner-only-files",
        "proxy",
        "proxy-timeout",
        "proxy-max-spool",
        "proxy-stream-uploads",
    ];

    pub(super) fn open(&self, uploaders: Option<Uploaders>) -> Result<Site, Failure> {
        if let Some(proxy) = self.proxy.clone() {
            let proxy = self.proxy_timeout.into_iter().fold(proxy, Proxy::timeout);
            let spool =
                if self.proxy_stream_uploads { Some(None) } else { self.proxy_max_spool.map(Some) };
            return Ok(Site::Proxy(Box::new(spool.into_iter().fold(proxy, Proxy::spool))));
        }
        let files = ServeFiles::new(&self.dir).map_err(|error| {
            Failure::file("serve", &self.dir, error).advise("name a folder that you can read")
        })?;
        let files = files.dot_files(self.dot_files).owner_only_files(self.owner_only_files);
        let copies = ServeCopies::new(files.listing(self.listing)).copy_folders(self.copy_folders);
        Ok(Site::Files(self.dir.clone(), uploaders.into_iter().fold(copies, ServeCopies::uploads)))
    }
}

#[derive(Clone, Debug)]
pub(super) enum Site {
    Files(PathBuf, ServeCopies),
    Proxy(Box<Proxy>),
}

impl Site {
    /// Refuses a file in the folder whose copies could not be told by their content, such as a log
    /// that has been rotated and compressed.
    pub(super) fn keep_outside(&self, flag: &str, path: Option<&Path>) -> Result<(), Failure> {
        let (Self::Files(folder, _), Some(path)) = (self, path) else { return Ok(()) };
        let is_stream =
            crate::files::is_standard(path) || path.metadata().is_ok_and(|it| !it.is_file());
        let place = std::path::absolute(path).ok();
        let place = place.and_then(|it| it.ancestors().find_map(|step| step.canonicalize().ok()));
        if is_stream
            || !place.zip(folder.canonicalize().ok()).is_some_and(|(it, root)| it.starts_with(root))
        {
            return Ok(());
        }
        let cause = format!("{flag} {} is inside the folder that is served", path.display());
        Err(Exit::Usage.with(cause).advise("move it out, or its copies would be served"))
    }

    /// Hides these paths, the process's own output and the logs that the environment names.
    pub(super) fn hide<'a>(&self, secrets: impl Iterator<Item = &'a Path>) {
        let Self::Files(folder, files) = self else { return };
        // The files of a QLOGDIR that holds the whole site are known by their content.
        let qlogs = env::var_os("QLOGDIR").and_then(|logs| fs::canonicalize(logs).ok());
        let qlogs = qlogs.filter(|logs| folder.canonicalize().is_ok_and(|f| !f.starts_with(logs)));
        let key_log = env::var_os("SSLKEYLOGFILE").map(PathBuf::from);
        let outputs = ["/dev/stdout", "/dev/stderr"].into_iter().flat_map(fs::canonicalize);
        let logs = outputs.filter(|output| output.is_file()).chain(qlogs).chain(key_log);
        for secret in secrets.map(Path::to_owned).chain(logs) {
            // This fails only for a path in a folder that does not exist.
            _ = files.files().hide(secret);
        }
    }
}
