//! `eddy serve`.

mod access_log;
mod args;
mod banner;
mod capacity;
mod certificate;
mod check;
mod config;
mod credentials;
mod experiment;
mod fleet;
mod heap;
mod limits;
mod listen;
mod live_site;
mod metrics;
mod reload;
mod site;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eddy_http::{Code, Server, ServerBuilder};
use eddy_quic::rustls::KeyLogFile;
use eddy_quic::rustls::crypto::aws_lc_rs::Ticketer;
use eddy_quic::{Endpoint, EndpointConfig, Secrets, ServerConfig, VarInt};
use tokio::time::{sleep, timeout};

use crate::failure::{Exit, Failure, note};
use crate::{network, os};
use access_log::AccessLog;
pub(crate) use args::Args;
use banner::Banner;
pub(crate) use config::Config;
use credentials::Credentials;
use live_site::LiveSite;
use reload::Reloader;

pub(crate) fn run(args: Args, config: Config) -> Result<(), Failure> {
    if args.check {
        return check::run(&args, &config);
    }
    let config = Arc::new(config);
    start(&args, &config).map_err(|failure| config.locate(failure))
}

fn start(args: &Args, config: &Arc<Config>) -> Result<(), Failure> {
    let site = LiveSite::new(args.site.open()?);
    let addresses = listen::addresses(&args.listen);
    let credentials = Credentials::load(&args.credentials, &addresses)?;
    let fleet = args.fleet.load(&addresses)?;
    let settings = server_config(&credentials, fleet.secrets.as_ref(), args)?;
    if !config.arms.is_empty() {
        settings.experiment.replace(experiment::arms(config, &args.network)?);
    }
    let log = args.access_log.as_deref().map(AccessLog::open).transpose()?;
    let private = [credentials.store(), log.as_ref().and_then(AccessLog::path), config.path()];
    site.hide_secrets(args.credentials.secrets().chain(private.into_iter().flatten()));
    site.hide_secrets(args.fleet.private_files());
    os::allow_many_files();
    let metrics = args.metrics.map(metrics::start).transpose()?;
    let reloader = Reloader {
        config: config.clone(),
        values: reload::with_contents(config.parse::<Args>()?.1),
        credentials: credentials.clone(),
        experiment: settings.experiment.clone(),
        secrets: fleet.secrets.clone(),
        site: site.clone(),
        log: log.clone(),
    };
    let result = network::block_on(async {
        let mut server = bind(settings, fleet, &addresses, args)?;
        if let Some(endpoint) = server.endpoint() {
            tokio::spawn(heap::follow(endpoint.clone()));
        }
        if let Some(log) = log.clone() {
            server = server.access_log(move |record| log.write(record));
        }
        let (interrupted, reloads) = (os::interrupted(), reloader.run(args));
        let (cacert, arms) = (credentials.cacert(), experiment::shares(config));
        Banner { site: &site.current(), transports: args.transports, cacert, metrics, arms }
            .print(&server.local_addrs());
        if let Some(endpoint) = metrics.and(server.endpoint()) {
            tokio::spawn(metrics::follow(endpoint.clone()));
        }
        tokio::select! {
            () = serve(server, site.clone(), interrupted, args.limits.drain_timeout) => Ok(()),
            never = reloads => match never {},
        }
    });
    log.inspect(AccessLog::flush);
    result
}

fn server_config(
    credentials: &Credentials,
    secrets: Option<&Secrets>,
    args: &Args,
) -> Result<ServerConfig, Failure> {
    let mut tls = credentials.tls()?;
    tls.key_log = Arc::new(KeyLogFile::new());
    if args.early_data {
        tls.max_early_data_size = u32::MAX;
    }
    if tls.session_storage.can_cache() && !args.early_data {
        // Clients keep these tickets. Stored ones would pin the pages of connections that have left.
        tls.ticketer = Ticketer::new().map_err(|error| Exit::Local.with(error))?;
    }
    if let Some(secrets) = secrets {
        secrets.protect_tickets(&mut tls);
    }
    let mut config = ServerConfig::new(tls);
    args.capacity.apply(&mut config);
    config.transport = Arc::new(args.network.transport()?);
    if args.retry {
        config.retry_above = 0;
    }
    Ok(config)
}

fn bind(
    config: ServerConfig,
    fleet: EndpointConfig,
    addresses: &[SocketAddr],
    args: &Args,
) -> Result<Server, Failure> {
    let builder = Server::builder(config)
        .endpoint(Endpoint::builder().config(fleet).gso(args.network.gso()))
        .quic(!args.transports.no_quic)
        .tcp(!args.transports.no_tcp);
    let builder = args.capacity.start_workers()?.into_iter().fold(builder, ServerBuilder::workers);
    let server = addresses.iter().fold(builder, |builder, &address| builder.bind(address)).build();
    let server = server.map_err(|error| listen::explain(addresses, args.transports, error))?;
    Ok(args.limits.apply(server).early_data(args.early_data))
}

/// The first signal lets requests finish. A second one, or the deadline, cuts them off.
async fn serve(
    server: Server,
    site: LiveSite,
    interrupted: impl Future<Output = ()>,
    drain: Duration,
) {
    let endpoint = server.endpoint().cloned();
    let (begin_drain, draining) = tokio::sync::oneshot::channel();
    let deadline = async {
        interrupted.await;
        let again = os::interrupted();
        _ = begin_drain.send(());
        note("stopping when the requests in flight are done; interrupt again to stop now");
        tokio::select! {
            () = again => {}
            () = sleep(drain) => {}
        }
        note("stopping now, which cuts the requests in flight off");
        if let Some(endpoint) = endpoint {
            endpoint.close(VarInt::from_u32(Code::H3_NO_ERROR.0 as u32), b"the server was stopped");
            _ = timeout(Duration::from_secs(1), endpoint.wait_idle()).await;
        }
    };
    tokio::select! {
        () = server.serve_until(site, async { _ = draining.await }) => {}
        () = deadline => {}
    }
}
