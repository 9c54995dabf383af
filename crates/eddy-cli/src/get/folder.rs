//! Downloads many URLs at once, each to a file of its own.

use std::cell::RefCell;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use eddy_http::ResponseBody;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};
use tokio::task::spawn_blocking;

use super::download::Download;
use super::names::{self, Taken};
use super::output::Output;
use super::terminal::warn;
use crate::client::url::Url;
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
        // The URLs get their names first and in order, so that no response can change them and a
        // second run gives the same.
        let name = |url| self.taken.borrow_mut().claim(&names::of_url(url), |_| true);
        let named: Vec<_> = urls.iter().map(|url| (url, name(url))).collect();
        let downloads = stream::iter(named).map(|(url, name)| self.one(url, name));
        let results = downloads.buffer_unordered(at_once);
        let failures = results.filter_map(async |result| result.err());
        let mut failures: Vec<_> = failures.collect().await;
        self.download.progress.end(failures.is_empty());
        let last = failures.pop();
        failures.into_iter().for_each(|failure| _ = failure.report());
        last.map_or(Ok(()), Err)
    }

    async fn one(&self, url: &Url, name: String) -> Result<(), Failure> {
        let open = || {
            warn_if_renamed(url, &names::of_url(url), &name);
            Output::in_folder(self.path.join(&name))
        };
        let (output, result) = if self.header_names {
            let response = self.download.client.fetch(url, HeaderMap::new()).await?;
            if let Some(wanted) = names::of_headers(response.headers()) {
                self.save_as_new(url, response, &name, &wanted).await?
            } else {
                let mut output = open()?;
                let result = self.download.save(url, response, &mut output).await;
                (output, result)
            }
        } else {
            let mut output = open()?;
            let result = self.download.all(std::slice::from_ref(url), &mut output).await;
            (output, result)
        };
        // Waiting for the disk must not hold up the other downloads.
        let closed = spawn_blocking(move || output.close(result)).await;
        closed.unwrap_or_else(|error| Err(Exit::Local.with(error)))
    }

    /// Saves under the name that the server wants, in place of the `reserved` one. A server must
    /// not choose which of the user's files is replaced.
    async fn save_as_new(
        &self,
        url: &Url,
        response: Response<ResponseBody>,
        reserved: &str,
        wanted: &str,
    ) -> Result<(Output, Result<(), Failure>), Failure> {
        let name = self.exchange(reserved, wanted, |path| path.symlink_metadata().is_err());
        let mut output = Output::in_folder(self.path.join(&name))?;
        let result = self.download.save(url, response, &mut output).await;
        if result.is_ok() {
            // A file may have appeared meanwhile. An empty one of our own holds the place.
            let name = self.exchange(&name, wanted, |path| {
                !File::create_new(path).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
            });
            warn_if_renamed(url, wanted, &name);
            output.retarget(self.path.join(name));
        }
        Ok((output, result))
    }

    /// Gives up the name `held` for a free one that is like `wanted`.
    fn exchange(&self, held: &str, wanted: &str, is_free: fn(&Path) -> bool) -> String {
        let mut taken = self.taken.borrow_mut();
        taken.release(held);
        taken.claim(wanted, |name| is_free(&self.path.join(name)))
    }
}

fn warn_if_renamed(url: &Url, wanted: &str, name: &str) {
    if name != wanted {
        warn(format_args!("{url}: the name {wanted} is taken, so this goes to {name}"));
    }
}
