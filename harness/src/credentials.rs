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
        let pair = rcgen::generate_simple_self_signed([SERVER_NAME.into(), "127.0.0.1".into()])?;
        let files = Self::in_folder(folder);
        fs::write(&files.cert, pair.cert.pem())?;
        fs::write(&files.key, pair.signing_key.serialize_pem())?;
        Ok(files)
    }

    /// The pair that [`Self::generate`] wrote into `folder`.
    pub fn in_folder(folder: &Path) -> Self {
        Self { cert: folder.join("cert.pem"), key: folder.join("key.pem") }
    }
}
