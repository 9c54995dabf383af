//! A peer that says whatever a script wants, to a real end.

use std::fs;
use std::path::PathBuf;
use std::thread;

use tempfile::TempDir;

use crate::copy::digest::Digest;
use crate::copy::end::{End, Opening, Role};
use crate::copy::error::Error;
use crate::copy::inbox::{self, Inbox};
use crate::copy::manifest::{Attributes, Entry, Kind};
use crate::copy::message::{Content, Ending, Message, Placement};
use crate::copy::options::Options;
use crate::copy::outbox::Outbox;
use crate::copy::path::TreePath;
use crate::copy::progress::{Counts, Progress};

pub(in crate::copy) const ATTRIBUTES: Attributes =
    Attributes { mode: 0o6755, seconds: 1, nanoseconds: 0 };

pub(in crate::copy) struct Peer {
    pub(in crate::copy) outbox: Outbox,
    inbox: Inbox,
}

impl Peer {
    /// Runs an end with `role` against the `script`. The peer leaves when that returns.
    pub(in crate::copy) fn run(
        role: Role,
        script: impl FnOnce(&mut Self) -> Result<(), Error> + Send,
    ) -> (Result<(), Error>, Counts) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let opening = Opening::Client(
            Options { recursive: true, ..Options::default() },
            Placement::Undecided,
        );
        let ((to_peer, inbox), outbox, progress) =
            (inbox::channel(), Outbox::default(), Progress::default());
        let mut peer = Self { outbox: outbox.clone(), inbox };
        let ended = thread::scope(|scope| {
            scope.spawn(move || {
                _ = peer.receive().and_then(|_open| script(&mut peer));
                peer.outbox.close();
            });
            runtime.block_on(async {
                let (end, from_end, to_end) = End::start(role, opening, progress.clone());
                let running =
                    end.finish(
                        async move { to_end.feed(outbox.body(), |never| match never {}).await },
                    );
                tokio::join!(running, async move {
                    to_peer.feed(from_end, |never| match never {}).await
                })
                .0
            })
        });
        (ended.result, progress.counts())
    }

    pub(in crate::copy) fn send(&self, message: Message) -> Result<(), Error> {
        self.outbox.send(&message)
    }

    pub(in crate::copy) fn receive(&mut self) -> Result<Message, Error> {
        self.inbox.receive(&mut || {})
    }

    pub(in crate::copy) fn begin(&self) -> Result<(), Error> {
        self.send(Message::Manifest { has_several: false, source_id: 0 })
    }

    pub(in crate::copy) fn announce(
        &self,
        path: impl AsRef<[u8]>,
        kind: Kind,
    ) -> Result<(), Error> {
        self.send(Message::Entry(Entry {
            path: TreePath::unchecked(path),
            attributes: ATTRIBUTES,
            kind,
        }))
    }

    /// Announces a file, and begins it if the receiver wants it.
    pub(in crate::copy) fn begin_file(
        &mut self,
        path: impl AsRef<[u8]>,
        size: u64,
    ) -> Result<bool, Error> {
        self.announce(path, Kind::File { size })?;
        loop {
            match self.receive()? {
                Message::Held { is_last: true, .. } => break,
                Message::Skip => return Ok(false),
                _ => {}
            }
        }
        self.send(Message::Begin(Content { size, attributes: ATTRIBUTES, is_sparse: false }))
            .map(|()| true)
    }

    /// Sends a file with `data`, and the digest of `hashed`.
    pub(in crate::copy) fn send_file(
        &mut self,
        path: impl AsRef<[u8]>,
        data: &[u8],
        hashed: &[u8],
    ) -> Result<(), Error> {
        if self.begin_file(path, data.len() as u64)? {
            let mut digest = Digest::default();
            digest.update(hashed);
            self.outbox.send_data(data)?;
            self.send(Message::End(Ending::Whole(digest.finish())))?;
        }
        Ok(())
    }

    /// Ends the manifest, and waits for the receiver's last word.
    pub(in crate::copy) fn finish(&mut self) -> Result<(), Error> {
        self.send(Message::ManifestEnd)?;
        while self.receive()? != Message::Finished {}
        Ok(())
    }
}

/// A destination with the file `old` and a link `exit` to the folder beside it, which must stay as it is.
pub(in crate::copy) struct Folders(TempDir, Vec<(u32, i64, i64)>);

impl Folders {
    pub(in crate::copy) fn new() -> Self {
        let mut this = Self(TempDir::new().unwrap(), Vec::new());
        for (folder, file) in [("inside", "old"), ("outside", "file")] {
            fs::create_dir(this.path(folder)).unwrap();
            fs::write(this.path(folder).join(file), "old").unwrap();
        }
        std::os::unix::fs::symlink("../outside", this.path("inside/exit")).unwrap();
        this.1 = this.stamps();
        this
    }

    pub(in crate::copy) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn stamps(&self) -> Vec<(u32, i64, i64)> {
        use std::os::unix::fs::MetadataExt;
        let all = ["", "outside", "outside/file"].map(|name| self.path(name).metadata().unwrap());
        all.iter().map(|it| (it.mode(), it.mtime(), it.mtime_nsec())).collect()
    }

    pub(in crate::copy) fn assert_outside_is_untouched(&self) {
        let count = |name| fs::read_dir(self.path(name)).unwrap().count();
        assert_eq!((count(""), count("outside"), self.stamps()), (2, 1, self.1.clone()));
        assert_eq!(fs::read(self.path("outside/file")).unwrap(), b"old");
    }
}
