//! The network settings and the runtime that the commands share.

use std::sync::Arc;

use eddy_qlog::Qlog;
use eddy_quic::TransportConfig;
use eddy_quic::congestion::Algorithm;
use eddy_quic::extension::ExtensionFactory;
use eddy_quic::multipath::Policy;

use crate::failure::{Exit, Failure};
use crate::plugin::PluginArgs;
use crate::serve::{Keys, Value};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct NetworkArgs {
    /// The largest UDP payload to send
    #[arg(long, value_name = "BYTES", value_parser = udp_payload)]
    max_udp_payload: Option<u16>,
    /// Do not use segmentation offload, which merges packets in captures
    #[arg(long)]
    no_gso: bool,
    /// The congestion controller for what this end sends: eddy, cubic, newreno or bbr
    #[arg(long, value_name = "NAME", default_value_t)]
    cc: Algorithm,
    /// Start every connection slowly, also to an address that was served a moment ago
    #[arg(long)]
    no_careful_resume: bool,
    /// How what this end sends is spread over several paths: lowest-rtt, round-robin,
    /// first-available or redundant; for a download, give it to `eddy serve`
    #[arg(long, value_name = "NAME", default_value_t)]
    scheduler: Policy,
    #[command(flatten)]
    pub(crate) plugins: PluginArgs,
}

pub(crate) fn udp_payload(text: &str) -> Result<u16, &'static str> {
    let size = text.parse().ok().filter(|size| (1200..=65507).contains(size));
    size.ok_or("expected a number in 1200..=65507")
}

/// The settings that can differ between the connections of one endpoint.
pub(crate) struct Tuning {
    pub(crate) max_udp_payload: Option<u16>,
    pub(crate) cc: Algorithm,
    pub(crate) scheduler: Policy,
    pub(crate) plugins: Option<Arc<dyn ExtensionFactory>>,
}

impl Tuning {
    pub(crate) fn apply(&self, transport: &mut TransportConfig) {
        let usual = || TransportConfig::default().max_udp_payload;
        transport.max_udp_payload = self.max_udp_payload.unwrap_or_else(usual);
        transport.congestion = Arc::new(self.cc);
        transport.multipath.scheduler = Arc::new(self.scheduler);
        transport.extension = self.plugins.clone();
    }
}

impl Keys for NetworkArgs {
    fn set(&mut self, value: Value<'_>) -> Result<bool, Failure> {
        match value.key() {
            "max-udp-payload" => self.max_udp_payload = Some(value.parse(udp_payload)?),
            "no-gso" => self.no_gso = value.flag()?,
            "cc" => self.cc = value.parse(str::parse)?,
            "no-careful-resume" => self.no_careful_resume = value.flag()?,
            "scheduler" => self.scheduler = value.parse(str::parse)?,
            _ => return self.plugins.set(value),
        }
        Ok(true)
    }
}

impl NetworkArgs {
    pub(crate) fn tuning(&self) -> Result<Tuning, Failure> {
        let Self { max_udp_payload, cc, scheduler, .. } = *self;
        Ok(Tuning { max_udp_payload, cc, scheduler, plugins: self.plugins.factory()? })
    }

    pub(crate) fn transport(&self) -> Result<TransportConfig, Failure> {
        let mut transport = TransportConfig::default();
        transport.multipath.max_paths = 8;
        transport.careful_resume.take_if(|_| self.no_careful_resume);
        transport.observer = qlog()?.map(|qlog| Arc::new(qlog) as _);
        self.tuning()?.apply(&mut transport);
        Ok(transport)
    }

    /// Whether any of these settings, which only QUIC has, is in use.
    pub(crate) fn is_tuned(&self) -> bool {
        self.max_udp_payload.is_some()
            || self.no_gso
            || self.no_careful_resume
            || self.plugins.is_used()
            || self.cc != Algorithm::default()
            || self.scheduler != Policy::default()
            || std::env::var_os("QLOGDIR").is_some_and(|folder| !folder.is_empty())
    }

    /// The flags that give the far end of a copy the same settings, apart from plugins.
    pub(crate) fn for_far_end(&self) -> impl Iterator<Item = String> {
        let flags = [
            self.max_udp_payload.map(|bytes| format!("--max-udp-payload={bytes}")),
            self.no_gso.then(|| "--no-gso".into()),
            (self.cc != Algorithm::default()).then(|| format!("--cc={}", self.cc)),
            (self.scheduler != Policy::default())
                .then(|| format!("--scheduler={}", self.scheduler)),
        ];
        flags.into_iter().flatten()
    }

    pub(crate) fn gso(&self) -> bool {
        !self.no_gso
    }
}

pub(crate) fn qlog() -> Result<Option<Qlog>, Failure> {
    Qlog::from_env().map_err(|error| Exit::Local.with(error).advise("change or unset QLOGDIR"))
}

/// Runs all tasks on this thread: a chunk then goes from the socket to its task, or back, without
/// waking another thread or leaving the core's cache.
pub(crate) fn block_on(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(16).build();
    let runtime = runtime.map_err(|e| Exit::Local.with(format_args!("cannot start: {e}")))?;
    let result = runtime.block_on(work);
    // A name lookup or a read that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}
