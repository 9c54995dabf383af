//! Reads certificates and keys from PEM or DER files, however an editor has saved them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;

/// Far more than any bundle of roots.
const MAX_FILE: u64 = 16 << 20;
const DER_SEQUENCE: u8 = 0x30;

/// Why certificates or keys could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {path:?}: {cause}")]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file does not hold what it should.
    #[error("{path:?} {problem}")]
    #[non_exhaustive]
    Contents {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, and what would be right.
        problem: &'static str,
    },
    /// A line of a file is not what it should be.
    #[error("{path:?}, line {line}: {problem}")]
    #[non_exhaustive]
    Line {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
        /// What would be right.
        problem: &'static str,
    },
    /// A file could not be written.
    #[error("cannot write {path:?}: {cause}")]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The key is not the one that the first certificate names.
    #[error(
        "the key in {key:?} does not belong to the first certificate in {certificate:?}; give the key that the certificate was made with, and put the server's own certificate first"
    )]
    #[non_exhaustive]
    KeyMismatch {
        /// The certificate's file.
        certificate: PathBuf,
        /// The key's file.
        key: PathBuf,
    },
    /// A self-signed certificate could not be made.
    #[error("cannot make a certificate: {0}")]
    Generate(String),
    /// A list of certificates is empty, or has none that can be used.
    #[error("no usable certificate was given")]
    NoCertificate,
    /// The text holds no private key that can be used.
    #[error("no unencrypted private key was given")]
    NoKey,
    /// rustls refused the settings.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

pub(super) fn problem(path: &Path, problem: &'static str) -> Error {
    Error::Contents { path: path.into(), problem }
}

enum Contents {
    Pem(String),
    Der(Vec<u8>),
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| Error::Read { path: path.into(), cause })? as u64 > MAX_FILE {
        return Err(problem(path, "is too large to hold certificates or a key"));
    }
    Ok(bytes)
}

/// For formats that are ASCII, this undoes UTF-16, byte-order marks and odd spaces alike.
fn ascii(bytes: &[u8]) -> String {
    bytes.iter().filter(|byte| matches!(byte, 1..0x80)).map(|&byte| char::from(byte)).collect()
}

pub(super) fn read_ascii(path: &Path) -> Result<String, Error> {
    Ok(ascii(&zeroize::Zeroizing::new(read_bytes(path)?)))
}

fn read(path: &Path) -> Result<Contents, Error> {
    let bytes = read_bytes(path)?;
    let text = ascii(&bytes);
    if bytes.first() == Some(&DER_SEQUENCE) && !text.contains("-----BEGIN") {
        return Ok(Contents::Der(bytes));
    }
    Ok(Contents::Pem(reflow(&text)))
}

/// Puts each marker and each run of base64 on a line of its own, also where line breaks have been
/// lost, changed or escaped.
fn reflow(pem: &str) -> String {
    let lines = |piece: &str| match piece.starts_with("BEGIN ") || piece.starts_with("END ") {
        true => format!("-----{piece}-----\n"),
        false => piece.split_whitespace().flat_map(|word| [word, "\n"]).collect(),
    };
    pem.replace("\\r", " ").replace("\\n", " ").split("-----").map(lines).collect()
}

const DAMAGED: &str =
    "has a damaged or cut-off PEM section; copy it again from its BEGIN to its END line";

pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Vec<_> = match read(path)? {
        Contents::Der(der) => vec![der.into()],
        Contents::Pem(text) => CertificateDer::pem_slice_iter(text.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|_| problem(path, DAMAGED))?,
    };
    let is_usable = |der| {
        ParsedCertificate::try_from(der).is_ok() || webpki::anchor_from_trusted_cert(der).is_ok()
    };
    match certificates.iter().any(is_usable) {
        true => Ok(certificates),
        false => Err(problem(
            path,
            "holds no certificate; give an X.509 certificate in PEM or DER form (`openssl pkcs12` and `openssl x509` convert other forms)",
        )),
    }
}

/// Whether a file of certificates also holds a private key, encrypted or not. One that cannot be
/// read counts as if it did.
pub fn holds_key(path: impl AsRef<Path>) -> bool {
    match read(path.as_ref()) {
        Ok(Contents::Pem(text)) => text.contains("PRIVATE KEY"),
        Ok(Contents::Der(_)) => false,
        Err(_) => true,
    }
}

pub(super) fn key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let none = || {
        problem(
            path,
            "holds no private key; give an unencrypted PKCS#8, SEC1 or PKCS#1 key in PEM or DER form (`openssl pkcs12` and `openssl pkey` convert other forms)",
        )
    };
    match read(path)? {
        Contents::Der(der) => der.try_into().map_err(|_| none()),
        Contents::Pem(text)
            if text.contains("ENCRYPTED PRIVATE KEY") || text.contains(",ENCRYPTED") =>
        {
            Err(problem(
                path,
                "holds an encrypted key; decrypt it first with `openssl pkey -in FILE -out NEW_FILE`",
            ))
        }
        Contents::Pem(text) => match PrivateKeyDer::pem_slice_iter(text.as_bytes()).next() {
            Some(key) => key.map_err(|_| problem(path, DAMAGED)),
            None => Err(none()),
        },
    }
}
