//! The self-signed certificate that is kept between runs.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eddy_quic::rustls::RootCertStore;
use eddy_quic::rustls::client::WebPkiServerVerifier;
use eddy_quic::rustls::client::danger::ServerCertVerifier;
use eddy_quic::rustls::crypto::aws_lc_rs;
use eddy_quic::rustls::pki_types::{ServerName, UnixTime};
use eddy_quic::tls::Identity;
use tempfile::NamedTempFile;

use crate::failure::{Exit, Failure, note};
use crate::os;

const ADVICE: &str = "set XDG_DATA_HOME to a folder that you can write, or give --cert and --key";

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

    /// The kept identity if clients would accept it for all `names`, or else a new one.
    pub(super) fn identity(&self, names: &[String]) -> Result<Identity, Failure> {
        let (certificate, key) = (self.certificate(), self.0.join("key.pem"));
        let failed = |error| Failure::file("keep a certificate in", &self.0, error).advise(ADVICE);
        let _lock = self.lock().map_err(failed)?;
        if let Ok(kept) = Identity::from_files(&certificate, &key)
            && is_accepted(&kept, names)
        {
            return Ok(kept);
        }
        if certificate.exists() {
            note(
                "the kept certificate has expired, lacks an address or is damaged, so clients need the new one",
            );
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let identity = Identity::self_signed(&names).map_err(|error| Exit::Local.with(error))?;
        self.replace(&key, &identity.key_pem()).map_err(failed)?;
        self.replace(&certificate, &identity.certificate_pem()).map_err(failed)?;
        Ok(identity)
    }

    /// Servers that start together must end up with the same pair.
    fn lock(&self) -> io::Result<File> {
        os::create_private_folder(&self.0)?;
        let attempt = || os::open_exclusive(&self.0.join("lock"));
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

    /// A temporary file has mode 0600 from the start.
    fn replace(&self, path: &Path, contents: &str) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.0)?;
        file.write_all(contents.as_bytes())?;
        file.persist(path)?;
        Ok(())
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
