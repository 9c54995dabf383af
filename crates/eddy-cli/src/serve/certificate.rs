//! The self-signed certificates that are kept between runs.
//!
//! `cert.pem` is what clients trust, and `key.pem` is the key of its first certificate. A server on
//! further addresses adds one and takes none away. Each pair is then also in `pair-N.pem`.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use eddy_quic::rustls::RootCertStore;
use eddy_quic::rustls::client::WebPkiServerVerifier;
use eddy_quic::rustls::client::danger::ServerCertVerifier;
use eddy_quic::rustls::crypto::aws_lc_rs;
use eddy_quic::rustls::pki_types::{ServerName, UnixTime};
use eddy_quic::tls::Identity;
use eddy_transfer::fs::durable::{self, Access};

use crate::failure::{Exit, Failure, note};
use crate::os;

const ADVICE: &str = "set XDG_DATA_HOME to a folder that you can write, or give --cert and --key";

/// What a generated certificate must cover, and the names that get theirs from ACME instead.
#[derive(Debug)]
pub(super) struct Names {
    pub(super) names: Vec<String>,
    pub(super) others: Vec<String>,
}

/// The folder with the certificate and its key.
#[derive(Debug)]
pub(super) struct Store(PathBuf);

impl Store {
    pub(super) fn in_data_directory() -> Option<Self> {
        let chosen =
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
        Some(Self(chosen.or_else(dirs::data_local_dir)?.join("eddy")))
    }

    pub(super) fn homeless() -> Failure {
        Exit::Local.with("there is no home folder to keep a certificate in").advise(ADVICE)
    }

    pub(super) fn certificate(&self) -> PathBuf {
        self.0.join("cert.pem")
    }

    pub(super) fn into_folder(self) -> PathBuf {
        self.0
    }

    /// A kept identity that clients would accept for all `names` and for none of the `others`, or else a
    /// new one.
    pub(super) fn identity(&self, Names { names, others }: &Names) -> Result<Identity, Failure> {
        let failed = |error| Failure::file("keep a certificate in", &self.0, error).advise(ADVICE);
        let _lock = self.lock().map_err(failed)?;
        let mut kept = self.read();
        let has_other = |it: &Identity| others.chunks(1).any(|name| is_accepted(it, name));
        if let Some(index) = kept.iter().position(|it| is_accepted(it, names) && !has_other(it)) {
            return Ok(kept.swap_remove(index));
        }
        kept.retain(|it| is_accepted(it, &["localhost".into()]));
        if !kept.is_empty() {
            note(
                "cert.pem gains a certificate for this server's addresses and names, so its clients need a new copy",
            );
        } else if self.certificate().exists() {
            note("the kept certificate has expired or is damaged, so clients need the new one");
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let new = Identity::self_signed(&names).map_err(|error| Exit::Local.with(error))?;
        self.write(&kept.iter().chain([&new]).collect::<Vec<_>>()).map_err(failed)?;
        Ok(new)
    }

    fn pair(&self, index: usize) -> PathBuf {
        self.0.join(format!("pair-{}.pem", index + 1))
    }

    /// The identities whose certificates are in `cert.pem`.
    fn read(&self) -> Vec<Identity> {
        let trusted = fs::read_to_string(self.certificate()).unwrap_or_default();
        let pairs = (0..).map(|index| self.pair(index)).take_while(|path| path.exists());
        let pairs = pairs.flat_map(|path| Identity::from_files(&path, &path));
        let mut kept: Vec<_> = pairs.filter(|it| trusted.contains(&it.certificate_pem())).collect();
        if kept.is_empty() {
            kept.extend(Identity::from_files(self.certificate(), self.0.join("key.pem")));
        }
        kept
    }

    fn write(&self, all: &[&Identity]) -> io::Result<()> {
        let save =
            |path: PathBuf, text: String| durable::replace(&path, text.as_bytes(), Access::Owner);
        for (index, identity) in all.iter().enumerate().filter(|_| all.len() > 1) {
            save(self.pair(index), identity.certificate_pem() + &identity.key_pem())?;
        }
        save(self.0.join("key.pem"), all[0].key_pem())?;
        save(self.certificate(), all.iter().map(|it| it.certificate_pem()).collect())
    }

    /// Servers that start together must end up with the same pair.
    fn lock(&self) -> io::Result<File> {
        os::create_private_folder(&self.0)?;
        let attempt = || eddy_transfer::fs::open_exclusive(&self.0.join("lock"), Access::All);
        for _ in 0..500 {
            match attempt() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                result => return result,
            }
        }
        attempt()
    }
}

/// Asks the verifier that a client would use, which checks the dates as well as the names.
fn is_accepted(identity: &Identity, names: &[String]) -> bool {
    let Some(certificate) = identity.certificates().first() else { return false };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates([certificate.clone()]);
    let provider = Arc::new(aws_lc_rs::default_provider());
    let Ok(verifier) = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()
    else {
        return false;
    };
    names.iter().all(|name| {
        ServerName::try_from(name.as_str()).is_ok_and(|name| {
            verifier.verify_server_cert(certificate, &[], &name, &[], UnixTime::now()).is_ok()
        })
    })
}
