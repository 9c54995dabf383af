//! Changes a running server: all that can change on SIGHUP, and certificates when they are renewed.

use std::convert::Infallible;
use std::fs;
use std::future::pending;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use eddy_quic::{Experiment, Secrets};
use tokio::time::timeout;

use super::access_log::AccessLog;
use super::args::Args;
use super::config::{self, Config, Values};
use super::credentials::Credentials;
use super::live_site::LiveSite;
use super::site::SiteArgs;
use super::{check, experiment, heap};
use crate::failure::{Failure, note};
use crate::os;

/// How often to look whether a certificate has been renewed.
const RENEWAL_CHECK: Duration = Duration::from_secs(2);
/// The keys whose files are read only at the start.
const READ_ONCE: [&str; 2] = ["client-ca", "lb-key-file"];

/// Adds a digest of what those files hold, so that an edit shows as a change that needs a restart.
/// An operator who has removed an authority must not believe that it is gone.
pub(super) fn with_contents(mut values: Values) -> Values {
    for (_, value) in values.iter_mut().filter(|(key, _)| READ_ONCE.contains(&key.as_str())) {
        let file = value.first().map(Path::new).filter(|path| path.is_file());
        if let Some(contents) = file.and_then(|path| fs::read(path).ok()) {
            let mut digest = DefaultHasher::new();
            digest.write(&contents);
            value.push(digest.finish().to_string().into());
        }
    }
    values
}

pub(super) struct Reloader {
    /// As it was at the start.
    pub(super) config: Arc<Config>,
    pub(super) values: Values,
    pub(super) credentials: Credentials,
    pub(super) experiment: Experiment,
    pub(super) secrets: Option<Secrets>,
    pub(super) site: LiveSite,
    pub(super) log: Option<AccessLog>,
}

impl Reloader {
    /// Where there is no file to read or to reopen, SIGHUP is not caught, so that the server ends
    /// with its terminal.
    pub(super) fn run(self, args: &Args) -> impl Future<Output = Infallible> + use<> {
        let has_files = self.config.path().is_some()
            || self.credentials.cacert().is_none()
            || self.secrets.is_some()
            || self.log.as_ref().and_then(AccessLog::path).is_some()
            || args.network.plugins.is_used();
        let (hangups, this) = (has_files.then(os::hangups), Arc::new(self));
        async move {
            let Some(mut hangup) = hangups else { return pending().await };
            loop {
                let is_forced = timeout(RENEWAL_CHECK, hangup()).await.is_ok();
                let step = if is_forced { Self::on_hangup } else { Self::follow_renewals };
                let this = this.clone();
                _ = tokio::task::spawn_blocking(move || step(&this)).await;
            }
        }
    }

    fn follow_renewals(&self) {
        if let Some(files) = self.credentials.changed() {
            // A renewal may have pointed a link at a new key.
            self.site.hide_secrets(files.secrets());
            match self.credentials.replace(&files) {
                Ok(()) => note("reloaded the certificates"),
                Err(failure) => note(format_args!("keeping the old certificates: {failure}")),
            }
        }
    }

    fn on_hangup(&self) {
        // A rotation does not depend on the configuration.
        self.log.as_ref().inspect(|log| log.reopen());
        let result = self.reload();
        // Compiling plugins leaves megabytes of freed memory with the allocator.
        heap::trim();
        super::metrics::count_reload(result.is_ok());
        match result {
            Ok(report) => note(report),
            Err(failure) => note(format_args!("keeping the running configuration: {failure}")),
        }
    }

    /// Changes nothing unless it changes all.
    fn reload(&self) -> Result<String, Failure> {
        let config = self.config.read_again()?;
        let (args, values) = config.parse::<Args>()?;
        // A key is hidden even if the reload is refused, but a folder named by mistake is not.
        let private = args.credentials.secrets().chain(args.fleet.private_files());
        self.site.hide_secrets(private.chain(config.path()).filter(|path| path.is_file()));
        check::files(&args).map_err(|failure| config.locate(failure))?;
        let arms = experiment::arms(&config, &args.network)?;
        let secrets = args.fleet.secrets().map_err(|failure| config.locate(failure))?;
        let site = args.site.open().map_err(|failure| config.locate(failure))?;
        let mut applied = config::arm_keys();
        applied.extend(SiteArgs::KEYS.map(String::from));
        // This is the last step that can fail, and the first with an effect.
        if self.credentials.cacert().is_none() && args.credentials.has_certificates() {
            self.credentials.replace(&args.credentials).map_err(|it| config.locate(it))?;
            applied.extend(["cert", "key"].map(String::from));
        }
        self.site.replace(site);
        self.experiment.replace(arms);
        if let Some((running, new)) = self.secrets.as_ref().zip(secrets) {
            running.replace(&new);
            applied.push("secret-file".into());
        }

        let mut report = String::from("reloaded the configuration");
        if let Some(shares) = experiment::shares(&config) {
            report += &format!("; the arms are {shares}");
        }
        let values = with_contents(values);
        let changed = values.iter().filter(|&(key, value)| self.values.get(key) != Some(value));
        let waiting: Vec<_> =
            changed.map(|(key, _)| key.clone()).filter(|key| !applied.contains(key)).collect();
        if !waiting.is_empty() {
            report += &format!("; these changes need a restart: {}", waiting.join(", "));
        }
        Ok(report)
    }
}
