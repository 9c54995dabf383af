//! Downloads many URLs at once, each to a file of its own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::slice;

use eddy_http::ResponseBody;
use futures_util::{StreamExt, stream};
use http::Response;

use super::download::Download;
use super::names::{self, Taken};
use super::output::{self, Output};
use super::request::Transfer;
use super::targets::Destination;
use crate::client::url::Url;
use crate::failure::Failure;
use crate::terminal::warn;

pub(super) struct Folder<'a> {
    pub(super) path: &'a Path,
    pub(super) download: Download<'a>,
    /// Whether a response may name its file.
    pub(super) header_names: bool,
    pub(super) taken: RefCell<Taken>,
    /// The folders that have got a file. Each is synced once, at the end.
    pub(super) changed: RefCell<BTreeSet<PathBuf>>,
}

enum Place<'a> {
    Chosen(&'a Path),
    InFolder(String),
}

impl Folder<'_> {
    /// One failure does not stop the others. Each gets a line at once, and the last sets the exit
    /// code.
    pub(super) async fn fetch(
        &self,
        transfers: &[Transfer],
        destinations: &[Destination],
        at_once: usize,
    ) -> Result<(), Failure> {
        // The URLs get their names first and in order, so that no response can change them and a
        // second run gives the same.
        let name = |url| self.taken.borrow_mut().claim(&names::of_url(url), |_| true);
        let places = transfers.iter().zip(destinations).map(|(transfer, it)| match it {
            Destination::File(path) => (transfer, Place::Chosen(path)),
            Destination::RemoteName => (transfer, Place::InFolder(name(&transfer.url))),
        });
        let downloads = stream::iter(places.collect::<Vec<_>>());
        let mut results =
            downloads.map(|(it, place)| self.one(it, place)).buffer_unordered(at_once);
        let mut last = Ok(());
        while let Some(result) = results.next().await {
            if let Err(failure) = result {
                warn(&failure);
                last = Err(failure.reported());
            }
            // Downloads that fail without waiting must leave a turn for signals.
            tokio::task::consume_budget().await;
        }
        self.changed.borrow().iter().try_for_each(|folder| output::sync_folder(folder)).and(last)
    }

    async fn one(&self, transfer: &Transfer, place: Place<'_>) -> Result<(), Failure> {
        let url = &transfer.url;
        let open = |name: &str| {
            warn_if_renamed(url, &names::of_url(url), name);
            Output::in_folder(&self.path.join(name))
        };
        let (mut output, response) = match place {
            Place::Chosen(path) => (Output::open(path)?, None),
            Place::InFolder(name) if !self.header_names => (open(&name)?, None),
            Place::InFolder(name) => {
                let response = self.download.fetch(transfer).await?;
                if let Some(wanted) = names::of_headers(response.headers()) {
                    return self.save_as_new(transfer, response, name, &wanted).await;
                }
                (open(&name)?, Some(response))
            }
        };
        self.changed.borrow_mut().extend(output.file.folder());
        let result = match response {
            Some(response) => self.save(transfer, response, &mut output).await,
            None => self.download.all(slice::from_ref(transfer), &mut output).await,
        };
        output.close(result).await
    }

    async fn save(
        &self,
        transfer: &Transfer,
        response: Response<ResponseBody>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        self.download.prepare(output);
        let fetched = self.download.save(transfer, response, output).await;
        self.download.finish(fetched, output).await
    }

    /// Saves under the name that the server wants, in place of the `reserved` one. A server must
    /// not choose which of the user's files is replaced.
    async fn save_as_new(
        &self,
        transfer: &Transfer,
        response: Response<ResponseBody>,
        reserved: String,
        wanted: &str,
    ) -> Result<(), Failure> {
        let is_free = |name: &str| self.path.join(name).symlink_metadata().is_err();
        let claim = || self.taken.borrow_mut().claim(wanted, is_free);
        let mut name = reserved;
        if names::of_url(&transfer.url) != wanted || !is_free(&name) {
            self.taken.borrow_mut().release(&name);
            name = claim();
        }
        let mut output = Output::in_folder(&self.path.join(&name))?;
        self.changed.borrow_mut().extend(output.file.folder());
        let result = self.save(transfer, response, &mut output).await;
        // A file may have appeared meanwhile.
        let other_name = || {
            name = claim();
            self.path.join(&name)
        };
        output.close_as_new(result, other_name).await?;
        warn_if_renamed(&transfer.url, wanted, &name);
        Ok(())
    }
}

fn warn_if_renamed(url: &Url, wanted: &str, name: &str) {
    if name != wanted {
        warn(format_args!("{url}: the name {wanted} is taken, so this goes to {name}"));
    }
}
