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
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);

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
}

impl Keys for AcmeArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "acme-email" => self.acme_email = Some(value.parse(email)?),
            "acme" => self.acme = value.flag()?,
            "acme-directory" => self.acme_directory = value.parse(eddy_http::parse_url)?,
            "acme-cacert" => self.acme_cacert = Some(value.path()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn email(text: &str) -> Result<String, &'static str> {
    let address = text.trim().trim_start_matches("mailto:");
    let is_one = address.matches('@').count() == 1 && !address.contains([' ', ',', ';', '<']);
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
        self.acme || self.acme_email.is_some()
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        self.is_on().then(|| self.authority()).transpose().map(drop)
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

/// When a name may be ordered again, and how long the wait before that is.
#[derive(Clone, Copy)]
struct Pause {
    until: SystemTime,
    after_failure: Duration,
}

impl Acme {
    pub(super) fn new(args: &AcmeArgs, credentials: &Credentials) -> Result<Self, Failure> {
        let (authority, store) = (args.authority()?.into(), AcmeStore::open(&args.acme_directory)?);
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
    /// in use when this returns. This blocks.
    pub(super) fn manage(&self, mut names: Vec<String>) {
        names.retain(|name| !self.credentials.has_file_for(name));
        self.credentials.keep_obtained(&names, |name| self.store.certificate(name));
        self.names.send_replace(names);
    }

    /// A reload lets every name be tried at once.
    pub(super) async fn run(self) {
        let (mut names, mut pauses) = (self.names.subscribe(), HashMap::new());
        loop {
            let (mut next, current) =
                (SystemTime::now() + MAX_SLEEP, names.borrow_and_update().clone());
            for name in current {
                if self.due(&name, pauses.get(&name)) <= SystemTime::now() {
                    let pause = self.renew(&name, pauses.get(&name).copied()).await;
                    pauses.insert(name.clone(), pause);
                }
                next = next.min(self.due(&name, pauses.get(&name)));
            }
            let sleep = next.duration_since(SystemTime::now()).unwrap_or_default();
            if timeout(sleep, names.changed()).await.is_ok() {
                pauses.clear();
            }
        }
    }

    fn due(&self, name: &str, pause: Option<&Pause>) -> SystemTime {
        let renewal =
            self.credentials.validity_of_obtained(name).map(|it| *it.end() - third_of(&it));
        renewal.max(pause.map(|pause| pause.until)).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    async fn renew(&self, name: &str, last: Option<Pause>) -> Pause {
        let ordered = timeout(ORDER_TIMEOUT, self.authority.order(name, &self.store)).await;
        let (wait, after_failure) = match ordered
            .unwrap_or_else(|_| Err("the authority is too slow".into()))
        {
            Ok(identity) => {
                let validity = identity.validity();
                self.store.save_certificate(name, &identity).unwrap_or_else(note);
                self.credentials.add_obtained(name, identity);
                let end = httpdate::fmt_http_date(*validity.end());
                note(format_args!("obtained a certificate for {name}, which expires on {end}"));
                // With a wrong clock the new one could seem due at once.
                (RETRIES[0].max(third_of(&validity)), RETRIES[0])
            }
            Err(cause) => {
                let wait = last.map_or(RETRIES[0], |last| last.after_failure);
                let has_old = self.credentials.validity_of_obtained(name).is_some();
                let verb = if has_old {
                    "renew the certificate, which stays in use,"
                } else {
                    "obtain a certificate"
                };
                note(format_args!("cannot {verb} for {name}: {cause}; trying again in {wait:?}"));
                (wait, RETRIES[1].min(4 * wait))
            }
        };
        Pause { until: SystemTime::now() + wait, after_failure }
    }
}

/// A certificate is renewed when this much of its life is left.
fn third_of(validity: &RangeInclusive<SystemTime>) -> Duration {
    validity.end().duration_since(*validity.start()).unwrap_or_default() / 3
}
