//! The bodies of the fuzz targets in `fuzz/`. Each takes any bytes, and panics only on a bug.

#[path = "../../../../../fuzz/input.rs"]
mod input;
pub(super) mod peer;

use std::path::Component;

use super::end::Role;
use super::error::Error;
use super::manifest::Kind;
use super::message::{Ending, Message};
use super::path::TreePath;
use super::receiver::Destination;
use input::Input;
use peer::{Folders, Peer};

/// Any message survives encoding, and no path in one leads outside.
pub fn manifest(data: &[u8]) {
    let Some(message) = Message::decode(data) else { return };
    let mut encoded = Vec::new();
    message.encode(&mut encoded);
    assert_eq!(Message::decode(&encoded[4..]).as_ref(), Some(&message));
    match message {
        Message::Entry(entry) => {
            let path = entry.path.to_os().unwrap();
            assert!(path.components().all(|it| matches!(it, Component::Normal(_))));
            _ = entry.attributes.modified();
        }
        Message::Open(options, _) => {
            _ = options.excludes(&TreePath::unchecked("aaaaaaaaaaaaaaaaaaaaaaaa/a.b"), true)
        }
        _ => {}
    }
}

/// Whatever a sender says, nothing outside changes, and a file is replaced only by a verified one.
pub fn receiver(data: &[u8]) {
    let (folders, mut input) = (Folders::new(), Input(data));
    let role = Role::Receive(Destination::local(folders.path("inside")));
    _ = Peer::run(role, |peer| {
        peer.begin()?;
        while !input.is_empty() {
            act(peer, &mut input, &folders)?;
        }
        peer.finish()
    });
    folders.assert_outside_is_untouched();
    let old = std::fs::read(folders.path("inside/old")).unwrap();
    assert!(old == b"old" || old == b"new");
}

fn path(input: &mut Input<'_>) -> String {
    let names = (0..=input.below(3)).map(|_| match input.byte() {
        0xfc.. => input.pick(&["..", ".", "", "\0"]),
        _ => input.pick(&["a", "a", "b", "old", "exit", "file", ".old.eddy-part"]),
    });
    names.collect::<Vec<_>>().join("/")
}

fn act(peer: &mut Peer, input: &mut Input<'_>, folders: &Folders) -> Result<(), Error> {
    let (path, outside) =
        (path(input), folders.path("outside").into_os_string().into_encoded_bytes());
    match input.below(8) {
        0 | 1 => peer.announce(path, Kind::Folder),
        2 => peer.announce(path, Kind::FolderEnd),
        3 => {
            let target =
                input.pick(&[&b".."[..], b"../outside", b"../outside/file", b"old", b"", &outside]);
            peer.announce(path, Kind::Link { target: target.to_vec().into() })
        }
        4 | 5 => peer.send_file(path, b"new", b"new"),
        6 => peer.send_file(path, b"bad", b"new"),
        _ if peer.begin_file(path, input.number())? => {
            for _ in 0..input.below(3) {
                peer.send(if input.flag() {
                    Message::Keep(input.number())
                } else {
                    Message::Zeros(input.number())
                })?;
            }
            peer.send(Message::End(if input.flag() {
                Ending::Whole(input.array())
            } else {
                Ending::Unreadable("no".into())
            }))
        }
        _ => Ok(()),
    }
}

#[test]
fn replay() {
    input::replay("manifest", manifest, 2000);
    input::replay("receiver", receiver, 200);
}
