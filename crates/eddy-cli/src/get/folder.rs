//! Downloads many URLs at once, each to a file of its own.

use std::cell::RefCell;
use std::path::Path;

use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tokio::task::spawn_blocking;

use super::download::Download;
use super::names::{self, Taken};
use super::output::Output;
use super::progress::warn;
use super::url::Url;
use crate::failure::{Exit, Failure};

pub(super) struct Folder<'a> {
    pub(super) path: &'a Path,
    pub(super) download: Download<'a>,
    /// Whether a response may name its file.
    pub(super) header_names: bool,
    pub(super) taken: RefCell<Taken>,
}

impl Folder<'_> {
    /// One failure does not stop the others. Each gets a line, and the last sets the exit code.
    pub(super) async fn fetch(&self, urls: &[Url], at_once: usize) -> Result<(), Failure> {
        // These start in order, so that a second run gives each URL the same name.
        let results = stream::iter(urls).map(|url| self.one(url)).buffer_unordered(at_once);
        let failures = results.filter_map(async |result| result.err());
        let mut failures: Vec<_> = failures.collect().await;
        self.download.progress.end(failures.is_empty());
        let last = failures.pop();
        failures.into_iter().for_each(|failure| _ = failure.report());
        last.map_or(Ok(()), Err)
    }

    async fn one(&self, url: &Url) -> Result<(), Failure> {
        let (output, result) = if self.header_names {
            let response = self.download.client.fetch(url, HeaderMap::new()).await?;
            let mut output = match names::of_headers(response.headers()) {
                // A server must not choose which of the user's files is replaced.
                Some(name) => self.open(url, &name, |path| path.symlink_metadata().is_err())?,
                None => self.open(url, &names::of_url(url), |_| true)?,
            };
            let result = self.download.save(url, response, &mut output).await;
            (output, result)
        } else {
            let mut output = self.open(url, &names::of_url(url), |_| true)?;
            let result = self.download.all(std::slice::from_ref(url), &mut output).await;
            (output, result)
        };
        // Waiting for the disk must not hold up the other downloads.
        let closed = spawn_blocking(move || output.close(result)).await;
        closed.unwrap_or_else(|error| Err(Exit::Local.with(error)))
    }

    fn open(&self, url: &Url, wanted: &str, is_free: fn(&Path) -> bool) -> Result<Output, Failure> {
        let name = self.taken.borrow_mut().claim(wanted, |name| is_free(&self.path.join(name)));
        if name != wanted {
            warn(format_args!("{url}: the name {wanted} is taken, so this goes to {name}"));
        }
        Output::in_folder(self.path.join(name))
    }
}
