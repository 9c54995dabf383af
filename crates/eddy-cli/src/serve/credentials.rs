//! The certificates that a running server has: from files or generated, and from ACME.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use aws_lc_rs::hmac;
use eddy_quic::rustls::client::verify_server_name;
use eddy_quic::rustls::server::ParsedCertificate;
use eddy_quic::tls::{Certificates, Identity};
use eddy_quic::{Secrets, rustls};

use super::certificate::{Names, Store};
use super::credential_args::{CredentialArgs, Stamp, check_dates, explain};
use crate::failure::{Failure, note};

#[derive(Clone, Debug)]
pub(super) struct Credentials {
    certificates: Certificates,
    held: Arc<Mutex<Held>>,
    /// The self-signed certificate, if that is in use.
    cacert: Option<PathBuf>,
    /// It is derived from the first private key at the start.
    lasting_key: hmac::Key,
}

#[derive(Debug)]
struct Held {
    files: Files,
    /// The names for ACME, each with its certificate if it has one yet.
    obtained: BTreeMap<String, Option<Identity>>,
}

#[derive(Debug)]
struct Files {
    args: CredentialArgs,
    /// As they were before the files were read.
    stamps: Vec<Stamp>,
    /// Without any file, the generated one.
    identities: Vec<Identity>,
}

impl Files {
    fn read(args: &CredentialArgs) -> Result<Self, Failure> {
        Ok(Self { stamps: args.stamps(), identities: args.identities()?, args: args.clone() })
    }
}

impl Credentials {
    /// Without a certificate in `args`, one is generated for these `names`.
    pub(super) fn load(args: &CredentialArgs, names: &Names) -> Result<Self, Failure> {
        let (mut files, mut cacert) = (Files::read(args)?, None);
        // There is no better one to keep, and renewing it may need a running server.
        args.cert
            .iter()
            .zip(&files.identities)
            .filter_map(|it| check_dates(it).err())
            .for_each(note);
        if files.identities.is_empty() {
            let store = Store::in_data_directory().ok_or_else(Store::homeless)?;
            files.identities.push(store.identity(names)?);
            cacert = Some(store.certificate());
        }
        let certificates = Certificates::new(&files.identities).map_err(explain)?;
        let lasting_key = hmac::Key::new(hmac::HMAC_SHA256, files.identities[0].key().secret_der());
        let held = Arc::new(Mutex::new(Held { files, obtained: BTreeMap::new() }));
        Ok(Self { certificates, held, cacert, lasting_key })
    }

    /// The secret of the server with this unique `name`, if it has no secret file. It outlasts a restart, so
    /// the server can reset its old connections, and their clients need not wait for a time-out.
    pub(super) fn lasting_secrets(&self, name: &str) -> Secrets {
        let tag = hmac::sign(&self.lasting_key, format!("eddy stateless reset {name}").as_bytes());
        Secrets::new(tag.as_ref().try_into().expect("SHA-256 gives 32 bytes"), &[])
    }

    pub(super) fn tls(&self) -> Result<rustls::ServerConfig, Failure> {
        self.held().files.args.tls(self.certificates.clone())
    }

    pub(super) fn cacert(&self) -> Option<&Path> {
        self.cacert.as_deref()
    }

    /// The files, if any is not as it was when the certificates in use were read. This blocks.
    pub(super) fn changed(&self) -> Option<CredentialArgs> {
        let files = &self.held().files;
        (files.args.stamps() != files.stamps).then(|| files.args.clone())
    }

    /// Uses the certificates of `args` from now on, or keeps all as they are. One that has expired
    /// while in use does not hold up the others. This blocks.
    pub(super) fn replace(&self, args: &CredentialArgs) -> Result<(), Failure> {
        let (new, mut held) = (Files::read(args)?, self.held());
        let in_use: Vec<_> = held.files.identities.iter().map(Identity::fingerprint).collect();
        let is_new = |(_, it): &(_, &Identity)| !in_use.contains(&it.fingerprint());
        args.cert.iter().zip(&new.identities).filter(is_new).try_for_each(check_dates)?;
        Certificates::new(&new.identities).map_err(explain)?;
        held.files = new;
        self.install(&held);
        Ok(())
    }

    /// Has the generated certificate cover these `names` from now on. This blocks.
    pub(super) fn regenerate(&self, names: &Names) -> Result<(), Failure> {
        let identity = Store::in_data_directory().ok_or_else(Store::homeless)?.identity(names)?;
        let mut held = self.held();
        held.files.identities = vec![identity];
        self.install(&held);
        Ok(())
    }

    /// Whether a certificate that the operator has given is for this name.
    pub(super) fn has_file_for(&self, name: &str) -> bool {
        self.cacert.is_none() && self.held().files.identities.iter().any(|it| covers(it, name))
    }

    /// Keeps those from ACME only for these `names`. A name without one gets what is `stored`.
    pub(super) fn keep_obtained(
        &self,
        names: &[String],
        stored: impl Fn(&str) -> Option<Identity>,
    ) {
        let mut held = self.held();
        let mut earlier = std::mem::take(&mut held.obtained);
        let keep =
            |name: &String| (name.clone(), earlier.remove(name).flatten().or_else(|| stored(name)));
        held.obtained = names.iter().map(keep).collect();
        self.install(&held);
    }

    pub(super) fn add_obtained(&self, name: &str, identity: Identity) {
        let mut held = self.held();
        if let Some(own) = held.obtained.get_mut(name) {
            *own = Some(identity);
            self.install(&held);
        }
    }

    pub(super) fn validity_of_obtained(&self, name: &str) -> Option<RangeInclusive<SystemTime>> {
        self.held().obtained.get(name)?.as_ref().map(Identity::validity)
    }

    /// When each expires, by its file or its name. For a name that has none yet, that was in 1970.
    pub(super) fn expiries(&self) -> Vec<(String, SystemTime)> {
        let (Held { files, obtained }, end) = (&*self.held(), |it: &Identity| *it.validity().end());
        let paths = files.args.cert.iter().chain(&self.cacert).map(|it| it.display().to_string());
        let by_name = obtained
            .iter()
            .map(|(name, it)| (name.clone(), it.as_ref().map_or(SystemTime::UNIX_EPOCH, end)));
        paths.zip(files.identities.iter().map(end)).chain(by_name).collect()
    }

    /// A client that sends no name, or an unknown one, gets the first, which so is never one from ACME.
    /// The first for a name wins, so the generated one must not have those names.
    fn install(&self, Held { files, obtained }: &Held) {
        let all = files.identities.iter().chain(obtained.values().flatten());
        self.certificates.replace(all).unwrap_or_else(note);
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn covers(identity: &Identity, name: &str) -> bool {
    let own = ParsedCertificate::try_from(&identity.certificates()[0]).ok();
    own.zip(name.try_into().ok()).is_some_and(|(own, name)| verify_server_name(&own, &name).is_ok())
}
