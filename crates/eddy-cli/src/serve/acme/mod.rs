//! Certificates from an authority that speaks ACME (RFC 8555). Each name has its own, so that one
//! which does not lead here yet holds up no other.

mod order;
mod store;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use eddy_quic::tls::{self, Trust};
use http::Uri;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::order::Authority;
pub(super) use self::order::Challenges;
use self::store::AcmeStore;
use super::config::{Keys, Value};
use super::credentials::Credentials;
use crate::failure::{Exit, Failure, note};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
/// The wait after a failure grows fourfold from the first of these to the second.
const RETRIES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(3 * 3600)];
/// Certificates age by the system's clock, which may jump, so no sleep is longer.
const MAX_SLEEP: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Certificates by ACME, for the sites of a configuration file")]
pub(super) struct AcmeArgs {
    /// Obtain and renew certificates, and agree to the authority's terms; it gets this address
    #[arg(long, value_name = "ADDRESS", value_parser = email)]
    acme_email: Option<String>,
    /// The same without an address
    #[arg(long)]
    acme: bool,
    /// The authority's directory
    #[arg(long, value_name = "URL", value_parser = eddy_http::parse_url, default_value = LETS_ENCRYPT)]
    acme_directory: Uri,
    /// Trust the certificates in FILE for that URL, instead of the system's
    #[arg(long, value_name = "FILE")]
    acme_cacert: Option<PathBuf>,
    /// Whether the file says `acme = false`.
    #[arg(skip)]
    is_off: bool,
}

impl Keys for AcmeArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "acme-email" => self.acme_email = Some(value.parse(email)?),
            "acme" => (self.acme, self.is_off) = (value.flag()?, !value.flag()?),
            "acme-directory" => self.acme_directory = value.parse(eddy_http::parse_url)?,
            "acme-cacert" => self.acme_cacert = Some(value.path()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn email(text: &str) -> Result<String, &'static str> {
    let address = text.trim().trim_start_matches("mailto:");
    let is_one = matches!(Vec::from_iter(address.split('@'))[..], [user, host] if !user.is_empty() && !host.is_empty())
        && !address.contains([' ', ',', ';', '<']);
    is_one.then(|| address.into()).ok_or("expected one e-mail address, such as you@example.org")
}

/// Whether an authority would issue for this name. None does for those of RFC 6761, 6762 and 8375.
pub(super) fn is_public(name: &str) -> bool {
    let is_private =
        [".localhost", ".local", ".internal", ".home.arpa"].iter().any(|end| name.ends_with(end));
    name.contains('.') && !is_private && name.parse::<std::net::IpAddr>().is_err()
}

impl AcmeArgs {
    pub(super) fn is_on(&self) -> bool {
        self.acme || self.acme_email.is_some() && !self.is_off
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.is_on() {
            self.authority()?;
            AcmeStore::of(&self.acme_directory)?.check()?;
        }
        Ok(())
    }

    fn authority(&self) -> Result<Authority, Failure> {
        let trust = self.acme_cacert.as_ref().map_or(Ok(Trust::Platform), Trust::from_file);
        let tls = trust.and_then(|trust| tls::client(trust, eddy_http::ALPN));
        let tls = tls.map_err(|error| Exit::Local.with(error).advise("see --acme-cacert"))?;
        let contacts = self.acme_email.iter().map(|address| format!("mailto:{address}")).collect();
        Ok(Authority::new(self.acme_directory.to_string(), tls, contacts))
    }
}

/// Clones are the same. One of them [runs](Self::run).
#[derive(Clone)]
pub(super) struct Acme {
    authority: Arc<Authority>,
    store: AcmeStore,
    credentials: Credentials,
    names: watch::Sender<Vec<String>>,
}

impl Acme {
    pub(super) fn new(args: &AcmeArgs, credentials: &Credentials) -> Result<Self, Failure> {
        let (authority, store) = (args.authority()?.into(), AcmeStore::of(&args.acme_directory)?);
        store.check()?;
        Ok(Self {
            authority,
            store,
            credentials: credentials.clone(),
            names: watch::Sender::default(),
        })
    }

    pub(super) fn challenges(&self) -> Challenges {
        self.authority.challenges.clone()
    }

    /// Keeps certificates for these names from now on, unless a file has one. Those that are stored are
    /// in use when this returns. Without the operator's agreement it takes on no new name. This blocks.
    pub(super) fn manage(&self, mut names: Vec<String>, is_agreed: bool) {
        names.retain(|name| {
            !self.credentials.has_file_for(name)
                && (is_agreed || self.names.borrow().contains(name))
        });
        self.credentials.keep_obtained(&names, |name| self.store.certificate(name));
        self.names.send_replace(names);
    }

    /// Runs a task for each name.
    pub(super) async fn run(self) {
        let (mut names, mut tasks) = (self.names.subscribe(), HashMap::<_, JoinSet<()>>::new());
        loop {
            let current = names.borrow_and_update().clone();
            tasks.retain(|name, _| current.contains(name));
            for name in current {
                tasks
                    .entry(name.clone())
                    .or_insert_with(|| JoinSet::from_iter([self.clone().keep(name)]));
            }
            _ = names.changed().await;
        }
    }

    async fn keep(self, name: String) {
        let (mut reloads, mut retry) = (self.names.subscribe(), RETRIES[0]);
        loop {
            if self.is_due(&name) {
                self.adopt_stored(&name);
            }
            let wait = if !self.is_due(&name) {
                self.time_to_renewal(&name).min(MAX_SLEEP)
            } else if self.renew(&name, retry).await {
                retry = RETRIES[0];
                // With a wrong clock the new one could seem due at once.
                if self.is_due(&name) { RETRIES[1] } else { Duration::ZERO }
            } else {
                let longer = RETRIES[1].min(4 * retry);
                std::mem::replace(&mut retry, longer)
            };
            _ = timeout(wait, reloads.changed()).await;
        }
    }

    /// Another server with the same store may have renewed the certificate.
    fn adopt_stored(&self, name: &str) {
        let own = self.credentials.validity_of_obtained(name).map(|it| *it.end());
        if let Some(stored) =
            self.store.certificate(name).filter(|it| Some(*it.validity().end()) > own)
        {
            self.credentials.add_obtained(name, stored);
        }
    }

    fn time_to_renewal(&self, name: &str) -> Duration {
        let renewal =
            self.credentials.validity_of_obtained(name).map(|it| *it.end() - third_of(&it));
        renewal.and_then(|it| it.duration_since(SystemTime::now()).ok()).unwrap_or_default()
    }

    fn is_due(&self, name: &str) -> bool {
        self.time_to_renewal(name).is_zero()
    }

    /// Returns whether there is a new certificate, and says so.
    async fn renew(&self, name: &str, retry: Duration) -> bool {
        match self.authority.order(name, &self.store).await {
            Ok(identity) => {
                let end = httpdate::fmt_http_date(*identity.validity().end());
                self.store.save_certificate(name, &identity).unwrap_or_else(note);
                self.credentials.add_obtained(name, identity);
                note(format_args!("obtained a certificate for {name}, which expires on {end}"));
                true
            }
            Err(cause) => {
                let verb = match self.credentials.validity_of_obtained(name) {
                    Some(_) => "renew the certificate, which stays in use,",
                    None => "obtain a certificate",
                };
                note(format_args!("cannot {verb} for {name}: {cause}; trying again in {retry:?}"));
                false
            }
        }
    }
}

/// A certificate is renewed when this much of its life is left.
fn third_of(validity: &RangeInclusive<SystemTime>) -> Duration {
    validity.end().duration_since(*validity.start()).unwrap_or_default() / 3
}
