//! Changes a running server: all that can change on SIGHUP, and certificates when they are renewed.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eddy_quic::{Experiment, Secrets};

use super::access_log::AccessLog;
use super::acme::{self, Acme};
use super::args::Args;
use super::certificate::Names;
use super::config::{self, Config, Values};
use super::credentials::Credentials;
use super::heap::{self, Heap};
use super::metrics::Expiries;
use super::router::Router;
use super::service_manager::Hangups;
use super::site::{Folder, SiteArgs};
use super::{check, experiment, listen};
use crate::failure::{Exit, Failure, note};
use crate::os;

/// How often to look whether a certificate has been renewed, and whether memory can go back.
const INTERVAL: Duration = Duration::from_secs(2);

/// What each key says. For a file that is read only at the start, that includes a digest of what it
/// holds: an operator who has removed an authority must not believe that it is gone.
pub(super) fn values(args: &Args, config: &Config) -> Values {
    let mut values = config.values();
    let read_once =
        [("client-ca", args.credentials.client_ca()), ("lb-key-file", args.fleet.balancer_key())];
    for (key, file) in read_once {
        if let Some(contents) =
            file.filter(|path| path.is_file()).and_then(|path| fs::read(path).ok())
        {
            let mut digest = DefaultHasher::new();
            digest.write(&contents);
            values.entry(key.into()).or_default().push(digest.finish().to_string());
        }
    }
    values
}

/// The names for the generated certificate and for ACME, of a server on these `addresses`.
pub(super) fn names(config: &Config, addresses: &[SocketAddr], has_acme: bool) -> Names {
    let is_obtained = |name: &String| has_acme && acme::is_public(name);
    let (others, mut names): (_, Vec<_>) = config.names().into_iter().partition(is_obtained);
    names.extend(listen::names(addresses));
    names.retain(|name| !others.contains(name));
    names.sort();
    names.dedup();
    Names { names, others }
}

pub(super) struct Reloader {
    /// As it was at the start.
    pub(super) config: Arc<Config>,
    pub(super) values: Values,
    pub(super) credentials: Credentials,
    pub(super) experiment: Experiment,
    pub(super) secrets: Option<Secrets>,
    pub(super) router: Router,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) acme: Option<Acme>,
    pub(super) log: Option<AccessLog>,
    /// Whether requests on TCP are served.
    pub(super) serves_tcp: bool,
}

impl Reloader {
    /// Runs on a thread of its own, since all of this blocks.
    pub(super) fn run(self, mut hangups: Option<Hangups>, mut heap: Heap) -> ! {
        let (mut is_due, mut complaint) = (false, None);
        let mut expiries = Expiries::default();
        loop {
            expiries.report(self.credentials.expiries().into_iter());
            let has_hung_up = match &mut hangups {
                Some(hangups) => hangups.wait(INTERVAL),
                None => {
                    std::thread::sleep(INTERVAL);
                    false
                }
            };
            if has_hung_up {
                // A rotation does not depend on the configuration.
                self.log.as_ref().inspect(|log| log.reopen());
            }
            match has_hung_up || is_due {
                true => is_due = !self.try_reload(),
                false => self.follow_renewals(&mut complaint),
            }
            heap.review();
        }
    }

    /// Files that cannot be used are tried again each time, since the cause may pass. The same
    /// `complaint` is not made twice.
    fn follow_renewals(&self, complaint: &mut Option<String>) {
        let result = self.credentials.changed().map(|files| self.credentials.replace(&files));
        let failure = result.as_ref().and_then(|it| it.as_ref().err()).map(Failure::to_string);
        match &failure {
            Some(cause) if failure != *complaint => {
                note(format_args!("keeping the old certificates: {cause}"));
            }
            None if result.is_some() => note("reloaded the certificates"),
            _ => {}
        }
        *complaint = failure;
    }

    /// Returns false if the system was short of something, so that the reload is still to be done.
    fn try_reload(&self) -> bool {
        let result = self.reload();
        // Compiling plugins leaves megabytes of freed memory with the allocator.
        heap::trim();
        match &result {
            Ok(report) => note(report),
            Err(failure) if os::names_shortage(&failure.to_string()) => {
                note(format_args!("the reload has to wait: {failure}"));
                return false;
            }
            Err(failure) => note(format_args!("keeping the running configuration: {failure}")),
        }
        super::metrics::count_reload(result.is_ok());
        true
    }

    /// Changes nothing unless it changes all.
    fn reload(&self) -> Result<String, Failure> {
        let (args, config) = self.config.read_again()?;
        check::files(&args, &config).map_err(|failure| config.locate(failure))?;
        let arms = experiment::arms(&config, &args.network)?;
        let secrets = args.fleet.secrets().map_err(|failure| config.locate(failure))?;
        args.upload.generate_token(args.credentials.has_client_ca())?;
        let sites = args.open_sites(&config).map_err(|failure| config.locate(failure))?;
        // The log stays where it is until a restart.
        let log = self.log.as_ref().and_then(AccessLog::path);
        sites.iter().try_for_each(|site| site.keep_outside("--access-log", log))?;
        if self.serves_tcp && !experiment::may_serve_tcp(&config, &args)? {
            let cause = "a plugin that protects the traffic cannot be added while TCP is served";
            return Err(Exit::Usage.with(cause).advise("restart, or set unprotected-tcp"));
        }
        let mut applied =
            Vec::from_iter(config::arm_keys().chain(SiteArgs::KEYS).chain(Folder::KEYS));
        applied.extend(super::upload::UploadArgs::KEYS);
        // This is the last step that can fail, and the first with an effect.
        let names = names(&config, &self.addresses, self.acme.is_some());
        if self.credentials.cacert().is_none() && args.credentials.has_certificates() {
            self.credentials.replace(&args.credentials).map_err(|it| config.locate(it))?;
            applied.extend(["cert", "key"]);
        } else if self.credentials.cacert().is_some() && !config.sites.is_empty() {
            self.credentials.regenerate(&names)?;
        }
        self.acme.as_ref().inspect(|acme| acme.manage(names.others, args.acme.is_on()));
        self.router.replace(sites);
        self.experiment.replace(arms);
        if let Some((running, new)) = self.secrets.as_ref().zip(secrets) {
            running.replace(&new);
            applied.push("secret-file");
        }

        let mut report = String::from("reloaded the configuration");
        if let Some(shares) = experiment::shares(&config) {
            report += &format!("; the arms are {shares}");
        }
        let values = values(&args, &config);
        let changed = values.iter().filter(|&(key, value)| self.values.get(key) != Some(value));
        let waiting: Vec<_> =
            changed.map(|(key, _)| key.as_str()).filter(|key| !applied.contains(key)).collect();
        if !waiting.is_empty() {
            report += &format!("; these changes need a restart: {}", waiting.join(", "));
        }
        Ok(report)
    }
}
