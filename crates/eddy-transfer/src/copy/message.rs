//! The messages of a copy, as `docs/copy-protocol.md` describes them.
//!
//! Variants and fields are encoded by their position, so their order is part of the version.

use serde::{Deserialize, Serialize};

use super::digest::Hash;
use super::manifest::{Attributes, Entry};
use super::options::Options;

/// The version of the protocol and of its manifest.
pub(super) const VERSION: u32 = 1;
pub(super) const MAX_MESSAGE: usize = 128 << 10;
/// The most hashes in a [`Message::Held`].
pub(super) const MAX_HASHES: usize = 16;
/// The most bytes that one `Keep` or `Zeros` stands for, so that a short message is little work.
pub(super) const MAX_RUN: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Message {
    /// The client's first.
    Open(Options, Placement),
    /// Either end gives up, for this reason.
    Abort(String),

    /// The sender's first. It says whether the user has named several things, and has a number that
    /// tells them from other sources.
    Manifest {
        has_several: bool,
        source_id: u32,
    },
    Entry(Entry),
    /// An estimate of the whole manifest, for the progress display.
    Total {
        files: u64,
        bytes: u64,
    },
    ManifestEnd,
    /// The content of the next file that the receiver has not skipped begins.
    Begin(Content),
    /// So many bytes follow the message.
    Data(u32),
    /// So many bytes are a hole.
    Zeros(u64),
    /// So many bytes are those that the receiver holds at this offset.
    Keep(u64),
    End(Ending),

    /// The receiver's decision, which a later attempt must repeat.
    Placed(Placement),
    /// The hashes of the next blocks that the receiver holds of the next file.
    Held {
        hashes: Vec<Hash>,
        is_last: bool,
    },
    /// The receiver cannot take the next file.
    Skip,
    /// What has become of the next entry.
    Outcome(Outcome),
    /// Every entry has had its outcome, and all is on the disk.
    Finished,
}

/// Whether the sources go into the destination, or the one source becomes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Placement {
    /// Into it if it is a folder, as in scp.
    #[default]
    Undecided,
    Into,
    As,
}

/// A file as it was when the sender opened it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    pub(super) size: u64,
    pub(super) attributes: Attributes,
    pub(super) is_sparse: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Ending {
    /// The file's [digest](super::digest).
    Whole(Hash),
    /// In a dry run, there is data that would be sent.
    Differs,
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Copied,
    Unchanged,
    /// Its folder has failed.
    Skipped,
    /// The sender's reason.
    Unreadable(String),
    /// The receiver's reason.
    Failed(String),
}

impl Outcome {
    pub(super) fn failed(reason: impl ToString) -> Self {
        Self::Failed(reason.to_string())
    }
}

impl Message {
    /// Appends it to `out`, after its length.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len() + 4;
        out.resize(start, 0);
        *out = postcard::to_extend(self, std::mem::take(out)).expect("a Vec takes any message");
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
        rest.is_empty().then_some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy::manifest::Kind;
    use crate::copy::path::TreePath;

    /// The example in `docs/copy-protocol.md`.
    #[test]
    fn version_1_of_an_entry_keeps_its_bytes() {
        let path = TreePath::from_url("a/b").unwrap();
        let attributes = Attributes { mode: 0o644, seconds: 1, nanoseconds: 5 };
        let message = Message::Entry(Entry { path, attributes, kind: Kind::File { size: 300 } });
        let mut bytes = Vec::new();
        message.encode(&mut bytes);
        assert_eq!(hex::encode(&bytes), "0000000c0303612f62a403020500ac02");
        assert_eq!(Message::decode(&bytes[4..]), Some(message));
        assert_eq!(Message::decode(&[15]), Some(Message::Finished));
    }
}
