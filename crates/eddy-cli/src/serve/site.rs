//! One site: a folder, applications behind the proxy, or both.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs};

use eddy_http::{Proxy, ServeFiles};
use eddy_transfer::copy::{ServeCopies, Uploaders};
use http::HeaderMap;

use super::config::{Keys, SiteTable, Value};
use super::prefix::Prefix;
use crate::failure::{Exit, Failure};
use crate::units::{seconds_or_never, size_or_unlimited};

#[derive(Debug, clap::Args)]
pub(super) struct SiteArgs {
    /// The folder to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    folder: Folder,
    /// Let anybody copy any folder with `eddy cp`, and so learn its names
    #[arg(long, conflicts_with = "proxy")]
    copy_folders: bool,
    /// Also serve to clients without a certificate what only its owner may read
    #[arg(long)]
    owner_only_files: bool,
    /// Never answer with the .br, .zst or .gz file beside the one that was asked for
    #[arg(long)]
    no_precompressed: bool,
    /// Forward every request to the application at http://HOST:PORT, h2c://HOST:PORT or unix:PATH
    #[arg(long, value_name = "URL", value_parser = Proxy::new)]
    #[arg(conflicts_with_all = ["dir", "fallback", "listing", "dot_files", "owner_only_files"])]
    proxy: Option<Proxy>,
    /// How long an application may be silent, before or during its response [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds_or_never)]
    proxy_timeout: Option<Duration>,
    /// The room on disk for uploads of unknown length, which an application gets with a length
    /// [default: 8GiB]
    #[arg(long, value_name = "SIZE", value_parser = size_or_unlimited)]
    proxy_max_spool: Option<u64>,
    /// Pass such uploads on at once, in chunks, to applications that can read those
    #[arg(long, conflicts_with = "proxy_max_spool")]
    proxy_stream_uploads: bool,
}

/// The settings that each site has for its own folder.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Folder {
    /// Answer with this file of the folder where a page is not found, as a single-page application needs
    #[arg(long, value_name = "FILE")]
    fallback: Option<String>,
    /// Show the names in a folder that has no index.html
    #[arg(long)]
    listing: bool,
    /// Also serve files and folders whose names start with a dot
    #[arg(long)]
    dot_files: bool,
}

impl Folder {
    pub(super) const KEYS: [&str; 3] = ["fallback", "listing", "dot-files"];
}

impl Keys for Folder {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "fallback" => self.fallback = Some(value.no_boolean()?.text()?.replace('\\', "/")),
            "listing" => self.listing = value.flag()?,
            "dot-files" => self.dot_files = value.flag()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Keys for SiteArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "dir" => self.dir = value.path()?,
            "copy-folders" => self.copy_folders = value.flag()?,
            "owner-only-files" => self.owner_only_files = value.flag()?,
            "no-precompressed" => self.no_precompressed = value.flag()?,
            "proxy" if value.table().is_some() => {
                return Err(value.refuse("expected one URL; prefixes go into a [[site]]"));
            }
            "proxy" => self.proxy = Some(upstream(value)?),
            "proxy-timeout" => self.proxy_timeout = Some(value.parse(seconds_or_never)?),
            "proxy-max-spool" => self.proxy_max_spool = Some(value.parse(size_or_unlimited)?),
            "proxy-stream-uploads" => self.proxy_stream_uploads = value.flag()?,
            _ => return self.folder.set(value),
        }
        Ok(true)
    }
}

/// The path of a socket starts from the file's folder, as any other does.
pub(super) fn upstream(value: Value<'_>) -> Result<Proxy, Failure> {
    let proxy = value.no_boolean()?.parse(Proxy::new)?;
    match proxy.to_string().split_once(':').filter(|(scheme, _)| scheme.ends_with("unix")) {
        Some((scheme, path)) => {
            value.parse(|_| Proxy::new(&format!("{scheme}:{}", value.resolve(path).display())))
        }
        None => Ok(proxy),
    }
}

impl SiteArgs {
    pub(super) const KEYS: [&str; 8] = [
        "dir",
        "copy-folders",
        "owner-only-files",
        "no-precompressed",
        "proxy",
        "proxy-timeout",
        "proxy-max-spool",
        "proxy-stream-uploads",
    ];

    /// The site of a server without `[[site]]` tables.
    pub(super) fn open(
        &self,
        uploaders: Option<Uploaders>,
        has_client_ca: bool,
    ) -> Result<Site, Failure> {
        if let Some(proxy) = &self.proxy {
            let upstreams = vec![(Prefix::default(), self.tune(proxy, &mut None))];
            return Ok(Site { upstreams, ..Site::default() });
        }
        let copies = self
            .open_folder(&self.dir, &self.folder, has_client_ca)?
            .copy_folders(self.copy_folders);
        let copies = uploaders.into_iter().fold(copies, ServeCopies::uploads);
        Ok(Site { files: Some((self.dir.clone(), copies)), ..Site::default() })
    }

    /// `first` is the server's first proxy, whose spool all others share.
    pub(super) fn open_table(
        &self,
        table: &SiteTable,
        has_client_ca: bool,
        first: &mut Option<Proxy>,
    ) -> Result<Site, Failure> {
        let open = |dir: &PathBuf| {
            self.open_folder(dir, &table.folder, has_client_ca).map(|it| (dir.clone(), it))
        };
        let tune = |(prefix, proxy): &(Prefix, Proxy)| (prefix.clone(), self.tune(proxy, first));
        let mut upstreams: Vec<_> = table.upstreams.iter().map(tune).collect();
        upstreams.sort_by_key(|(prefix, _)| Reverse(prefix.segments()));
        if table.dir.is_some() && upstreams.iter().any(|(prefix, _)| prefix.segments() == 0) {
            let failure =
                Exit::Usage.with("no request would reach dir, since proxy takes every path");
            return Err(failure.advise(r#"give it a prefix, as in proxy = { "/api" = "..." }"#));
        }
        let headers = (!table.headers.is_empty()).then(|| table.headers.clone().into());
        Ok(Site { files: table.dir.as_ref().map(open).transpose()?, upstreams, headers })
    }

    fn open_folder(
        &self,
        dir: &Path,
        folder: &Folder,
        has_client_ca: bool,
    ) -> Result<ServeCopies, Failure> {
        let files = ServeFiles::new(dir).map_err(|error| {
            Failure::file("serve", dir, error).advise("name a folder that you can read")
        })?;
        let files = files.dot_files(folder.dot_files).owner_only_files(self.owner_only_files);
        let files = files.listing(folder.listing).precompressed(!self.no_precompressed);
        let files = files.not_found_page("404.html");
        let Some(page) = folder.fallback.as_deref().map(|it| it.trim_start_matches('/')) else {
            return Ok(ServeCopies::new(files));
        };
        let for_its_clients =
            files.clone().owner_only_files(self.owner_only_files || has_client_ca);
        if !dir.join(page).is_file() || !for_its_clients.serves(page) {
            let cause = format!("--fallback {page} is no file that is served");
            return Err(Exit::Local.with(cause).advise(
                "its path starts from the site's folder, and others must be able to read it",
            ));
        }
        Ok(ServeCopies::new(files.fallback(page)))
    }

    fn tune(&self, proxy: &Proxy, first: &mut Option<Proxy>) -> Proxy {
        let proxy = self.proxy_timeout.into_iter().fold(proxy.clone(), Proxy::timeout);
        let spool =
            if self.proxy_stream_uploads { Some(None) } else { self.proxy_max_spool.map(Some) };
        let first =
            first.get_or_insert_with(|| spool.into_iter().fold(proxy.clone(), Proxy::spool));
        proxy.share_spool(first)
    }
}

#[derive(Debug, Default)]
pub(super) struct Site {
    pub(super) files: Option<(PathBuf, ServeCopies)>,
    /// The longest prefix first.
    pub(super) upstreams: Vec<(Prefix, Proxy)>,
    pub(super) headers: Option<Arc<HeaderMap>>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = self.files.iter().map(|(folder, _)| folder.display().to_string());
        let proxies = self.upstreams.iter().map(|(prefix, proxy)| match prefix.segments() {
            0 => format!("the application on {proxy}"),
            _ => format!("{prefix} from {proxy}"),
        });
        f.write_str(&folder.chain(proxies).collect::<Vec<_>>().join(" and "))
    }
}

impl Site {
    /// Refuses a file in the folder whose copies could not be told by their content, such as a log
    /// that has been rotated and compressed.
    pub(super) fn keep_outside(&self, flag: &str, path: Option<&Path>) -> Result<(), Failure> {
        let (Some((folder, _)), Some(path)) = (&self.files, path) else { return Ok(()) };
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
        let Some((folder, files)) = &self.files else { return };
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
