//! Session tickets in files, so that 0-RTT outlasts a restart and works across servers.
//!
//! A ticket may bring early data only once (RFC 8446 §8.1). Renaming its file is atomic, so of all
//! the servers that see it, one gets it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustls::server::StoresServerSessions;
use zeroize::Zeroizing;

use super::SESSIONS;

/// A file has this, the key's length in two bytes, the key, and rustls's form of the session.
const FORMAT: &[u8] = b"eddy-ticket 1\n";
/// What rustls tells clients.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_FILE: u64 = 1 << 20;

/// A store for rustls's `ServerConfig::session_storage` that several processes can share.
///
/// It has at most 16,384 files, and a new ticket may replace an older one. Its calls block, and taking
/// a ticket syncs the folder, so put it on a file system in memory if that need not outlast a reboot.
#[derive(Debug)]
pub struct TicketFolder {
    path: PathBuf,
    /// Whether the last write failed. A full disk gets one warning, not one for each client.
    is_failing: AtomicBool,
}

impl TicketFolder {
    /// Uses the folder at `path`, and makes it if there is none.
    ///
    /// # Errors
    ///
    /// If it cannot be written, or if another user has access: its files hold the sessions' secrets,
    /// and whoever can put one back can have early data replayed.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let (path, mut builder) = (std::path::absolute(path)?, fs::DirBuilder::new());
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&path)?;
        #[cfg(unix)]
        if MetadataExt::mode(&path.metadata()?) & 0o077 != 0 {
            return Err(io::Error::other("other users have access to it; `chmod 700` ends that"));
        }
        let folder = Self { path, is_failing: AtomicBool::new(false) };
        let probe = folder.unique_name()?;
        let _own = File::create_new(&probe)?.metadata();
        fs::remove_file(&probe)?;
        #[cfg(unix)]
        if MetadataExt::uid(&_own?) != MetadataExt::uid(&folder.path.metadata()?) {
            return Err(io::Error::other("it belongs to another user"));
        }
        Ok(folder)
    }

    /// The keys are random, so a simple hash spreads them.
    fn slot(&self, key: &[u8]) -> PathBuf {
        let hash =
            key.iter().fold(0u16, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        self.path.join(format!("{:04x}.ticket", usize::from(hash) % SESSIONS))
    }

    fn unique_name(&self) -> io::Result<PathBuf> {
        let mut random = [0; 16];
        let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
        source.fill(&mut random).map_err(|_| io::Error::other("there are no random numbers"))?;
        Ok(self.path.join(format!("{}.part", hex::encode(random))))
    }

    fn write(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let (part, mut options) = (self.unique_name()?, File::options());
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(&part)?;
        let written = file.write_all(&Zeroizing::new([&start_of(key), value].concat()));
        written
            .and_then(|()| fs::rename(&part, self.slot(key)))
            .inspect_err(|_| _ = fs::remove_file(&part))
    }

    /// The file is read after it has been renamed, since it may have been replaced just before.
    fn claim(&self, key: &[u8]) -> Option<Vec<u8>> {
        let claimed = self.unique_name().ok()?;
        fs::rename(self.slot(key), &claimed).ok()?;
        let value = read(&claimed, key);
        fs::remove_file(&claimed).ok()?;
        // Or a power cut could bring the ticket back.
        #[cfg(unix)]
        File::open(&self.path).and_then(|folder| folder.sync_all()).ok()?;
        value
    }
}

fn start_of(key: &[u8]) -> Vec<u8> {
    [FORMAT, &(key.len() as u16).to_be_bytes(), key].concat()
}

/// The session in a file, if it is that of `key` and has not expired.
fn read(path: &Path, key: &[u8]) -> Option<Vec<u8>> {
    let (file, mut content) = (File::open(path).ok()?, Zeroizing::new(Vec::new()));
    let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    file.take(MAX_FILE).read_to_end(&mut content).ok()?;
    content.strip_prefix(&start_of(key)[..]).filter(|_| age < LIFETIME).map(Vec::from)
}

impl StoresServerSessions for TicketFolder {
    fn put(&self, key: Vec<u8>, value: Vec<u8>) -> bool {
        let written = self.write(&key, &Zeroizing::new(value));
        if let (false, Err(error)) = (self.is_failing.swap(written.is_err(), Relaxed), &written) {
            tracing::warn!(path = ?self.path, %error, "cannot store session tickets");
        }
        written.is_ok()
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        read(&self.slot(key), key)
    }

    /// A key that is not there removes nobody else's ticket.
    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.get(key).map(Zeroizing::new).and_then(|_| self.claim(key))
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn open(parent: &tempfile::TempDir) -> TicketFolder {
        TicketFolder::open(parent.path().join("tickets")).unwrap()
    }

    #[test]
    fn of_all_the_servers_that_race_for_a_ticket_one_gets_it() {
        let parent = tempfile::tempdir().unwrap();
        let keys: Vec<_> = (0..100).map(|key| vec![key]).collect();
        assert!(keys.iter().all(|key| open(&parent).put(key.clone(), key.repeat(2))));
        let take_all = || keys.iter().filter_map(|key| open(&parent).take(key)).collect::<Vec<_>>();
        let mut taken = std::thread::scope(|it| {
            [(); 4].map(|()| it.spawn(take_all)).map(|it| it.join().unwrap())
        })
        .concat();
        taken.sort();
        assert_eq!(taken, keys.iter().map(|key| key.repeat(2)).collect::<Vec<_>>());
        assert_eq!(fs::read_dir(open(&parent).path).unwrap().count(), 0);
    }

    #[test]
    fn only_its_own_key_takes_a_ticket_and_only_for_a_day() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, key, neighbour) = (open(&parent), [1, 0], [0, 31]);
        assert_eq!(folder.slot(&key), folder.slot(&neighbour));
        folder.put(key.into(), b"session".into());
        assert_eq!(fs::read(folder.slot(&key)).unwrap(), b"eddy-ticket 1\n\0\x02\x01\0session");
        assert_eq!((folder.take(&neighbour), folder.get(&key)), (None, Some(b"session".into())));
        let file = File::options().write(true).open(folder.slot(&key)).unwrap();
        file.set_modified(SystemTime::now() - LIFETIME).unwrap();
        assert_eq!(folder.take(&key), None);
    }

    #[cfg(unix)]
    #[test]
    fn a_folder_that_others_can_use_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        fs::set_permissions(&parent, std::os::unix::fs::PermissionsExt::from_mode(0o750)).unwrap();
        assert!(TicketFolder::open(&parent).unwrap_err().to_string().contains("chmod 700"));
    }
}
