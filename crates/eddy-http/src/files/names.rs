//! The names in a folder, which the listings that are asked for together share.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::listing::Row;
use super::root::{Audience, View};
use super::version::Version;
use crate::budget::{Account, Reservation, Resource};
use crate::sync::lock;

/// The most names that one page looks at.
pub(super) const MAX_NAMES: usize = 20_000;
/// For how long names are shared. A file's size can change while its folder does not.
const SHARING_TIME: Duration = Duration::from_secs(1);

/// In two allocations, which go back to the system whole.
#[derive(Debug)]
pub(super) struct Names {
    text: String,
    /// In the page's order, each with its size unless it is a folder.
    entries: Vec<(Range<usize>, Option<u64>)>,
    /// The length of all rows as HTML.
    pub(super) page_length: usize,
    pub(super) is_cut: bool,
    _memory: Reservation,
}

impl Names {
    /// This blocks.
    fn read(view: &View<'_>, folder: &Path, account: &Arc<Account>) -> io::Result<Self> {
        let (mut found, mut rows) = (folder.read_dir()?, Vec::new());
        let (mut text, mut lower_case, mut page_length) = (String::new(), String::new(), 0);
        let push = |text: &mut String, name: &str| {
            text.push_str(name);
            text.len() - name.len()..text.len()
        };
        for entry in found.by_ref().take(MAX_NAMES) {
            let entry = entry?;
            let metadata = entry.metadata().ok().and_then(|it| view.describe(&entry.path(), it));
            if let (Some(name), Some(metadata)) = (entry.file_name().to_str(), metadata) {
                let size = metadata.is_file().then_some(metadata.len());
                page_length += Row { name, size }.to_string().len();
                rows.push((
                    push(&mut lower_case, &name.to_lowercase()),
                    push(&mut text, name),
                    size,
                ));
            }
        }
        rows.sort_unstable_by_key(|(key, name, size)| {
            (size.is_some(), &lower_case[key.clone()], name.start)
        });
        let entries: Vec<_> = rows.iter().map(|(_, name, size)| (name.clone(), *size)).collect();
        text.shrink_to_fit();
        let _memory = account.reserve(Resource::Buffers, text.len() + size_of_val(&entries[..]));
        Ok(Self { text, entries, page_length, is_cut: found.next().is_some(), _memory })
    }

    pub(super) fn row(&self, index: usize) -> Option<Row<'_>> {
        self.entries
            .get(index)
            .map(|(name, size)| Row { name: &self.text[name.clone()], size: *size })
    }
}

/// The names that have just been read, for as long as a response holds them.
#[derive(Debug, Default)]
pub(super) struct Recent(Mutex<Vec<(Key, Instant, Weak<Names>)>>);

type Key = (PathBuf, Version, Audience);

impl Recent {
    /// The names in `folder`, which count against `account` if they have to be read. This blocks.
    pub(super) fn names(
        &self,
        view: &View<'_>,
        folder: PathBuf,
        account: &Arc<Account>,
    ) -> io::Result<Arc<Names>> {
        let version = Version::from(&folder.metadata()?);
        let (key, is_settled) =
            ((folder, version, view.audience), version.is_settled(SystemTime::now()));
        let mut recent = lock(&self.0);
        recent.retain(|(_, read, names)| read.elapsed() < SHARING_TIME && names.strong_count() > 0);
        if let Some(names) = recent.iter().filter(|it| it.0 == key).find_map(|it| it.2.upgrade()) {
            return Ok(names);
        }
        drop(recent);
        let names = Arc::new(Names::read(view, &key.0, account)?);
        lock(&self.0).extend(is_settled.then(|| (key, Instant::now(), Arc::downgrade(&names))));
        Ok(names)
    }
}
