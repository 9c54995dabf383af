//! A certificate for loopback, as files because most peers read only those.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// The name that clients expect in the certificate.
pub const SERVER_NAME: &str = "localhost";

/// A self-signed certificate and its key, both PEM.
#[derive(Clone)]
pub struct Credentials {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Credentials {
    /// Writes a new pair into `folder`.
    pub fn generate(folder: &Path) -> Result<Self> {
        Self::generate_padded(folder, 0)
    }

    /// The same with at least `padding` more bytes in the certificate, as names that lead nowhere.
    pub fn generate_padded(folder: &Path, padding: usize) -> Result<Self> {
        let names = (0..padding.div_ceil(50)).map(|index| format!("n{index:041}.invalid"));
        Self::generate_for(folder, names)
    }

    /// The same with these names or addresses besides loopback's.
    pub fn generate_for(folder: &Path, others: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut names = vec![SERVER_NAME.to_owned(), "127.0.0.1".into()];
        names.extend(others);
        // rcgen's own choice is P-384, which would be most of a handshake's cost.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let cert = rcgen::CertificateParams::new(names)?.self_signed(&key)?;
        let files = Self::in_folder(folder);
        fs::write(&files.cert, cert.pem())?;
        fs::write(&files.key, key.serialize_pem())?;
        Ok(files)
    }

    /// The pair that [`Self::generate`] wrote into `folder`.
    pub fn in_folder(folder: &Path) -> Self {
        Self { cert: folder.join("cert.pem"), key: folder.join("priv.key") }
    }

    /// Where the two files are.
    pub fn folder(&self) -> &Path {
        self.cert.parent().unwrap_or(Path::new("."))
    }
}
