//! The account and the certificates from one authority, in a folder that only their owner can enter.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use eddy_quic::tls::Identity;
use eddy_transfer::fs::durable::{self, Access};
use http::Uri;
use instant_acme::AccountCredentials;
use serde::{Deserialize, Serialize};

use crate::failure::{Exit, Failure, note};
use crate::os;
use crate::serve::certificate::Store;
use crate::serve::credentials::covers;

/// The first line of a certificate's file, which a reader of PEM skips. The chain and the key follow,
/// so that one rename replaces both.
const CERTIFICATE_FORMAT: &str = "eddy-acme-certificate 1";
const ACCOUNT_FORMAT: &str = "eddy-acme-account 1";
const ADVICE: &str = "set XDG_DATA_HOME to a folder that you can write";

#[derive(Serialize, Deserialize)]
pub(super) struct StoredAccount {
    format: String,
    pub(super) credentials: AccountCredentials,
}

#[derive(Clone, Debug)]
pub(super) struct AcmeStore(PathBuf);

impl AcmeStore {
    /// Each `directory` has its own, so that a certificate from a trial does not stay in use.
    pub(super) fn of(directory: &Uri) -> Result<Self, Failure> {
        let homeless =
            || Exit::Local.with("there is no home folder to keep certificates in").advise(ADVICE);
        let data = Store::in_data_directory().ok_or_else(homeless)?.into_folder();
        let name = directory.to_string().replace("https://", "");
        let folder = data
            .join("acme")
            .join(name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"));
        Ok(Self(folder))
    }

    /// Whether it can be used, as far as that shows without creating it. A certificate that cannot be kept
    /// would be ordered at every start, and run into the authority's limits.
    pub(super) fn check(&self) -> Result<(), Failure> {
        let nearest = self.0.ancestors().find(|it| it.exists()).unwrap_or(&self.0);
        tempfile::tempfile_in(nearest).map_err(|error| {
            Failure::file("keep certificates in", &self.0, error).advise(ADVICE)
        })?;
        self.account().map(drop).map_err(|cause| Exit::Local.with(cause))
    }

    fn certificate_file(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.pem"))
    }

    /// One that is damaged is ordered again.
    pub(super) fn certificate(&self, name: &str) -> Option<Identity> {
        let path = Some(self.certificate_file(name)).filter(|it| it.exists())?;
        let identity = Identity::from_files(&path, &path).ok().filter(|it| covers(it, name));
        if identity.is_none() {
            note(format_args!("{} holds no usable certificate for {name}", path.display()));
        }
        identity
    }

    pub(super) fn save_certificate(&self, name: &str, identity: &Identity) -> Result<(), String> {
        let text =
            format!("{CERTIFICATE_FORMAT}\n{}{}", identity.certificate_pem(), identity.key_pem());
        save(self.certificate_file(name), text.as_bytes())
    }

    pub(super) fn account(&self) -> Result<Option<StoredAccount>, String> {
        let path = self.0.join("account.json");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| Failure::file("read", &path, error).to_string())?,
        };
        let account = serde_json::from_slice::<StoredAccount>(&bytes)
            .ok()
            .filter(|it| it.format == ACCOUNT_FORMAT);
        let unknown = || {
            format!(
                "{} is damaged or from a later release; remove it for a new account",
                path.display()
            )
        };
        account.map(Some).ok_or_else(unknown)
    }

    pub(super) fn save_account(&self, credentials: AccountCredentials) -> Result<(), String> {
        let json =
            serde_json::to_vec(&StoredAccount { format: ACCOUNT_FORMAT.into(), credentials });
        save(self.0.join("account.json"), &json.map_err(|error| error.to_string())?)
    }
}

fn save(path: PathBuf, bytes: &[u8]) -> Result<(), String> {
    let folder = os::create_private_folder(durable::folder_of(&path));
    let saved = folder.and_then(|()| durable::replace(&path, bytes, Access::Owner));
    saved.map_err(|error| Failure::file("write", &path, error).to_string())
}
