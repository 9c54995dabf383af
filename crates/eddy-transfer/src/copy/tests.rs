//! A peer that misbehaves.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use super::end::Role;
use super::error::Error;
use super::fuzz::peer::{Folders, Peer};
use super::manifest::Kind;
use super::message::{Ending, MAX_RUN, Message, Outcome};
use super::progress::Counts;
use super::receiver::Destination;
use super::sender::Source;

fn receive(
    folders: &Folders,
    script: impl FnOnce(&mut Peer) -> Result<(), Error> + Send,
) -> (Result<(), Error>, Counts) {
    let role = Role::Receive(Destination::local(folders.path("inside")));
    let outcome = Peer::run(role, |peer| {
        peer.begin().and_then(|()| script(peer)).and_then(|()| peer.finish())
    });
    folders.assert_outside_is_untouched();
    outcome
}

fn names(folders: &Folders) -> usize {
    fs::read_dir(folders.path("inside")).unwrap().count()
}

#[test]
fn a_name_that_leads_outside_ends_the_copy() {
    let folders = Folders::new();
    let absolute = folders.path("outside/file").display().to_string();
    for path in ["../outside/file", "a/../../new", &absolute, "a\0", "./a", ""] {
        let (result, _) = receive(&folders, |peer| peer.send_file(path, b"new", b"new"));
        assert!(matches!(result, Err(Error::Violation(_))), "{path}: {result:?}");
    }
    assert_eq!(names(&folders), 2);
}

#[test]
fn no_link_is_followed_whoever_made_it() {
    let folders = Folders::new();
    symlink("../outside/file", folders.path("inside/.planted.eddy-part")).unwrap();
    fs::hard_link(folders.path("outside/file"), folders.path("inside/.shared.eddy-part")).unwrap();
    let (result, counts) = receive(&folders, |peer| {
        for (path, target) in [
            ("mine", "../outside"),
            ("direct", "../outside/file"),
            (".new.eddy-part", "../outside/file"),
        ] {
            peer.announce(path, Kind::Link { target: target.as_bytes().to_vec().into() })?;
        }
        for path in ["exit/file", "exit/new", "mine/file", "direct", "planted", "shared", "new"] {
            peer.send_file(path, b"new", b"new")?;
        }
        peer.announce("exit", Kind::FolderEnd)?;
        peer.announce("mine", Kind::Folder)?;
        peer.send_file("mine/new", b"new", b"new")
    });
    result.unwrap();
    assert_eq!((counts.files_copied, counts.failed), (3, 9));
    assert_eq!(folders.path("inside/new").metadata().unwrap().mode() & 0o7777, 0o755);
}

#[test]
fn a_file_with_a_wrong_hash_gets_no_name() {
    let folders = Folders::new();
    let (result, counts) = receive(&folders, |peer| {
        peer.send_file("old", b"bad", b"new")?;
        peer.send_file("other", b"bad", b"new")?;
        // It claims that the receiver has blocks which that has not, or with other content.
        for path in ["absent", "old"] {
            peer.begin_file(path, 3)?;
            peer.send(Message::Keep(3))?;
            peer.send(Message::End(Ending::Whole([0; 32])))?;
        }
        Ok(())
    });
    result.unwrap();
    assert_eq!((counts.failed, names(&folders)), (4, 2));
    assert_eq!(fs::read(folders.path("inside/old")).unwrap(), b"old");
}

#[test]
fn content_of_a_wrong_length_ends_the_copy() {
    let short = Message::End(Ending::Whole([0; 32]));
    for (size, message) in [
        (3, Message::Zeros(4)),
        (3, short),
        (u64::MAX, Message::Zeros(MAX_RUN + 1)),
        (1 << 40, Message::Data(u32::MAX)),
    ] {
        let folders = Folders::new();
        let (result, _) =
            receive(&folders, |peer| peer.begin_file("old", size).and_then(|_| peer.send(message)));
        assert!(matches!(result, Err(Error::Violation(_))), "{result:?}");
        assert_eq!(fs::read(folders.path("inside/old")).unwrap(), b"old");
    }
}

#[test]
fn an_endless_manifest_ends_at_the_window() {
    let (result, counts) = receive(&Folders::new(), |peer| {
        (0u64..).try_for_each(|index| peer.announce(index.to_string(), Kind::File { size: 1 }))
    });
    assert!(
        matches!(result, Err(Error::Violation("more entries than its window allows"))),
        "{result:?}"
    );
    assert!((30_000..32_768).contains(&counts.files), "{counts:?}");
}

#[test]
fn only_the_names_that_were_asked_for_are_taken() {
    let folders = Folders::new();
    let role =
        Role::Receive(Destination::local(folders.path("inside")).expecting(vec![b"*.txt".into()]));
    for unwanted in ["old", ".hidden.txt"] {
        let (result, _) = Peer::run(role.clone(), |peer| {
            peer.begin()?;
            ["a.txt", unwanted]
                .into_iter()
                .try_for_each(|path| peer.send_file(path, b"new", b"new"))
        });
        assert!(
            matches!(result, Err(Error::Violation("something that was not asked for"))),
            "{result:?}"
        );
    }
    assert_eq!(
        (fs::read(folders.path("inside/old")).unwrap(), names(&folders)),
        (b"old".into(), 3)
    );
}

#[test]
fn a_sender_believes_no_confirmation_that_is_out_of_turn() {
    let folders = Folders::new();
    let copied = Message::Outcome(Outcome::Copied);
    let too_many = Message::Held { hashes: vec![[0; 32]; 17], is_last: true };
    for answers in [
        vec![Message::Finished],
        vec![copied.clone(), copied],
        vec![Message::Skip; 2],
        vec![too_many],
    ] {
        let (result, _) =
            Peer::run(Role::Send(Source::local([folders.path("inside/old")])), |peer| {
                while peer.receive()? != Message::ManifestEnd {}
                answers.into_iter().try_for_each(|answer| peer.send(answer))?;
                peer.receive().map(drop)
            });
        assert!(matches!(result, Err(Error::Violation(_))), "{result:?}");
    }
}

#[test]
fn a_file_that_changes_or_goes_while_it_is_sent_is_reported() {
    let folders = Folders::new();
    let [big, gone] = ["inside/big", "inside/old"].map(|name| folders.path(name));
    fs::write(&big, vec![1; 1 << 20]).unwrap();
    let mut endings = Vec::new();
    _ = Peer::run(Role::Send(Source::local([big.clone(), gone.clone()])), |peer| {
        while peer.receive()? != Message::ManifestEnd {}
        // The sender waits for more hashes after it has read the first block.
        peer.send(Message::Held { hashes: Vec::new(), is_last: false })?;
        assert!(matches!(peer.receive()?, Message::Begin(_)));
        _ = (fs::write(&big, "short"), fs::remove_file(&gone));
        let hashes = vec![super::digest::hash(&[1; 256 << 10])];
        [hashes, Vec::new()]
            .into_iter()
            .try_for_each(|hashes| peer.send(Message::Held { hashes, is_last: true }))?;
        while endings.len() < 2 {
            if let Message::End(Ending::Unreadable(reason)) = peer.receive()? {
                endings.push(reason);
            }
        }
        Ok(())
    });
    assert!(
        endings[0] == "it changed while it was read" && endings[1].contains("No such file"),
        "{endings:?}"
    );
}
